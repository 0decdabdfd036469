//! The sources of Kernwright's CUDA kernels, each as the list of files that make it, headers first.
//!
//! They include no toolkit header, and are compiled at run time. The planners in `kernwright-qr`
//! and `kernwright-mxfp4` supply their constants and arguments; this crate promises nothing to
//! anyone else.

macro_rules! source {
    ($($file:literal),+) => { &[include_str!("common.cuh"), $(include_str!($file)),+] };
}

/// A kernel's files, in the order in which they are joined.
pub type Source = &'static [&'static str];

/// Portable: scales columns on the way in, and R on the way out.
pub static QR_SCALE: Source = source!("qr/portable.cuh", "qr/scale.cu");
/// Portable: factors a panel.
pub static QR_PANEL: Source = source!("qr/portable.cuh", "qr/panel.cu");
/// Portable: applies a block reflector.
pub static QR_UPDATE: Source = source!("qr/portable.cuh", "qr/update.cu");
/// Matrix tier: updates and factors a strip of columns held in registers.
pub static QR_STRIP: Source =
    source!("ptx.cuh", "qr/strip_state.cuh", "qr/strip_apply.cuh", "qr/strip_factor.cuh", "qr/strip.cu");

/// Portable: quantises.
pub static MXFP4_QUANTIZE: Source = source!("mxfp4/format.cuh", "mxfp4/quantize.cu");
/// Portable: dequantises.
pub static MXFP4_DEQUANTIZE: Source = source!("mxfp4/format.cuh", "mxfp4/dequantize.cu");
/// Portable: changes layout.
pub static MXFP4_CONVERT: Source = source!("mxfp4/format.cuh", "mxfp4/convert.cu");
/// Portable: multiplies.
pub static MXFP4_MULTIPLY: Source = source!("mxfp4/format.cuh", "mxfp4/multiply.cu");
/// Matrix tier: quantises a few rows of A and multiplies, in one launch.
pub static MXFP4_FUSED: Source =
    source!("ptx.cuh", "mxfp4/format.cuh", "mxfp4/activations.cuh", "mxfp4/tile.cuh", "mxfp4/fused.cu");
/// Matrix tier: quantises A into the order that [`MXFP4_STREAMED`] reads.
pub static MXFP4_STAGE: Source =
    source!("ptx.cuh", "mxfp4/format.cuh", "mxfp4/activations.cuh", "mxfp4/stage.cu");
/// Matrix tier: multiplies many rows of A.
pub static MXFP4_STREAMED: Source =
    source!("ptx.cuh", "mxfp4/format.cuh", "mxfp4/activations.cuh", "mxfp4/tile.cuh", "mxfp4/streamed.cu");
