//! The launches that A may go through before a family's own: padding to whole blocks, and rounding to FP8 or NVFP4.

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Scratch, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use crate::kernels::{KernelEncoding, VALUE_BYTES, VECTOR, launch_flat, launch_rows, most_items, rows_of};
use crate::{Activations, BLOCK, Format};

gpu_core::arguments! {
    struct PadArguments {
        a: Region as { cuda: "const uint4", wgsl: "vec4u" },
        padded: Region as { cuda: "uint4", wgsl: "vec4u" },
        rows: usize,
        /// Those of a row.
        vectors: usize,
        padded_vectors: usize,
    }
}

gpu_core::kernel! {
    struct Pad {}
    entry: "mxfp4_pad",
    sources: [cuda::source("mxfp4/pad.cu"), wgsl::source("mxfp4/pad.wgsl")],
    arguments: PadArguments,
}

gpu_core::arguments! {
    struct Fp8Arguments {
        a: Region as { cuda: "const uint4", wgsl: "vec4u" },
        rounded: Region as { cuda: "uint4", wgsl: "vec4u" },
        rows: usize,
        k_blocks: usize,
    }
}

gpu_core::kernel! {
    struct RoundFp8 {}
    entry: "mxfp4_round_fp8",
    sources: [cuda::source("mxfp4/round_fp8.cu"), wgsl::source("mxfp4/round_fp8.wgsl")],
    arguments: Fp8Arguments,
}

gpu_core::arguments! {
    struct Nvfp4Arguments {
        values: Region as { cuda: "const uint4", wgsl: "u32" },
        rounded: Region as { cuda: "uint4", wgsl: "u32" },
        rows: usize,
        k_blocks: usize,
        /// The bits of the input scale, or 0 if it is to be measured.
        given: u32,
    }
}

gpu_core::kernel! {
    struct RoundNvfp4 {}
    entry: "mxfp4_round_nvfp4",
    sources: [cuda::source("mxfp4/round_nvfp4.cu"), wgsl::source("mxfp4/round_nvfp4.wgsl")],
    arguments: Nvfp4Arguments,
    enums: [KernelEncoding],
}

pub(crate) const KERNELS: [&Declaration; 3] =
    [Pad::DECLARATION, RoundFp8::DECLARATION, RoundNvfp4::DECLARATION];

/// How many launches A goes through on its way to such `weights`.
pub(crate) fn launches(activations: Activations, weights: Format) -> usize {
    usize::from(!weights.columns().is_multiple_of(BLOCK)) + usize::from(activations.is_rounded_apart())
}

/// Launches those on the rows `a`, and returns the result: rows of whole blocks, which may be `a` itself.
pub(crate) fn launch(
    plan: &mut Plan,
    caps: &Capabilities,
    scratch: &mut Scratch,
    (activations, weights): (Activations, Format),
    (mut a, rows): (Region, usize),
) -> Region {
    let (k_blocks, given_bytes) = (weights.blocks(), weights.columns() * VALUE_BYTES);
    let row_bytes = k_blocks * BLOCK * VALUE_BYTES;
    if rows * row_bytes == 0 {
        return a;
    }
    let each_piece = || pieces(0..rows, most_items(caps, row_bytes));
    if given_bytes < row_bytes {
        let padded = scratch.take(plan, rows * row_bytes);
        let [vectors, padded_vectors] = [given_bytes, row_bytes].map(|bytes| bytes / VECTOR as usize);
        for rows in each_piece() {
            let (a, padded) = (rows_of(a, &rows, given_bytes), rows_of(padded, &rows, row_bytes));
            let arguments = PadArguments { a, padded, rows: rows.len(), vectors, padded_vectors };
            launch_flat(plan, caps, Pad {}.on(caps), arguments, rows.len() * padded_vectors);
        }
        a = padded;
    }
    if !activations.is_rounded_apart() {
        return a;
    }
    let rounded = scratch.take(plan, rows * row_bytes);
    for piece in each_piece() {
        let ([a, rounded], rows) = ([a, rounded].map(|all| rows_of(all, &piece, row_bytes)), piece.len());
        let launch = if let Activations::Nvfp4(scale) = activations {
            let arguments = Nvfp4Arguments { values: a, rounded, rows, k_blocks, given: scale.bits() };
            launch_rows(plan, caps, RoundNvfp4 {}.on(caps), arguments, rows)
        } else {
            launch_rows(plan, caps, RoundFp8 {}.on(caps), Fp8Arguments { a, rounded, rows, k_blocks }, rows)
        };
        launch.dependent = caps.features.dependent_launch;
    }
    rounded
}
