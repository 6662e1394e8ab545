//! Keeps large functions out of line on AMD GPUs.

use core::marker::PhantomData;

/// A reference that is passed as a number.
///
/// rustc ignores `#[inline(never)]` for AMD GPUs, where LLVM inlines nearly any function that gets
/// a pointer into its caller's stack. Each call in a kernel would then hold the whole engine.
#[derive(Clone, Copy)]
pub(crate) struct Lent<'a, T>(usize, PhantomData<&'a T>);

impl<'a, T> From<&'a T> for Lent<'a, T> {
    #[inline(always)]
    fn from(value: &'a T) -> Self {
        Self(core::ptr::from_ref(value).expose_provenance(), PhantomData)
    }
}

impl<'a, T> Lent<'a, T> {
    #[inline(always)]
    pub fn get(self) -> &'a T {
        // SAFETY: it was made from such a reference.
        unsafe { &*core::ptr::with_exposed_provenance(self.0) }
    }
}
