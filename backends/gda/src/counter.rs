//! Counts that wrap. The engine's own are whole, in 64 bits; a NIC keeps only a remainder.

/// Spares a GPU the division where it can.
#[inline(always)]
fn divide(count: u64, period: u64) -> (u64, u64) {
    match period.is_power_of_two() {
        true => (count >> period.trailing_zeros(), count & (period - 1)),
        false => {
            let quotient = count.checked_div(period).unwrap_or(0);
            (quotient, count - quotient * period)
        }
    }
}

/// A count of which only the remainder is known. It can only be compared by making it whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wrapped {
    remainder: u64,
    period: u64,
}

impl Wrapped {
    #[inline(always)]
    pub fn of(count: u64, period: u64) -> Self {
        Self { remainder: divide(count, period).1, period }
    }

    #[inline(always)]
    pub fn remainder(self) -> u64 {
        self.remainder
    }

    /// The whole count, given that it is at least `floor` and less than a period above that.
    #[inline(always)]
    pub fn above(self, floor: u64) -> u64 {
        let start = divide(floor, self.period).1;
        let end =
            if self.remainder < start { self.remainder + self.period } else { self.remainder };
        floor + (end - start)
    }
}

/// Where a count falls in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spot {
    pub index: u32,
    /// Whether it is in the second time round, the fourth, and so on.
    pub is_odd_lap: bool,
}

impl Spot {
    #[inline(always)]
    pub fn of(count: u64, length: u32) -> Self {
        let (lap, index) = divide(count, length.into());
        Self { index: index as u32, is_odd_lap: lap % 2 == 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_recovered_from_any_floor_within_a_period() {
        for period in [8u64, 768, 1 << 16, 1 << 40] {
            for edge in [0, period, 1 << 16, 1 << 32, 1 << 40] {
                for floor in edge.saturating_sub(9)..edge + 9 {
                    for count in (floor..floor + 8).chain([floor + period - 1]) {
                        assert_eq!(Wrapped::of(count, period).above(floor), count);
                    }
                }
            }
        }
    }

    #[test]
    fn laps_alternate_in_rings_of_any_length() {
        assert_eq!(Spot::of(767, 768), Spot { index: 767, is_odd_lap: false });
        assert_eq!(Spot::of(768, 768), Spot { index: 0, is_odd_lap: true });
        assert_eq!(Spot::of(1 << 32, 768), Spot { index: 256, is_odd_lap: true });
        assert_eq!(Spot::of((1 << 32) - 1, 8), Spot { index: 7, is_odd_lap: true });
    }
}
