//! How the tensor-core kernels cut a product among warps and blocks. It mirrors kernels-cuda/src/mxfp4/sums.cuh.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities};

use crate::Format;
use crate::format::{BLOCK_BYTES, STEP_BLOCKS};

pub(crate) const WARP: usize = 32;
/// The rows of the weights in an MMA tile.
pub(crate) const TILE_N: usize = 16;
/// The rows of A in an MMA tile.
pub(crate) const TILE_M: usize = 8;
/// One step of a row of A, in bf16.
pub(crate) const ROW_STEP_BYTES: usize = 256;
/// The f32 sums of an MMA tile.
pub(crate) const TILE_SUMS_BYTES: usize = 4 * TILE_N * TILE_M;
/// The registers that a thread needs beside its sums and its weights.
pub(crate) const BASE_REGISTERS: usize = 56;
/// An mbarrier, padded to a vector.
pub(super) const MBARRIER_BYTES: usize = 16;

/// One step of a tile of such `weights`, with its scales.
pub(crate) fn tile_step_bytes(weights: Format) -> usize {
    TILE_N * STEP_BLOCKS * (BLOCK_BYTES + weights.encoding().block_spans())
}

#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    /// A warp's MMA tiles along N.
    pub(crate) n_tiles: usize,
    /// A warp's, and a block's, MMA tiles along M.
    pub(crate) m_tiles: usize,
    /// A block's warps along N.
    pub(crate) n_warps: usize,
    /// A block's warps along K.
    pub(crate) k_warps: usize,
    /// The blocks of a cluster, which split K further.
    pub(crate) cluster: usize,
}

/// The work of the busiest multiprocessor.
pub(super) struct Load {
    pub(super) waves: f64,
    /// Over all waves.
    pub(super) blocks: f64,
}

impl Load {
    /// Whether a multiprocessor with `room` for so many blocks gets fewer. Then others may get more than their share.
    pub(super) fn may_crowd(&self, room: usize) -> bool {
        self.blocks < room as f64
    }
}

/// The counts that a family's tilings may have.
pub(super) struct Counts {
    /// A warp's MMA tiles along N and along M.
    pub(super) tiles: &'static [(usize, usize)],
    pub(super) n_warps: &'static [usize],
    pub(super) k_warps: &'static [usize],
    pub(super) clusters: &'static [usize],
}

impl Counts {
    /// Every tiling that takes each count from its list.
    pub(super) fn tilings(&self) -> Vec<Tiling> {
        let mut tilings = Vec::new();
        for &(n_tiles, m_tiles) in self.tiles {
            for &n_warps in self.n_warps {
                for &k_warps in self.k_warps {
                    let tiling = |&cluster| Tiling { n_tiles, m_tiles, n_warps, k_warps, cluster };
                    tilings.extend(self.clusters.iter().map(tiling));
                }
            }
        }
        tilings
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { n_tiles, n_warps, k_warps, cluster, .. } = *self;
        write!(f, "m{}-n{}x{n_warps}-k{k_warps}x{cluster}", self.rows(), TILE_N * n_tiles)
    }
}

impl Tiling {
    pub(crate) fn warps(self) -> usize {
        self.n_warps * self.k_warps
    }

    /// A block's rows of A.
    pub(crate) fn rows(self) -> usize {
        TILE_M * self.m_tiles
    }

    /// A block's rows of the weights.
    pub(crate) fn columns(self) -> usize {
        TILE_N * self.n_tiles * self.n_warps
    }

    /// The steps of K that a block takes.
    pub(super) fn split_steps(self, weights: Format) -> usize {
        weights.steps().div_ceil(self.cluster)
    }

    /// The blocks along N and along M.
    pub(super) fn grid(self, weights: Format, m: usize) -> [usize; 3] {
        [self.cluster * weights.rows().div_ceil(self.columns()), m.div_ceil(self.rows()), 1]
    }

    /// What the busiest multiprocessor has to do, if it has `room` for so many blocks at a time.
    pub(super) fn load(self, weights: Format, m: usize, room: usize, caps: &Capabilities) -> Load {
        let at_once = |blocks_each| caps.clusters_at_once(self.cluster, blocks_each).max(1);
        let clusters = weights.rows().div_ceil(self.columns()).saturating_mul(m.div_ceil(self.rows()));
        let full_waves = clusters.saturating_sub(1) / at_once(room);
        let rest = clusters - full_waves * at_once(room);
        let in_last_wave = (1..room).find(|&blocks_each| at_once(blocks_each) >= rest).unwrap_or(room);
        let blocks = full_waves as f64 * room as f64 + in_last_wave as f64;
        Load { waves: full_waves as f64 + 1.0, blocks }
    }

    /// The shared memory in which the partial sums of split-K meet.
    pub(super) fn reduction_bytes(self) -> usize {
        let splits = self.k_warps * self.cluster;
        let owned_tiles = (self.n_warps * self.n_tiles * self.m_tiles).div_ceil(self.cluster);
        MBARRIER_BYTES + if splits > 1 { owned_tiles * splits * TILE_SUMS_BYTES } else { 0 }
    }

    /// Whether a device with `caps` can run this with no split of K left empty.
    pub(super) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        let split_steps = self.split_steps(weights);
        caps.accepts(ArtifactFormat::CudaSource)
            && weights.blocks() <= i32::MAX as usize / 2
            && self.cluster <= caps.limits.cluster as usize
            && self.k_warps <= split_steps
            && (self.cluster - 1) * split_steps < weights.steps()
    }
}
