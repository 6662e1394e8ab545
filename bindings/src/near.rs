//! Routines on one element, which take so little time that routing and reporting would double it.

/// Defines `$name`, which calls the core's `$method` on the element that `$check` finds.
///
/// For a mapped PE and an element of the heap or of a variable, it needs no stack and makes
/// no call. All else, errors too, goes to one function that the routines of a type share.
macro_rules! on_one_element {
    ($name:ident<$bound:ident>($pointer:ty $(, $operand:ident)*) -> $result:ty = $method:ident($check:ident)) => {
        #[inline(always)]
        pub unsafe fn $name<E: $bound>(via: impl Via, element: $pointer, $($operand: E,)* pe: i32, call: Call) -> $result {
            /// It does not unwind, so that it can be jumped to.
            #[inline(never)]
            #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
            unsafe extern "C" fn routed<E: $bound>(element: $pointer, $($operand: E,)* pe: i32, via: impl Via, call: Call) -> $result {
                let (context, pe) = via.route(pe, call);
                // SAFETY: the PE and the address are checked.
                call.check(unsafe { context.$method(element.$check(call), $($operand,)* pe) })
            }

            if let Some(near) = via.near(pe) && $crate::near::on_one_element!(@passes $check element) {
                // SAFETY: the PE and the address are checked.
                let apply = |address| call.check(unsafe { near.context.$method(address, $($operand,)* pe as u32) });
                if let Some((address, _)) = $crate::state::hot().heap.find(element) {
                    return apply(address);
                }
                if let Some((address, _)) = $crate::state::hot().variables.find(element) {
                    return apply(address);
                }
            }
            std::hint::cold_path();
            // SAFETY: the program's promise.
            unsafe { routed(element, $($operand,)* pe, via, call) }
        }
    };
    (@passes one $element:ident) => { true };
    (@passes word $element:ident) => { $element.is_aligned() };
}
pub(crate) use on_one_element;
