//! The ways to run a multiplication on a device, best guess first.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, Plan, Result};
use kernwright_tuning::Families;

use super::cooperative::Cooperative;
use super::direct::Direct;
use super::fp8::Fp8;
use super::mfma::Mfma;
use super::mma_sync::MmaSync;
use super::paired::Paired;
use super::planner::Planner;
use super::portable::Portable;
use super::problem::{Problem, Product};
use super::rates::Rates;
use super::tcgen05::Tcgen05;
use super::wgmma::Wgmma;
use super::widened::Widened;

pub(super) static FAMILIES: LazyLock<Families<Product>> = LazyLock::new(|| {
    Families::default()
        .with::<MmaSync>()
        .with::<Wgmma>()
        .with::<Direct>()
        .with::<Fp8>()
        .with::<Tcgen05>()
        .with::<Paired>()
        .with::<Widened>()
        .with::<Mfma>()
        .with::<Cooperative>()
        .with::<Portable>()
});

/// The candidates that are listed, of the thousands that fit.
const LISTED: usize = 10;

/// One way to run a multiplication. Its name is its `Display` form, and may change between releases.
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

/// The candidates worth trying for `m` rows on a device with `caps`. The first is the best guess, and
/// the last is portable.
pub fn candidates(problem: &Problem, m: usize, caps: &Capabilities) -> Vec<Candidate> {
    let (product, mut kinds) = (problem.at(m.max(1), caps), HashSet::new());
    // The best of each kind is always listed, in case the estimate misjudges one of them.
    let is_listed = |&(rank, place): &(usize, usize)| {
        kinds.insert(FAMILIES.get(place).kind(&product, caps)) || rank < LISTED
    };
    let ranked = FAMILIES.ranked(&product, caps).into_iter().enumerate();
    ranked.filter(is_listed).map(|(_, place)| Candidate(place)).collect()
}

/// The microseconds that the candidate at `place` in the tuner's space should take for `m` rows, if it fits and has an
/// estimate.
pub fn estimate(problem: &Problem, m: usize, caps: &Capabilities, place: usize, rates: Rates) -> Option<f64> {
    let (product, candidate) = (Product { rates, ..problem.at(m, caps) }, FAMILIES.get(place));
    candidate.fits(&product, caps).then(|| candidate.microseconds(&product, caps))?
}

/// The plan by which `candidate` multiplies `m` rows on a device with `caps`.
///
/// Its slots are A, the weights' codes, scales and tensor scales, C, scratch and the bias. Its kernels do not depend on `m`,
/// and its scratch does not shrink as `m` grows. Its kernels are [guarded](Plan::guarded).
pub fn plan(problem: &Problem, m: usize, caps: &Capabilities, candidate: Candidate) -> Result<Plan> {
    unchecked_plan(problem, m, caps, candidate).map(Plan::guarded)
}

/// As [`plan`], but some kernels are safe only in these very launches, so it must not leave the crate.
pub(super) fn unchecked_plan(
    problem: &Problem,
    m: usize,
    caps: &Capabilities,
    candidate: Candidate,
) -> Result<Plan> {
    problem.check(m)?;
    let product = problem.at(m, caps);
    if m == 0 || problem.weights.rows() == 0 {
        return Ok(Planner::unrounded(&product, caps).plan);
    }
    FAMILIES.plan(candidate.0, &product, caps)
}

pub(crate) fn kernels() -> &'static [&'static Declaration] {
    FAMILIES.kernels()
}
