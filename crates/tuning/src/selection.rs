//! Measurements, and the rule that picks a candidate from them.

use std::cmp::Reverse;

use crate::Error;
use crate::error::rule;
use crate::wire::wire_structs;

wire_structs! {
    /// The time of one candidate of one kernel.
    #[derive(Copy)]
    pub struct Measurement {
        /// Which kernel was measured.
        pub kernel: u64,
        /// The candidate's place in that kernel's list.
        pub candidate: u64,
        /// The median time.
        pub median_ns: u64,
        /// How many times that is the median of.
        pub samples: u32,
    }
}

impl Measurement {
    /// The better of two has the lower rank: the lower median, then more samples, then the lower
    /// candidate, then the lower kernel.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.median_ns, Reverse(self.samples), self.candidate, self.kernel)
    }

    /// Checks that it can be recorded for a kernel with so many `candidates`.
    pub(crate) fn check(&self, candidates: u32) -> Result<(), Error> {
        rule(self.samples > 0, "a result has no samples")?;
        rule(self.candidate < candidates.into(), "a result names a candidate beyond its kernel's list")
    }
}

/// An explicit choice, which needs no measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin {
    /// The kernel.
    pub kernel: u64,
    /// The candidate's place in that kernel's list.
    pub candidate: u64,
}

/// The candidate that `kernel` should run, of so many `candidates`: its pin, or else its best
/// measurement, or else the first.
///
/// Pins and measurements of other kernels, and measurements with no samples, are passed over. Two
/// pins for `kernel`, or a candidate beyond its list, are errors.
pub fn select(
    kernel: u64,
    candidates: usize,
    pins: &[Pin],
    measurements: &[Measurement],
) -> Result<usize, Error> {
    let pins: Vec<_> = pins.iter().filter(|pin| pin.kernel == kernel).map(|pin| pin.candidate).collect();
    let measured = measurements.iter().filter(|one| one.kernel == kernel && one.samples > 0);
    rule(pins.len() < 2, "a kernel is pinned twice")?;
    let mut named = pins.iter().copied().chain(measured.clone().map(|one| one.candidate)).chain([0]);
    rule(named.all(|index| index < candidates as u64), "a candidate is beyond its kernel's list")?;
    let best = measured.min_by_key(|one| one.rank()).map(|one| one.candidate);
    Ok(pins.first().copied().or(best).unwrap_or(0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(pins: &[(u64, u64)], measured: &[(u64, u64, u64, u32)]) -> Option<usize> {
        let pins: Vec<_> = pins.iter().map(|&(kernel, candidate)| Pin { kernel, candidate }).collect();
        let measurement =
            |&(kernel, candidate, median_ns, samples)| Measurement { kernel, candidate, median_ns, samples };
        select(7, 4, &pins, &measured.iter().map(measurement).collect::<Vec<_>>()).ok()
    }

    #[test]
    fn the_lower_median_wins_then_more_samples_then_the_lower_index() {
        assert_eq!(chosen(&[], &[]), Some(0));
        assert_eq!(chosen(&[], &[(7, 1, 50, 9), (7, 2, 40, 1)]), Some(2));
        assert_eq!(chosen(&[], &[(7, 1, 40, 1), (7, 2, 40, 2)]), Some(2));
        assert_eq!(chosen(&[], &[(7, 3, 40, 2), (7, 2, 40, 2)]), Some(2));
    }

    #[test]
    fn other_kernels_and_empty_measurements_do_not_count() {
        assert_eq!(chosen(&[(8, 9), (8, 1)], &[(8, 2, 1, 5), (7, 3, 1, 0), (7, 1, 90, 1)]), Some(1));
    }

    #[test]
    fn a_pin_wins_but_must_be_single_and_in_range() {
        assert_eq!(chosen(&[(7, 3)], &[(7, 1, 1, 5)]), Some(3));
        assert_eq!(chosen(&[(7, 3), (7, 3)], &[]), None);
        assert_eq!(chosen(&[(7, 4)], &[]), None);
        assert_eq!(chosen(&[], &[(7, 4, 1, 1)]), None);
    }
}
