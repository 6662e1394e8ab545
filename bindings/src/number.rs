//! The element types of C and Fortran that Rust lacks.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::Arithmetic;

/// Any element of 16 bytes that is only moved.
pub type Bits128 = [u64; 2];

/// As C returns it.
#[repr(C)]
struct Words(Bits128);

/// A type whose arithmetic is in `wide.c`.
macro_rules! wide {
    ($name:ident, $add:ident, $multiply:ident, $less:ident, $equal:ident) => {
        #[derive(Clone, Copy)]
        #[repr(C, align(16))]
        pub struct $name(Bits128);

        unsafe extern "C" {
            safe fn $add(a: &$name, b: &$name) -> Words;
            safe fn $multiply(a: &$name, b: &$name) -> Words;
            safe fn $less(a: &$name, b: &$name) -> bool;
            safe fn $equal(a: &$name, b: &$name) -> bool;
        }

        // SAFETY: it is 16 bytes with no padding, and any bits will do.
        unsafe impl Zeroable for $name {}
        // SAFETY: as for `Zeroable`.
        unsafe impl Pod for $name {}

        impl Arithmetic for $name {
            fn plus(self, other: Self) -> Self {
                Self($add(&self, &other).0)
            }

            fn times(self, other: Self) -> Self {
                Self($multiply(&self, &other).0)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                $equal(self, other)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                match ($less(self, other), $less(other, self)) {
                    (true, _) => Some(Ordering::Less),
                    (_, true) => Some(Ordering::Greater),
                    _ => (self == other).then_some(Ordering::Equal),
                }
            }
        }
    };
}

wide!(
    LongDouble,
    oxshmem_long_double_add,
    oxshmem_long_double_multiply,
    oxshmem_long_double_less,
    oxshmem_long_double_equal
);
wide!(Quad, oxshmem_quad_add, oxshmem_quad_multiply, oxshmem_quad_less, oxshmem_quad_equal);

/// A real and an imaginary part.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<F>(F, F);

pub type Complex32 = Complex<f32>;
pub type Complex64 = Complex<f64>;

// SAFETY: two fields of one plain type leave no padding.
unsafe impl<F: Pod> Zeroable for Complex<F> {}
// SAFETY: as for `Zeroable`.
unsafe impl<F: Pod> Pod for Complex<F> {}

impl<F: Arithmetic + std::ops::Sub<Output = F>> Arithmetic for Complex<F> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.plus(other.0), self.1.plus(other.1))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let (Self(a, b), Self(c, d)) = (self, other);
        Self(a.times(c) - b.times(d), a.times(d).plus(b.times(c)))
    }
}
