//! The grouped multiplication on Hopper in W4A8: a launch gathers each group's rows in E4M3, and a persistent kernel
//! multiplies them on the FP8 tensor cores.

use std::fmt;
use std::ops::RangeInclusive;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{Planner, Stack};
use super::problem::Work;
use super::sorted::{self, GroupedArguments, Multiplier, Product};
use super::wgmma::{JOBS_BYTES, fits_pipeline, launch_jobs};
use crate::Activations;
use crate::kernels::{KernelEncoding, LINE_BYTES, Type};
use crate::matmul::fp8::{ROW_STEP_BYTES, registers, staging_threads};
use crate::matmul::pipeline::{PRODUCER_REGISTERS, Pipeline};
use crate::matmul::tiling::Tiling;

/// The blocks that stage a group's rows, one at a time each.
const GROUP_BLOCKS: usize = 32;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        /// For each place in the order.
        row_scales: Region as { cuda: "float" },
        /// The groups, and then the order.
        groups: Region as { cuda: "const Group" },
        k_blocks: usize,
        group_count: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
    }
}

gpu_core::kernel! {
    struct StageFp8 {}
    entry: "experts_stage_fp8",
    sources: [cuda::source("experts/stage_fp8.cu").with_types("experts/groups.cuh")],
    arguments: StageArguments,
}

gpu_core::kernel! {
    struct Multiply {
        m_tiles: usize = 12,
        n_warps: usize = 12,
        stages: usize = 8,
        stages_bytes: usize = 202_880,
        resident_blocks: usize = 1,
        /// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
        consumer_registers: usize = 160,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_fp8",
    sources: [cuda::source("experts/fp8.cu").with_types("experts/groups.cuh")],
    arguments: GroupedArguments,
    enums: [KernelEncoding],
}

pub(super) struct Fp8 {
    pipeline: Pipeline,
    /// The rows of an average expert for which it is the first guess.
    guessed_for: RangeInclusive<usize>,
}

impl fmt::Display for Fp8 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fp8-{}", self.pipeline)
    }
}

impl Family<Work> for Fp8 {
    fn kernels() -> Vec<&'static Declaration> {
        vec![StageFp8::DECLARATION, Multiply::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        let pipeline = |m_tiles, n_warps| Pipeline {
            tiling: Tiling { n_tiles: 1, m_tiles, n_warps, k_warps: 1, cluster: 1 },
            resident_blocks: 1,
            registers: registers(m_tiles),
            producer_registers: PRODUCER_REGISTERS,
            row_step_bytes: ROW_STEP_BYTES,
            fills: 1,
            other_bytes: JOBS_BYTES,
            streams: false,
        };
        vec![
            Self { pipeline: pipeline(4, 16), guessed_for: 2..=16 },
            Self { pipeline: pipeline(12, 12), guessed_for: 17..=96 },
            Self { pipeline: pipeline(24, 8), guessed_for: 97..=usize::MAX },
        ]
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        work.activations() == Activations::Fp8 && work.is_in_mxfp4() && fits_pipeline(work, caps)
    }

    fn is_first_guess(&self, work: &Work, caps: &Capabilities) -> bool {
        self.guessed_for.contains(&work.average_rows(caps))
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Fp8 {
    /// Each of a layer's products counts its tiles in a group of its own.
    const FEWEST_GROUPS: usize = 2;

    fn group_rows(&self, _: &Capabilities) -> usize {
        self.pipeline.tiling.rows()
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (pipeline @ Pipeline { tiling, resident_blocks, .. }, caps) = (self.pipeline, planner.caps);
        let Product { groups, a, fan_out, stack: Stack { format, gated, c_type, .. }, .. } = product;
        let staged = planner.take_aligned(groups.rows * format.steps() * ROW_STEP_BYTES, LINE_BYTES);
        let row_scales = planner.take((groups.rows + tiling.rows()) * size_of::<f32>());
        let (k_blocks, group_count, threads) = (format.blocks(), groups.count(), staging_threads(format));
        let arguments =
            StageArguments { a, staged, row_scales, groups: groups.region, k_blocks, group_count, fan_out };
        let launch =
            planner.plan.call(StageFp8 {}.on(caps), arguments, [GROUP_BLOCKS * group_count, 1, 1], threads);
        launch.shared(threads * size_of::<u32>()).dependent = true;

        let kernel = Multiply {
            m_tiles: tiling.m_tiles,
            n_warps: tiling.n_warps,
            stages: pipeline.stages(format, caps),
            stages_bytes: pipeline.stages_bytes(format, caps),
            resident_blocks,
            consumer_registers: pipeline.consumer_registers().unwrap_or(0),
            gated,
            c_type,
        };
        let arguments =
            GroupedArguments { a: Some(staged), a_scales: Some(row_scales), ..product.arguments(planner) };
        launch_jobs(planner, pipeline, format, kernel.on(caps), arguments);
        Ok(())
    }
}
