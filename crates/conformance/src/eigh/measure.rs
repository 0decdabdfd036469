//! How far an eigendecomposition is from exact, in f64.

use ndarray::{Array2, ArrayView1, ArrayView2};

use crate::values::epsilon_and_least;

/// The most that either error may be for matrices of order `n`, in epsilons.
pub fn bound(n: usize) -> f64 {
    12.0 * (n.min(4096) as f64).sqrt()
}

/// The worst column's 2-norm, in epsilons. It is infinite if the result holds NaN or Inf, or its values do not ascend.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// Of A Q - Q L, over A's 2-norm.
    pub residual: f64,
    /// Of Q^T Q - I.
    pub orthogonality: f64,
}

impl Errors {
    /// The worse of each.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            residual: self.residual.max(other.residual),
            orthogonality: self.orthogonality.max(other.orthogonality),
        }
    }

    /// Whether both are within the [`bound`] for order `n`.
    pub fn are_within_bound(self, n: usize) -> bool {
        self.residual.max(self.orthogonality) <= bound(n)
    }
}

/// Those of `values` and the row-major `vectors`, for the row-major `a`, of which the lower triangle is read.
pub fn errors<T: Copy + Into<f64>>(a: &[f64], values: &[T], vectors: &[T]) -> Errors {
    let (n, (epsilon, least)) = (values.len(), epsilon_and_least::<T>());
    let [values, vectors] = [values, vectors].map(|all| all.iter().map(|&x| x.into()).collect::<Vec<f64>>());
    if !values.is_sorted() || values.iter().chain(&vectors).any(|x| !x.is_finite()) {
        return Errors { residual: f64::INFINITY, orthogonality: f64::INFINITY };
    }
    // If the errors are small, the largest value is A's norm. Dividing by a power of two near it rounds nothing.
    let norm = values.iter().fold(0.0, |norm, x| x.abs().max(norm)) + least;
    let unit = f64::from_bits(norm.to_bits() & f64::INFINITY.to_bits());
    let a = Array2::from_shape_fn((n, n), |(i, j)| a[i.max(j) * n + i.min(j)] / unit);
    let q = ArrayView2::from_shape((n, n), &vectors).expect("there is a vector for each value");
    let worst = |errors: Array2<f64>| {
        let norms = errors.columns().into_iter().map(|column| column.dot(&column).sqrt() / epsilon);
        norms.fold(0.0, |worst, norm| if norm.is_nan() { f64::INFINITY } else { norm.max(worst) })
    };
    Errors {
        residual: worst(a.dot(&q) - &q * &(&ArrayView1::from(&values) / unit)) / (norm / unit),
        orthogonality: worst(q.t().dot(&q) - Array2::<f64>::eye(n)),
    }
}

/// How far the `values` are from the eigenvalues of `a`, as [`errors`] takes it, in epsilons of its norm: the least of
/// 1, 2, 4 and so on that will do, or the [`bound`], or else infinity.
///
/// It needs no vectors. By Sylvester's law, T - x I has as many negative pivots as there are eigenvalues below x, where
/// T is A made tridiagonal by plane rotations.
pub(super) fn value_error<T: Copy + Into<f64>>(a: &[f64], values: &[T]) -> f64 {
    let (n, (epsilon, least)) = (values.len(), epsilon_and_least::<T>());
    let values: Vec<f64> = values.iter().map(|&x| x.into()).collect();
    if !values.is_sorted() || values.iter().any(|x| !x.is_finite()) {
        return f64::INFINITY;
    }
    let norm = values.iter().fold(0.0, |norm, x| x.abs().max(norm)) + least;
    let mut t = Array2::from_shape_fn((n, n), |(i, j)| a[i.max(j) * n + i.min(j)] / norm);
    for (j, i) in (0..n).flat_map(|j| (j + 2..n).rev().map(move |i| (j, i))) {
        let length = t[(i - 1, j)].hypot(t[(i, j)]);
        if length > f64::EPSILON.powi(2) {
            let (cosine, sine) = (t[(i - 1, j)] / length, t[(i, j)] / length);
            for (one, other) in
                (j..n).map(|k| ((i - 1, k), (i, k))).chain((j..n).map(|k| ((k, i - 1), (k, i))))
            {
                (t[one], t[other]) = (cosine * t[one] + sine * t[other], cosine * t[other] - sine * t[one]);
            }
        }
    }
    let below = |x: f64| {
        let mut pivot = 1.0;
        let is_negative = |&i: &usize| {
            pivot = t[(i, i)] - x - if i > 0 { t[(i, i - 1)].powi(2) / pivot } else { 0.0 };
            pivot = if pivot == 0.0 { f64::MIN_POSITIVE } else { pivot };
            pivot < 0.0
        };
        (0..n).filter(is_negative).count()
    };
    let will_do = |margin: &f64| {
        let holds = |(i, x): (usize, &f64)| {
            below(x / norm - margin * epsilon) <= i && below(x / norm + margin * epsilon) > i
        };
        values.iter().enumerate().all(holds)
    };
    let doubling = (0..).map(|power| 2f64.powi(power)).take_while(|&margin| margin < bound(n));
    doubling.chain([bound(n)]).find(will_do).unwrap_or(f64::INFINITY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_mistake_is_seen() {
        let (a, half) = ([2.0, f64::NAN, 1.0, 2.0], 0.5f32.sqrt());
        let (values, q) = ([1f32, 3.0], [half, half, -half, half]);
        assert!(errors(&a, &values, &q).are_within_bound(2));
        assert!(errors(&a, &[1.0, 3.0001], &q).residual > bound(2));
        assert!(errors(&a, &values, &q.map(|x| x * 1.00001)).orthogonality > bound(2));
        assert!(!errors(&a, &[3.0, 1.0], &[half, half, half, -half]).are_within_bound(2));
        assert!(!errors(&a, &values, &[f32::NAN; 4]).are_within_bound(2));

        // The eigenvalues of all ones are 0, 0 and 3.
        assert!(value_error(&[1.0; 9], &[0f32, 0.0, 3.0]) <= 1.0);
        for wrong in [[0f32, 0.0, 3.0001], [0.0, 3.0, 3.0], [-1e-4, 0.0, 3.0], [0.0, 3.0, 0.0]] {
            assert_eq!(value_error(&[1.0; 9], &wrong), f64::INFINITY, "{wrong:?}");
        }
    }
}
