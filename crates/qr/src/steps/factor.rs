//! The factorisation itself.

use gpu_core::Result;
use kernwright_dense::algorithm::{Part, SOFTWARE_ROWS, Step, Wave};
use kernwright_dense::host::Memory;

use super::householder;
use crate::families::FAMILIES;
use crate::families::planner::Request;
use crate::{Accuracy, Candidate, Problem};

/// Factors `a`, which may be `h`. No later step may read `a` unless it is.
pub(crate) struct Factor {
    pub(crate) a: Part,
    pub(crate) h: Part,
    pub(crate) tau: Part,
    /// The host has none.
    pub(crate) candidate: Option<Candidate>,
}

impl Factor {
    /// What it comes to on so many matrices.
    fn problem(&self, batch: usize) -> Problem {
        let Self { a, h, .. } = *self;
        let problem = Problem::new(h.shape(batch)).with_element(h.element).with_input(a.strides);
        if a == h { problem.in_place() } else { problem.with_output(h.strides) }
    }
}

impl Step for Factor {
    fn reads(&self) -> Vec<Part> {
        vec![self.a]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.h, self.tau]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { a, h, tau, candidate } = *self;
        wave.caps.expect_short_loops(h.height, SOFTWARE_ROWS)?;
        let Some(candidate) = candidate.filter(|_| !h.is_empty()) else { return Ok(()) };
        // The candidate was chosen for its accuracy, so here any will do.
        let request = Request::new(&self.problem(wave.matrices.len()), Accuracy::Fast);
        wave.absorb(FAMILIES.plan(candidate.0, &request, wave.caps)?, &[a, h, tau][usize::from(a == h)..]);
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { a, h, tau, .. } = *self;
        if h.is_empty() {
            return Ok(());
        }
        memory.take_over(a, h);
        memory.update(h, |columns, memory| {
            householder::factor(columns, h.height, &mut memory[tau]);
            Ok(())
        })
    }
}
