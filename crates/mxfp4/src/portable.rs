//! What the portable multiplications of dense layers and of experts share. It mirrors each language's
//! mxfp4/products file.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, Plan, Region, Result};
use kernwright_kernels_wgsl as wgsl;

use crate::Activations;
use crate::kernels::{MOST_ITERATIONS, Type, launch_flat};

/// In CUDA, the rows and the columns of C that a block makes.
pub(crate) const CUDA_SIDE: usize = 32;
/// A padded tile of each operand, in f32.
pub(crate) const CUDA_SHARED_BYTES: usize = 2 * CUDA_SIDE * 33 * 4;
/// In WGSL, the rows of C that a workgroup makes.
pub(crate) const WGSL_ROWS: usize = 8;
/// And its columns.
pub(crate) const WGSL_COLUMNS: usize = 16;
pub(crate) const WGSL_THREADS: usize = 128;
/// A block of staged A: eight vectors of f32, and one that says whether they need care.
pub(crate) const STAGED_BLOCK_BYTES: usize = 9 * 16;
/// The invocations that stage one block.
pub(crate) const STAGING_THREADS: usize = 8;

gpu_core::arguments! {
    pub(crate) struct StageArguments {
        a: Region as { wgsl: "vec4u" },
        staged: Region as { wgsl: "vec4u" },
        rows: usize,
        k_blocks: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    /// Widens A to f32 for the WGSL kernels that multiply.
    pub(crate) struct Stage {
        a_type: Type = Type::Bf16,
        /// Whether A is rounded to MXFP4 on the way.
        quantized: bool = true,
    }
    entry: "mxfp4_stage",
    sources: [wgsl::source("mxfp4/stage.wgsl")],
    arguments: StageArguments,
}

/// Stages so many `rows` of `a`, each of `k_blocks`, unless they are empty.
pub(crate) fn launch_stage(
    plan: &mut Plan,
    caps: &Capabilities,
    activations: Activations,
    (a, staged): (Region, Region),
    (rows, k_blocks): (usize, usize),
) {
    if a.bytes > 0 {
        let kernel = Stage { a_type: activations.a_type(), quantized: activations.is_quantized() }.on(caps);
        let arguments = StageArguments { a, staged, rows, k_blocks, scale_carry: activations.scale_carry() };
        launch_flat(plan, caps, kernel, arguments, STAGING_THREADS * rows * k_blocks);
    }
}

/// Fails if a device would cut short the loops over `k_blocks`, were all to take the careful path.
pub(crate) fn expect_short_products(caps: &Capabilities, k_blocks: usize) -> Result<()> {
    const ITERATIONS_OF_A_BLOCK: usize = 5;
    caps.expect_short_loops(ITERATIONS_OF_A_BLOCK * k_blocks, MOST_ITERATIONS)
}
