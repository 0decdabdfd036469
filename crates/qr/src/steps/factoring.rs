//! The factorisation alone, by a given candidate, as an operation.

use gpu_core::{ElementType, Result};
use kernwright_dense::Operation;
use kernwright_dense::algorithm::Recipe;

use super::factor::Factor;
use crate::{Array, Candidate, Problem};

/// In place, it has no input, and its first output starts as A.
#[derive(Clone, Copy)]
pub(crate) struct Factoring {
    pub(crate) problem: Problem,
    pub(crate) candidate: Candidate,
}

impl Operation for Factoring {
    type Options = ();

    fn inputs(&self) -> Vec<Array> {
        self.problem.output.map(|_| self.problem.a()).into_iter().collect()
    }

    fn outputs(&self) -> Vec<Array> {
        vec![self.problem.h(), self.problem.tau()]
    }

    fn check(&self) -> Result<()> {
        self.problem.check()
    }

    fn operations(&self) -> f64 {
        2.0 * self.problem.shape.len() as f64 * self.problem.shape.reflectors() as f64
    }

    fn with_batch(self, batch: usize) -> Self {
        Self { problem: self.problem.with_batch(batch), ..self }
    }

    fn with_element(self, element: ElementType) -> Self {
        Self { problem: self.problem.with_element(element), ..self }
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        let operands = recipe.operands();
        let (a, &[.., h, tau]) = (operands[0], &operands[..]) else { unreachable!("it has two outputs") };
        recipe.add(Factor { a, h, tau, candidate: Some(self.candidate) });
        Ok(())
    }
}
