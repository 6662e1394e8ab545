//! One operator that stands for every built-in type and operator.
//!
//! A kernel for each pair would take the driver many seconds to compile. So reductions are compiled
//! once for each size of element, and call one function that combines 8 bytes at a time.

use oxshmem_kernels::arch::{Packet, Word};
use oxshmem_kernels::{And, Element, Max, Min, Operator, Or, Prod, Sum, Xor, bf16, f16};

/// An element that stream reductions know.
pub trait Number: Element {
    /// Its row in the table of reductions.
    const ROW: u32;
}

/// An operator that stream reductions know.
pub trait BuiltIn {}
impl BuiltIn for Sum {}
impl BuiltIn for Prod {}
impl BuiltIn for Min {}
impl BuiltIn for Max {}
impl BuiltIn for And {}
impl BuiltIn for Or {}
impl BuiltIn for Xor {}

/// A type and an operator, applied to the bits of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Packed(u32);

const COLUMNS: u32 = 8;

impl Packed {
    /// `O` on elements of type `E`.
    pub const fn of<E: Number, O: BuiltIn + Operator<E>>() -> Self {
        Self(E::ROW * COLUMNS + O::CODE as u32)
    }
}

#[inline(always)]
fn zip<E: Element>(operator: impl Operator<E>, so_far: u64, next: u64) -> u64 {
    so_far.zip(next, |a, b| operator.apply(a, b))
}

macro_rules! numbers {
    ($($row:literal $number:ty),*) => {
        $(impl Number for $number {
            const ROW: u32 = $row;
        })*

        #[inline(never)]
        fn look_up(code: u32, a: u64, b: u64) -> u64 {
            let is = |operator: u8| code % COLUMNS == operator.into();
            match code / COLUMNS {
                _ if is(<And as Operator<u64>>::CODE) => And.apply(a, b),
                _ if is(<Or as Operator<u64>>::CODE) => Or.apply(a, b),
                _ if is(<Xor as Operator<u64>>::CODE) => Xor.apply(a, b),
                $(
                    $row if is(<Sum as Operator<u64>>::CODE) => zip::<$number>(Sum, a, b),
                    $row if is(<Prod as Operator<u64>>::CODE) => zip::<$number>(Prod, a, b),
                    $row if is(<Min as Operator<u64>>::CODE) => zip::<$number>(Min, a, b),
                    $row => zip::<$number>(Max, a, b),
                )*
                _ => 0,
            }
        }
    };
}
numbers!(0 i8, 1 u8, 2 i16, 3 u16, 4 i32, 5 u32, 6 i64, 7 u64, 8 f16, 9 bf16, 10 f32, 11 f64);

impl Number for isize {
    const ROW: u32 = i64::ROW;
}

impl Number for usize {
    const ROW: u32 = u64::ROW;
}

/// `W` has the size of the elements.
impl<W: Element + Word> Operator<W> for Packed {
    const CODE: u8 = u8::MAX;

    #[inline(always)]
    fn code(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    fn apply(self, so_far: W, next: W) -> W {
        W::from_low_bits(look_up(self.0, so_far.into(), next.into()))
    }

    #[inline(always)]
    fn apply_to_batch<P: Packet, const N: usize>(self, so_far: &mut [P; N], next: [P; N]) {
        // The commonest reduction saves the calls.
        if size_of::<W>() == size_of::<f32>() && self == Self::of::<f32, Sum>() {
            return Operator::<f32>::apply_to_batch(Sum, so_far, next);
        }
        for index in 0..N {
            so_far[index] = match size_of::<P>().is_multiple_of(size_of::<u64>()) {
                true => so_far[index].zip(next[index], |a, b| look_up(self.0, a, b)),
                false => so_far[index].zip::<W>(next[index], |a, b| self.apply(a, b)),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finite numbers in every type, of both signs and in both orders.
    const WORDS: [u64; 3] = [0x3f31_b923_c015_4107, 0xbe12_3a55_4166_b8f3, 0x4003_0201_3f80_3c00];

    fn check<E: Number, W: Element + Word, O: BuiltIn + Operator<E>>(operator: O) {
        let packed = Packed::of::<E, O>();
        for (a, b) in WORDS.into_iter().flat_map(|a| WORDS.map(|b| (a, b))) {
            let expected = zip::<E>(operator, a, b);
            let mut batch = [a];
            Operator::<W>::apply_to_batch(packed, &mut batch, [b]);
            assert_eq!(batch, [expected], "{packed:?}");
            let alone = packed.apply(W::from_low_bits(a), W::from_low_bits(b));
            assert!(alone == W::from_low_bits(expected), "{packed:?}");
        }
    }

    #[test]
    fn each_pair_of_type_and_operator_is_itself() {
        macro_rules! each {
            ($operators:tt: $($number:ty = $word:ty),*) => { $(each!($number, $word, $operators);)* };
            ($number:ty, $word:ty, [$($operator:ident)*]) => { $(check::<$number, $word, _>($operator);)* };
        }
        each!([Sum Prod Min Max And Or Xor]: i8 = u8, u8 = u8, i16 = u16, u16 = u16, i32 = u32,
            u32 = u32, i64 = u64, u64 = u64, isize = u64, usize = u64);
        each!([Sum Prod Min Max]: f16 = u16, bf16 = u16, f32 = u32, f64 = u64);
    }
}
