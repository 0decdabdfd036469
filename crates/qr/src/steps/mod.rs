//! The steps that QR adds to a recipe, each with its launches and its form for the host.

mod apply;
mod factor;
mod factoring;
mod householder;
mod packed;

pub(crate) use apply::Apply;
pub(crate) use factor::Factor;
pub(crate) use factoring::Factoring;
pub(crate) use packed::PackedQr;
