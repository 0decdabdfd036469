//! What Hopper's two families on staged A share: a launch stages A, and the next walks the tiles of C.

use gpu_core::declare::Specialised;
use gpu_core::{Capabilities, Plan, Region, pieces};

use super::pipeline::{MOST_COUNTED, Pipeline};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use super::walk::{Passing, Tiles};
use crate::kernels::LINE_BYTES;

gpu_core::arguments! {
    pub(super) struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        /// In FP8, the power of two that each row's codes are to be multiplied by.
        row_scales: Option<Region> as { cuda: "float" },
        /// Those of the next launch, which this one lowers, if it streams.
        flags: Option<Region> as { cuda: "u32" },
        m: usize,
        k_blocks: usize,
        /// The rows of A that a block multiplies.
        tile_rows: usize,
        flag_count: usize,
        scale_carry: u32,
    }
}

gpu_core::arguments! {
    pub(super) struct MultiplyArguments {
        staged: Region as { cuda: "const char" },
        /// In FP8, one for each row of a whole number of tiles.
        row_scales: Option<Region> as { cuda: "const float" },
        codes: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        /// If it streams, the sums that blocks pass on, and whether each warp's are there.
        passed: Option<Region> as { cuda: "float4" },
        flags: Option<Region> as { cuda: "u32" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The steps of K that a block takes.
        split_steps: usize,
        /// Where in shared memory the partial sums go.
        reduction_offset: usize,
        walk: Tiles,
    }
}

/// One family's kernel that multiplies.
pub(super) struct Staged {
    pub(super) pipeline: Pipeline,
    pub(super) kernel: Specialised<MultiplyArguments>,
    pub(super) has_row_scales: bool,
}

impl Staged {
    pub(super) fn fits(pipeline: Pipeline, product: &Product, caps: &Capabilities) -> bool {
        product.weights.rows() <= MOST_COUNTED && pipeline.fits(product.weights, caps)
    }

    /// Finishes a plan whose weights are prepacked. `stage` adds the first launch of each pair.
    pub(super) fn plan(
        self,
        mut planner: Planner<'_>,
        product: &Product,
        caps: &Capabilities,
        stage: impl Fn(&mut Plan, StageArguments),
    ) -> Plan {
        let (Product { weights, activations, .. }, pipeline @ Pipeline { tiling, .. }) =
            (*product, self.pipeline);
        let tile_bytes = weights.steps() * tiling.rows() * pipeline.row_step_bytes;
        let blocks_across = weights.rows().div_ceil(tiling.columns()) * tiling.cluster;
        let most_down = (MOST_STAGED_BYTES / tile_bytes).min(MOST_COUNTED / blocks_across).max(1);
        let passing = Passing::take(pipeline, &mut planner.plan, &mut planner.scratch, caps);
        for rows in pieces(0..product.m, most_down * tiling.rows()) {
            let (m, mut scratch) = (rows.len(), planner.scratch);
            let walk @ Tiles { tiles_down, .. } = Tiles::new(pipeline, weights, m, caps);
            let staged = scratch.take_aligned(&mut planner.plan, tiles_down * tile_bytes, LINE_BYTES);
            let scaled_rows = if self.has_row_scales { tiles_down * tiling.rows() } else { 0 };
            let row_scales = scratch.take_any(&mut planner.plan, scaled_rows * size_of::<f32>());
            let arguments = StageArguments {
                a: planner.a(&rows),
                staged,
                row_scales,
                flags: passing.flags,
                m,
                k_blocks: weights.blocks(),
                tile_rows: tiling.rows(),
                flag_count: passing.flag_count,
                scale_carry: activations.scale_carry(),
            };
            stage(&mut planner.plan, arguments);

            let arguments = MultiplyArguments {
                staged,
                row_scales,
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                bias: planner.bias,
                c: planner.c(&rows),
                passed: passing.sums,
                flags: passing.flags,
                m,
                n: weights.rows(),
                k_blocks: weights.blocks(),
                input_scale: activations.input_scale(),
                split_steps: tiling.split_steps(weights),
                reduction_offset: pipeline.stages_bytes(weights, caps),
                walk,
            };
            let grid = [walk.blocks(pipeline, caps), 1, 1];
            let launch = planner.plan.call(self.kernel.clone(), arguments, grid, pipeline.threads());
            launch.shared(pipeline.shared_bytes(weights, caps)).cluster = tiling.cluster as u32;
            launch.dependent = true;
        }
        planner.plan
    }
}
