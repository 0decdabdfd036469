//! The grouped multiplication on Hopper: a launch gathers each group's rows as K-slices, and a persistent kernel
//! multiplies them with `wgmma`.

use std::fmt;
use std::ops::RangeInclusive;

use gpu_core::declare::{Declaration, Specialise, Specialised};
use gpu_core::{Capabilities, MatrixUnit, Plan, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{Planner, Stack, has_tensor_cores};
use super::problem::Work;
use super::slices;
use super::sorted::{self, GroupedArguments, Multiplier, Product, through_rows};
use crate::kernels::{KernelEncoding, Type, multiprocessors};
use crate::matmul::pipeline::{PRODUCER_REGISTERS, Pipeline};
use crate::matmul::tiling::{BASE_REGISTERS, ROW_STEP_BYTES, Tiling};
use crate::{Format, rounding};

const N_TILES: usize = 2;
/// The producer's notes of its tiles.
pub(super) const JOBS_BYTES: usize = 256;

gpu_core::kernel! {
    struct Pipelined {
        m_tiles: usize = 22,
        n_warps: usize = 8,
        stages: usize = 3,
        stages_bytes: usize = 187_440,
        resident_blocks: usize = 1,
        /// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
        consumer_registers: usize = 232,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        a_type: Type = Type::Bf16,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
        /// Whether C is the next product's staged A.
        stages_c: bool = true,
    }
    entry: "experts_pipelined",
    sources: [cuda::source("experts/pipelined.cu").with_types("experts/groups.cuh")],
    arguments: GroupedArguments,
}

pub(super) struct Wgmma {
    pipeline: Pipeline,
    /// The rows of an average expert for which it is the first guess.
    guessed_for: RangeInclusive<usize>,
}

impl fmt::Display for Wgmma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wgmma-{}", self.pipeline)
    }
}

impl Family<Work> for Wgmma {
    fn kernels() -> Vec<&'static Declaration> {
        vec![slices::KERNEL, Pipelined::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        let pipeline = |m_tiles, n_warps, resident_blocks| Pipeline {
            tiling: Tiling { n_tiles: N_TILES, m_tiles, n_warps, k_warps: 1, cluster: 1 },
            resident_blocks,
            registers: BASE_REGISTERS + 4 * N_TILES * m_tiles,
            producer_registers: PRODUCER_REGISTERS,
            row_step_bytes: ROW_STEP_BYTES,
            fills: 1,
            other_bytes: JOBS_BYTES,
            streams: false,
        };
        vec![
            Self { pipeline: pipeline(8, 4, 3), guessed_for: 3..=60 },
            Self { pipeline: pipeline(22, 8, 1), guessed_for: 61..=usize::MAX },
        ]
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        fits_pipeline(work, caps)
    }

    fn is_first_guess(&self, work: &Work, caps: &Capabilities) -> bool {
        self.guessed_for.contains(&work.average_rows(caps))
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Wgmma {
    /// Each of a layer's products counts its tiles in a group of its own.
    const FEWEST_GROUPS: usize = 2;

    fn group_rows(&self, _: &Capabilities) -> usize {
        self.pipeline.tiling.rows()
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let product = slices::staged(planner, product, self.pipeline.tiling.rows());
        self.launch(planner, product, false);
        Ok(())
    }

    /// Unless its result must be rounded again or padded, the first product stages the second's A.
    fn multiply_twice(&self, planner: &mut Planner<'_>, up: Product, down: Product) -> Result<()> {
        if planner.activations.is_quantized()
            || rounding::launches(planner.activations, down.stack.format) > 0
        {
            return through_rows(self, planner, up, down);
        }
        let hidden = slices::take(planner, down.groups, down.stack.format);
        let up = slices::staged(planner, up, self.pipeline.tiling.rows());
        self.launch(planner, Product { c: hidden, ..up }, true);
        self.launch(planner, Product { a: hidden, ..down }, false);
        Ok(())
    }
}

impl Wgmma {
    fn launch(&self, planner: &mut Planner<'_>, product: Product, stages_c: bool) {
        let (pipeline @ Pipeline { tiling, resident_blocks, .. }, caps) = (self.pipeline, planner.caps);
        let Stack { format, gated, c_type, .. } = product.stack;
        let kernel = Pipelined {
            m_tiles: tiling.m_tiles,
            n_warps: tiling.n_warps,
            stages: pipeline.stages(format, caps),
            stages_bytes: pipeline.stages_bytes(format, caps),
            resident_blocks,
            consumer_registers: pipeline.consumer_registers().unwrap_or(0),
            encoding: format.encoding().into(),
            a_type: planner.activations.a_type(),
            gated,
            c_type,
            stages_c,
        };
        launch_jobs(planner, pipeline, format, kernel.on(caps), product.arguments(planner));
    }
}

/// Whether a kernel on kernels-cuda/src/experts/jobs.cuh can read the weights.
pub(super) fn fits_pipeline(work: &Work, caps: &Capabilities) -> bool {
    has_tensor_cores(caps) && caps.has(MatrixUnit::Wgmma) && work.suits_tma()
}

/// Launches such a kernel.
pub(super) fn launch_jobs(
    planner: &mut Planner<'_>,
    pipeline: Pipeline,
    weights: Format,
    kernel: Specialised<GroupedArguments>,
    arguments: GroupedArguments,
) {
    let tiles = weights.rows().div_ceil(pipeline.tiling.columns()) * arguments.group_count;
    let blocks = tiles.min(pipeline.resident_blocks * multiprocessors(planner.caps));
    let launch = planner.plan.call(kernel, arguments, [blocks, 1, 1], pipeline.threads());
    launch.shared(pipeline.shared_bytes(weights, planner.caps)).dependent = true;
    planner.routing_is_ready = true;
}
