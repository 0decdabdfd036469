//! Cases for column pivoting, ranks and solutions of least norm.

use bytemuck::pod_collect_to_vec;
use kernwright_qr::{Accuracy, Fit, Mode, Real, Routine, Shape};
use ndarray::Array2;

use super::explicit::measure_explicit;
use super::inputs::Profile;
use super::lstsq::{NOT_FINITE, SOLVED};
use super::measure::length;
use super::routines::{array, output_bytes, sample};
use crate::suite::{Checked, Grade, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::epsilon;

/// A shape, and the rank of its matrices.
const QUICK: &[([usize; 3], usize)] = &[
    ([0, 4, 2], 0),
    ([2, 0, 3], 0),
    ([2, 3, 0], 0),
    ([2, 5, 5], 0),
    ([1, 6, 260], 4),
    ([9, 12, 6], 6),
    ([3, 7, 20], 4),
    ([2, 40, 40], 17),
    ([1, 300, 35], 20),
    ([1, 70, 262], 45),
];
const LARGE: &[([usize; 3], usize)] =
    &[([50, 512, 64], 40), ([2, 512, 512], 300), ([11, 300, 300], 200), ([1, 200, 900], 150)];
const SIDES: usize = 2;

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    typed::<f32>(suite, target);
    typed::<f64>(suite, target);
}

fn typed<T: Real>(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    let mut case = |name: String, body: &dyn Fn() -> Checked| {
        suite.case(&format!("routine/{}/pivoted/{name}", T::TYPE), body)
    };
    for &(shape, rank) in QUICK.iter().chain(large) {
        let shape = Shape::from(shape);
        case(format!("qr/{shape} of rank {rank}"), &|| {
            let ranks = pivoted(target, shape, &deficient::<T>(shape, rank).0, Some(gap::<T>()))?;
            expect_same("the rank", &ranks, &vec![rank as i32; shape.batch])
        });
        case(format!("least norm/{shape} of rank {rank}"), &|| least_norm::<T>(target, shape, rank));
    }
    case("dummy variables".into(), &|| {
        // An intercept, and an indicator for each of three groups whose means are 1, 2 and 6. The intercept is their sum.
        let shape = Shape::new(1, 90, 4);
        let a: Vec<_> = (0..shape.len())
            .map(|at| T::nearest(f64::from(at % 4 == 0 || at / 4 % 3 + 1 == at % 4)))
            .collect();
        let b: Vec<_> = (0..shape.rows).map(|row| T::nearest([1.0, 2.0, 6.0][row % 3])).collect();
        let found = run(
            target,
            Routine::lstsq(shape, [1, shape.rows, 1], Fit::default().with_least_norm()),
            &[&a, &b],
        )?;
        expect_same("the rank", &pod_collect_to_vec::<u8, i32>(&found[3]), &[3])?;
        let x: Vec<T> = pod_collect_to_vec(&found[0]);
        let is_close = x
            .iter()
            .zip([2.25, -1.25, -0.25, 3.75])
            .all(|(&x, expected)| (x.into() - expected).abs() < 100.0 * epsilon::<T>());
        ensure!(is_close, "x is not the solution of least norm");
        Ok(())
    });
    case("kahan".into(), &|| {
        // No pivot moves and no diagonal entry is below 0.05, so only the estimate can find the rank, which is gelsy's.
        let (n, cosine) = (90, 0.25f64);
        let size = |i: usize| (1.0 - cosine * cosine).sqrt().powi(i as i32);
        let entry = |(i, j): (usize, usize)| {
            T::nearest(size(i) * 0.999f64.powi(j as i32) * if i < j { -cosine } else { f64::from(i == j) })
        };
        let a: Vec<_> = Array2::from_shape_fn((n, n), entry).into_iter().collect();
        expect_same("the rank", &pivoted(target, Shape::new(1, n, n), &a, Some(1e-4))?, &[KAHAN_RANK])
    });
    case("not finite".into(), &|| {
        let shape = Shape::new(3, 9, 5);
        let (mut a, b) = (
            sample::<T>(shape, Profile::Dense, 1),
            sample::<T>(Shape { columns: 1, ..shape }, Profile::Dense, 2),
        );
        a[50] = T::nearest(f64::NAN);
        let found =
            run(target, Routine::lstsq(shape, [3, 9, 1], Fit::default().with_least_norm()), &[&a, &b])?;
        expect_same("the status", &pod_collect_to_vec::<u8, i32>(&found[2]), &[SOLVED, NOT_FINITE, SOLVED])
    });
}

/// What SciPy 1.17 gives for it.
const KAHAN_RANK: i32 = 39;

