//! The factorisation, prepared for a device.

use gpu_core::{Backend, Program, Result, View, require};

use kernwright_tuning::Origin;

use crate::tuning::choose;
use crate::{Candidate, Options, Problem, plan};

/// A batched QR factorisation, compiled for one shape on one device.
///
/// A run compiles nothing and never waits. Runs that may be in flight together need their own
/// scratch, unless they are on the same stream. The same input gives the same bits every time.
pub struct Geqrf<B: Backend> {
    problem: Problem,
    candidate: Candidate,
    origin: Origin,
    program: Program<B>,
}

impl<B: Backend> Geqrf<B> {
    /// Plans and compiles `problem`, for its batch size and every smaller one.
    pub fn prepare(backend: &B, problem: Problem, options: &Options) -> Result<Self> {
        problem.check()?;
        let (candidate, origin) = choose(backend, &problem, options)?;
        Self::compile(backend, problem, candidate, origin)
    }

    pub(crate) fn compile(
        backend: &B,
        problem: Problem,
        candidate: Candidate,
        origin: Origin,
    ) -> Result<Self> {
        let program = Program::prepare(backend, plan(&problem, backend.capabilities(), candidate)?)?;
        Ok(Self { problem, candidate, origin, program })
    }

    /// What it was prepared for.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The way it runs.
    pub fn candidate(&self) -> Candidate {
        self.candidate
    }

    /// Why it runs that way.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The size of H.
    pub fn h_bytes(&self) -> u64 {
        self.slot_bytes(3)
    }

    /// The size of tau: min(m, n) values for each matrix.
    pub fn tau_bytes(&self) -> u64 {
        self.slot_bytes(2)
    }

    /// The scratch that a run needs. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.slot_bytes(1)
    }

    fn slot_bytes(&self, from_end: usize) -> u64 {
        let slots = &self.program.plan().slots;
        slots[slots.len() - from_end].bytes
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
        self.run_batch(stream, self.problem.shape.batch, Some(a), h, tau, scratch)
    }

    /// Queues the factorisation of `a` into itself and `tau`.
    pub fn run_in_place(
        &self,
        stream: &mut B::Stream<'_>,
        a: View<'_, B>,
        tau: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        self.run_batch(stream, self.problem.shape.batch, None, a, tau, scratch)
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
        let most = self.problem.shape.batch;
        require!(batch <= most, "this factorisation was prepared for up to {most} matrices, not {batch}");
        let in_place = self.problem.output.is_none();
        require!(
            a.is_none() == in_place,
            "this factorisation was prepared to run {}",
            if in_place { "in place" } else { "into a separate H" }
        );
        let views = [a.unwrap_or(h), h, tau, scratch];
        let views = &views[usize::from(in_place)..];
        if batch == most {
            return self.program.run(stream, views);
        }
        let smaller =
            plan(&self.problem.with_batch(batch), self.program.backend().capabilities(), self.candidate)?;
        self.program.run_variant(stream, &smaller, views)
    }
}
