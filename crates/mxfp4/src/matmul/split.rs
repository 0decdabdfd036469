//! How the tensor-core kernels cut a product among warps and blocks. It mirrors
//! kernels-cuda/src/mxfp4/sums.cuh.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities, Kernel};
use kernwright_kernels_cuda::Source;

use super::Activations;
use crate::Format;

const STEP_BLOCKS: usize = 4;
/// One step of a tile of weights, with its scales.
pub(crate) const TILE_STEP_BYTES: usize = 1088;
/// One step of a row of A, in bf16.
pub(crate) const ROW_STEP_BYTES: usize = 256;
const SUM_BYTES: usize = 512;
const INBOX_BYTES: usize = 16;
/// The most scratch that the activations of one launch take.
pub(super) const MOST_STAGED: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Split {
    /// A warp's tiles of 16 weight rows.
    pub(crate) n_tiles: usize,
    /// A warp's, and a block's, tiles of 8 rows of A.
    pub(crate) m_tiles: usize,
    /// A block's warps along N.
    pub(crate) n_warps: usize,
    /// A block's warps along K.
    pub(crate) k_warps: usize,
    /// The blocks of a cluster, which split K.
    pub(crate) team: usize,
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { n_tiles, n_warps, k_warps, team, .. } = *self;
        write!(f, "m{}-n{}x{n_warps}-k{k_warps}x{team}", self.rows(), 16 * n_tiles)
    }
}

/// The steps of 128 in K.
pub(crate) fn steps(weights: Format) -> usize {
    weights.blocks().div_ceil(STEP_BLOCKS)
}

/// A kernel that reads A as `activations` say.
pub(super) fn reader(entry: &'static str, source: Source, activations: Activations) -> Kernel {
    Kernel::from_text(ArtifactFormat::CudaSource, entry, source)
        .with("QUANTIZED", activations.rule().is_some().into())
        .with("F16_ROWS", (activations == Activations::F16).into())
}

impl Split {
    /// Every split that takes each count from its list.
    pub(super) fn all<'a>(
        tiles: &'a [(usize, usize)],
        [n_warps, k_warps, teams]: [&'a [usize]; 3],
    ) -> impl Iterator<Item = Self> + 'a {
        let warps = n_warps.iter().flat_map(move |&n| k_warps.iter().map(move |&k| (n, k)));
        let blocks = tiles.iter().flat_map(move |&tile| warps.clone().map(move |warps| (tile, warps)));
        blocks.flat_map(move |((n_tiles, m_tiles), (n_warps, k_warps))| {
            teams.iter().map(move |&team| Self { n_tiles, m_tiles, n_warps, k_warps, team })
        })
    }

    pub(crate) fn warps(self) -> usize {
        self.n_warps * self.k_warps
    }

    /// A block's rows of A.
    pub(super) fn rows(self) -> usize {
        8 * self.m_tiles
    }

    pub(super) fn block_steps(self, weights: Format) -> usize {
        steps(weights).div_ceil(self.team)
    }

    /// The blocks along N and along M.
    pub(super) fn grid(self, weights: Format, m: usize) -> [usize; 3] {
        [self.team * weights.rows().div_ceil(16 * self.n_tiles * self.n_warps), m.div_ceil(self.rows()), 1]
    }

    /// The most blocks that one multiprocessor has to run.
    pub(super) fn blocks_each(self, weights: Format, m: usize, caps: &Capabilities) -> f64 {
        // Clusters of three and more leave some multiprocessors without a place in one.
        let usable = f64::from(caps.multiprocessors.max(1)) * if self.team > 2 { 0.91 } else { 1.0 };
        (self.grid(weights, m).map(|blocks| blocks as f64).iter().product::<f64>() / usable).ceil()
    }

    /// The shared memory in which partial sums meet.
    pub(super) fn sums_bytes(self) -> usize {
        let shares = self.k_warps * self.team;
        let owned = (self.n_warps * self.n_tiles * self.m_tiles).div_ceil(self.team);
        INBOX_BYTES + if shares > 1 { owned * shares * SUM_BYTES } else { 0 }
    }

    /// Whether a device with `caps` can run this with no idle share of K.
    pub(super) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        let block_steps = self.block_steps(weights);
        caps.accepts(ArtifactFormat::CudaSource)
            && weights.blocks() <= i32::MAX as usize / 2
            && self.team <= caps.limits.cluster as usize
            && self.k_warps <= block_steps
            && (self.team - 1) * block_steps < steps(weights)
    }

    /// Gives a multiplying kernel its constants.
    pub(crate) fn specialize(self, kernel: Kernel) -> Kernel {
        kernel
            .with("N_TILES", self.n_tiles as i32)
            .with("M_TILES", self.m_tiles as i32)
            .with("N_WARPS", self.n_warps as i32)
            .with("K_WARPS", self.k_warps as i32)
            .with("CLUSTER", self.team as i32)
    }

    /// The kernels' `Extents`.
    pub(super) fn extents(self, weights: Format, m: usize, sums_offset: usize) -> [usize; 5] {
        [m, weights.rows(), weights.blocks(), self.block_steps(weights), sums_offset]
    }
}
