//! Measures an explicit Q and R against the bounds of `Accuracy`, in f64.

use kernwright_qr::{Real, Shape};
use ndarray::{Array2, ArrayView1};
use rayon::prelude::*;

use super::measure::{Errors, full_bound, gram, length, one_norm_share, worst};
use crate::values::epsilon_and_least;

/// Measures A - Q R in place of R - Q^T A. All are row-major, and Q has as many columns as R has rows. An R that
/// is not triangular has infinite errors.
///
/// # Panics
///
/// If a slice's length does not fit `shape`.
pub fn measure_explicit<T: Real>(shape: Shape, a: &[T], q: &[T], r: &[T]) -> Errors {
    let Shape { batch, rows, columns } = shape;
    let ((eps, tiny), none) = (epsilon_and_least::<T>(), Errors::none(shape));
    let inner = q.len().checked_div(batch * rows).unwrap_or(0);
    let one = |index: usize| {
        let matrix = |all: &[T], m: usize, n: usize| {
            Array2::from_shape_fn((m, n), |(i, j)| all[(index * m + i) * n + j].into())
        };
        let (a, q, r): (Array2<f64>, _, _) =
            (matrix(a, rows, columns), matrix(q, rows, inner), matrix(r, inner, columns));
        let (residual, drift) = (&a - q.dot(&r), gram(q.view()) - Array2::<f64>::eye(inner));
        let norm = |x: ArrayView1<'_, f64>| length(x.iter().copied());
        let one_norm =
            |x: &Array2<f64>| worst(x.columns().into_iter().map(|x| x.iter().map(|x| x.abs()).sum()));
        let below = r.indexed_iter().filter(|&((i, j), &x)| i > j && x != 0.0).map(|_| f64::INFINITY);
        let errors = residual
            .columns()
            .into_iter()
            .zip(a.columns())
            .map(|(error, a)| norm(error) / (eps * norm(a) + tiny));
        let unit = eps * one_norm(&a) + tiny;
        Errors {
            column: worst(errors.chain(below)),
            orthogonality: worst(drift.columns().into_iter().map(norm)) / eps,
            bound: full_bound(shape, a.rows().into_iter().all(|row| row == a.row(0))),
            one_norm_share: one_norm_share(shape, one_norm(&residual) / unit, one_norm(&drift) / eps),
        }
    };
    (0..batch).into_par_iter().map(one).reduce_with(Errors::worse).unwrap_or(none)
}

#[cfg(test)]
mod tests {
    use kernwright_qr::Accuracy;

    use super::*;

    #[test]
    fn each_kind_of_damage_fails_full() {
        let passes = |q: [f64; 4], r: [f64; 4]| {
            measure_explicit(Shape::new(1, 2, 2), &[3e200, 1e-200, 4e200, 2e-200], &q, &r)
                .meets(Accuracy::Full)
        };
        let (q, r) = ([0.6, -0.8, 0.8, 0.6], [5e200, 2.2e-200, 0.0, 0.4e-200]);
        assert!(passes(q, r));
        assert!(!passes(q, [5e200, 2.2e-200, 0.0, 0.400_000_000_001e-200]));
        assert!(!passes(q, [5e200, 2.2e-200, 1e-300, 0.4e-200]));
        assert!(!passes(q.map(|x| 2.0 * x), r.map(|x| x / 2.0)));
        assert!(!passes([0.6, f64::NAN, 0.8, 0.6], r));
    }
}
