//! Which values of M share a candidate.
//!
//! A *rung* is tuned once, at its largest M. Further down, that candidate's last tile or last wave may be nearly empty. So a
//! rung is divided into *treads*, and a tread where the estimate expects that takes a guess of its own.

use std::ops::RangeInclusive;

use gpu_core::Capabilities;

use super::candidates::{FAMILIES, candidates};
use super::problem::Problem;

/// Below these, the rungs are short enough. Above them, there are
/// too many waves for the last to matter.
const DIVIDED_ROWS: RangeInclusive<usize> = 193..=8192;
/// The least difference between the heights of two tiles.
const LEAST_TREAD: usize = 16;
/// The lowest divided rung, which ends here, has treads as long as the rungs below it.
const MOST_COARSE_ROWS: usize = 256;
const COARSE_TREAD: usize = 32;
const TREADS_AN_OCTAVE: usize = 32;
/// A smaller gain is within the estimate's error.
const LEAST_GAIN: f64 = 1.03;
/// Up to so many rows, neighbouring treads seldom guess alike, so it takes a larger gain to repay another kernel.
const MOST_VARIED_ROWS: usize = 512;
const LEAST_VARIED_GAIN: f64 = 1.08;

/// The largest M that is tuned with `m`: the next of 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256, and then four
/// to an octave.
pub(super) fn tuned_rows(m: usize) -> usize {
    let step = match m {
        0..=16 => return m.next_power_of_two().max(4),
        17..=64 => 16,
        65..=192 => 32,
        193..=256 => 64,
        _ => 1 << ((m - 1).ilog2() - 2),
    };
    m.checked_next_multiple_of(step).unwrap_or(m)
}

fn tread_of(m: usize) -> RangeInclusive<usize> {
    let least = if m <= MOST_COARSE_ROWS { COARSE_TREAD } else { LEAST_TREAD };
    let rows = ((1 << (m - 1).ilog2()) / TREADS_AN_OCTAVE).max(least);
    let end = m.next_multiple_of(rows);
    end - rows + 1..=end
}

/// The first tread among `rows` that is ill served by the guess for `rung`, which is a problem at a rung's largest M.
pub(super) fn first_misfit(
    rung: &Problem,
    rows: RangeInclusive<usize>,
    caps: &Capabilities,
) -> Option<RangeInclusive<usize>> {
    let top = *rung.rows.end();
    if !DIVIDED_ROWS.contains(&top) {
        return None;
    }
    let guess = |m| candidates(rung, m, caps).first().map(|first| FAMILIES.get(first.0));
    let for_rung = guess(top)?;
    let least_gain = if top <= MOST_VARIED_ROWS { LEAST_VARIED_GAIN } else { LEAST_GAIN };
    let gain = |m| {
        let product = rung.at(m, caps);
        Some(for_rung.microseconds(&product, caps)? / guess(m)?.microseconds(&product, caps)?)
    };
    std::iter::successors(Some(tread_of(*rows.start())), |tread| Some(tread_of(tread.end() + 1)))
        .take_while(|tread| tread.start() <= rows.end() && *tread.end() < top)
        .find(|tread| gain(*tread.end()).is_some_and(|gain| gain > least_gain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_round_up_to_those_that_are_tuned() {
        assert_eq!(
            [0, 4, 5, 16, 17, 33, 65, 128, 129, 193, 1100].map(tuned_rows),
            [4, 4, 8, 16, 32, 48, 96, 128, 160, 256, 1280]
        );
    }

    #[test]
    fn a_tread_lies_within_one_rung() {
        for m in DIVIDED_ROWS {
            let tread = tread_of(m);
            assert!(tread.contains(&m));
            assert_eq!(tuned_rows(*tread.start()), tuned_rows(*tread.end()), "{tread:?}");
        }
    }
}
