//! Symmetric matrices that are hard in different ways. They take in the test types of LAPACK's `dchkst`.

use ndarray::{Array1, Array2, Axis};

use crate::random::normal;
use crate::values::epsilon;

/// A kind of symmetric matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Normal entries.
    Dense,
    /// An optimiser's statistics: graded, and of rank 3n / 4.
    Gram,
    /// Its entries fall by twelve decades from the first corner to the last.
    Graded,
    /// They rise by as much.
    Rising,
    /// Wilkinson's matrices of order 21, joined weakly.
    Glued,
    /// The second difference, whose halves have the same eigenvalues.
    Laplacian,
    /// Tridiagonal and diagonally dominant, with geometrically falling entries.
    Dominant,
    /// Evenly spaced on the diagonal, and small in the last row and column, so that most weights of a merge are tiny.
    Arrow,
    /// Every entry is 1.
    Ones,
    /// Every entry is 0.
    Zero,
    /// The identity.
    Identity,
    /// These eigenvalues on the diagonal, with random signs.
    Diagonal(Spectrum),
    /// These eigenvalues with random signs, and random vectors.
    Indefinite(Spectrum),
    /// These eigenvalues, and random vectors.
    Definite(Spectrum),
}

/// The magnitudes of planted eigenvalues.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Spectrum {
    /// Evenly spaced from 1 to epsilon.
    Even,
    /// Geometrically spaced over the same range.
    Geometric,
    /// One is 1, and the others are epsilon.
    OneLarge,
    /// The integers from 0 to 4, each many times.
    Repeated,
    /// All within 8 epsilons of 1.
    Clustered,
}

impl Kind {
    pub(super) fn all() -> Vec<Self> {
        use {Kind::*, Spectrum::*};
        let mut all =
            vec![Dense, Gram, Graded, Rising, Glued, Laplacian, Dominant, Arrow, Ones, Zero, Identity];
        for spectrum in [Even, Geometric, OneLarge] {
            all.extend([Diagonal(spectrum), Indefinite(spectrum), Definite(spectrum)]);
        }
        all.extend([Definite(Repeated), Definite(Clustered), Indefinite(Clustered)]);
        all
    }

    /// A whole matrix of order `n`, which is to be rounded to `T`.
    pub(super) fn matrix<T>(self, n: usize, seed: u64) -> Vec<f64> {
        let epsilon = epsilon::<T>();
        let along = |i: usize| i as f64 / (n.max(2) - 1) as f64;
        let noise =
            Array2::from_shape_vec((n, n), normal(n * n, seed)).expect("it is square").mapv(f64::from);
        let lower = |entry: &dyn Fn(usize, usize) -> f64| {
            Array2::from_shape_fn((n, n), |(i, j)| entry(i.max(j), i.min(j)))
        };
        let tridiagonal = |diagonal: &dyn Fn(usize) -> f64, beside: &dyn Fn(usize) -> f64| {
            lower(&|i, j| match i - j {
                0 => diagonal(i),
                1 => beside(i),
                _ => 0.0,
            })
        };
        let planted = |spectrum, is_signed: bool| {
            let magnitude = |i| match spectrum {
                Spectrum::Even => 1.0 - along(i) * (1.0 - epsilon),
                Spectrum::Geometric => epsilon.powf(along(i)),
                Spectrum::OneLarge => epsilon.powi(i.min(1) as i32),
                Spectrum::Repeated => (4.0 * along(i)).round(),
                Spectrum::Clustered => 1.0 + 8.0 * epsilon * along(i),
            };
            tridiagonal(
                &|i| if is_signed { magnitude(i).copysign(noise[(i, i)]) } else { magnitude(i) },
                &|_| 0.0,
            )
        };
        let a = match self {
            Self::Dense => noise.clone(),
            Self::Gram => {
                let x =
                    Array2::from_shape_fn((n, 3 * n / 4), |(i, j)| noise[(i, j)] * 0.01f64.powf(along(j)));
                x.dot(&x.t())
            }
            Self::Graded => lower(&|i, j| noise[(i, j)] * 1e-6f64.powf(along(i) + along(j))),
            Self::Rising => lower(&|i, j| noise[(i, j)] * 1e6f64.powf(along(i) + along(j))),
            Self::Glued => tridiagonal(&|i| (i % 21).abs_diff(10) as f64, &|i| {
                if i % 21 == 0 { 84.0 * epsilon } else { 1.0 }
            }),
            Self::Laplacian => tridiagonal(&|_| 2.0, &|_| -1.0),
            Self::Dominant => tridiagonal(&|i| epsilon.powf(along(i)), &|i| epsilon.powf(along(i)) / 3.0),
            Self::Arrow => {
                lower(&|i, j| if i == j { along(i) } else { f64::from(i == n - 1) * epsilon.sqrt() })
            }
            Self::Ones => Array2::ones((n, n)),
            Self::Zero => Array2::zeros((n, n)),
            Self::Identity => Array2::eye(n),
            Self::Diagonal(spectrum) => planted(spectrum, true),
            Self::Indefinite(spectrum) => turned(planted(spectrum, true), &noise),
            Self::Definite(spectrum) => turned(planted(spectrum, false), &noise),
        };
        lower(&|i, j| a[(i, j)]).into_iter().collect()
    }
}

/// Q A Q^T, where Q is a product of reflectors along rows of `noise`: all of them, unless that would take long.
fn turned(mut a: Array2<f64>, noise: &Array2<f64>) -> Array2<f64> {
    const MOST_REFLECTORS: usize = 48;
    for direction in noise.rows().into_iter().take(MOST_REFLECTORS) {
        let v: Array1<f64> = &direction * (2.0 / direction.dot(&direction)).sqrt();
        let product = a.dot(&v);
        let w = &product - &v * (product.dot(&v) / 2.0);
        for (i, mut row) in a.axis_iter_mut(Axis(0)).enumerate() {
            row.scaled_add(-v[i], &w);
            row.scaled_add(-w[i], &v);
        }
    }
    a
}
