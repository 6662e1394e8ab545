//! The numbers by which C++ names comparisons, operators and kinds of number.

use oxshmem_kernels::arch::{One, Packet, Word};
use oxshmem_kernels::{AtomicOp, Cmp, Completion, Element, Operator, SignalOp};

/// `ROCSHMEM_SUCCESS`.
pub const SUCCESS: i32 = 0;
/// `ROCSHMEM_ERROR`.
pub const ERROR: i32 = 1;

/// The comparison of a `ROCSHMEM_CMP_` constant.
#[inline(always)]
pub fn comparison(code: i32) -> Option<Cmp> {
    Some(match code {
        0 => Cmp::Eq,
        1 => Cmp::Ne,
        2 => Cmp::Gt,
        3 => Cmp::Ge,
        4 => Cmp::Lt,
        5 => Cmp::Le,
        _ => return None,
    })
}

/// The operation of a `ROCSHMEM_SIGNAL_` constant.
#[inline(always)]
pub fn signal_op(code: i32) -> Option<SignalOp> {
    match code {
        0 => Some(SignalOp::Set),
        1 => Some(SignalOp::Add),
        _ => None,
    }
}

/// What the suffix `_nbi`, or its absence, stands for.
#[inline(always)]
pub fn completion(nbi: i32) -> Completion {
    if nbi == 0 { Completion::Blocking } else { Completion::NonBlocking }
}

/// The operation of one of the header's `atomic_code`s.
#[inline(always)]
pub fn atomic_op<W: Word>(code: i32, value: u64, expected: u64) -> AtomicOp<W> {
    let value = W::from_low_bits(value);
    match code {
        0 => AtomicOp::Fetch,
        1 => AtomicOp::Swap(value),
        2 => AtomicOp::CompareSwap { expected: W::from_low_bits(expected), new: value },
        3 => AtomicOp::Add(value),
        4 => AtomicOp::And(value),
        5 => AtomicOp::Or(value),
        _ => AtomicOp::Xor(value),
    }
}

/// An operator and a kind of number, applied to words of any width. So the code around a reduction's
/// inner loop is compiled once for each width.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    /// One of the constants from [`Reduction::SUM`] on.
    pub operator: i32,
    /// One of the constants from [`Reduction::UNSIGNED`] on.
    pub number: i32,
}

#[allow(missing_docs, reason = "they are the header's constants of the same names")]
impl Reduction {
    pub const SUM: i32 = 0;
    pub const MAX: i32 = 1;
    pub const MIN: i32 = 2;
    pub const PROD: i32 = 3;
    pub const AND: i32 = 4;
    pub const OR: i32 = 5;
    pub const XOR: i32 = 6;

    pub const UNSIGNED: i32 = 0;
    pub const SIGNED: i32 = 1;
    pub const FLOAT: i32 = 2;
    pub const BFLOAT: i32 = 3;
}

/// Evaluates `$body` with `$element` and `$operator` being the type and the operator that
/// `$reduction` names for words of type `$word`.
#[macro_export]
macro_rules! typed {
    ($reduction:expr, $word:ty, |$element:ident, $operator:ident| $body:expr) => {{
        use $crate::code::Reduction;
        use $crate::core::{And, Max, Min, Or, Prod, Sum, Xor, bf16, f16};
        let Reduction { operator, number } = $reduction;
        macro_rules! with {
            ($type:ty, $chosen:expr) => {{
                type $element = $type;
                let $operator = $chosen;
                $body
            }};
        }
        macro_rules! arithmetic {
            ($type:ty) => {
                match operator {
                    Reduction::SUM => with!($type, Sum),
                    Reduction::PROD => with!($type, Prod),
                    Reduction::MIN => with!($type, Min),
                    _ => with!($type, Max),
                }
            };
        }
        // Only the order of integers depends on their sign.
        macro_rules! integer {
            ($unsigned:ty, $signed:ty) => {
                match (operator, number) {
                    (Reduction::AND, _) => with!($unsigned, And),
                    (Reduction::OR, _) => with!($unsigned, Or),
                    (Reduction::XOR, _) => with!($unsigned, Xor),
                    (Reduction::MIN, Reduction::SIGNED) => with!($signed, Min),
                    (Reduction::MAX, Reduction::SIGNED) => with!($signed, Max),
                    _ => arithmetic!($unsigned),
                }
            };
        }
        match const { size_of::<$word>() } {
            1 => integer!(u8, i8),
            2 if number == Reduction::FLOAT => arithmetic!(f16),
            2 if number == Reduction::BFLOAT => arithmetic!(bf16),
            2 => integer!(u16, i16),
            4 if number == Reduction::FLOAT => arithmetic!(f32),
            4 => integer!(u32, i32),
            _ if number == Reduction::FLOAT => arithmetic!(f64),
            _ => integer!(u64, i64),
        }
    }};
}

impl<W: Word + Element> Operator<W> for Reduction {
    const CODE: u8 = 0;

    #[inline(always)]
    fn code(self) -> u8 {
        (self.number << 4 | self.operator) as u8
    }

    #[inline(always)]
    fn apply(self, so_far: W, next: W) -> W {
        let mut batch = [One(so_far)];
        Operator::<W>::apply_to_batch(self, &mut batch, [One(next)]);
        batch[0].0
    }

    #[inline(always)]
    fn apply_to_batch<P: Packet, const N: usize>(self, so_far: &mut [P; N], next: [P; N]) {
        typed!(self, W, |E, operator| Operator::<E>::apply_to_batch(operator, so_far, next))
    }
}

#[cfg(test)]
mod tests {
    use oxshmem_kernels::{Scalar, bf16, f16};

    use super::*;

    fn apply<E: Scalar>(operator: i32, number: i32, a: E, b: E) -> E
    where
        E::Bits: Send + Sync,
    {
        E::from_word(Reduction { operator, number }.apply(a.to_word(), b.to_word()))
    }

    #[test]
    fn the_same_bits_are_combined_as_the_kind_of_number_says() {
        use Reduction as R;
        assert_eq!(apply(R::MIN, R::SIGNED, -3i8, 2), -3);
        assert_eq!(apply(R::MIN, R::UNSIGNED, 253u8, 2), 2);
        assert_eq!(apply(R::MAX, R::FLOAT, -3f32, -2.0), -2.0);
        assert_eq!(apply(R::PROD, R::FLOAT, 1.5f64, -2.0), -3.0);
        assert_eq!(apply(R::SUM, R::FLOAT, f16::ONE, f16::ONE), f16::from_f32(2.0));
        assert_eq!(apply(R::SUM, R::BFLOAT, bf16::ONE, bf16::ONE), bf16::from_f32(2.0));
        assert_eq!([R::AND, R::OR, R::XOR].map(|op| apply(op, R::SIGNED, 12i64, 10)), [8, 14, 6]);
    }
}
