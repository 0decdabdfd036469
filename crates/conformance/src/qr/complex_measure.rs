//! Measures factorisations that may be complex against the bounds of `Accuracy`, in f64.

use bytemuck::cast_slice;
use gpu_core::ElementType;
use kernwright_qr::{Complex, Field, Shape};
use ndarray::{Array1, Array2, ArrayView1, s};
use rayon::prelude::*;

use super::explicit::measure_explicit;
use super::measure::{Errors, full_bound, length, measure, worst};
use crate::values::epsilon_and_least;

pub(super) type Matrix = Array2<Complex<f64>>;

/// Matrix `index` of a row-major batch.
pub(super) fn matrix<T: Field>(all: &[T], index: usize, rows: usize, columns: usize) -> Matrix {
    Array2::from_shape_fn((rows, columns), |(i, j)| all[(index * rows + i) * columns + j].widened())
}

pub(super) fn adjoint(x: &Matrix) -> Matrix {
    x.t().mapv(|entry| entry.conj())
}

pub(super) fn norm(x: ArrayView1<'_, Complex<f64>>) -> f64 {
    length(x.iter().flat_map(|entry| [entry.re, entry.im]))
}

/// The epsilon of the parts of `T`, and their least normal value.
pub(super) fn units_of<T: Field>() -> (f64, f64) {
    if T::ELEMENT.real() == ElementType::F64 {
        epsilon_and_least::<f64>()
    } else {
        epsilon_and_least::<f32>()
    }
}

/// Q C, by the reflectors of `h` one at a time.
pub(super) fn times_q(h: &Matrix, tau: &[Complex<f64>], mut c: Matrix) -> Matrix {
    for (j, &tau) in tau.iter().enumerate().rev() {
        let v = Array1::from_shape_fn(h.nrows() - j, |i| if i == 0 { Complex::ONE } else { h[(j + i, j)] });
        let weights = adjoint(&v.clone().insert_axis(ndarray::Axis(1))).dot(&c.slice(s![j.., ..])) * -tau;
        c.slice_mut(s![j.., ..])
            .rows_mut()
            .into_iter()
            .zip(&v)
            .for_each(|(mut row, &v)| row.scaled_add(v, &weights.row(0)));
    }
    c
}

/// An R that is not triangular, or whose diagonal is not real, has infinite errors.
fn errors<T: Field>(a: &Matrix, q: &Matrix, r: &Matrix) -> Errors {
    let ((eps, tiny), shape) = (units_of::<T>(), Shape::new(1, a.nrows(), a.ncols()));
    let (residual, drift) = (a - q.dot(r), adjoint(q).dot(q) - Matrix::eye(q.ncols()));
    let is_misshapen = r.indexed_iter().any(|((i, j), x)| (i > j && x.re != 0.0) || (i >= j && x.im != 0.0));
    let columns = residual
        .columns()
        .into_iter()
        .zip(a.columns())
        .map(|(error, a)| norm(error) / (eps * norm(a) + tiny));
    Errors {
        column: if is_misshapen { f64::INFINITY } else { worst(columns) },
        orthogonality: worst(drift.columns().into_iter().map(norm)) / eps,
        bound: full_bound(shape, a.rows().into_iter().all(|row| row == a.row(0))),
        ..Errors::none(shape)
    }
}

fn worst_of(shape: Shape, one: impl Fn(usize) -> Errors + Send + Sync) -> Errors {
    (0..shape.batch).into_par_iter().map(one).reduce_with(Errors::worse).unwrap_or(Errors::none(shape))
}

/// [`measure`] for a real type. For a complex one, it forms Q in f64 and measures that.
///
/// # Panics
///
/// If a slice is too short for `shape`.
pub fn measure_any<T: Field>(shape: Shape, a: &[T], h: &[T], tau: &[T]) -> Errors {
    let (Shape { rows, columns, .. }, k) = (shape, shape.reflectors());
    match T::ELEMENT {
        ElementType::F32 => measure::<f32>(shape, cast_slice(a), cast_slice(h), cast_slice(tau)),
        ElementType::F64 => measure::<f64>(shape, cast_slice(a), cast_slice(h), cast_slice(tau)),
        _ => worst_of(shape, |index| {
            let (h, tau) = (matrix(h, index, rows, columns), matrix(tau, index, 1, k).row(0).to_vec());
            let q = times_q(&h, &tau, Matrix::from_shape_fn((rows, k), |(i, j)| f64::from(i == j).into()));
            let r =
                Matrix::from_shape_fn((k, columns), |(i, j)| if i <= j { h[(i, j)] } else { Complex::ZERO });
            errors::<T>(&matrix(a, index, rows, columns), &q, &r)
        }),
    }
}

/// [`measure_explicit`], for a type that may be complex.
///
/// # Panics
///
/// If a slice's length does not fit `shape`.
pub fn measure_any_explicit<T: Field>(shape: Shape, a: &[T], q: &[T], r: &[T]) -> Errors {
    let Shape { batch, rows, columns } = shape;
    let inner = q.len().checked_div(batch * rows).unwrap_or(0);
    match T::ELEMENT {
        ElementType::F32 => measure_explicit::<f32>(shape, cast_slice(a), cast_slice(q), cast_slice(r)),
        ElementType::F64 => measure_explicit::<f64>(shape, cast_slice(a), cast_slice(q), cast_slice(r)),
        _ => worst_of(shape, |index| {
            errors::<T>(
                &matrix(a, index, rows, columns),
                &matrix(q, index, rows, inner),
                &matrix(r, index, inner, columns),
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use kernwright_qr::Accuracy;

    use super::*;

    #[test]
    fn a_conjugated_factor_fails() {
        let complex = |parts: [f64; 4]| [Complex::new(parts[0], parts[1]), Complex::new(parts[2], parts[3])];
        let (a, h, tau) = (
            complex([0.0, 3.0, 4.0, 0.0]),
            complex([-5.0, 0.0, 10.0 / 17.0, -6.0 / 17.0]),
            Complex::new(1.0, 0.6),
        );
        let passes = |h: [Complex<f64>; 2], tau| {
            measure_any(Shape::new(1, 2, 1), &a, &h, &[tau]).meets(Accuracy::Full)
        };
        assert!(passes(h, tau));
        assert!(!passes(h, tau.conj()));
        assert!(!passes(h.map(|x| x.conj()), tau));
    }
}