/// An `rcond` well between the singular values of [`deficient`] matrices and their rounding.
fn gap<T: Real>() -> f64 {
    1000.0 * epsilon::<T>()
}

fn run<T: Real>(target: &dyn Target, routine: Routine, inputs: &[&[T]]) -> Checked<Vec<Vec<u8>>> {
    output_bytes(target, &Way::default(), routine.with_element(T::TYPE), inputs)
}

/// Matrices of this rank, and for each a basis of its rows.
fn deficient<T: Real>(shape: Shape, rank: usize) -> (Vec<T>, Vec<Array2<f64>>) {
    let factor = |rows, columns, seed: usize| {
        let values = crate::random::normal(rows * columns, seed as u64);
        let heavy = |i, j| if i == j { 4.0 * (rank as f64).sqrt() } else { 0.0 };
        Array2::from_shape_fn((rows, columns), |(i, j)| f64::from(values[i * columns + j]) + heavy(i, j))
    };
    let bases: Vec<_> = (0..shape.batch).map(|index| factor(rank, shape.columns, 2 * index)).collect();
    let products = bases
        .iter()
        .enumerate()
        .flat_map(|(index, basis)| factor(shape.rows, rank, 2 * index + 1).dot(basis));
    (products.map(T::nearest).collect(), bases)
}

/// Checks the permutation, that Q R is A P and that R's diagonal falls, and returns the ranks.
fn pivoted<T: Real>(target: &dyn Target, shape: Shape, a: &[T], rcond: Option<f64>) -> Checked<Vec<i32>> {
    let found = run(target, Routine::pivoted_qr(shape, Mode::Reduced, rcond), &[a])?;
    let ([q, r], order) = (
        [0, 1].map(|index| pod_collect_to_vec::<u8, T>(&found[index])),
        pod_collect_to_vec::<u8, i32>(&found[2]),
    );
    let (n, k) = (shape.columns, shape.reflectors());
    for (index, own) in order.chunks(n.max(1)).enumerate() {
        ensure!((0..n as i32).all(|column| own.contains(&column)), "{own:?} is no permutation");
        let sizes = array(&r, Shape { rows: k, ..shape }, index).diag().abs().to_vec();
        ensure!(
            sizes.windows(2).all(|pair| pair[1] <= pair[0] + gap::<T>() * sizes[0]),
            "R's diagonal rises"
        );
    }
    let moved = |at: usize| a[at - at % n + order[at / (shape.rows * n) * n + at % n] as usize];
    let errors = measure_explicit(shape, &(0..a.len()).map(moved).collect::<Vec<_>>(), &q, &r);
    ensure!(errors.meets(Accuracy::Full), "{errors}");
    Ok(pod_collect_to_vec(&found[3]))
}

/// Every solution differs from one in the span of A's rows by what A takes to zero, so that one has the least norm.
fn least_norm<T: Real>(target: &dyn Target, shape: Shape, rank: usize) -> Checked {
    let (a, bases) = deficient::<T>(shape, rank);
    let (b_shape, x_shape) =
        (Shape { columns: SIDES, ..shape }, Shape::new(shape.batch, shape.columns, SIDES));
    let expected: Vec<_> = bases
        .iter()
        .map(|basis| {
            basis.t().dot(&Array2::from_shape_fn((rank, SIDES), |(i, j)| ((i + 3 * j) as f64).cos()))
        })
        .collect();
    let b: Vec<_> = expected
        .iter()
        .enumerate()
        .flat_map(|(index, x)| array(&a, shape, index).dot(x))
        .map(T::nearest)
        .collect();
    let found = run(
        target,
        Routine::lstsq(shape, b_shape, Fit::default().with_least_norm().with_rcond(gap::<T>())),
        &[&a, &b],
    )?;
    expect_same("the status", &pod_collect_to_vec::<u8, i32>(&found[2]), &vec![SOLVED; shape.batch])?;
    expect_same("the rank", &pod_collect_to_vec::<u8, i32>(&found[3]), &vec![rank as i32; shape.batch])?;
    let [x, residuals] = [0, 1].map(|index| pod_collect_to_vec::<u8, T>(&found[index]));
    for (index, expected) in expected.iter().enumerate() {
        let size = |x: &Array2<f64>| length(x.iter().copied());
        let error = size(&(array(&x, x_shape, index) - expected));
        ensure!(error <= gap::<T>() * size(expected), "x is off by {error:e} of {:e}", size(expected));
        let allowed = gap::<T>() * size(&array(&b, b_shape, index));
        ensure!(
            residuals[index * SIDES..][..SIDES].iter().all(|&found| found.into() <= allowed),
            "a residual is too large"
        );
    }
    Ok(())
}
