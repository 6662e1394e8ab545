//! Messages that carry their own flag.

use oxshmem::message_words;

use crate::{job, message};

const MOST_BYTES: usize = 70;

/// Lengths go up and down in one slot, so each message lies over the remains of others.
#[test]
fn a_message_of_any_length_and_alignment_goes_round_a_ring() {
    job(3, |world| {
        let (me, slot) = (world.my_pe(), world.alloc::<u64>(message_words(MOST_BYTES))?);
        let mut rng = fastrand::Rng::with_seed(1);
        for flag in 1..=300 {
            let (len, skew) = (flag as usize * 37 % (MOST_BYTES + 1), rng.usize(..8));
            let mut sent = vec![0; skew + len];
            rng.fill(&mut sent);
            let mut buffer = [0xee; MOST_BYTES + 16];
            let mut expected = buffer;
            expected[8 - skew..][..len].copy_from_slice(&sent[skew..]);
            if me == 0 {
                world.send(&slot, &sent[skew..], flag, 1)?;
            }
            world.receive(&mut buffer[8 - skew..][..len], &slot, flag)?;
            assert_eq!(buffer, expected, "message {flag}");
            if me > 0 {
                world.send(&slot, &buffer[8 - skew..][..len], flag, (me + 1) % 3)?;
            }
        }
        world.finalize()
    })
    .unwrap();
}

#[test]
fn bad_messages_are_refused() {
    job(1, |world| {
        let slot = world.alloc::<u64>(2)?;
        let too_short = "the message's slot has 2 elements where 4 are needed";
        assert_eq!(message(world.send(&slot, &[1u8; 9], 1, 0)), too_short);
        assert_eq!(message(world.receive(&mut [0u32; 3], &slot, 1)), too_short);
        assert!(message(world.send(&slot, &[1u8], 0, 0)).contains("flag cannot be 0"));
        assert!(message(world.receive(&mut [0u8], &slot, 0)).contains("flag cannot be 0"));
        assert!(message(world.send(&slot, &[1u8], 1, 1)).starts_with("there is no PE 1"));
        assert_eq!(slot.to_vec(), [0; 2]);
        Ok(())
    })
    .unwrap();
}
