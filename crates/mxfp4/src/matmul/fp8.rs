//! Hopper's family for W4A8: a launch quantises A to E4M3, and the next widens the weights to E4M3 and multiplies at
//! twice the rate of bf16. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{MOST_COUNTED, Pipeline, WALKING_PRODUCER_REGISTERS};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use super::tiling::{Counts, Tiling, WARP};
use super::walk::{Passing, Tiles};
use super::wgmma_estimate::{self, Costs};
use crate::codec::launches::ConvertKernel;
use crate::kernels::{KernelEncoding, multiprocessors};
use crate::{Activations, Layout};

/// One step of a row of A.
const ROW_STEP_BYTES: usize = 128;
/// Four threads stage a step of a row.
const STEP_THREADS: usize = 4;
const MOST_STAGING_THREADS: usize = 512;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        /// The power of two that each row's codes are to be multiplied by.
        row_exponents: Region as { cuda: "int" },
        /// Those of the next launch, which this one lowers, if it streams.
        flags: Option<Region> as { cuda: "u32" },
        /// The weights, if they are to be brought into L2 meanwhile.
        codes: Option<Region> as { cuda: "const char" },
        scales: Option<Region> as { cuda: "const char" },
        m: usize,
        k_blocks: usize,
        /// The rows of A that a block multiplies.
        tile_rows: usize,
        flag_count: usize,
        /// The sizes of `codes` and `scales`.
        prefetched_codes: usize,
        prefetched_scales: usize,
    }
}

gpu_core::kernel! {
    struct StageFp8 {}
    entry: "mxfp4_stage_fp8",
    sources: [cuda::source("mxfp4/stage_fp8.cu")],
    arguments: StageArguments,
}

gpu_core::arguments! {
    struct MultiplyArguments {
        staged: Region as { cuda: "const char" },
        row_exponents: Region as { cuda: "const int" },
        codes: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        /// If it streams, the sums that blocks pass on, and whether each warp's are there.
        passed: Option<Region> as { cuda: "float4" },
        flags: Option<Region> as { cuda: "u32" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The steps of K that a block takes.
        split_steps: usize,
        /// Where in shared memory the partial sums go.
        reduction_offset: usize,
        walk: Tiles,
    }
}

gpu_core::kernel! {
    struct Multiply {
        m_tiles: usize = 16,
        n_warps: usize = 8,
        k_warps: usize = 1,
        cluster: usize = 1,
        biased: bool = false,
        stages: usize = 8,
        stages_bytes: usize = 200_832,
        /// Whether the partial sums of split-K meet where the stages were.
        reuses_stages: bool = false,
        /// Whether the blocks share the tiles of a last wave along K.
        streams: bool = false,
        resident_blocks: usize = 1,
        /// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
        consumer_registers: usize = 232,
    }
    entry: "mxfp4_fp8",
    sources: [cuda::source("mxfp4/fp8.cu")],
    arguments: MultiplyArguments,
    enums: [KernelEncoding],
}

pub(super) struct Fp8(Pipeline);

impl Fp8 {
    fn name(&self) -> &'static str {
        if self.0.streams { "fp8streamk" } else { "fp8" }
    }
}

impl fmt::Display for Fp8 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name(), self.0)
    }
}

