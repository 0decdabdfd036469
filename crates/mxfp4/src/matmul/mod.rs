//! C = A B^T, with A and C in bf16 or f16, B in MXFP4 and sums in f32.

mod candidates;
mod mfma;
pub(crate) mod pipelined;
mod plan;
mod portable;
mod problem;
pub(crate) mod split;
mod tcgen05;
mod tensor;
mod tuning;
mod wgsl;

pub use candidates::{Candidate, candidates};
use gpu_core::{Backend, Error, Program, Result, View, require};
use kernwright_tuning::Origin;
use plan::Slots;
pub use plan::plan;
pub use problem::{Activations, Options, Problem};
pub use tuning::Tuning;

use crate::MatrixView;

/// The size of an element of A or C.
const VALUE: usize = 2;

/// A multiplication by MXFP4 weights, compiled for a range of M on one device.
///
/// A run compiles nothing and never waits, and serves any weights of the format. Runs that may be in
/// flight together need their own scratch, unless they are on the same stream.
pub struct Matmul<B: Backend> {
    problem: Problem,
    /// Each candidate, after the largest M that it serves.
    ladder: Vec<(usize, Candidate, Origin)>,
    scratch_bytes: u64,
    program: Program<B>,
}

impl<B: Backend> Matmul<B> {
    /// Plans and compiles `problem` for every M in its range.
    pub fn prepare(backend: &B, problem: Problem, options: &Options) -> Result<Self> {
        Self::compile(backend, problem, |problem, m| tuning::choose(backend, problem, m, options))
    }

    fn compile(
        backend: &B,
        problem: Problem,
        choose: impl Fn(&Problem, usize) -> Result<(Candidate, Origin)>,
    ) -> Result<Self> {
        let (fewest, most, caps) = (*problem.rows.start(), *problem.rows.end(), backend.capabilities());
        require!(fewest <= most, "the range of rows {:?} is empty", problem.rows);
        problem.check(most)?;
        let (mut ladder, mut kernels, mut scratch_bytes) = (Vec::new(), Vec::new(), 0);
        let mut m = fewest;
        let largest = loop {
            m = rung(m).min(most);
            let (candidate, origin) = choose(&problem, m)?;
            let plan = plan(&problem, m, caps, candidate)?;
            plan.check(caps)?;
            ladder.push((m, candidate, origin));
            scratch_bytes = plan.slots.last().map_or(0, |scratch| scratch.bytes).max(scratch_bytes);
            if m == most {
                break plan;
            }
            kernels.extend(plan.kernels);
            m += 1;
        };
        Ok(Self {
            problem,
            ladder,
            scratch_bytes,
            program: Program::prepare_with(backend, largest, kernels)?,
        })
    }

    /// What it was prepared for.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The way it runs `m` rows, if it was prepared for that many.
    pub fn candidate(&self, m: usize) -> Option<Candidate> {
        self.rung(m).map(|rung| rung.1)
    }

    /// Why it runs `m` rows that way.
    pub fn origin(&self, m: usize) -> Option<Origin> {
        self.rung(m).map(|rung| rung.2)
    }

    fn rung(&self, m: usize) -> Option<&(usize, Candidate, Origin)> {
        self.ladder.iter().find(|rung| m <= rung.0).filter(|_| self.problem.rows.contains(&m))
    }

    /// The scratch that serves any M in the range. It must start at a multiple of 16 bytes, and may
    /// hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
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
        let rows = &self.problem.rows;
        let candidate = self.candidate(m).ok_or_else(|| {
            Error::InvalidArgument(format!("this multiplication was prepared for {rows:?} rows, not {m}"))
        })?;
        let weights = weights.expect(self.problem.weights)?;
        let views = [a, weights.codes, weights.scales, c, scratch];
        if m == *rows.end() {
            return self.program.run(stream, &views);
        }
        let plan = plan(&self.problem, m, self.program.backend().capabilities(), candidate)?;
        self.program.run_variant(stream, &plan, &views)
    }
}

/// The largest M that is planned like `m`: the next of 4, 8, 16, 24, 32, 48, 64, 96 and so on.
fn rung(m: usize) -> usize {
    let power = m.checked_next_power_of_two().unwrap_or(m).max(4);
    if power >= 32 && m <= power / 4 * 3 { power / 4 * 3 } else { power }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_round_up_to_a_rung() {
        assert_eq!([0, 4, 5, 16, 17, 25, 33, 100].map(rung), [4, 4, 8, 16, 24, 32, 48, 128]);
    }
}
