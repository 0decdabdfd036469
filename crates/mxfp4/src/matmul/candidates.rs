//! The ways to run a multiplication on a device, best guess first.

use std::fmt;

use gpu_core::{Capabilities, Error, Result};

use super::tensor::Tiling;
use super::{Options, Problem};
use crate::Format;

/// The tilings that are listed, of the hundreds that fit.
const LISTED: usize = 12;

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
    let estimated = |tiling| (microseconds(tiling, problem.weights, m.max(1), caps), tiling);
    let mut ranked: Vec<_> = tilings(problem.weights, caps).map(estimated).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The best of each kernel is always listed, in case the estimate misjudges one of them.
    let firsts = [true, false].map(|fused| ranked.iter().position(|(_, tiling)| tiling.fused == fused));
    let listed =
        ranked.iter().enumerate().filter(|(index, _)| *index < LISTED || firsts.contains(&Some(*index)));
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
    const STREAMED: [(usize, usize); 6] = [(2, 2), (1, 4), (2, 4), (1, 8), (2, 8), (2, 16)];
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

/// An estimate of the time: instruction issue, one warp's latency and memory, added in quadrature.
/// The coefficients are a least-squares fit to an H200; only the order that they give matters.
fn microseconds(tiling: Tiling, weights: Format, m: usize, caps: &Capabilities) -> f64 {
    let Tiling { fused, n_tiles, m_tiles, n_warps, k_warps, team } = tiling;
    let (across, groups) = tiling.teams(weights, m);
    // Clusters of four and more leave some multiprocessors without a place in one.
    let usable = f64::from(caps.multiprocessors.max(1)) * if team > 2 { 0.91 } else { 1.0 };
    let blocks_each = (across as f64 * groups as f64 * team as f64 / usable).ceil();
    let registers = 48 + n_tiles * (4 * m_tiles + if fused { 28 } else { 20 });
    let by_shared = caps.limits.shared_bytes as usize / (tiling.shared_bytes(weights) + 1024);
    let waves = (blocks_each / by_shared.min(2048 / registers / tiling.warps()).max(1) as f64).ceil();

    let steps = tiling.block_steps(weights);
    let rounds = steps.div_ceil(k_warps) as f64;
    let copy = if fused { 0.0 } else { 0.0425 * m_tiles as f64 / n_warps as f64 };
    let step = n_tiles as f64 * (0.115 + 0.049 * m_tiles as f64) + copy;
    let fills = if fused { (steps * m.min(8 * m_tiles)).div_ceil(8 * tiling.warps()) as f64 } else { 0.0 };
    let issue = blocks_each * tiling.warps() as f64 / 4.0 * (rounds * step + 0.19 * fills + 0.37);
    let latency =
        waves * (rounds * (1.31 * step + 0.025) + 0.53 * fills + if team > 1 { 1.79 } else { 1.13 });
    let memory = weights.codes_bytes() as f64 / 3.8e6;
    issue.hypot(latency).hypot(memory) + if fused { 0.0 } else { 1.64 }
}
