//! Lanes of a wave that happen to be at the same point of a program, and can share work there.

/// Some of one wave's lanes, a bit for each. On a CPU it is one thread.
///
/// All of them make each call on it, and no other lane does.
#[derive(Clone, Copy, Debug)]
pub struct Lanes(u64);

cfg_if::cfg_if! {
    if #[cfg(unix)] {
        /// A CPU's thread, as a wave of one lane.
        mod wave {
            #[inline(always)]
            pub fn active_lanes() -> u64 {
                1
            }

            #[inline(always)]
            pub fn vote(_lanes: u64, vote: bool) -> u64 {
                vote.into()
            }

            #[inline(always)]
            pub fn first_of(_lanes: u64, value: u64) -> u64 {
                value
            }

            #[inline(always)]
            pub fn sync_lanes(_lanes: u64) {}
        }
        use crate::Thread as Wave;
    } else {
        use crate::{Wave, processor as wave};
    }
}

#[inline(always)]
fn own_bit() -> u64 {
    1 << crate::Group::rank(Wave)
}

impl Lanes {
    /// Has the lanes that are here call `attempt` in rounds, each until it gets an answer. They are
    /// told who is in the round, and a round ends on all before the next starts.
    ///
    /// So a lane may take something in its attempt that the others wait for in later ones, even
    /// where lanes run in step.
    #[inline(always)]
    pub fn until_each<R>(mut attempt: impl FnMut(Self) -> Option<R>) -> R {
        let everyone = Self(wave::active_lanes());
        let (mut waiting, mut answer) = (everyone, None);
        // All leave together, or a compiler could move the end of an attempt out of the loop.
        while waiting.0 != 0 {
            if answer.is_none() {
                answer = attempt(waiting);
            }
            waiting = everyone.those(answer.is_none());
        }
        // SAFETY: the loop ends only once every lane has an answer.
        unsafe { answer.unwrap_unchecked() }
    }

    /// Those that vote `true`.
    #[inline(always)]
    #[must_use]
    pub fn those(self, vote: bool) -> Self {
        Self(wave::vote(self.0, vote))
    }

    /// Whether any votes `true`.
    #[inline(always)]
    pub fn any(self, vote: bool) -> bool {
        self.those(vote).0 != 0
    }

    /// The first lane's `value`.
    #[inline(always)]
    pub fn first(self, value: u64) -> u64 {
        wave::first_of(self.0, value)
    }

    /// Whether this lane is the first.
    #[inline(always)]
    pub fn am_first(self) -> bool {
        self.0 & (own_bit() - 1) == 0
    }

    /// Whether this lane is the last.
    #[inline(always)]
    pub fn am_last(self) -> bool {
        self.0 & !(own_bit() - 1) == own_bit()
    }

    /// The sum of the earlier lanes' values, and that of all.
    #[inline(always)]
    pub fn scan(self, value: u32) -> (u32, u32) {
        if self.0 == own_bit() {
            return (0, value);
        }
        let (mut before, mut total, mut bit) = (0, 0, 0);
        while self.any(u64::from(value) >> bit != 0) {
            let have_it = self.those(value >> bit & 1 != 0).0;
            before += (have_it & (own_bit() - 1)).count_ones() << bit;
            total += have_it.count_ones() << bit;
            bit += 1;
        }
        (before, total)
    }

    /// Waits for all, and orders their memory accesses with each other.
    #[inline(always)]
    pub fn sync(self) {
        wave::sync_lanes(self.0);
    }
}
