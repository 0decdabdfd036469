//! Hopper's family on staged A: a launch stages A, and the next multiplies it by prepacked weights with `wgmma`. Weights in
//! another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{Pipeline, widening_kernel};
use super::planner::Planner;
use super::problem::Product;
use super::staged::{MultiplyArguments, StageArguments, Staged};
use super::tiling::{Tiling, WARP};
use super::wgmma_estimate::{self, Costs};
use crate::Layout;
use crate::codec::launches::ConvertKernel;
use crate::kernels::{STEP_THREADS, multiprocessors};

/// A taller tile would spill, since this kernel holds a whole step's codes in registers.
const MOST_ROWS: usize = 320;
const MOST_STAGING_THREADS: usize = 128;
/// The most blocks of the staging kernel for each multiprocessor. They stride over the rest.
const MOST_STAGING_BLOCKS: usize = 10;

gpu_core::kernel! {
    struct StageSlices {
        /// Whether A is rounded to MXFP4.
        quantized: bool = true,
        /// Its launch bounds.
        most_threads: usize = MOST_STAGING_THREADS,
        resident_blocks: usize = MOST_STAGING_BLOCKS,
    }
    entry: "mxfp4_stage_slices",
    sources: [cuda::source("mxfp4/stage_slices.cu")],
    arguments: StageArguments,
}

widening_kernel! {
    Pipelined,
    entry: "mxfp4_pipelined",
    sources: [cuda::source("mxfp4/pipelined.cu")],
    arguments: MultiplyArguments,
}

#[derive(Clone, Copy)]
pub(super) struct Wgmma(Pipeline);

impl Wgmma {
    fn name(&self) -> &'static str {
        if self.0.streams { "wgmmastreamk" } else { "wgmma" }
    }
}

impl fmt::Display for Wgmma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name(), self.0)
    }
}

impl Family<Product> for Wgmma {
    fn candidates() -> Vec<Self> {
        Pipeline::dense()
            .filter(|pipeline| pipeline.tiling.rows() <= MOST_ROWS)
            .flat_map(Pipeline::and_streaming)
            .map(Self)
            .collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, StageSlices::DECLARATION, Pipelined::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        self.name()
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Wgmma) && Staged::fits(self.0, product, caps)
    }

    fn is_reproducible(&self) -> bool {
        !self.0.streams
    }

    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        let (rates, staging) =
            (&product.rates, product.rounding_microseconds() + product.staging_microseconds());
        let costs = Costs {
            widen: rates.wgmma_widen * product.weights.encoding().traits().widening,
            product: rates.wgmma_product,
            step_exposed: rates.wgmma_step_exposed,
            round_latency: rates.wgmma_round_latency,
        };
        Some(staging + wgmma_estimate::microseconds(self.0, &costs, product, caps))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, pipeline) = (*product, self.0);
        let mut planner = Planner::new(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
        let stage = StageSlices {
            quantized: activations.is_quantized(),
            most_threads: MOST_STAGING_THREADS,
            resident_blocks: MOST_STAGING_BLOCKS,
        }
        .on(caps);
        let multiply = Pipelined::of(pipeline, product, caps);
        let staged = Staged { pipeline, kernel: multiply.on(caps), has_row_scales: false };
        Ok(staged.plan(planner, product, caps, |plan, arguments| {
            let all_threads = STEP_THREADS * arguments.m * weights.steps();
            let most_blocks = MOST_STAGING_BLOCKS * multiprocessors(caps);
            // Where one pass of them is enough, single warps spread more evenly over an H100's multiprocessors.
            let threads = if all_threads <= WARP * most_blocks { WARP } else { MOST_STAGING_THREADS };
            let blocks = all_threads.div_ceil(threads).min(most_blocks);
            plan.call(stage.clone(), arguments, [blocks, 1, 1], threads).dependent = true;
        }))
    }
}
