//! The ways to run experts on a device. A rule on the rows of an average expert picks the first guess.

use std::fmt;
use std::sync::LazyLock;

use gpu_core::declare::Declaration;
use kernwright_tuning::Families;

use super::cooperative::Cooperative;
use super::fp8::Fp8;
use super::gemv::Gemv;
use super::mfma::Mfma;
use super::mma_sync::MmaSync;
use super::paired::Paired;
use super::portable::Portable;
use super::problem::Work;
use super::tcgen05::Tcgen05;
use super::wgmma::Wgmma;

pub(super) static FAMILIES: LazyLock<Families<Work>> = LazyLock::new(|| {
    Families::default()
        .with::<Gemv>()
        .with::<Fp8>()
        .with::<Wgmma>()
        .with::<Paired>()
        .with::<Tcgen05>()
        .with::<MmaSync>()
        .with::<Mfma>()
        .with::<Cooperative>()
        .with::<Portable>()
});

/// One way to run a grouped multiplication or a layer. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Candidate(pub(super) usize);

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&FAMILIES.get(self.0).to_string())
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Candidate({self})")
    }
}

pub(crate) fn kernels() -> &'static [&'static Declaration] {
    FAMILIES.kernels()
}
