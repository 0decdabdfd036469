//! Symmetric eigenproblems, from their arguments as Python spells them.

use kernwright::dense::Triangle;
use kernwright::eigh::Eigh;
use pyo3::prelude::*;

use crate::dense::{Batch, Dense, Offered};

impl Offered for Eigh {
    fn column_major(self) -> Self {
        Eigh::column_major(self)
    }
}

#[pyfunction]
pub(crate) fn eigh(a: Batch, upper: bool, vectors: bool) -> PyResult<Dense> {
    let eigh = Eigh::new(a.matrices()).with_triangle(if upper { Triangle::Upper } else { Triangle::Lower });
    Dense::new(if vectors { eigh } else { eigh.values_only() }, &a, Ok(()))
}
