//! Symmetric eigenproblems, from their arguments as Python spells them.

use kernwright::Result;
use kernwright::dense::Triangle;
use kernwright::eigh::{Eigh, Options};
use pyo3::prelude::*;

use crate::dense::{Batch, Dense, Offered};
use crate::lend::Gpu;

impl Offered for Eigh {
    fn column_major(self) -> Self {
        Eigh::column_major(self)
    }

    fn options_on(options: Options, gpu: &Gpu) -> Result<Options> {
        Ok(options.with_tuner(gpu.tuner()?))
    }
}

#[pyfunction]
pub(crate) fn eigh(a: Batch, upper: bool, vectors: bool) -> PyResult<Dense> {
    let eigh = Eigh::new(a.matrices()).with_triangle(if upper { Triangle::Upper } else { Triangle::Lower });
    Dense::new(if vectors { eigh } else { eigh.values_only() }, &a, Ok(Options::default()))
}
