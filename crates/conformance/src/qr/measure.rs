//! Measures a factorisation against the bounds of `Accuracy`, in f64.

use std::fmt;

use kernwright_qr::{Accuracy, Real, Shape};
use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use crate::values::{epsilon, epsilon_and_least};

/// The columns that pass through the reflectors together.
const GROUP: usize = 16;

/// `Accuracy::Full` allows so many epsilons, times the square root of the [`height`].
const FULL_BOUND: f64 = 12.0;
/// And so many times that where every column is constant.
const CONSTANT_ALLOWANCE: f64 = 4.0;
/// `Accuracy::Fast` allows so many times what `Full` does.
const FAST_ALLOWANCE: f64 = 100.0;
// Its bounds on 1-norms are so many epsilons, times the height.
const FAST_RESIDUAL: f64 = 20.0;
const FAST_DRIFT: f64 = 100.0;

type Rows = Vec<[f64; GROUP]>;

/// A batch's worst errors, in units of its type's epsilon.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// The worst column of R - Q^T A, relative to that column of A. The rows below R count too.
    pub column: f64,
    /// The worst column of Q^T Q - I.
    pub orthogonality: f64,
    /// What `Accuracy::Full` allows of each. It and the two errors are those of the matrix that came nearest to it.
    pub bound: f64,
    /// The largest share that any matrix took of one of the 1-norm bounds of `Accuracy::Fast`.
    pub one_norm_share: f64,
}

impl Errors {
    /// Whether the whole batch meets `accuracy`.
    pub fn meets(&self, accuracy: Accuracy) -> bool {
        match accuracy {
            Accuracy::Fast => self.share() <= FAST_ALLOWANCE && self.one_norm_share <= 1.0,
            _ => self.share() <= 1.0,
        }
    }

    fn share(&self) -> f64 {
        self.column.max(self.orthogonality) / self.bound
    }

    /// No error, and the usual bound.
    pub(super) fn none(shape: Shape) -> Self {
        Self { column: 0.0, orthogonality: 0.0, bound: full_bound(shape, false), one_norm_share: 0.0 }
    }

    /// The errors of two batches together.
    #[must_use]
    pub fn worse(self, other: Self) -> Self {
        let one_norm_share = self.one_norm_share.max(other.one_norm_share);
        Self { one_norm_share, ..if other.share() > self.share() { other } else { self } }
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { column, orthogonality, bound, one_norm_share } = self;
        write!(f, "column {column:.1} eps, orthogonality {orthogonality:.1} eps, full bound {bound:.0} eps")?;
        if self.meets(Accuracy::Full) {
            return Ok(());
        }
        write!(f, "; {:.0}% of the fast bound", self.share().max(100.0 * one_norm_share))
    }
}

/// Measures every column of every matrix. `a` and `h` are row-major. A result that is not finite has
/// infinite errors.
///
/// # Panics
///
/// If a slice is too short for `shape`.
pub fn measure<T: Real>(shape: Shape, a: &[T], h: &[T], tau: &[T]) -> Errors {
    measure_sample(shape, a, h, tau, 1)
}

/// Measures one column in `every`, starting at a different one in each matrix. All reflectors count.
///
/// # Panics
///
/// If a slice is too short for `shape`, or `every` is 0.
pub fn measure_sample<T: Real>(shape: Shape, a: &[T], h: &[T], tau: &[T], every: usize) -> Errors {
    let (size, reflectors) = (shape.rows * shape.columns, shape.reflectors());
    let (none, (eps, tiny)) = (Errors::none(shape), epsilon_and_least::<T>());
    let one = |index: usize| {
        let (a, h) = (&a[index * size..][..size], &h[index * size..][..size]);
        let factors = Factors::new(shape, h, &tau[index * reflectors..][..reflectors]);
        let columns: Vec<_> =
            (0..shape.columns).rev().skip(index % every.min(shape.columns)).step_by(every).collect();
        let [[column, residual], [orthogonality, drift]] = columns
            .par_chunks(GROUP)
            .map(|columns| [factors.column_error(a, h, columns), factors.orthogonality_error(columns)])
            .reduce(Default::default, |x, y| [0, 1].map(|i| [0, 1].map(|j| x[i][j].max(y[i][j]))));
        let mut norms = vec![0.0; shape.columns];
        for row in a.chunks(shape.columns) {
            norms.iter_mut().zip(row).for_each(|(norm, &x)| *norm += f64::abs(x.into()));
        }
        let unit = eps * worst(norms.into_iter()) + tiny;
        let one_norm_share = one_norm_share(shape, residual / unit, drift);
        let constant =
            a.chunks(shape.columns).all(|row| row.iter().zip(a).all(|(&x, &first)| x.into() == first.into()));
        Errors { column, orthogonality, bound: full_bound(shape, constant), one_norm_share }
    };
    let batch = if shape.is_empty() { 0 } else { shape.batch };
    (0..batch).into_par_iter().map(one).reduce_with(Errors::worse).unwrap_or(none)
}

