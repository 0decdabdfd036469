//! The Hopper tier: a launch writes an image of A, and the next multiplies it by prepacked weights
//! with wgmma. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Plan, Result, pieces};
use kernwright_kernels_cuda::{MXFP4_IMAGE_BF16, MXFP4_PIPELINED};

use super::split::{MOST_STAGED, ROW_STEP_BYTES, Split, TILE_STEP_BYTES, reader, steps};
use super::{Problem, Slots, VALUE};
use crate::kernels::items;
use crate::{Format, Layout};

// These mirror kernels-cuda/src/mxfp4/pipeline.cuh.
const GROUP_WARPS: usize = 4;
const FEEDER_REGISTERS: usize = 32;
const IMAGE_THREADS: usize = 128;

const STAGES: (usize, usize) = (3, 8);
/// What the driver takes of a multiprocessor's shared memory for each block.
const RESERVED_SHARED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pipeline {
    /// Its `k_warps` are warpgroups, and its `n_warps` a multiple of four.
    pub(crate) split: Split,
    /// The blocks that must fit a multiprocessor together.
    pub(crate) resident: usize,
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-r{}", self.name(), self.split, self.resident)
    }
}

/// The registers a thread may have when so many `warps` share a multiprocessor.
fn register_limit(warps: usize) -> usize {
    512 / warps.div_ceil(4) / 8 * 8
}

