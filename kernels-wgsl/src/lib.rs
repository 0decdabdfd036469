//! The sources of Kernwright's WGSL kernels, each as the list of files that make it, headers first.
//!
//! Unless it says otherwise, a kernel needs nothing beyond WebGPU's default limits. WGSL may flush subnormals and assume that there
//! is no NaN, so they classify, scale and decode on integer bits. The planners in `kernwright-qr` and
//! `kernwright-mxfp4` supply their constants and arguments; this crate promises nothing to anyone else.

use gpu_core::ArtifactFormat;
use gpu_core::declare;
use include_dir::{Dir, include_dir};

const FOLDER: &str = "kernels-wgsl/src/";
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");

/// The kernel in `file`, such as `qr/panel.wgsl`.
pub const fn source(file: &'static str) -> declare::Source {
    declare::Source::new(ArtifactFormat::Wgsl, FOLDER, file, read)
}

/// The file at `path`, from the root of the workspace.
pub fn read(path: &str) -> Option<&'static str> {
    FILES.get_file(path.strip_prefix(FOLDER)?)?.contents_utf8()
}

macro_rules! source {
    ($($file:literal),+) => { &[include_str!("common.wgsl"), $(include_str!($file)),+] };
}

/// A kernel's files, in the order in which they are joined.
pub type Source = &'static [&'static str];

/// Quantises.
pub static MXFP4_QUANTIZE: Source = source!("mxfp4/format.wgsl", "mxfp4/quantize.wgsl");
/// Dequantises.
pub static MXFP4_DEQUANTIZE: Source = source!("mxfp4/format.wgsl", "mxfp4/dequantize.wgsl");
/// Changes layout.
pub static MXFP4_CONVERT: Source = source!("mxfp4/format.wgsl", "mxfp4/convert.wgsl");
/// Widens A for the kernels that multiply.
pub static MXFP4_STAGE: Source = source!("mxfp4/format.wgsl", "mxfp4/staging.wgsl", "mxfp4/stage.wgsl");
/// Multiplies.
pub static MXFP4_MULTIPLY: Source =
    source!("mxfp4/format.wgsl", "mxfp4/products.wgsl", "halves.wgsl", "mxfp4/multiply.wgsl");

/// With f16: widens A, and makes its image for [`MXFP4_COOPERATIVE`].
pub static MXFP4_IMAGE: Source = &[
    "enable f16;\n",
    include_str!("common.wgsl"),
    include_str!("mxfp4/format.wgsl"),
    include_str!("mxfp4/staging.wgsl"),
    include_str!("mxfp4/image.wgsl"),
];
/// Multiplies on cooperative matrices. Its first file has their instructions, which tests swap for twins.
pub static MXFP4_COOPERATIVE: Source = &[
    include_str!("mxfp4/matrices.wgsl"),
    include_str!("common.wgsl"),
    include_str!("mxfp4/format.wgsl"),
    include_str!("mxfp4/products.wgsl"),
    include_str!("halves.wgsl"),
    include_str!("mxfp4/cooperative.wgsl"),
];

/// Sorts rows by their experts.
pub static EXPERTS_ROUTE: Source =
    source!("halves.wgsl", "experts/routes.wgsl", "experts/ids.wgsl", "experts/route.wgsl");
/// Multiplies groups of rows by their experts.
pub static EXPERTS_PORTABLE: Source = source!(
    "mxfp4/format.wgsl",
    "mxfp4/products.wgsl",
    "halves.wgsl",
    "experts/routes.wgsl",
    "experts/portable.wgsl"
);
/// Adds up each token's experts.
pub static EXPERTS_COMBINE: Source =
    source!("halves.wgsl", "experts/routes.wgsl", "experts/ids.wgsl", "experts/combine.wgsl");
