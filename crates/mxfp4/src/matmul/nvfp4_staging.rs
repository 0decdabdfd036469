//! The launch that quantises A to NVFP4 for Blackwell's FP4 tensor cores.

use std::ops::Range;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Region};
use kernwright_kernels_cuda as cuda;

use super::planner::Planner;
use super::problem::Product;
use crate::kernels::{KernelEncoding, launch_rows};

gpu_core::arguments! {
    pub(super) struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "char" },
        /// One for each row.
        input_scales: Region as { cuda: "float" },
        m: usize,
        k_blocks: usize,
        /// The bits of the input scale, or 0 if it is to be measured.
        given: u32,
    }
}

gpu_core::kernel! {
    pub(super) struct StageNvfp4 {
        /// The rows of A that a block multiplies.
        rows: usize = 64,
        /// Whether that is with `mma.sync`, and not tcgen05.
        for_mma_sync: bool = false,
    }
    entry: "mxfp4_stage_nvfp4",
    sources: [cuda::source("mxfp4/stage_nvfp4.cu")],
    arguments: StageArguments,
    enums: [KernelEncoding],
}

pub(super) const KERNEL: &Declaration = StageNvfp4::DECLARATION;

/// Where the launch leaves its results.
pub(super) struct Staged {
    pub(super) codes_and_scales: Region,
    pub(super) input_scales: Region,
}

impl StageNvfp4 {
    /// Launches it on these `rows` of A.
    pub(super) fn launch(
        self,
        planner: &mut Planner<'_>,
        product: &Product,
        caps: &Capabilities,
        rows: &Range<usize>,
        to: Staged,
    ) {
        let arguments = StageArguments {
            a: planner.a(rows),
            staged: to.codes_and_scales,
            input_scales: to.input_scales,
            m: rows.len(),
            k_blocks: product.weights.blocks(),
            given: product.activations.given_scale().map_or(0, f32::to_bits),
        };
        launch_rows(&mut planner.plan, caps, self.on(caps), arguments, rows.len()).dependent = true;
    }
}
