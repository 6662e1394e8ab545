//! Packets of 16-bit floats on a CPU, which combines them as `f32`. One at a time they would be
//! converted in software.

use core::any::TypeId;

use half::{bf16, f16};
use oxshmem_arch::Packet;

use crate::{Element, Operator};

const HIGH_HALF: u32 = 0xffff_0000;

/// Rounds to the nearest `bf16`, and leaves that in the high half. It has no branch.
#[inline(always)]
fn round_to_bf16(value: f32) -> u32 {
    const QUIET: u32 = 1 << 22;
    let bits = value.to_bits();
    let to_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    HIGH_HALF & if value.is_nan() { bits | QUIET } else { to_even }
}

/// Applies `operator` to each pair of elements of two packets.
#[inline(always)]
pub(crate) fn zip<E: Element, P: Packet>(
    operator: impl Operator<E> + Operator<f32>,
    so_far: P,
    next: P,
) -> P {
    if const { size_of::<E>() == 2 && size_of::<P>() > 2 } {
        let wide = |a: f32, b: f32| operator.apply(a, b);
        if TypeId::of::<E>() == TypeId::of::<bf16>() {
            let high = |a, b| round_to_bf16(wide(f32::from_bits(a), f32::from_bits(b)));
            return so_far.zip(next, |a: u32, b: u32| {
                high(a & HIGH_HALF, b & HIGH_HALF) | high(a << 16, b << 16) >> 16
            });
        }
        if TypeId::of::<E>() == TypeId::of::<f16>()
            && let Some(combined) = so_far.zip_halves(next, wide)
        {
            return combined;
        }
    }
    so_far.zip(next, |a: E, b: E| operator.apply(a, b))
}

#[cfg(test)]
mod tests {
    use oxshmem_arch::{Thread, Vectorised, vectorise};

    use super::*;
    use crate::{Max, Min, Prod, Scalar, Sum};

    /// Compares packets with single elements, for every value beside a spread of others.
    struct Agrees<E, O>(O, core::marker::PhantomData<E>);

    impl<E: Scalar<Bits = u16>, O: Operator<E> + Operator<f32>> Vectorised for Agrees<E, O> {
        type Output = ();

        #[inline(always)]
        unsafe fn run<P: Packet>(self) {
            let is_nan = |value: E| value.partial_cmp(&value).is_none();
            for first in (0..=u16::MAX).step_by(size_of::<P>() / 2) {
                for scale in [1, 0x101, 0x8001, 40_503] {
                    #[repr(align(64))]
                    struct Row([u16; 32]);
                    let a = Row(core::array::from_fn(|lane| first.wrapping_add(lane as u16)));
                    let b = Row(a.0.map(|bits| bits.wrapping_mul(scale)));
                    // SAFETY: the rows are as long and as aligned as any packet.
                    let (ours, theirs) =
                        unsafe { (P::load(a.0.as_ptr().cast()), P::load(b.0.as_ptr().cast())) };
                    let packet = zip::<E, P>(self.0, ours, theirs);
                    for lane in 0..size_of::<P>() / 2 {
                        let (a, b, got) = (a.0[lane], b.0[lane], packet.element::<E>(lane));
                        let wanted = self.0.apply(E::from_word(a), E::from_word(b));
                        let is_same = got.to_word() == wanted.to_word();
                        assert!(is_same || is_nan(got) && is_nan(wanted), "{a:#x} and {b:#x}");
                    }
                }
            }
        }
    }

    fn agrees(operator: impl Operator<f16> + Operator<bf16> + Operator<f32>) {
        // SAFETY: `Agrees` asks nothing.
        unsafe {
            vectorise::<Thread, _>(Agrees::<f16, _>(operator, Default::default()));
            vectorise::<Thread, _>(Agrees::<bf16, _>(operator, Default::default()));
        }
    }

    #[test]
    fn packets_give_the_results_of_single_elements() {
        agrees(Sum);
        agrees(Prod);
        agrees(Min);
        agrees(Max);
    }
}
