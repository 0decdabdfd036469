//! Copies matrices of different sizes to their places in one batch, whose other entries it leaves as they are.
//!
//! A call of torch's for each would take longer than the batch takes to factor.

use kernwright::Result;
use kernwright::dense::algorithm::{Fill, Recipe};
use kernwright::dense::{Array, Matrices, Operation, Shape, Strides};
use kernwright::gpu_core::{ElementType, require};
use pyo3::prelude::*;

use crate::dense::{Batch, Dense, Offered};

/// Its one output is a column-major matrix with the padded ones side by side.
#[derive(Clone)]
struct Pad {
    sources: Vec<Matrices>,
    /// The row and column at which each goes.
    starts: Vec<usize>,
    rows: usize,
    columns: usize,
    element: ElementType,
}

impl Operation for Pad {
    type Options = ();

    fn inputs(&self) -> Vec<Array> {
        self.sources.iter().map(|&source| Array::new("a", source, self.element)).collect()
    }

    fn outputs(&self) -> Vec<Array> {
        let shape = Shape::new(1, self.rows, self.sources.len() * self.columns);
        vec![Array::new("batch", Matrices { shape, strides: Strides::column_major(shape) }, self.element)]
    }

    fn check(&self) -> Result<()> {
        let fits = |(Matrices { shape, .. }, &start): (&Matrices, &usize)| {
            shape.batch == 1
                && shape.rows.saturating_add(start) <= self.rows
                && shape.columns.saturating_add(start) <= self.columns
        };
        require!(self.starts.len() == self.sources.len(), "each matrix needs a start");
        require!(self.sources.iter().zip(&self.starts).all(fits), "a matrix is larger than its place");
        self.inputs().iter().chain(&self.outputs()).try_for_each(Array::check)
    }

    fn operations(&self) -> f64 {
        self.outputs()[0].shape.len() as f64
    }

    fn with_batch(self, _: usize) -> Self {
        self
    }

    fn with_element(self, element: ElementType) -> Self {
        Self { element, ..self }
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        let operands = recipe.operands();
        let (batch, sources) = operands.split_last().expect("it has an output");
        for (at, (&source, &start)) in sources.iter().zip(&self.starts).enumerate() {
            let left = at * self.columns + start;
            let place = batch.rows(start..start + source.height).columns(left..left + source.width);
            recipe.copy(source, place, Fill::default());
        }
        Ok(())
    }
}

impl Offered for Pad {
    fn column_major(self) -> Self {
        self
    }
}

#[pyfunction]
pub(crate) fn pad(
    first: Batch,
    others: Vec<Batch>,
    starts: Vec<usize>,
    rows: usize,
    columns: usize,
) -> PyResult<Dense> {
    let sources = [&first].into_iter().chain(&others).map(Batch::matrices).collect();
    Dense::new(Pad { sources, starts, rows, columns, element: ElementType::F32 }, &first, Ok(()))
}
