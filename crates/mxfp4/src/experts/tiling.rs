//! Which kernel multiplies groups of rows by their experts, and in what blocks.

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Result};
use kernwright_kernels_cuda::{EXPERTS_FUSED, EXPERTS_PIPELINED, EXPERTS_STREAMED};

use crate::kernels::{PORTABLE_SHARED_BYTES, PORTABLE_SIDE, Portable, THREADS, WGSL_THREADS, WGSL_TILE};
use crate::matmul::pipelined::Pipeline;
use crate::matmul::split::{Split, steps};
use crate::{Activations, Format, Layout};

const WARPS: usize = 8;
/// One step of 8 rows of A.
const FRAGMENT_BYTES: usize = 2048;
/// The pipelined kernel's notes of its tiles.
const JOBS_BYTES: usize = 256;
/// Each after the most rows that an average expert has for it. The first that fits serves.
const TILINGS: [(usize, Tiling); 7] = [
    (4, Tiling::Fused),
    (4, Tiling::Streamed { m_tiles: 1, k_warps: 4 }),
    (60, Tiling::Pipelined { m_tiles: 8 }),
    (usize::MAX, Tiling::Pipelined { m_tiles: 22 }),
    (10, Tiling::Streamed { m_tiles: 2, k_warps: 2 }),
    (24, Tiling::Streamed { m_tiles: 4, k_warps: 2 }),
    (usize::MAX, Tiling::Streamed { m_tiles: 8, k_warps: 1 }),
];

/// A kernel. `m_tiles` are a group's tiles of 8 rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tiling {
    Portable,
    Fused,
    Streamed { m_tiles: usize, k_warps: usize },
    Pipelined { m_tiles: usize },
}

/// What a launch needs to know of its blocks.
pub(super) struct Block {
    pub(super) kernel: Kernel,
    /// Its rows of the weights.
    pub(super) columns: usize,
    pub(super) threads: usize,
    pub(super) shared: usize,
    /// How many of them stay on each multiprocessor, if they take the tiles in turn.
    pub(super) staying: Option<usize>,
}

/// Counts of rows that between them meet every tiling.
pub(super) fn thresholds(experts: usize) -> impl Iterator<Item = usize> {
    TILINGS.into_iter().map(move |(most, _)| most.saturating_add(1).saturating_mul(experts))
}

/// Whether more than the portable kernel can multiply such `activations`.
pub(super) fn has_tensor_cores(activations: Activations, caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::MmaSync)
        && caps.accepts(ArtifactFormat::CudaSource)
        && activations != Activations::F16
}

impl Tiling {
    /// The one for so many `rows` and all of `stacks`, which have the same experts.
    pub(super) fn new(rows: usize, stacks: &[Format], activations: Activations, caps: &Capabilities) -> Self {
        let fits = |tiling, &weights: &Format| match tiling {
            // Two blocks must fit a multiprocessor.
            Self::Fused => {
                (1..=caps.limits.shared_bytes as usize / 2).contains(&(steps(weights) * FRAGMENT_BYTES))
            }
            Self::Pipelined { .. } => {
                caps.has(MatrixUnit::Wgmma) && weights.layout() == Layout::Prepacked && weights.blocks() > 0
            }
            _ => true,
        };
        (TILINGS.into_iter().filter(|_| has_tensor_cores(activations, caps)))
            .find(|&(most, tiling)| {
                rows / stacks[0].experts() <= most && stacks.iter().all(|stack| fits(tiling, stack))
            })
            .map_or(Self::Portable, |(_, tiling)| tiling)
    }

    pub(super) fn is_pipelined(self) -> bool {
        matches!(self, Self::Pipelined { .. })
    }

    pub(super) fn group_rows(self, caps: &Capabilities) -> usize {
        match self {
            Self::Portable if caps.accepts(ArtifactFormat::CudaSource) => PORTABLE_SIDE,
            Self::Portable => WGSL_TILE[0],
            Self::Fused => 8,
            Self::Streamed { m_tiles, .. } | Self::Pipelined { m_tiles } => 8 * m_tiles,
        }
    }

    pub(super) fn block(
        self,
        weights: Format,
        activations: Activations,
        caps: &Capabilities,
    ) -> Result<Block> {
        let kernel = |entry, source| {
            Kernel::from_text(ArtifactFormat::CudaSource, entry, source).with("F16_ROWS", 0).with("FP4", 0)
        };
        let on_mma = |kernel, split: Split, fragments: usize| Block {
            kernel: split.specialize(kernel),
            columns: 16 * split.n_tiles * split.n_warps,
            threads: 32 * split.warps(),
            // The fragments, and then the warps' sums.
            shared: split.m_tiles * (fragments * FRAGMENT_BYTES).max(split.warps() * split.n_tiles * 512),
            staying: None,
        };
        let split = |n_tiles, m_tiles, k_warps| Split {
            n_tiles,
            m_tiles,
            n_warps: WARPS / k_warps,
            k_warps,
            team: 1,
        };
        Ok(match self {
            Self::Portable if caps.accepts(ArtifactFormat::CudaSource) => Block {
                kernel: Portable::Grouped
                    .typed(caps, activations.element())?
                    .with("SHARED_BYTES", PORTABLE_SHARED_BYTES as i32),
                columns: PORTABLE_SIDE,
                threads: THREADS,
                shared: PORTABLE_SHARED_BYTES,
                staying: None,
            },
            Self::Portable => Block {
                kernel: Portable::Grouped.kernel(caps),
                columns: WGSL_TILE[1],
                threads: WGSL_THREADS,
                shared: 0,
                staying: None,
            },
            Self::Fused => {
                let kernel = kernel("experts_fused", EXPERTS_FUSED).with("PIECES", 2);
                on_mma(kernel, split(2, 1, 2), steps(weights))
            }
            Self::Streamed { m_tiles, k_warps } => {
                on_mma(kernel("experts_streamed", EXPERTS_STREAMED), split(2, m_tiles, k_warps), 2 * k_warps)
            }
            Self::Pipelined { m_tiles } => {
                let (n_warps, resident) = if m_tiles > 8 { (8, 1) } else { (4, 3) };
                let pipeline = Pipeline { split: Split { n_warps, ..split(2, m_tiles, 1) }, resident };
                let kernel = kernel("experts_pipelined", EXPERTS_PIPELINED);
                let (kernel, threads, ring) = pipeline.block(kernel, [JOBS_BYTES, 56 + 8 * m_tiles], caps);
                Block {
                    kernel,
                    columns: 32 * n_warps,
                    threads,
                    shared: ring + JOBS_BYTES,
                    staying: Some(resident),
                }
            }
        })
    }
}
