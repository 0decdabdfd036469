//! A multiplication that is ready to run.

use std::fmt;

use gpu_core::{Backend, Error, Result, View, require};
use kernwright_tuning::Origin;

use super::candidates::{Candidate, unchecked_plan};
use super::problem::Problem;
use crate::MatrixView;
use crate::ladder::{Ladder, Rung};

/// A multiplication by 4-bit weights, compiled for a range of M on one device.
///
/// A run compiles nothing and never waits, and serves any weights of the format. Runs that may be in
/// flight together need their own scratch, unless they are on the same stream.
pub struct Matmul<B: Backend> {
    problem: Problem,
    ladder: Ladder<B, Candidate, usize>,
}

impl<B: Backend> fmt::Debug for Matmul<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matmul").field("problem", &self.problem).finish_non_exhaustive()
    }
}

impl<B: Backend> Matmul<B> {
    /// `rung_from` gives the rung that starts at an M.
    pub(super) fn compile(
        backend: &B,
        problem: &Problem,
        rung_from: impl Fn(usize) -> Result<Rung<Candidate>>,
    ) -> Result<Self> {
        require!(!problem.rows.is_empty(), "the range of rows {:?} is empty", problem.rows);
        problem.check(*problem.rows.end())?;
        let plan = |m, candidate| unchecked_plan(problem, m, backend.capabilities(), candidate);
        let ladder = Ladder::compile(backend, problem.rows.clone(), rung_from, |m| m, plan)?;
        Ok(Self { problem: problem.clone(), ladder })
    }

    /// What it was prepared for.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The way it runs `m` rows, if it was prepared for that many.
    pub fn candidate(&self, m: usize) -> Option<Candidate> {
        self.ladder.rung(m).map(|rung| rung.candidate)
    }

    /// Why it runs `m` rows that way.
    pub fn origin(&self, m: usize) -> Option<Origin> {
        self.ladder.rung(m).map(|rung| rung.origin)
    }

    /// The scratch that serves any M in the range. It must start at a multiple of 16 bytes, and may
    /// hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.ladder.scratch_bytes()
    }

    /// Queues the multiplication of `m` rows. `a` must start at a multiple of 16 bytes.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        m: usize,
        a: View<'_, B>,
        weights: MatrixView<'_, B>,
        c: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        self.run_with_bias(stream, m, a, (weights, None), c, scratch)
    }

    /// As [`run`](Self::run), by weights with their bias. It must be there just if the problem has [one](Problem::bias).
    pub fn run_with_bias(
        &self,
        stream: &mut B::Stream<'_>,
        m: usize,
        a: View<'_, B>,
        (weights, bias): (MatrixView<'_, B>, Option<View<'_, B>>),
        c: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        let has_bias = self.problem.bias;
        require!(
            bias.is_some() == has_bias,
            "this was prepared {} a bias",
            if has_bias { "with" } else { "without" }
        );
        let rows = &self.problem.rows;
        let candidate = self.candidate(m).ok_or_else(|| {
            Error::InvalidArgument(format!("this multiplication was prepared for {rows:?} rows, not {m}"))
        })?;
        let [codes, scales, tensor_scales] = weights.expect(self.problem.weights)?.views();
        let plan = || unchecked_plan(&self.problem, m, self.ladder.backend().capabilities(), candidate);
        self.ladder.run(stream, m, plan, &[a, codes, scales, tensor_scales, c, scratch, bias.unwrap_or(a)])
    }
}
