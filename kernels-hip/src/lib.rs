//! The sources of Kernwright's kernels for AMD GPUs, each as the list of files that make it, and the shim
//! inside which they and the portable CUDA-dialect kernels are compiled.
//!
//! They include no ROCm header, and are compiled at run time. The planners in `kernwright-qr` and
//! `kernwright-mxfp4` supply their constants and arguments; this crate promises nothing to anyone else.

use kernwright_kernels_cuda::{Source, headers};

/// What goes before, and what goes after, a kernel's source to make it HIP.
pub const SHIM: [&str; 2] = [include_str!("shim.hip"), "\n}\n"];

macro_rules! source {
    ($header:expr, $($file:literal),+) => {
        &[headers::COMMON, $header, include_str!("cdna.hip"), $(include_str!($file)),+]
    };
}

/// Matrix tier: applies a block reflector.
pub static QR_UPDATE: Source = source!(headers::QR, "qr/update.hip");
/// Matrix tier: multiplies by weights widened to bf16.
pub static MXFP4_WIDENED: Source =
    source!(headers::MXFP4, "mxfp4/operands.hip", "mxfp4/widened.hip", "mxfp4/multiply.hip");
/// Native FP4: multiplies on the scaled MFMA.
pub static MXFP4_NATIVE: Source =
    source!(headers::MXFP4, "mxfp4/operands.hip", "mxfp4/native.hip", "mxfp4/multiply.hip");
/// Adds the parts of a product whose K was split among blocks.
pub static MXFP4_GATHER: Source = &[headers::COMMON, headers::MXFP4, include_str!("mxfp4/gather.hip")];