impl Family<Product> for Fp8 {
    fn candidates() -> Vec<Self> {
        const COUNTS: Counts = Counts {
            tiles: &[
                (1, 1),
                (1, 2),
                (1, 4),
                (1, 8),
                (1, 10),
                (1, 12),
                (1, 14),
                (1, 16),
                (1, 18),
                (1, 20),
                (1, 22),
                (1, 24),
            ],
            n_warps: &[4, 8, 12, 16],
            k_warps: &[1, 2, 4],
            clusters: &[1, 2, 3, 4, 5, 6, 8],
        };
        /// What a thread needs beside its totals and the sums of a step.
        const OTHER_REGISTERS: usize = 40;
        const FEWEST_REGISTERS: usize = 72;
        let pipelines = |tiling: Tiling| {
            [1, 2].map(|resident_blocks| Pipeline {
                tiling,
                resident_blocks,
                registers: (OTHER_REGISTERS + 2 * 4 * tiling.m_tiles).max(FEWEST_REGISTERS),
                producer_registers: WALKING_PRODUCER_REGISTERS,
                row_step_bytes: ROW_STEP_BYTES,
                other_bytes: tiling.reduction_bytes(),
                streams: false,
            })
        };
        let tilings = COUNTS.tilings().into_iter().filter(|tiling| tiling.warps() <= 16);
        tilings
            .flat_map(pipelines)
            .filter(|pipeline| pipeline.consumer_registers().is_some())
            .flat_map(Pipeline::and_streaming)
            .map(Self)
            .collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, StageFp8::DECLARATION, Multiply::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        self.name()
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Wgmma)
            && product.activations == Activations::Fp8
            && product.is_in_mxfp4()
            && product.weights.rows() <= MOST_COUNTED
            && self.0.fits(product.weights, caps)
    }

    fn is_reproducible(&self) -> bool {
        !self.0.streams
    }

    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        let Product { m, weights, ref rates, .. } = *product;
        let staging =
            rates.fp8_staging_launch + m as f64 * weights.columns() as f64 / rates.fp8_staged_values_per_us;
        let costs = Costs {
            widen: rates.fp8_widen,
            product: rates.fp8_product,
            step_exposed: 0.0,
            round_latency: rates.fp8_round_latency + rates.fp8_add_latency * self.0.tiling.m_tiles as f64,
            is_persistent: self.0.is_persistent(),
        };
        Some(staging + wgmma_estimate::microseconds(self.0, &costs, product, caps))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, biased, .. }, pipeline) = (*product, self.0);
        let tiling @ Tiling { m_tiles, n_warps, k_warps, cluster, .. } = pipeline.tiling;
        let mut planner = Planner::unrounded(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
        let prefetched = planner.worth_prefetching(weights);
        let multiply = Multiply {
            m_tiles,
            n_warps,
            k_warps,
            cluster,
            biased,
            stages: pipeline.stages(weights, caps),
            stages_bytes: pipeline.stages_bytes(weights, caps),
            reuses_stages: pipeline.reuses_stages(weights, caps),
            streams: pipeline.streams,
            resident_blocks: pipeline.resident_blocks,
            consumer_registers: pipeline.consumer_registers().unwrap_or(0),
        };
        let (tile_bytes, tiles_across) =
            (weights.steps() * tiling.rows() * ROW_STEP_BYTES, weights.rows().div_ceil(tiling.columns()));
        let most_down = (MOST_STAGED_BYTES / tile_bytes).min(MOST_COUNTED / (tiles_across * cluster)).max(1);
        let passing = Passing::take(pipeline, &mut planner.plan, &mut planner.scratch, caps);
        for rows in pieces(0..product.m, most_down * tiling.rows()) {
            let (m, mut scratch) = (rows.len(), planner.scratch);
            let walk @ Tiles { tiles_down, .. } = Tiles::new(pipeline, weights, m, caps);
            let staged =
                scratch.take_aligned(&mut planner.plan, tiles_down * tile_bytes, ROW_STEP_BYTES as u64);
            let row_exponents =
                scratch.take(&mut planner.plan, tiles_down * tiling.rows() * size_of::<i32>());
            let arguments = StageArguments {
                a: planner.a(&rows),
                staged,
                row_exponents,
                codes: prefetched.map(|weights| weights.codes),
                scales: prefetched.map(|weights| weights.scales),
                m,
                k_blocks: weights.blocks(),
                tile_rows: tiling.rows(),
                flags: passing.flags,
                flag_count: passing.flag_count,
                prefetched_codes: prefetched.map_or(0, |weights| weights.codes.bytes as usize),
                prefetched_scales: prefetched.map_or(0, |weights| weights.scales.bytes as usize),
            };
            // Blocks beyond the rows only prefetch.
            let blocks = if prefetched.is_some() { m.max(multiprocessors(caps)) } else { m };
            let threads = (STEP_THREADS * weights.steps()).next_multiple_of(WARP).min(MOST_STAGING_THREADS);
            let launch = planner.plan.call(StageFp8 {}.on(caps), arguments, [blocks, 1, 1], threads);
            launch.shared(threads * size_of::<u32>()).dependent = true;

            let arguments = MultiplyArguments {
                staged,
                row_exponents,
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                bias: planner.bias,
                c: planner.c(&rows),
                passed: passing.sums,
                flags: passing.flags,
                m,
                n: weights.rows(),
                k_blocks: weights.blocks(),
                split_steps: tiling.split_steps(weights),
                reduction_offset: pipeline.stages_bytes(weights, caps),
                walk,
            };
            let grid = [walk.blocks(pipeline, caps), 1, 1];
            let launch = planner.plan.call(multiply.on(caps), arguments, grid, pipeline.threads());
            launch.shared(pipeline.shared_bytes(weights, caps)).cluster = cluster as u32;
            launch.dependent = true;
        }
        Ok(planner.plan)
    }
}
