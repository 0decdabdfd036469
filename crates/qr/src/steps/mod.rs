//! The steps that QR adds to a recipe, each with its launches and its form for the host.

mod apply;
mod cholesky_pivots;
mod factor;
mod factoring;
mod householder;
mod packed;
mod permute;
mod pivots;
mod rank;
mod reflectors;
mod verdict;

pub(crate) use factor::Factor;
pub(crate) use factoring::Factoring;
use gpu_core::declare::{Declaration, Specialise};
pub(crate) use packed::{PackedLstsq, PackedQr};
pub(crate) use permute::Permute;
pub(crate) use pivots::{search_by_cholesky, search_pivots};
pub(crate) use rank::Rank;
pub use reflectors::Reflectors;
pub(crate) use verdict::{PROBES, Verdict};

/// Every kernel of this crate.
pub fn kernels() -> Vec<&'static Declaration> {
    [
        crate::families::FAMILIES.kernels(),
        &[
            crate::complex::ComplexLeafKernel::DECLARATION,
            crate::complex::ComplexPanelKernel::DECLARATION,
            verdict::VerdictKernel::DECLARATION,
            pivots::PivotKernel::DECLARATION,
            pivots::HeldPivotKernel::DECLARATION,
            cholesky_pivots::CholeskyGramKernel::DECLARATION,
            cholesky_pivots::CholeskyPanelKernel::DECLARATION,
            permute::PermuteKernel::DECLARATION,
            rank::RankKernel::DECLARATION,
            packed::PackedLstsqKernel::DECLARATION,
        ],
    ]
    .concat()
}
