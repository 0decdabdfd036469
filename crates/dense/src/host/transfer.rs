//! Moves one matrix between a caller's layout and type, and the host's own.

use gpu_core::pieces;
use rayon::prelude::*;

/// The side of the tiles in which a copy goes, so that a transposition stays in cache.
pub(super) const TILE: usize = 32;
/// Matrices with fewer entries are not worth sharing among threads.
pub const LEAST_SHARED: usize = 1 << 18;

/// Fills `to`, which is lines of this `length`. Entry i of line j comes from `from[i * along + j * across]`.
pub(super) fn transfer<S: Copy + Sync, T: Send>(
    to: &mut [T],
    length: usize,
    from: &[S],
    [along, across]: [usize; 2],
    convert: impl Fn(S) -> T + Sync,
) {
    let fill = |first: usize, lines: &mut [T]| {
        for part in pieces(0..length, if along == 1 { length } else { TILE }) {
            for (j, line) in (first..).zip(lines.chunks_exact_mut(length)) {
                let from = &from[part.start * along + j * across..];
                line[part.clone()].iter_mut().enumerate().for_each(|(i, to)| *to = convert(from[i * along]));
            }
        }
    };
    if to.len() >= LEAST_SHARED {
        let each = (to.len() / length).div_ceil(rayon::current_num_threads()).min(TILE);
        to.par_chunks_mut(each * length).enumerate().for_each(|(index, lines)| fill(index * each, lines));
    } else if !to.is_empty() {
        to.chunks_mut(TILE * length).enumerate().for_each(|(index, lines)| fill(index * TILE, lines));
    }
}