impl Pipeline {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        const TILES: &[(usize, usize)] = &[
            (1, 1),
            (1, 2),
            (2, 2),
            (1, 4),
            (2, 4),
            (1, 8),
            (2, 8),
            (1, 12),
            (1, 16),
            (2, 16),
            (1, 24),
            (1, 32),
        ];
        let variants = |split| [1, 2, 3].map(|resident| Self { split, resident });
        Split::all(TILES, [&[4, 8, 12, 16], &[1, 2, 4], &[1, 2, 3, 4, 6, 8]]).flat_map(variants).filter(
            |pipeline| pipeline.split.warps() <= 16 && pipeline.claimed(pipeline.registers()).is_some(),
        )
    }

    pub(super) fn name(self) -> &'static str {
        "wgmma"
    }

    /// The registers that a multiplying thread needs.
    fn registers(self) -> usize {
        56 + self.split.n_tiles * (4 * self.split.m_tiles + 12)
    }

    /// The registers that the multiplying warps must claim from a feeding warpgroup: 0 if they have
    /// enough beside a single feeding warp, and `None` if there cannot be enough.
    fn claimed(self, needed: usize) -> Option<usize> {
        let warps = self.split.warps();
        let groups = warps / GROUP_WARPS;
        let claimed =
            ((groups + 1) * register_limit(warps + GROUP_WARPS) - FEEDER_REGISTERS) / groups / 8 * 8;
        if needed <= register_limit((warps + 1) * self.resident) {
            return Some(0);
        }
        (self.resident == 1 && needed <= claimed).then_some(claimed)
    }

    fn stage_bytes(self) -> usize {
        let split = self.split;
        split.k_warps * split.rows() * ROW_STEP_BYTES + split.warps() * split.n_tiles * TILE_STEP_BYTES + 16
    }

    /// The stages that fit beside so many `other` bytes of shared memory.
    fn stages(self, other: usize, caps: &Capabilities) -> usize {
        let room = (caps.limits.shared_bytes as usize + RESERVED_SHARED) / self.resident;
        (room.saturating_sub(RESERVED_SHARED + other) / self.stage_bytes()).min(STAGES.1)
    }

    pub(super) fn fits(self, problem: &Problem, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Wgmma)
            && self.split.fits(problem.weights, caps)
            && self.stages(self.split.sums_bytes(), caps) >= STAGES.0
    }

    /// `kernel` with its constants, a block's threads, and the size of its ring, if the kernel needs `other` bytes of
    /// shared memory and so many `registers`.
    pub(crate) fn block(
        self,
        kernel: Kernel,
        [other, registers]: [usize; 2],
        caps: &Capabilities,
    ) -> (Kernel, usize, usize) {
        let (stages, claimed) = (self.stages(other, caps), self.claimed(registers).unwrap_or(0));
        let kernel = (self.split.specialize(kernel))
            .with("STAGES", stages as i32)
            .with("RESIDENT_BLOCKS", self.resident as i32)
            .with("CLAIMED", claimed as i32)
            .with("RING_BYTES", (stages * self.stage_bytes()) as i32);
        let feeders = if claimed == 0 { 1 } else { GROUP_WARPS };
        (kernel, 32 * (self.split.warps() + feeders), stages * self.stage_bytes())
    }

    pub(super) fn plan(
        self,
        plan: &mut Plan,
        slots: &Slots,
        problem: &Problem,
        m: usize,
        caps: &Capabilities,
    ) -> Result<()> {
        let (activations, split) = (problem.activations, self.split);
        let weights = problem.weights.with_layout(Layout::Prepacked)?;
        let (n, steps, multiprocessors) =
            (weights.rows(), steps(weights), caps.multiprocessors.max(1) as usize);
        let ([codes, scales], mut used) = slots.weights_as(plan, caps, problem.weights, weights);
        // Weights that L2 can hold beside the last call's are fetched while the image is being made.
        let is_small = weights.codes_bytes() as u64 <= caps.l2_bytes / 3;
        let prefetched = if is_small && used == 0 { weights.scales_bytes() } else { 0 };
        let first_dependent = plan.launches.len();
        let multiply = reader("mxfp4_pipelined", MXFP4_PIPELINED, activations.once_staged());
        let (multiply, threads, ring_bytes) =
            self.block(multiply, [split.sums_bytes(), self.registers()], caps);

        let group_bytes = steps * split.rows() * ROW_STEP_BYTES;
        let most_groups = (MOST_STAGED / group_bytes).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..m, most_groups * split.rows() / activations.parts()) {
            let m = rows.len() * activations.parts();
            let (grid, a) = (split.grid(weights, m), items(slots.a, &rows, weights.columns() * VALUE));
            // Whole lines of the image copy fastest, and scratch is usually aligned for them.
            used = used.next_multiple_of(ROW_STEP_BYTES);
            let image = slots.reserve(plan, used, grid[1] * group_bytes);
            let regions = [a, image, codes, scales];
            let scalars = [m, n, weights.blocks(), split.rows(), activations.bias(), prefetched];
            let blocks = (4 * m * steps).div_ceil(IMAGE_THREADS).clamp(multiprocessors, 10 * multiprocessors);
            let kernel = reader("mxfp4_image_bf16", MXFP4_IMAGE_BF16, activations);
            plan.launch(kernel, [blocks, 1, 1], IMAGE_THREADS).regions(regions).scalars(scalars);
            plan.launch(multiply.clone(), grid, threads)
                .shared(ring_bytes + split.sums_bytes())
                .regions([image, codes, scales, items(slots.c, &rows, n * VALUE)])
                .scalars(split.extents(weights, m, ring_bytes))
                .cluster = split.team as u32;
        }
        plan.launches[first_dependent..].iter_mut().for_each(|launch| launch.dependent = true);
        Ok(())
    }

    /// An estimate of the time: a multiprocessor's work and one block's latency, added in quadrature.
    /// The coefficients are a least-squares fit to an H200.
    pub(super) fn microseconds(self, weights: Format, m: usize, caps: &Capabilities) -> f64 {
        let split @ Split { n_tiles, m_tiles, k_warps, team, .. } = self.split;
        let blocks_each = split.blocks_each(weights, m, caps);
        let waves = (blocks_each / self.resident as f64).ceil();
        let rounds = split.block_steps(weights).div_ceil(k_warps) as f64;
        let (groups, tiles) = ((split.warps() / GROUP_WARPS) as f64, (n_tiles * m_tiles) as f64);
        let step = (0.191 * n_tiles as f64 + 0.043).hypot(tiles * 0.0155);
        let gather = split.sums_bytes() as f64 / 65_536.0;
        let busy = blocks_each * (groups * (rounds * step + 0.06 * tiles) + 1.36 * gather);
        let latency =
            waves * (rounds * (0.383 * step + 0.323) + 2.39 * gather + if team > 1 { 0.93 } else { 0.0 });
        // Room for blocks that never come costs stages, and lets two land on one multiprocessor.
        let crowding = if self.resident as f64 > blocks_each { 1.066 } else { 1.0 };
        let image = 1.77 + m as f64 * weights.columns() as f64 / 1.22e6;
        let convert = if weights.layout() == Layout::Prepacked {
            0.0
        } else {
            2.0 + weights.codes_bytes() as f64 / 1e6
        };
        crowding * busy.hypot(latency) + image + convert
    }
}