/// The rows, as far as the bounds grow with them.
fn height(shape: Shape) -> f64 {
    const MOST_ROWS: usize = 4096;
    shape.rows.clamp(1, MOST_ROWS) as f64
}

/// An [`Errors::bound`].
pub(super) fn full_bound(shape: Shape, has_constant_columns: bool) -> f64 {
    FULL_BOUND * height(shape).sqrt() * if has_constant_columns { CONSTANT_ALLOWANCE } else { 1.0 }
}

/// An [`Errors::one_norm_share`], from the 1-norms of the `residual`, in epsilons of A's, and of Q^T Q - I, in epsilons.
pub(super) fn one_norm_share(shape: Shape, residual: f64, drift: f64) -> f64 {
    worst([residual / FAST_RESIDUAL, drift / FAST_DRIFT].into_iter()) / height(shape)
}

/// The 2-norm, whether or not the squares are in range.
pub(super) fn length(x: impl Iterator<Item = f64> + Clone) -> f64 {
    let peak = x.clone().fold(f64::MIN_POSITIVE, |peak, x| peak.max(x.abs()));
    peak * x.map(|x| (x / peak).powi(2)).sum::<f64>().sqrt()
}

struct Factors<T> {
    shape: Shape,
    /// Each reflector from its diagonal down, with its tau.
    reflectors: Vec<(Vec<T>, f64)>,
}

impl<T: Real> Factors<T> {
    fn new(shape: Shape, h: &[T], tau: &[T]) -> Self {
        let reflector = |j: usize| {
            (j..shape.rows).map(|i| if i == j { T::nearest(1.0) } else { h[i * shape.columns + j] }).collect()
        };
        Self {
            shape,
            reflectors: tau.par_iter().enumerate().map(|(j, &tau)| (reflector(j), tau.into())).collect(),
        }
    }

    fn reflect(&self, rows: &mut Rows, order: impl Iterator<Item = usize>) {
        for j in order {
            let (v, tau) = &self.reflectors[j];
            let weights = products(&rows[j..], v).map(|weight| weight * tau);
            for (row, &v) in rows[j..].iter_mut().zip(v) {
                (0..GROUP).for_each(|c| row[c] -= v.into() * weights[c]);
            }
        }
    }

    fn gather(&self, columns: &[usize], entry: impl Fn(usize, usize) -> f64) -> Rows {
        let row = |i| std::array::from_fn(|c| columns.get(c).map_or(0.0, |&j| entry(i, j)));
        (0..self.shape.rows).map(row).collect()
    }

    /// The worst relative 2-norm, in eps, and the worst 1-norm.
    fn column_error(&self, a: &[T], h: &[T], columns: &[usize]) -> [f64; 2] {
        let (n, (eps, tiny)) = (self.shape.columns, epsilon_and_least::<T>());
        let mut rows = self.gather(columns, |i, j| a[i * n + j].into());
        let units = distances(&rows, &vec![[0.0; GROUP]; rows.len()]).map(|norm| eps * norm + tiny);
        self.reflect(&mut rows, 0..self.reflectors.len());
        let r = self.gather(columns, |i, j| if i <= j { h[i * n + j].into() } else { 0.0 });
        [worst(distances(&rows, &r).iter().zip(units).map(|(error, unit)| error / unit)), one_norm(&rows, &r)]
    }

    /// The worst 2-norm and 1-norm, in eps.
    fn orthogonality_error(&self, columns: &[usize]) -> [f64; 2] {
        let (count, eps) = (self.reflectors.len(), epsilon::<T>());
        let identity = self.gather(columns, |i, j| f64::from(i == j && j < count));
        let mut rows = identity.clone();
        // Reflectors after the last of these columns leave them as they are.
        let reaching = columns.iter().max().map_or(0, |&last| count.min(last + 1));
        self.reflect(&mut rows, (0..reaching).rev().chain(0..count));
        [worst(distances(&rows, &identity).into_iter()) / eps, one_norm(&rows, &identity) / eps]
    }
}

/// The longest sum that is taken in one run. Longer ones are halved, or a check in f64 would err more than what it checks.
const LONGEST_RUN: usize = 256;

/// v^T times each column of `rows`.
fn products<T: Real>(rows: &[[f64; GROUP]], v: &[T]) -> [f64; GROUP] {
    if v.len() > LONGEST_RUN {
        let half = v.len() / 2;
        let (first, second) = (products(&rows[..half], &v[..half]), products(&rows[half..], &v[half..]));
        return std::array::from_fn(|c| first[c] + second[c]);
    }
    let mut sums = [0.0; GROUP];
    for (row, &v) in rows.iter().zip(v) {
        (0..GROUP).for_each(|c| sums[c] += v.into() * row[c]);
    }
    sums
}

