//! The element types, and what can be done with each.

use bytemuck::Pod;
use oxshmem_arch::{Atomic, Packet, Word};

use crate::stall::Notation;

/// What can be put, got and sent in collectives: plain data, valid for any bits.
pub trait Element: Pod + Send + Sync {}
impl<T: Pod + Send + Sync> Element for T {}

/// An element that is read in one piece, so that it can be waited on.
pub trait Scalar: Element + PartialOrd {
    /// The unsigned integer of the same size.
    type Bits: Word;
    /// How a report reads those bits.
    const NOTATION: Notation = Notation::Unsigned;

    /// The element's bits.
    #[inline(always)]
    fn to_word(self) -> Self::Bits {
        bytemuck::cast(self)
    }

    /// The element with these bits.
    #[inline(always)]
    fn from_word(bits: Self::Bits) -> Self {
        bytemuck::cast(bits)
    }
}

/// An element of 4 or 8 bytes, which can be fetched, set and swapped atomically.
pub trait AtomicElement: Scalar<Bits: Atomic> {}
impl<T: Scalar<Bits: Atomic>> AtomicElement for T {}

/// An integer of 4 or 8 bytes, which has every atomic operation.
pub trait AtomicInteger: AtomicElement + Bitwise {}
impl<T: AtomicElement + Bitwise> AtomicInteger for T {}

/// An element with sums and products. Integers wrap.
pub trait Arithmetic: Element {
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
}

/// An integer.
pub trait Bitwise:
    Element
    + core::ops::BitAnd<Output = Self>
    + core::ops::BitOr<Output = Self>
    + core::ops::BitXor<Output = Self>
{
}

macro_rules! element_table {
    (integers: $($integer:ty = $integer_bits:ty),*; floats: $($float:ty = $float_bits:ty),*;) => {
        $(
            element_table!($integer = $integer_bits, Notation::of_integer(Self::MIN != 0), Self::wrapping_add, Self::wrapping_mul);
            impl Bitwise for $integer {}
        )*
        $(element_table!($float = $float_bits, Notation::Float, core::ops::Add::add, core::ops::Mul::mul);)*
    };
    ($element:ty = $bits:ty, $notation:expr, $plus:expr, $times:expr) => {
        impl Scalar for $element {
            type Bits = $bits;
            const NOTATION: Notation = $notation;
        }

        impl Arithmetic for $element {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    };
}

element_table! {
    integers: i8 = u8, u8 = u8, i16 = u16, u16 = u16, i32 = u32, u32 = u32, i64 = u64, u64 = u64,
        isize = u64, usize = u64;
    floats: f32 = u32, f64 = u64;
}

element_table!(half::bf16 = u16, Notation::Bfloat, core::ops::Add::add, core::ops::Mul::mul);
#[cfg(unix)]
element_table!(half::f16 = u16, Notation::Float, core::ops::Add::add, core::ops::Mul::mul);
#[cfg(not(unix))]
element_table!(half::f16 = u16, Notation::Float, in_hardware::plus, in_hardware::times);

/// `half` converts in software on a GPU, whose own instructions round to the same result.
#[cfg(not(unix))]
mod in_hardware {
    #[inline(always)]
    pub fn plus(a: half::f16, b: half::f16) -> half::f16 {
        half::f16::from_bits((f16::from_bits(a.to_bits()) + f16::from_bits(b.to_bits())).to_bits())
    }

    #[inline(always)]
    pub fn times(a: half::f16, b: half::f16) -> half::f16 {
        half::f16::from_bits((f16::from_bits(a.to_bits()) * f16::from_bits(b.to_bits())).to_bits())
    }
}

/// How a reduction combines two elements. It is associative, and its first is from the lower ranks.
pub trait Operator<E: Element>: Copy {
    /// Tells operators apart, so that PEs which disagree on one are caught.
    const CODE: u8;

    /// Combines the result so far with the next rank's element.
    fn apply(self, so_far: E, next: E) -> E;

    /// Replaces [`Operator::CODE`] for an operator that is chosen at run time.
    #[inline(always)]
    fn code(self) -> u8 {
        Self::CODE
    }

    /// Applies it to each pair of elements in two batches of packets.
    #[inline(always)]
    fn apply_to_batch<P: Packet, const N: usize>(self, so_far: &mut [P; N], next: [P; N]) {
        for index in 0..N {
            so_far[index] = so_far[index].zip(next[index], |a, b| self.apply(a, b));
        }
    }
}

macro_rules! operators {
    ($($code:literal $(#[$doc:meta])* $name:ident for $bound:path: |$a:ident, $b:ident| $result:expr $(, $narrow:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<E: Element + $bound> Operator<E> for $name {
            const CODE: u8 = $code;

            #[inline(always)]
            fn apply(self, $a: E, $b: E) -> E {
                $result
            }

            $(#[cfg(unix)]
            #[inline(always)]
            fn apply_to_batch<P: Packet, const N: usize>(self, so_far: &mut [P; N], next: [P; N]) {
                for index in 0..N {
                    so_far[index] = crate::narrow::$narrow::<E, P>(self, so_far[index], next[index]);
                }
            })?
        }
    )*};
}

operators! {
    0 /** The sum. */ Sum for Arithmetic: |a, b| a.plus(b), zip;
    1 /** The product. */ Prod for Arithmetic: |a, b| a.times(b), zip;
    2 /** The least element. */ Min for PartialOrd: |a, b| if b < a { b } else { a }, zip;
    3 /** The greatest element. */ Max for PartialOrd: |a, b| if b > a { b } else { a }, zip;
    4 /** Bitwise and. */ And for Bitwise: |a, b| a & b;
    5 /** Bitwise or. */ Or for Bitwise: |a, b| a | b;
    6 /** Bitwise exclusive or. */ Xor for Bitwise: |a, b| a ^ b;
}
