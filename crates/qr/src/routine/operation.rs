//! A routine as an [`Operation`], and how it chooses its factorisation.

use gpu_core::{Backend, Capabilities, ElementType, Result};
use kernwright_dense::Operation;
use kernwright_dense::algorithm::Recipe;
use kernwright_tuning::Origin;

use super::recipe::Writer;
use super::work::Routine;
use crate::tuning::choose;
use crate::{Accuracy, Array, Options, candidates};

impl Routine {
    /// Checks that a device with `caps` has the type, and buffers that hold one matrix.
    /// If not, the error is [`Error::Unsupported`](gpu_core::Error::Unsupported).
    pub fn check_on(&self, caps: &Capabilities) -> Result<()> {
        kernwright_dense::check_on(self, caps)
    }
}

impl Operation for Routine {
    type Options = Options;

    fn inputs(&self) -> Vec<Array> {
        self.inputs()
    }

    fn outputs(&self) -> Vec<Array> {
        self.outputs()
    }

    fn check(&self) -> Result<()> {
        self.check()
    }

    fn operations(&self) -> f64 {
        self.operations()
    }

    fn with_batch(self, batch: usize) -> Self {
        self.with_batch(batch)
    }

    fn with_element(self, element: ElementType) -> Self {
        self.with_element(element)
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        let choose =
            &|problem: &_, caps: &_, _| Ok((candidates(problem, Accuracy::Full, caps)[0], Origin::Heuristic));
        Writer { recipe, choose }.write(self.kind)
    }

    fn write_tuned<B: Backend>(&self, recipe: &mut Recipe, backend: &B, options: &Options) -> Result<()> {
        let choose = &|problem: &_, _: &_, needs_full| {
            let accuracy = if needs_full { Accuracy::Full } else { options.accuracy };
            choose(backend, problem, &options.clone().with_accuracy(accuracy))
        };
        Writer { recipe, choose }.write(self.kind)
    }
}