/// X^T X, summed in the same way.
pub(super) fn gram(x: ArrayView2<'_, f64>) -> Array2<f64> {
    if x.nrows() <= LONGEST_RUN.max(4 * x.ncols()) {
        return x.t().dot(&x);
    }
    let (first, second) = x.split_at(Axis(0), x.nrows() / 2);
    gram(first) + gram(second)
}

fn distances(x: &Rows, y: &Rows) -> [f64; GROUP] {
    std::array::from_fn(|c| length(x.iter().zip(y).map(|(x, y)| x[c] - y[c])))
}

fn one_norm(x: &Rows, y: &Rows) -> f64 {
    worst((0..GROUP).map(|c| x.iter().zip(y).map(|(x, y)| (x[c] - y[c]).abs()).sum()))
}

pub(super) fn worst(errors: impl Iterator<Item = f64>) -> f64 {
    errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::normal;

    const N: usize = 96;
    const SHAPE: Shape = Shape::new(1, N, N);

    /// Unblocked QR whose updates see their operands through `round`.
    fn factor(a: &[f32], round: fn(f32) -> f32) -> (Vec<f32>, Vec<f32>) {
        let (mut h, mut tau) = (a.to_vec(), vec![0.0; N]);
        for j in 0..N - 1 {
            let alpha = h[j * N + j];
            let beta = -(j..N).map(|i| h[i * N + j].powi(2)).sum::<f32>().sqrt().copysign(alpha);
            tau[j] = (beta - alpha) / beta;
            (j + 1..N).for_each(|i| h[i * N + j] /= alpha - beta);
            h[j * N + j] = 1.0;
            for c in j + 1..N {
                let weight = tau[j] * (j..N).map(|i| round(h[i * N + j]) * round(h[i * N + c])).sum::<f32>();
                (j..N).for_each(|i| h[i * N + c] -= round(h[i * N + j]) * round(weight));
            }
            h[j * N + j] = beta;
        }
        (h, tau)
    }

    #[test]
    fn f32_updates_meet_full_and_single_f16_products_do_not() {
        let a = normal(N * N, 1);
        let (h, tau) = factor(&a, |x| x);
        assert!(measure(SHAPE, &a, &h, &tau).meets(Accuracy::Full));
        let (h, tau) = factor(&a, |x| half::f16::from_f32(x).to_f32());
        let errors = measure(SHAPE, &a, &h, &tau);
        assert!(errors.column > 10.0 * errors.bound, "{errors}");
        assert!(errors.one_norm_share > 1.0 && !errors.meets(Accuracy::Fast), "{errors}");
    }

    #[test]
    fn an_error_between_the_two_bounds_meets_only_fast() {
        let a = normal(N * N, 3);
        let (mut h, tau) = factor(&a, |x| x);
        h[0] *= 1.0001;
        let errors = measure(SHAPE, &a, &h, &tau);
        assert_eq!([Accuracy::Full, Accuracy::Fast].map(|accuracy| errors.meets(accuracy)), [false, true]);
    }

    #[test]
    fn each_kind_of_damage_fails_full() {
        // The last column is 10^20 times smaller than the rest, and is judged all the same.
        let mut a = normal(N * N, 2);
        a.chunks_mut(N).for_each(|row| row[N - 1] *= 1e-20);
        let (h, tau) = factor(&a, |x| x);
        type Damage = fn(&mut [f32], &mut [f32]);
        let damages: [Damage; 6] = [
            |h, _| (0..N).for_each(|i| h[i * N + i..(i + 1) * N].fill(0.0)),
            |h, _| h.chunks_mut(N).for_each(|row| row[N - 1] = 0.0),
            |h, _| h[5 * N + 2] += 1e-3,
            |h, _| h[7] = f32::NAN,
            |_, tau| tau[3] *= 1.0001,
            |_, tau| tau[N - 1] = f32::NAN,
        ];
        assert!(measure(SHAPE, &a, &h, &tau).meets(Accuracy::Full));
        for damage in damages {
            let (mut h, mut tau) = (h.clone(), tau.clone());
            damage(&mut h, &mut tau);
            assert!(!measure(SHAPE, &a, &h, &tau).meets(Accuracy::Full));
        }
    }

    #[test]
    fn a_triangle_alone_is_no_factorisation_of_a_tall_matrix() {
        assert!(!measure(Shape::new(1, 2, 1), &[3.0, 4.0], &[3.0, 0.0], &[0.0]).meets(Accuracy::Full));
    }
}
