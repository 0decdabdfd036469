//! Hopper's family on staged A: a launch stages A, and the next multiplies it by prepacked weights with `wgmma`. Weights in
//! another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{PRODUCER_REGISTERS, Pipeline};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use super::tiling::{ROW_STEP_BYTES, Tiling};
use super::wgmma_estimate::{self, Costs};
use crate::Layout;
use crate::codec::launches::ConvertKernel;
use crate::kernels::{KernelEncoding, Type, multiprocessors};

const STAGING_THREADS: usize = 128;
/// Four threads stage a step of a row.
const STEP_THREADS: usize = 4;
/// The most blocks of the staging kernel for each multiprocessor. They stride over the rest.
const MOST_STAGING_BLOCKS: usize = 10;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        /// The weights, if they are to be brought into L2 meanwhile.
        codes: Option<Region> as { cuda: "const char" },
        scales: Option<Region> as { cuda: "const char" },
        m: usize,
        k_blocks: usize,
        /// The rows of A that a block multiplies.
        tile_rows: usize,
        scale_carry: u32,
        /// The sizes of `codes` and `scales`.
        prefetched_codes: usize,
        prefetched_scales: usize,
    }
}

gpu_core::kernel! {
    struct StageSlices {
        /// Whether A is rounded to MXFP4.
        quantized: bool = true,
    }
    entry: "mxfp4_stage_slices",
    sources: [cuda::source("mxfp4/stage_slices.cu")],
    arguments: StageArguments,
}

gpu_core::arguments! {
    struct PipelinedArguments {
        staged: Region as { cuda: "const char" },
        codes: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The steps of K that a block takes.
        split_steps: usize,
        /// Where in shared memory the partial sums go.
        reduction_offset: usize,
    }
}

gpu_core::kernel! {
    struct Pipelined {
        n_tiles: usize = 1,
        m_tiles: usize = 32,
        n_warps: usize = 8,
        k_warps: usize = 1,
        cluster: usize = 1,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        a_type: Type = Type::Bf16,
        biased: bool = false,
        stages: usize = 3,
        stages_bytes: usize = 222_768,
        /// Whether the partial sums of split-K meet where the stages were.
        reuses_stages: bool = false,
        resident_blocks: usize = 1,
        /// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
        consumer_registers: usize = 232,
    }
    entry: "mxfp4_pipelined",
    sources: [cuda::source("mxfp4/pipelined.cu")],
    arguments: PipelinedArguments,
}

#[derive(Clone, Copy)]
pub(super) struct Wgmma(Pipeline);

impl fmt::Display for Wgmma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wgmma-{}", self.0)
    }
}

impl Family<Product> for Wgmma {
    fn candidates() -> Vec<Self> {
        Pipeline::dense(PRODUCER_REGISTERS).map(Self).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, StageSlices::DECLARATION, Pipelined::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "wgmma"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Wgmma) && self.0.fits(product.weights, caps)
    }

    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        let (rates, staging) =
            (&product.rates, product.rounding_microseconds() + product.staging_microseconds());
        let costs = Costs {
            widen: rates.wgmma_widen * product.weights.encoding().traits().widening,
            product: rates.wgmma_product,
            step_exposed: rates.wgmma_step_exposed,
            round_latency: rates.wgmma_round_latency,
            is_persistent: false,
        };
        Some(staging + wgmma_estimate::microseconds(self.0, &costs, product, caps))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, pipeline) = (*product, self.0);
        let tiling @ Tiling { n_tiles, m_tiles, n_warps, k_warps, cluster } = pipeline.tiling;
        let mut planner = Planner::new(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
        let prefetched = planner.worth_prefetching(weights);
        let stage = StageSlices { quantized: activations.is_quantized() }.on(caps);
        let multiply = Pipelined {
            n_tiles,
            m_tiles,
            n_warps,
            k_warps,
            cluster,
            encoding: weights.encoding().into(),
            a_type: activations.a_type(),
            biased: product.biased,
            stages: pipeline.stages(weights, caps),
            stages_bytes: pipeline.stages_bytes(weights, caps),
            reuses_stages: pipeline.reuses_stages(weights, caps),
            resident_blocks: pipeline.resident_blocks,
            consumer_registers: pipeline.consumer_registers().unwrap_or(0),
        };

        let tile_bytes = weights.steps() * tiling.rows() * ROW_STEP_BYTES;
        let most_tiles = (MOST_STAGED_BYTES / tile_bytes).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..product.m, most_tiles * tiling.rows()) {
            let m = rows.len();
            let (grid, mut scratch) = (tiling.grid(weights, m), planner.scratch);
            // Whole lines copy fastest, and scratch is usually aligned for them.
            let staged = scratch.take_aligned(&mut planner.plan, grid[1] * tile_bytes, ROW_STEP_BYTES as u64);
            let arguments = StageArguments {
                a: planner.a(&rows),
                staged,
                codes: prefetched.map(|weights| weights.codes),
                scales: prefetched.map(|weights| weights.scales),
                m,
                k_blocks: weights.blocks(),
                tile_rows: tiling.rows(),
                scale_carry: activations.scale_carry(),
                prefetched_codes: prefetched.map_or(0, |weights| weights.codes.bytes as usize),
                prefetched_scales: prefetched.map_or(0, |weights| weights.scales.bytes as usize),
            };
            let blocks = (STEP_THREADS * m * weights.steps()).div_ceil(STAGING_THREADS);
            let blocks = blocks.clamp(multiprocessors(caps), MOST_STAGING_BLOCKS * multiprocessors(caps));
            planner.plan.call(stage.clone(), arguments, [blocks, 1, 1], STAGING_THREADS).dependent = true;

            let arguments = PipelinedArguments {
                staged,
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                input_scale: activations.input_scale(),
                bias: planner.bias,
                c: planner.c(&rows),
                m,
                n: weights.rows(),
                k_blocks: weights.blocks(),
                split_steps: tiling.split_steps(weights),
                reduction_offset: pipeline.stages_bytes(weights, caps),
            };
            let launch = planner.plan.call(multiply.on(caps), arguments, grid, pipeline.threads());
            launch.shared(pipeline.shared_bytes(weights, caps)).cluster = cluster as u32;
            launch.dependent = true;
        }
        Ok(planner.plan)
    }
}
