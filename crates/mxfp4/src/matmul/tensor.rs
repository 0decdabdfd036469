//! The matrix tier: both operands are widened to bf16 in registers and multiplied by `mma.sync`.
//!
//! The *fused* kernel quantises A itself and keeps it in shared memory. The *streamed* kernel reads
//! A from scratch, where a launch before it has left it quantised.
//!
//! On sm_120a each has an *FP4* variant for W4A4, which widens nothing.

use std::fmt;

use gpu_core::{Capabilities, MatrixUnit, Plan, pieces};
use kernwright_kernels_cuda::{MXFP4_FUSED, MXFP4_STAGE, MXFP4_STREAMED};

use super::split::{MOST_STAGED, Split, TILE_STEP_BYTES, reader, steps};
use super::{Problem, Slots, VALUE};
use crate::Format;
use crate::kernels::items;

/// These mirror kernels-cuda/src/mxfp4/fragment_bf16.cuh and fragment_fp4.cuh.
const FRAGMENT_BYTES: [usize; 2] = [2048, 544];
const STAGES: usize = 3;
const STAGE_WARPS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    fused: bool,
    fp4: bool,
    split: Split,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name(), self.split)
    }
}

impl Tiling {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        const FUSED: &[(usize, usize)] = &[(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2)];
        const STREAMED: &[(usize, usize)] = &[(2, 2), (1, 4), (2, 4), (1, 8), (2, 8), (2, 16)];
        const COUNTS: [&[usize]; 3] = [&[1, 2, 3, 4, 6, 8, 12, 16], &[1, 2, 4, 8], &[1, 2, 3, 4, 6, 8]];
        // What each kernel's launch bounds allow.
        let most_warps = |tiling: &Self| if tiling.fused && tiling.split.n_tiles < 4 { 16 } else { 8 };
        [(true, FUSED), (false, STREAMED)]
            .into_iter()
            .flat_map(|(fused, tiles)| {
                Split::all(tiles, COUNTS).map(move |split| Self { fused, fp4: false, split })
            })
            // The largest tile has no registers to spare for splitting K.
            .filter(|tiling| tiling.split.m_tiles < 16 || tiling.split.team == 1)
            .filter(move |tiling| {
                tiling.split.warps() <= most_warps(tiling) && tiling.split.warps().is_multiple_of(4)
            })
            .chain(Self::in_fp4())
    }

    /// These are few, so that each can be assembled and run on its twins.
    fn in_fp4() -> impl Iterator<Item = Self> {
        let fused =
            Split::all(&[(1, 1), (1, 2), (2, 4)], [&[1, 4], &[2, 8], &[1, 4]]).map(|split| (true, split));
        let streamed =
            Split::all(&[(2, 4), (2, 8), (2, 16)], [&[4, 8], &[1], &[1]]).map(|split| (false, split));
        let fused = fused.filter(|(_, split)| split.warps() == 8 && (split.team == 1 || split.n_warps > 1));
        fused.chain(streamed).map(|(fused, split)| Self { fused, fp4: true, split })
    }

    pub(super) fn name(self) -> &'static str {
        [["streamed", "fused"], ["fp4streamed", "fp4fused"]][usize::from(self.fp4)][usize::from(self.fused)]
    }

    fn fragment_bytes(self) -> usize {
        FRAGMENT_BYTES[usize::from(self.fp4)]
    }

    fn activation_bytes(self, weights: Format) -> usize {
        let held = if self.fused { self.split.block_steps(weights) } else { STAGES * self.split.k_warps };
        held * self.split.m_tiles * self.fragment_bytes()
    }

    fn shared_bytes(self, weights: Format) -> usize {
        self.activation_bytes(weights) + self.split.sums_bytes()
    }

    pub(super) fn fits(self, problem: &Problem, caps: &Capabilities) -> bool {
        let weights = problem.weights;
        caps.has(MatrixUnit::MmaSync)
            && (!self.fp4 || caps.has(MatrixUnit::BlockScaledMma) && problem.activations.rule().is_some())
            && self.split.fits(weights, caps)
            && self.shared_bytes(weights) <= caps.limits.shared_bytes as usize
    }

    /// The rounds of weights, for all running warps, that take an eighth of L2. More would evict each other.
    fn lead(self, grid: [usize; 3], caps: &Capabilities) -> usize {
        let warps = (grid[0] * self.split.warps()).min(16 * caps.multiprocessors.max(1) as usize);
        (caps.l2_bytes as usize / 8 / (warps * self.split.n_tiles * TILE_STEP_BYTES)).clamp(2, 16)
    }

    pub(super) fn plan(
        self,
        plan: &mut Plan,
        slots: &Slots,
        problem: &Problem,
        m: usize,
        caps: &Capabilities,
    ) {
        let (weights, activations, split) = (problem.weights, problem.activations, self.split);
        let form = usize::from(self.fp4);
        let multiply = match self.fused {
            true => {
                let pieces = (split.block_steps(weights) * split.rows()).div_ceil(2 * split.warps());
                reader("mxfp4_fused", MXFP4_FUSED[form], activations).with("PIECES", pieces.min(4) as i32)
            }
            false => reader("mxfp4_streamed", MXFP4_STREAMED[form], activations.once_staged())
                .with("STAGES", STAGES as i32),
        };
        let multiply = split
            .specialize(multiply.with("LAYOUT", weights.layout().code() as i32).with("FP4", form as i32));
        let group_fragments = steps(weights) * split.m_tiles;
        let most_groups =
            (MOST_STAGED / FRAGMENT_BYTES[0] / group_fragments).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..m, most_groups * split.rows() / activations.parts()) {
            let m = rows.len() * activations.parts();
            let (grid, mut a) = (split.grid(weights, m), items(slots.a, &rows, weights.columns() * VALUE));
            if !self.fused {
                let count = grid[1] * group_fragments;
                let fragments = slots.reserve(plan, 0, count * self.fragment_bytes());
                let stage = reader("mxfp4_stage", MXFP4_STAGE[form], activations);
                let warps = (m.div_ceil(4) * steps(weights)).div_ceil(2);
                plan.launch(stage, [warps.div_ceil(STAGE_WARPS), 1, 1], 32 * STAGE_WARPS)
                    .regions([a, fragments])
                    .scalars([m, weights.blocks(), split.m_tiles, activations.bias()])
                    .dependent = caps.features.dependent_launch;
                a = fragments;
            }
            let c = items(slots.c, &rows, weights.rows() * VALUE);
            let regions = [a, plan.whole(slots.codes), plan.whole(slots.scales), c];
            let extents = split.extents(weights, m, self.activation_bytes(weights));
            let launch = plan.launch(multiply.clone(), grid, 32 * split.warps());
            launch.shared(self.shared_bytes(weights)).regions(regions);
            launch.scalars(extents.into_iter().chain([activations.bias(), self.lead(grid, caps)]));
            (launch.cluster, launch.dependent) = (split.team as u32, caps.features.dependent_launch);
        }
    }

    /// An estimate of the time: instruction issue, one warp's latency and memory, added in quadrature.
    /// The coefficients are a least-squares fit to an H200.
    pub(super) fn microseconds(self, weights: Format, m: usize, caps: &Capabilities) -> f64 {
        let Self { fused, fp4, split: split @ Split { n_tiles, m_tiles, n_warps, k_warps, team } } = self;
        let blocks_each = split.blocks_each(weights, m, caps);
        let by_registers = 2048 / (56 + n_tiles * (4 * m_tiles + 16)) / split.warps();
        let by_shared = caps.limits.shared_bytes as usize / (self.shared_bytes(weights) + 1024);
        let waves = (blocks_each / by_shared.min(by_registers).max(1) as f64).ceil();

        let steps = split.block_steps(weights);
        let rounds = steps.div_ceil(k_warps) as f64;
        let copy = if fused { 0.0 } else { 0.09 * m_tiles as f64 / n_warps as f64 };
        // In FP4 a step has a quarter of the products and of the copying.
        let step = (n_tiles as f64 * (0.094 + 0.029 * m_tiles as f64) + copy) * if fp4 { 0.3 } else { 1.0 };
        let fills =
            if fused { (steps * m.min(split.rows())).div_ceil(8 * split.warps()) as f64 } else { 0.0 };
        let gather = split.sums_bytes() as f64 / 30_800.0;
        let issue =
            blocks_each * (split.warps() as f64 / 4.0 * (rounds * step + 0.21 * fills + 0.18) + gather);
        let latency = waves * (rounds * (1.49 * step + 0.176) + 0.46 * fills + 0.05);
        let memory = weights.codes_bytes() as f64 / 3.85e6;
        issue.hypot(latency).hypot(memory)
            + if team > 1 { 0.48 * waves } else { 0.0 }
            + if fused { 0.55 } else { 1.9 }
    }
}
