//! Hopper's family for W4A8: a launch quantises A to E4M3, and the next widens the weights to E4M3 and multiplies at
//! twice the rate of bf16. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{Pipeline, WALKING_PRODUCER_REGISTERS};
use super::planner::Planner;
use super::problem::Product;
use super::staged::{MultiplyArguments, StageArguments, Staged};
use super::tiling::{Counts, Tiling, WARP};
use super::wgmma_estimate::{self, Costs};
use crate::codec::launches::ConvertKernel;
use crate::kernels::{KernelEncoding, STEP_THREADS};
use crate::{Activations, Format, Layout};

/// One step of a row of A.
pub(crate) const ROW_STEP_BYTES: usize = 128;
const MOST_STAGING_THREADS: usize = 512;

/// The threads that stage a row of A for such `weights`. Each needs a word of shared memory.
pub(crate) fn staging_threads(weights: Format) -> usize {
    (STEP_THREADS * weights.steps()).next_multiple_of(WARP).min(MOST_STAGING_THREADS)
}

/// The registers that a consumer thread needs. It mirrors kernels-cuda/src/mxfp4/fp8_totals.cuh.
pub(crate) fn registers(m_tiles: usize) -> usize {
    const MOST_HELD_TILES: usize = 48;
    /// Those beside its totals and the sums of a part.
    const OTHERS: usize = 40;
    const FEWEST: usize = 72;
    let room = m_tiles.min(MOST_HELD_TILES - m_tiles);
    let part_tiles = (1..=room).rfind(|&tiles| m_tiles.is_multiple_of(tiles)).unwrap_or(1);
    (OTHERS + 4 * (m_tiles + part_tiles)).max(FEWEST)
}

gpu_core::kernel! {
    struct StageFp8 {}
    entry: "mxfp4_stage_fp8",
    sources: [cuda::source("mxfp4/stage_fp8.cu")],
    arguments: StageArguments,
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
                (1, 28),
                (1, 32),
            ],
            n_warps: &[4, 8, 12, 16],
            k_warps: &[1, 2, 4],
            clusters: &[1, 2, 3, 4, 5, 6, 8],
        };
        // These leave no registers for a split of K.
        const TALL: Counts =
            Counts { tiles: &[(1, 36), (1, 40)], n_warps: &[4, 8], k_warps: &[1], clusters: &[1] };
        let pipelines = |tiling: Tiling| {
            [1, 2].map(|resident_blocks| Pipeline {
                tiling,
                resident_blocks,
                registers: registers(tiling.m_tiles),
                producer_registers: WALKING_PRODUCER_REGISTERS,
                row_step_bytes: ROW_STEP_BYTES,
                fills: 1,
                other_bytes: tiling.reduction_bytes(),
                streams: false,
            })
        };
        let tilings =
            COUNTS.tilings().into_iter().chain(TALL.tilings()).filter(|tiling| tiling.warps() <= 16);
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
            && Staged::fits(self.0, product, caps)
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
        };
        Some(staging + wgmma_estimate::microseconds(self.0, &costs, product, caps))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, biased, .. }, pipeline) = (*product, self.0);
        let Tiling { m_tiles, n_warps, k_warps, cluster, .. } = pipeline.tiling;
        let mut planner = Planner::unrounded(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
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
        let staged = Staged { pipeline, kernel: multiply.on(caps), has_row_scales: true };
        Ok(staged.plan(planner, product, caps, |plan, arguments| {
            let (grid, threads) = ([arguments.m, 1, 1], staging_threads(weights));
            let launch = plan.call(StageFp8 {}.on(caps), arguments, grid, threads);
            launch.shared(threads * size_of::<u32>()).dependent = true;
        }))
    }
}
