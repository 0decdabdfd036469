//! The ways to run a multiplication on a device, best guess first.

use std::fmt;

use gpu_core::{Capabilities, Error, Result};

use super::tensor::Tiling;
use super::{Options, Problem};
use crate::Format;

/// The tilings that are listed, of the hundreds that fit.
const LISTED: usize = 8;

/// One way to run a multiplication. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate(pub(super) Method);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Portable,
    Tensor(Tiling),
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Method::Portable => f.pad("portable"),
            Method::Tensor(tiling) => f.pad(&tiling.to_string()),
        }
    }
}

/// The candidates worth trying for `m` rows on a device with `caps`. The first is the default.
pub fn candidates(problem: &Problem, m: usize, caps: &Capabilities) -> Vec<Candidate> {
    let listed = std::env::var("KW_LISTED").map_or(LISTED, |v| v.parse().unwrap());
    let mut ranked: Vec<_> = tilings(problem.weights, caps)
        .filter(|t| listed == LISTED || t.m_tiles * 8 < 2 * m.max(8) || (!t.fused && t.m_tiles == 2))
        .map(|tiling| (cycles(tiling, problem.weights, m, caps), tiling))
        .collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The best of each kernel is always listed, in case the estimate misjudges one of them.
    let firsts = [true, false].map(|fused| ranked.iter().position(|(_, tiling)| tiling.fused == fused));
    let listed =
        ranked.iter().enumerate().filter(|(index, _)| *index < listed || firsts.contains(&Some(*index)));
    listed.map(|(_, &(_, tiling))| Method::Tensor(tiling)).chain([Method::Portable]).map(Candidate).collect()
}

/// The candidate that `options` ask for.
pub(super) fn choose(
    problem: &Problem,
    m: usize,
    caps: &Capabilities,
    options: &Options,
) -> Result<Candidate> {
    /// The M that reproducible runs are planned for.
    const NOMINAL_ROWS: usize = 64;
    let Some(name) = &options.candidate else {
        return Ok(candidates(problem, if options.reproducible { NOMINAL_ROWS } else { m }, caps)[0]);
    };
    let mut all = tilings(problem.weights, caps).map(Method::Tensor).chain([Method::Portable]).map(Candidate);
    all.find(|candidate| candidate.to_string() == *name).ok_or_else(|| {
        let names: Vec<_> = candidates(problem, m, caps).iter().map(Candidate::to_string).collect();
        Error::InvalidArgument(format!("MXFP4 has no candidate `{name}` here; it has {}", names.join(", ")))
    })
}

fn tilings(weights: Format, caps: &Capabilities) -> impl Iterator<Item = Tiling> {
    const FUSED: [(usize, usize); 8] = [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2)];
    const STREAMED: [(usize, usize); 7] = [(2, 2), (1, 4), (2, 4), (1, 8), (2, 8), (4, 8), (2, 16)];
    const COUNTS: [usize; 4] = [1, 2, 4, 8];
    let tiles = FUSED.map(|tile| (true, tile)).into_iter().chain(STREAMED.map(|tile| (false, tile)));
    let splits = COUNTS.into_iter().flat_map(|k_warps| COUNTS.map(|team| (k_warps, team)));
    tiles
        .flat_map(|tile| COUNTS.map(|n_warps| (tile, n_warps)))
        .flat_map(move |(tile, n_warps)| splits.clone().map(move |split| (tile, n_warps, split)))
        .map(|((fused, (n_tiles, m_tiles)), n_warps, (k_warps, team))| Tiling {
            fused,
            n_tiles,
            m_tiles,
            n_warps,
            k_warps,
            team,
        })
        .filter(move |tiling| tiling.warps() >= 4 && tiling.fits(weights, caps))
}

/// An estimate of the time, in cycles of a multiprocessor.
fn cycles(tiling: Tiling, weights: Format, m: usize, caps: &Capabilities) -> f64 {
    let (across, groups) = tiling.teams(weights, m.max(1));
    let blocks_each = (across * groups * tiling.team).div_ceil(caps.multiprocessors.max(1) as usize) as f64;
    let steps = tiling.block_steps(weights);
    let step = tiling.n_tiles as f64 * (175.0 + 40.0 * tiling.m_tiles as f64);
    let multiply = step * (steps.div_ceil(tiling.k_warps) * tiling.warps()) as f64 / 4.0;
    let quantize = if tiling.fused {
        (steps * m.min(8 * tiling.m_tiles)) as f64 * 8.0
    } else {
        (steps * tiling.m_tiles) as f64 * 20.0
    };
    let fixed = if tiling.fused { 0.0 } else { 2000.0 } + if tiling.team > 1 { 600.0 } else { 0.0 };
    blocks_each * (multiply + quantize + 300.0) + fixed
}
