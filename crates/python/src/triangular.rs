//! Triangular systems, from their arguments as Python spells them.

use kernwright::dense::{Triangle, TriangularSolve};
use pyo3::prelude::*;

use crate::dense::{Batch, Dense, Offered};

impl Offered for TriangularSolve {
    fn column_major(self) -> Self {
        TriangularSolve::column_major(self)
    }
}

#[pyfunction]
pub(crate) fn solve_triangular(
    a: Batch,
    b: Batch,
    upper: bool,
    left: bool,
    unitriangular: bool,
) -> PyResult<Dense> {
    let triangle = if upper { Triangle::Upper } else { Triangle::Lower };
    let solve = TriangularSolve::new(a.matrices(), b.matrices(), triangle);
    let solve = if left { solve } else { solve.on_the_right() };
    Dense::new(if unitriangular { solve.with_unit_diagonal() } else { solve }, &a, Ok(()))
}
