//! The matrix tier: both operands are widened to bf16 in registers and multiplied by `mma.sync`.
//!
//! The *fused* kernel quantises A itself and keeps it in shared memory. The *streamed* kernel reads
//! A from scratch, where a launch before it has left it quantised.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Plan, pieces};
use kernwright_kernels_cuda::{MXFP4_FUSED, MXFP4_STAGE, MXFP4_STREAMED};

use super::{BF16, Problem, Slots};
use crate::Format;
use crate::kernels::items;

// These mirror kernels-cuda/src/mxfp4/activations.cuh and tile.cuh.
const STEP_BLOCKS: usize = 4;
const FRAGMENT_BYTES: usize = 2048;
const SUM_BYTES: usize = 512;
const INBOX_BYTES: usize = 16;
const STAGES: usize = 3;
const STAGE_WARPS: usize = 4;
/// The most scratch that one launch's rows take.
const MOST_SCRATCH: usize = 1 << 30;

/// How the work is cut among warps and blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub(super) fused: bool,
    /// A warp's tiles of 16 weight rows.
    pub(super) n_tiles: usize,
    /// A warp's, and a block's, fragments of 8 rows of A.
    pub(super) m_tiles: usize,
    /// A block's warps along N.
    pub(super) n_warps: usize,
    /// A block's warps along K.
    pub(super) k_warps: usize,
    /// The blocks of a cluster, which split K.
    pub(super) team: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fused, n_tiles, m_tiles, n_warps, k_warps, team } = *self;
        let kind = if fused { "fused" } else { "streamed" };
        write!(f, "{kind}-m{}-n{}x{n_warps}-k{k_warps}x{team}", 8 * m_tiles, 16 * n_tiles)
    }
}

/// The steps of 128 in K.
pub(super) fn steps(weights: Format) -> usize {
    weights.blocks().div_ceil(STEP_BLOCKS)
}

impl Tiling {
    pub(super) fn warps(self) -> usize {
        self.n_warps * self.k_warps
    }

    pub(super) fn block_steps(self, weights: Format) -> usize {
        steps(weights).div_ceil(self.team)
    }

    /// The teams along N and along M.
    pub(super) fn teams(self, weights: Format, m: usize) -> (usize, usize) {
        (weights.rows().div_ceil(16 * self.n_tiles * self.n_warps), m.div_ceil(8 * self.m_tiles))
    }

    fn activation_bytes(self, weights: Format) -> usize {
        let held = if self.fused { self.block_steps(weights) } else { STAGES * self.k_warps };
        held * self.m_tiles * FRAGMENT_BYTES
    }

    pub(super) fn shared_bytes(self, weights: Format) -> usize {
        let shares = self.k_warps * self.team;
        let owned = (self.n_warps * self.n_tiles * self.m_tiles).div_ceil(self.team);
        self.activation_bytes(weights) + INBOX_BYTES + if shares > 1 { owned * shares * SUM_BYTES } else { 0 }
    }

    /// Whether a device with `caps` can run this with no idle share of K.
    pub(super) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        let block_steps = self.block_steps(weights);
        caps.has(MatrixUnit::MmaSync)
            && caps.accepts(ArtifactFormat::CudaSource)
            && weights.blocks() <= i32::MAX as usize / 2
            && self.warps() <= if self.fused && self.n_tiles < 4 { 16 } else { 8 }
            && self.team <= caps.limits.cluster as usize
            && self.k_warps <= block_steps
            && (self.team - 1) * block_steps < steps(weights)
            && self.shared_bytes(weights) <= caps.limits.shared_bytes as usize
    }

    pub(super) fn plan(
        self,
        plan: &mut Plan,
        slots: &Slots,
        problem: &Problem,
        m: usize,
        caps: &Capabilities,
    ) {
        let weights = problem.weights;
        let (n, k, rule) = (weights.rows(), weights.columns(), problem.activations.rule());
        let bias = rule.map_or(0, |rule| rule.bias() as usize);
        let kernel = |entry, source| Kernel::from_text(ArtifactFormat::CudaSource, entry, source);
        let multiply = match self.fused {
            true => kernel("mxfp4_fused", MXFP4_FUSED).with("QUANTIZED", rule.is_some().into()),
            false => {
                kernel("mxfp4_streamed", MXFP4_STREAMED).with("QUANTIZED", 0).with("STAGES", STAGES as i32)
            }
        }
        .with("LAYOUT", weights.layout().code() as i32)
        .with("N_TILES", self.n_tiles as i32)
        .with("M_TILES", self.m_tiles as i32)
        .with("CLUSTERED", (self.team > 1).into());

        let group_fragments = steps(weights) * self.m_tiles;
        let most_groups =
            (MOST_SCRATCH / FRAGMENT_BYTES / group_fragments).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..m, most_groups * 8 * self.m_tiles) {
            let (across, groups) = self.teams(weights, rows.len());
            let mut a = items(slots.a, &rows, k * BF16);
            if !self.fused {
                let count = groups * group_fragments;
                let fragments = items(slots.scratch, &(0..count), FRAGMENT_BYTES);
                let scratch = &mut plan.slots[slots.scratch.0];
                scratch.bytes = scratch.bytes.max(fragments.bytes);
                let stage = kernel("mxfp4_stage", MXFP4_STAGE).with("QUANTIZED", rule.is_some().into());
                plan.launch(stage, [count.div_ceil(STAGE_WARPS), 1, 1], 32 * STAGE_WARPS)
                    .regions([a, fragments])
                    .scalars([rows.len(), weights.blocks(), self.m_tiles, count, bias])
                    .dependent = caps.features.dependent_launch;
                a = fragments;
            }
            let regions =
                [a, plan.whole(slots.codes), plan.whole(slots.scales), items(slots.c, &rows, n * BF16)];
            let (block_steps, sums_offset) = (self.block_steps(weights), self.activation_bytes(weights));
            let launch = plan.launch(multiply.clone(), [across * self.team, groups, 1], 32 * self.warps());
            launch.shared(self.shared_bytes(weights)).regions(regions);
            launch.scalars([rows.len(), n, weights.blocks(), self.k_warps, block_steps, bias, sums_offset]);
            (launch.cluster, launch.dependent) = (self.team as u32, caps.features.dependent_launch);
        }
    }
}
