//! The ways to run a multiplication on a device, best guess first.

use std::collections::HashSet;
use std::fmt;
use std::sync::OnceLock;

use gpu_core::Capabilities;

use super::Problem;
use super::mfma::Mfma;
use super::pipelined::Pipeline;
use super::tcgen05::Native;
use super::tensor::Tiling;
use super::wgsl::Cooperative;

/// The candidates that are listed, of the thousands that fit.
const LISTED: usize = 10;

/// One way to run a multiplication. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate(pub(super) Method);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Portable,
    Tensor(Tiling),
    Pipelined(Pipeline),
    Native(Native),
    Mfma(Mfma),
    Cooperative(Cooperative),
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Method::Portable => f.pad("portable"),
            Method::Tensor(tiling) => f.pad(&tiling.to_string()),
            Method::Pipelined(pipeline) => f.pad(&pipeline.to_string()),
            Method::Native(native) => f.pad(&native.to_string()),
            Method::Mfma(mfma) => f.pad(&mfma.to_string()),
            Method::Cooperative(cooperative) => f.pad(&cooperative.to_string()),
        }
    }
}

/// The candidates worth trying for `m` rows on a device with `caps`. The first is the best guess, and
/// the last is portable.
pub fn candidates(problem: &Problem, m: usize, caps: &Capabilities) -> Vec<Candidate> {
    let (weights, m) = (problem.weights, m.max(1).saturating_mul(problem.activations.parts()));
    let estimated = |&candidate: &Candidate| match candidate.0 {
        Method::Portable => (f64::INFINITY, candidate),
        Method::Tensor(tiling) => (tiling.microseconds(weights, m, caps), candidate),
        Method::Pipelined(pipeline) => (pipeline.microseconds(weights, m, caps), candidate),
        Method::Native(native) => (native.microseconds(weights, m, caps), candidate),
        Method::Mfma(mfma) => (mfma.microseconds(problem, m / problem.activations.parts(), caps), candidate),
        Method::Cooperative(cooperative) => (cooperative.microseconds(weights, m), candidate),
    };
    let mut ranked: Vec<_> =
        all().iter().filter(|candidate| candidate.fits(problem, caps)).map(estimated).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The best of each kernel is always listed, in case the estimate misjudges one of them. So is the
    // best that has a block for every compute unit, where the estimate was never fitted.
    let mut kernels = HashSet::new();
    let is_listed = |&(index, (_, candidate)): &(usize, (f64, Candidate))| {
        let fills = matches!(candidate.0, Method::Mfma(mfma) if mfma.fills(problem, m / problem.activations.parts(), caps));
        kernels.insert((candidate.kernel(), fills)) || index < LISTED
    };
    ranked.into_iter().enumerate().filter(is_listed).map(|(_, (_, candidate))| candidate).collect()
}

/// Every candidate, on any device.
pub(super) fn all() -> &'static [Candidate] {
    static ALL: OnceLock<Vec<Candidate>> = OnceLock::new();
    ALL.get_or_init(|| {
        let fast = Tiling::all().map(Method::Tensor).chain(Pipeline::all().map(Method::Pipelined));
        fast.chain(Native::all().map(Method::Native))
            .chain(Mfma::all().map(Method::Mfma))
            .chain(Cooperative::ALL.map(Method::Cooperative))
            .chain([Method::Portable])
            .map(Candidate)
            .collect()
    })
}

impl Candidate {
    pub(super) fn fits(self, problem: &Problem, caps: &Capabilities) -> bool {
        match self.0 {
            Method::Portable => true,
            Method::Tensor(tiling) => tiling.fits(problem, caps),
            Method::Native(native) => native.fits(problem, caps),
            Method::Pipelined(pipeline) => pipeline.fits(problem, caps),
            Method::Mfma(mfma) => mfma.fits(problem, caps),
            Method::Cooperative(cooperative) => cooperative.fits(problem.weights, caps),
        }
    }

    /// The name of its kernel, with which its own starts.
    fn kernel(self) -> &'static str {
        match self.0 {
            Method::Portable => "portable",
            Method::Tensor(tiling) => tiling.name(),
            Method::Pipelined(pipeline) => pipeline.name(),
            Method::Native(_) => "tcgen05",
            Method::Mfma(mfma) => mfma.name(),
            Method::Cooperative(_) => "cooperative",
        }
    }
}
