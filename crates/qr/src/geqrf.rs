//! The factorisation, prepared for a device.

use std::fmt;

use gpu_core::{Backend, Capabilities, Plan, Result, View, require};
use kernwright_dense::algorithm::Recipe;
use kernwright_dense::{Operation, Prepared};
use kernwright_tuning::Origin;

use crate::steps::Factoring;
use crate::{Candidate, Problem};

/// A batched QR factorisation, compiled for one shape on one device.
///
/// A run compiles nothing and never waits. Runs that may be in flight together need their own
/// scratch, unless they are on the same stream. The same input gives the same bits every time.
pub struct Geqrf<B: Backend> {
    prepared: Prepared<B, Factoring>,
    origin: Origin,
}

impl<B: Backend> fmt::Debug for Geqrf<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Geqrf")
            .field("problem", &self.problem())
            .field("candidate", &self.candidate())
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}

impl<B: Backend> Geqrf<B> {
    pub(crate) fn compile(
        backend: &B,
        problem: Problem,
        candidate: Candidate,
        origin: Origin,
    ) -> Result<Self> {
        Ok(Self { prepared: Prepared::new(backend, Factoring { problem, candidate }, &())?, origin })
    }

    /// What it was prepared for.
    pub fn problem(&self) -> &Problem {
        &self.prepared.routine().problem
    }

    /// The way it runs.
    pub fn candidate(&self) -> Candidate {
        self.prepared.routine().candidate
    }

    /// Why it runs that way.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The size of H.
    pub fn h_bytes(&self) -> u64 {
        self.problem().h().bytes()
    }

    /// The size of tau: min(m, n) values for each matrix.
    pub fn tau_bytes(&self) -> u64 {
        self.problem().tau().bytes()
    }

    /// The scratch that a run needs. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.prepared.scratch_bytes()
    }

    /// Queues the factorisation of `a` into `h` and `tau`.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        a: View<'_, B>,
        h: View<'_, B>,
        tau: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        self.run_batch(stream, self.problem().shape.batch, Some(a), h, tau, scratch)
    }

    /// Queues the factorisation of `a` into itself and `tau`.
    pub fn run_in_place(
        &self,
        stream: &mut B::Stream<'_>,
        a: View<'_, B>,
        tau: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        self.run_batch(stream, self.problem().shape.batch, None, a, tau, scratch)
    }

    /// Queues the factorisation of the first `batch` matrices. In place, `a` is `None` and `h` holds
    /// the input.
    pub fn run_batch(
        &self,
        stream: &mut B::Stream<'_>,
        batch: usize,
        a: Option<View<'_, B>>,
        h: View<'_, B>,
        tau: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        let in_place = self.problem().output.is_none();
        require!(
            a.is_none() == in_place,
            "this factorisation was prepared to run {}",
            if in_place { "in place" } else { "into a separate H" }
        );
        self.prepared.run_batch(stream, batch, a.as_slice(), &[h, tau], scratch)
    }
}

/// The plan by which `candidate` factors `problem` on a device with `caps`.
///
/// Its slots are A (unless the problem is in place), H, tau and scratch. Its kernels are [guarded](Plan::guarded).
pub fn plan(problem: &Problem, caps: &Capabilities, candidate: Candidate) -> Result<Plan> {
    let factoring = Factoring { problem: *problem, candidate };
    factoring.check()?;
    let mut recipe = Recipe::new(&factoring.inputs(), &factoring.outputs(), Some(caps));
    factoring.write(&mut recipe)?;
    kernwright_dense::algorithm::plan(&recipe, caps, problem.shape.batch).map(Plan::guarded)
}
