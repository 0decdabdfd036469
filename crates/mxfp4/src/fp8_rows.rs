//! The launch that quantises A to E4M3 for gfx950's scaled MFMA. It mirrors kernels-hip/src/mxfp4/fp8_rows.cuh.

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Scratch};
use kernwright_kernels_hip as hip;

use crate::Format;
use crate::kernels::{LINE_BYTES, launch_rows};
use crate::matmul::fp8::ROW_STEP_BYTES;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        rows: usize,
        k_blocks: usize,
    }
}

gpu_core::kernel! {
    struct StageFp8Rows {}
    entry: "mxfp4_stage_fp8_rows",
    sources: [hip::source("mxfp4/stage_fp8.hip")],
    arguments: StageArguments,
}

pub(crate) const KERNEL: &Declaration = StageFp8Rows::DECLARATION;

/// Launches it on so many `rows` of `a`, which are to meet such `weights`, and returns the result in `scratch`.
pub(crate) fn launch(
    plan: &mut Plan,
    caps: &Capabilities,
    scratch: &mut Scratch,
    weights: Format,
    (a, rows): (Region, usize),
) -> Region {
    // One more step holds a row's scale.
    let staged = scratch.take_aligned(plan, rows * (weights.steps() + 1) * ROW_STEP_BYTES, LINE_BYTES);
    let arguments = StageArguments { a, staged, rows, k_blocks: weights.blocks() };
    launch_rows(plan, caps, StageFp8Rows {}.on(caps), arguments, rows);
    staged
}
