//! The sources of Kernwright's WGSL kernels, each as the list of files that make it, headers first.
//!
//! They need nothing beyond WebGPU's default limits. WGSL may flush subnormals and assume that there
//! is no NaN, so they classify, scale and decode on integer bits. The planners in `kernwright-qr` and
//! `kernwright-mxfp4` supply their constants and arguments; this crate promises nothing to anyone else.

macro_rules! source {
    ($($file:literal),+) => { &[include_str!("common.wgsl"), $(include_str!($file)),+] };
}

/// A kernel's files, in the order in which they are joined.
pub type Source = &'static [&'static str];

/// Scales columns on the way in, and R on the way out.
pub static QR_SCALE: Source = source!("qr/place.wgsl", "qr/scale.wgsl");
/// Factors a panel.
pub static QR_PANEL: Source = source!("qr/place.wgsl", "qr/panel.wgsl");
/// Applies a block reflector.
pub static QR_UPDATE: Source = source!("qr/place.wgsl", "qr/update.wgsl");

/// Quantises.
pub static MXFP4_QUANTIZE: Source = source!("mxfp4/format.wgsl", "mxfp4/quantize.wgsl");
/// Dequantises.
pub static MXFP4_DEQUANTIZE: Source = source!("mxfp4/format.wgsl", "mxfp4/dequantize.wgsl");
/// Changes layout.
pub static MXFP4_CONVERT: Source = source!("mxfp4/format.wgsl", "mxfp4/convert.wgsl");
/// Multiplies.
pub static MXFP4_MULTIPLY: Source = source!("mxfp4/format.wgsl", "mxfp4/multiply.wgsl");
