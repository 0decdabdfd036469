//! The sources of Kernwright's CUDA kernels, each as the list of files that make it, headers first.
//!
//! They include no toolkit header, and are compiled at run time. The planners in `kernwright-qr`
//! and `kernwright-mxfp4` supply their constants and arguments; this crate promises nothing to
//! anyone else.

use gpu_core::ArtifactFormat;
use gpu_core::declare;
use include_dir::{Dir, include_dir};

const FOLDER: &str = "kernels-cuda/src/";
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");

/// The kernel in `file`, such as `qr/strip.cu`.
pub const fn source(file: &'static str) -> declare::Source {
    declare::Source::new(ArtifactFormat::CudaSource, FOLDER, file, read).with_types("common.cuh")
}

/// The file at `path`, from the root of the workspace.
pub fn read(path: &str) -> Option<&'static str> {
    FILES.get_file(path.strip_prefix(FOLDER)?)?.contents_utf8()
}

macro_rules! source {
    ($($file:literal),+) => { &[include_str!("common.cuh"), $(include_str!($file)),+] };
}

/// A kernel's files, in the order in which they are joined.
pub type Source = &'static [&'static str];

/// The headers that other crates build on.
pub mod headers {
    /// What every kernel shares.
    pub const COMMON: &str = include_str!("common.cuh");
    /// Blackwell's instructions, which tests swap for twins.
    pub const BLACKWELL: &str = include_str!("blackwell.cuh");
    /// MXFP4's numbers and layouts.
    pub const MXFP4: &str = include_str!("mxfp4/format.cuh");
}

/// Portable: quantises.
pub static MXFP4_QUANTIZE: Source = source!("mxfp4/format.cuh", "mxfp4/quantize.cu");
/// Portable: dequantises.
pub static MXFP4_DEQUANTIZE: Source = source!("mxfp4/format.cuh", "mxfp4/dequantize.cu");
/// Portable: changes layout.
pub static MXFP4_CONVERT: Source = source!("mxfp4/format.cuh", "mxfp4/convert.cu");
/// Portable: multiplies.
pub static MXFP4_MULTIPLY: Source = source!("mxfp4/format.cuh", "mxfp4/products.cuh", "mxfp4/multiply.cu");

/// Portable: sorts rows by their experts.
pub static EXPERTS_ROUTE: Source = source!("experts/routes.cuh", "experts/route.cu");
/// Portable: multiplies groups of rows by their experts.
pub static EXPERTS_PORTABLE: Source = source!(
    "mxfp4/format.cuh",
    "mxfp4/products.cuh",
    "experts/routes.cuh",
    "experts/grouped.cuh",
    "experts/epilogue.cuh",
    "experts/portable.cu"
);
/// Portable: adds up each token's experts.
pub static EXPERTS_COMBINE: Source = source!("experts/routes.cuh", "experts/combine.cu");

macro_rules! tensor {
    ($($file:literal),+) => { source!("ptx.cuh", "mxfp4/format.cuh", "mxfp4/activations.cuh", $($file),+) };
}

/// The bf16 form of an mma.sync kernel, and the FP4 form for sm_120a.
macro_rules! both {
    ($($file:literal),+) => {
        [
            tensor!("mxfp4/fragment.cuh", "mxfp4/fragment_bf16.cuh", $($file),+),
            tensor!("hopper.cuh", "blackwell.cuh", "mxfp4/narrow.cuh", "mxfp4/fragment.cuh", "mxfp4/fragment_fp4.cuh", $($file),+),
        ]
    };
}

/// Matrix tier, in bf16 and in FP4: quantises a few rows of A and multiplies, in one launch.
pub static MXFP4_FUSED: [Source; 2] =
    both!("mxfp4/weights.cuh", "mxfp4/sums.cuh", "mxfp4/tile.cuh", "mxfp4/filler.cuh", "mxfp4/fused.cu");
/// Matrix tier, likewise: quantises A into the order that [`MXFP4_STREAMED`] reads.
pub static MXFP4_STAGE: [Source; 2] = both!("mxfp4/stage.cu");
/// Matrix tier, likewise: multiplies many rows of A.
pub static MXFP4_STREAMED: [Source; 2] =
    both!("mxfp4/weights.cuh", "mxfp4/sums.cuh", "mxfp4/tile.cuh", "mxfp4/streamed.cu");

macro_rules! grouped {
    ($($file:literal),+) => {
        tensor!("mxfp4/weights.cuh", "mxfp4/sums.cuh", "experts/routes.cuh", "experts/grouped.cuh", "experts/epilogue.cuh", $($file),+)
    };
}

/// Matrix tier: multiplies groups of a few rows by their experts.
pub static EXPERTS_FUSED: Source = grouped!(
    "mxfp4/fragment.cuh",
    "mxfp4/fragment_bf16.cuh",
    "mxfp4/tile.cuh",
    "mxfp4/filler.cuh",
    "experts/members.cuh",
    "experts/fused.cu"
);
/// Matrix tier: the same for larger groups, or longer rows.
pub static EXPERTS_STREAMED: Source = grouped!(
    "mxfp4/fragment.cuh",
    "mxfp4/fragment_bf16.cuh",
    "mxfp4/tile.cuh",
    "experts/members.cuh",
    "experts/streamed.cu"
);
/// Multiplies each row of a few tokens by its expert, with no sorting.
pub static EXPERTS_LONE: Source =
    tensor!("mxfp4/weights.cuh", "experts/routes.cuh", "experts/epilogue.cuh", "experts/lone.cu");
/// Hopper tier: gathers rows for [`EXPERTS_PIPELINED`].
pub static EXPERTS_IMAGE: Source = source!("experts/routes.cuh", "experts/image.cuh", "experts/image.cu");
/// Hopper tier: multiplies groups of rows by their experts, with wgmma.
pub static EXPERTS_PIPELINED: Source =
    grouped!("hopper.cuh", "mxfp4/pipeline.cuh", "experts/image.cuh", "experts/pipelined.cu");

/// B200: quantises A for [`MXFP4_TCGEN05`].
pub static MXFP4_NATIVE_IMAGE: Source = tensor!(
    "hopper.cuh",
    "blackwell.cuh",
    "mxfp4/narrow.cuh",
    "mxfp4/native_step.cuh",
    "mxfp4/native_image.cu"
);
/// B200: multiplies FP4 by FP4.
pub static MXFP4_TCGEN05: Source = tensor!(
    "hopper.cuh",
    "blackwell.cuh",
    "tcgen05_pipeline.cuh",
    "mxfp4/native_step.cuh",
    "mxfp4/native.cu"
);

/// Hopper tier: stages A for [`MXFP4_PIPELINED`].
pub static MXFP4_IMAGE_BF16: Source = tensor!("hopper.cuh", "mxfp4/image.cuh", "mxfp4/image_bf16.cu");
/// Hopper tier: multiplies with wgmma.
pub static MXFP4_PIPELINED: Source =
    tensor!("hopper.cuh", "mxfp4/weights.cuh", "mxfp4/sums.cuh", "mxfp4/pipeline.cuh", "mxfp4/pipelined.cu");
