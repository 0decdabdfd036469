//! The grouped multiplication on a B200 in W4A4: a launch gathers each group's rows in MXFP4, and persistent pairs of blocks
//! multiply FP4 by FP4 with tcgen05.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, TensorMap};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{EpilogueScalars, Planner, Stack};
use super::problem::Work;
use super::sorted::{self, Multiplier, Product};
use crate::Encoding;
use crate::kernels::{KernelEncoding, LINE_BYTES, THREADS, Type};
use crate::matmul::fp4_operands::{ROW_STEP_BYTES, lines, scales_bytes};
use crate::matmul::paired_pipeline::{MOST_ROWS, PairedPipeline, STAGES, TILE_COLUMNS};

/// A product is only as wide as its group, so one size of tile serves all.
const PIPELINE: PairedPipeline = PairedPipeline { rows: MOST_ROWS, encoding: Encoding::Mxfp4 };
/// The rows of a product are a multiple of this, so a group has room for so many more.
const SPARE_ROWS: usize = 16;
/// The blocks that stage a group's rows.
const GROUP_BLOCKS: usize = 16;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        codes: Region as { cuda: "uint4" },
        scales: Region as { cuda: "char" },
        /// The groups, and then the order.
        groups: Region as { cuda: "const Group" },
        k_blocks: usize,
        group_count: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    struct StageFp4 {
        /// The most rows in a group.
        rows: usize = MOST_ROWS,
    }
    entry: "experts_stage_fp4",
    sources: [cuda::source("experts/stage_fp4.cu").with_types("experts/groups.cuh")],
    arguments: StageArguments,
}

gpu_core::arguments! {
    struct PairedArguments {
        /// Those of every expert, in tiles of 128 lines of 64 bytes.
        codes: TensorMap,
        /// The staged codes.
        a: Region as { cuda: "const char" },
        a_scales: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const char" },
        c: Region as { cuda: "char" },
        /// The groups, and then the order.
        groups: Region as { cuda: "const Group" },
        n: usize,
        k_blocks: usize,
        group_count: usize,
        epilogue: EpilogueScalars,
    }
}

gpu_core::kernel! {
    struct Multiply {
        /// The most rows in a group.
        rows: usize = MOST_ROWS,
        stages: usize = STAGES,
        shared_bytes: usize = 198_992,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_paired_tcgen05",
    sources: [cuda::source("experts/paired.cu").with_types("experts/paired_types.cuh")],
    arguments: PairedArguments,
}

pub(super) struct Paired;

impl fmt::Display for Paired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05paired-m{MOST_ROWS}")
    }
}

impl Family<Work> for Paired {
    fn kernels() -> Vec<&'static Declaration> {
        vec![StageFp4::DECLARATION, Multiply::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Tcgen05) && PIPELINE.fits(caps) && work.is_all_mxfp4() && work.suits_tma()
    }

    /// It widens nothing, and takes fewer launches than `mma.sync`.
    fn is_first_guess(&self, _: &Work, _: &Capabilities) -> bool {
        true
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Paired {
    fn group_rows(&self, _: &Capabilities) -> usize {
        MOST_ROWS
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (Product { groups, a, fan_out, stack, c, .. }, caps) = (product, planner.caps);
        let Stack { format, weights, bias, gated, c_type, epilogue } = stack;
        let (k_blocks, group_count, encoding) = (format.blocks(), groups.count(), PIPELINE.encoding);
        let mut take = |step_bytes: usize| planner.take_aligned(format.steps() * step_bytes, LINE_BYTES);
        let codes = take((groups.rows + group_count * SPARE_ROWS) * ROW_STEP_BYTES);
        let scales = take(group_count * scales_bytes(MOST_ROWS, encoding));
        let (groups, scale_carry) = (groups.region, planner.activations.scale_carry());
        let arguments =
            StageArguments { a, codes, scales, groups, k_blocks, group_count, fan_out, scale_carry };
        let (stage, grid) = (StageFp4 { rows: MOST_ROWS }.on(caps), [GROUP_BLOCKS * group_count, 1, 1]);
        planner.plan.call(stage, arguments, grid, THREADS).dependent = true;

        let shared_bytes = PIPELINE.shared_bytes();
        let kernel = Multiply {
            rows: MOST_ROWS,
            stages: STAGES,
            shared_bytes,
            encoding: encoding.into(),
            gated,
            c_type,
        };
        let arguments = PairedArguments {
            codes: lines(format, weights.codes),
            a: codes,
            a_scales: scales,
            scales: weights.scales,
            tensor_scales: None,
            bias,
            c,
            groups,
            n: format.rows(),
            k_blocks,
            group_count,
            epilogue,
        };
        let tiles = format.rows().div_ceil(TILE_COLUMNS) * group_count;
        PIPELINE.launch(planner.plan, caps, kernel.on(caps), arguments, tiles);
        planner.routing_is_ready = true;
        Ok(())
    }
}
