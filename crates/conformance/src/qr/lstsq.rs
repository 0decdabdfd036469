//! Cases for least squares.

use bytemuck::{cast_slice, pod_collect_to_vec};
use kernwright_qr::{Fit, Matrices, Real, Routine, Shape, Strides};
use ndarray::Array2;

use super::inputs::Profile;
use super::measure::length;
use super::routines::{array, output_bytes, sample, transposed};
use crate::random::normal;
use crate::suite::{Checked, Grade, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::epsilon;

/// The shape of A, and the right-hand sides.
const QUICK: &[([usize; 3], usize)] = &[
    ([0, 4, 2], 1),
    ([2, 0, 3], 2),
    ([2, 3, 0], 2),
    ([2, 6, 2], 0),
    ([3, 1, 1], 1),
    ([41, 16, 4], 1),
    ([3, 4, 16], 3),
    ([2, 72, 33], 35),
    ([1, 64, 200], 2),
    ([1, 700, 136], 1),
    ([50, 5, 3], 70),
    ([1, 340, 270], 2),
    ([512, 75, 3], 9),
];

const LARGE: &[([usize; 3], usize)] = &[
    ([100, 512, 64], 4),
    ([1, 300_000, 40], 3),
    ([1, 300, 2000], 70),
    ([600, 220, 29], 19),
    ([520, 40, 131], 2),
    ([513, 110, 70], 75),
];

// The codes in a status output. Callers rely on the numbers, so they are not taken from `Status`.
pub(super) const SOLVED: i32 = 0;
const ILL_CONDITIONED: i32 = 1;
pub(super) const NOT_FINITE: i32 = 2;
const OVERFLOW: i32 = 3;

struct Solved<T> {
    x: Vec<T>,
    residuals: Vec<T>,
    status: Vec<i32>,
}

fn solve<T: Real>(
    target: &dyn Target,
    shape: Shape,
    a: &[T],
    b: &[T],
    sides: usize,
    fit: Fit,
) -> Checked<Solved<T>> {
    let routine = Routine::lstsq(shape, Shape { columns: sides, ..shape }, fit);
    run(target, routine, &[a, b])
}

fn run<T: Real>(target: &dyn Target, routine: Routine, inputs: &[&[T]]) -> Checked<Solved<T>> {
    let outputs = output_bytes(target, &Way::default(), routine.with_element(T::TYPE), inputs)?;
    Ok(Solved {
        x: pod_collect_to_vec(&outputs[0]),
        residuals: pod_collect_to_vec(&outputs[1]),
        status: pod_collect_to_vec(&outputs[2]),
    })
}

fn random<T: Real>(count: usize, seed: u64) -> Vec<T> {
    normal(count, seed).into_iter().map(|x| T::nearest(f64::from(x) / 3.0)).collect()
}

/// Solves a positive definite system by elimination.
fn eliminate(mut gram: Array2<f64>, mut sides: Array2<f64>) -> Array2<f64> {
    for j in 0..gram.nrows() {
        let (pivot_row, pivot_sides) = (&gram.row(j) / gram[(j, j)], &sides.row(j) / gram[(j, j)]);
        for i in 0..gram.nrows() {
            let factor = gram[(i, j)] - f64::from(i == j);
            gram.row_mut(i).scaled_add(-factor, &pivot_row);
            sides.row_mut(i).scaled_add(-factor, &pivot_sides);
        }
    }
    sides
}

/// Compares with the normal equations, which serve for matrices as well conditioned as these.
fn well_conditioned<T: Real>(target: &dyn Target, shape: Shape, sides: usize, ridge: f64) -> Checked {
    let (b_shape, x_shape) =
        (Shape { columns: sides, ..shape }, Shape::new(shape.batch, shape.columns, sides));
    let (a, b) = (random::<T>(shape.len(), 1), random::<T>(b_shape.len(), 2));
    let solved = solve(target, shape, &a, &b, sides, Fit::default().with_ridge(ridge))?;
    expect_same("the status", &solved.status, &vec![SOLVED; shape.batch])?;
    let allowed = 12.0 * (shape.rows + shape.columns).min(4096).isqrt().max(4) as f64 * epsilon::<T>();
    for index in 0..shape.batch {
        let (a, b) = (array(&a, shape, index), array(&b, b_shape, index));
        let damping = Array2::<f64>::eye(shape.reflectors()) * ridge;
        let expected = match shape.rows >= shape.columns {
            true => eliminate(a.t().dot(&a) + damping, a.t().dot(&b)),
            false => a.t().dot(&eliminate(a.dot(&a.t()) + damping, b.clone())),
        };
        let (error, residual) = (array(&solved.x, x_shape, index) - &expected, a.dot(&expected) - &b);
        for side in 0..sides {
            let [error, size, residual, b] =
                [&error, &expected, &residual, &b].map(|x| length(x.column(side).iter().copied()));
            let (found, unit) =
                (solved.residuals[index * sides + side].into(), b / (shape.rows.max(1) as f64).sqrt());
            ensure!(error <= allowed * (size + unit), "x is off by {error:e} of {size:e}");
            ensure!((found - residual).abs() <= allowed * b, "a residual is {found:e}, not {residual:e}");
        }
    }
    Ok(())
}

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    typed::<f32>(suite, target, 100);
    typed::<f64>(suite, target, 900);
    suite.case("routine/f64/lstsq/longley", || {
        let numbers = |line: &str| line.split('\t').filter_map(|number| number.parse().ok()).collect();
        let lines: Vec<Vec<f64>> = include_str!("../../data/longley.tsv").lines().map(numbers).collect();
        let y: Vec<_> = lines[1..].iter().map(|line| line[0]).collect();
        let a: Vec<_> = lines[1..].iter().flat_map(|line| [&[1.0], &line[1..]].concat()).collect();
        let x = solve(target, Shape::new(1, 16, 7), &a, &y, 1, Fit::default())?.x;
        ensure!(
            x.iter().zip(&lines[0]).all(|(x, certified)| (x / certified - 1.0).abs() < 1e-10),
            "x is {x:?}"
        );
        Ok(())
    });
}

/// Columns may be up to 2^`spread` times larger or smaller than 1.
fn typed<T: Real>(suite: &mut Suite<'_>, target: &dyn Target, spread: i32) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    let mut case = |name: String, body: &dyn Fn() -> Checked| {
        suite.case(&format!("routine/{}/lstsq/{name}", T::TYPE), body)
    };
    for &(shape, sides) in QUICK.iter().chain(large) {
        for ridge in [0.0, 0.7] {
            let shape = Shape::from(shape);
            case(format!("{shape} by {sides}/ridge {ridge}"), &|| {
                well_conditioned::<T>(target, shape, sides, ridge)
            });
        }
    }
    for shape @ Shape { rows, columns, .. } in [Shape::new(1, 16, 4), Shape::new(1, 72, 33)] {
        case(format!("badly scaled/{shape}"), &|| {
            let (a, b) = (random::<T>(shape.len(), 3), random::<T>(rows, 4));
            let scaled = |(at, &x): (usize, &T)| {
                T::nearest(x.into() * 2f64.powi(spread * (at % columns % 3) as i32 - spread))
            };
            let expected = solve(target, shape, &a, &b, 1, Fit::default())?.x;
            let found = solve(
                target,
                shape,
                &a.iter().enumerate().map(scaled).collect::<Vec<_>>(),
                &b,
                1,
                Fit::default(),
            )?;
            expect_same("the status", &found.status, &[SOLVED])?;
            let unscaled: Vec<_> = found.x.iter().enumerate().map(scaled).collect();
            expect_same("x", cast_slice::<T, u8>(&unscaled), cast_slice(&expected))
        });
        case(format!("flagged/{shape}"), &|| flagged::<T>(target, shape));
        case(format!("each side alone/{shape}"), &|| each_side_alone::<T>(target, shape));
        case(format!("a ridge for each/{shape}"), &|| a_ridge_for_each::<T>(target, shape));
        case(format!("one A for all/{shape}"), &|| one_a_for_all::<T>(target, shape));
        case(format!("a ridge that outweighs A/{shape}"), &|| {
            let a: Vec<_> =
                random::<T>(shape.len(), 3).into_iter().map(|x| T::nearest(x.into() * 1e-10)).collect();
            let b = random::<T>(rows, 4);
            let found = solve(target, shape, &a, &b, 1, Fit::default().with_ridge(1.0))?.x;
            // A^T A is below the ridge's last digit.
            let expected = array(&a, shape, 0).t().dot(&array(&b, Shape::new(1, rows, 1), 0));
            let error = length(found.iter().zip(&expected).map(|(&found, expected)| found.into() - expected));
            ensure!(
                error <= 32.0 * epsilon::<T>() * length(expected.iter().copied()),
                "x is off by {error:e}"
            );
            Ok(())
        });
        case(format!("extreme units/{shape}"), &|| {
            let size = |j: usize| if j.is_multiple_of(2) { largest::<T>() / 2.0 } else { 1e-8 };
            let a: Vec<_> = (0..shape.len())
                .map(|at| T::nearest(size(at % columns) * f64::from(at / columns == at % columns)))
                .collect();
            let b: Vec<_> = (0..rows).map(|i| T::nearest(size(i))).collect();
            let found = solve(target, shape, &a, &b, 1, Fit::default())?;
            ensure!(
                found.x.iter().all(|&x| (x.into() - 1.0).abs() < 1e-6) && found.status == [SOLVED],
                "x is not all ones"
            );
            Ok(())
        });
    }
    case("a polynomial fit is not thrown away".into(), &|| {
        let shape = Shape::new(1, 4096, 7);
        let t = |row: usize| row as f64 / (shape.rows - 1) as f64;
        let a: Vec<_> = (0..shape.len()).map(|at| T::nearest(t(at / 7).powi(at as i32 % 7))).collect();
        let b: Vec<_> = (0..shape.rows).map(|row| T::nearest((6.0 * t(row)).sin())).collect();
        let found = solve(target, shape, &a, &b, 1, Fit::default())?;
        ensure!(
            found.status == [SOLVED] && found.residuals[0].into() < 0.25,
            "its status is {:?}",
            found.status
        );
        Ok(())
    });
    case("kahan".into(), &|| {
        // No diagonal entry is below 0.001, and the condition number is above 10^20.
        let (n, cosine) = (200, 0.25f64);
        let entry = |(i, j)| {
            T::nearest(
                (1.0 - cosine * cosine).sqrt().powi(i as i32)
                    * if i < j { -cosine } else { f64::from(i == j) },
            )
        };
        let a: Vec<_> = Array2::from_shape_fn((n, n), entry).into_iter().collect();
        let solved = solve(target, Shape::new(1, n, n), &a, &random(n, 5), 1, Fit::default())?;
        ensure!(
            solved.status == [ILL_CONDITIONED] && solved.x.iter().all(|&x| f64::is_nan(x.into())),
            "it was not flagged"
        );
        Ok(())
    });
    case("rcond".into(), &|| {
        // Two unit columns at an angle of 2 t have singular values in the ratio tan t.
        let a = [1.0, 1.0, 1e-3, -1e-3].map(T::nearest);
        let status = |rcond| {
            Checked::Ok(
                solve(target, Shape::new(1, 2, 2), &a, &a[..2], 1, Fit::default().with_rcond(rcond))?.status
                    [0],
            )
        };
        expect_same(
            "the status",
            &[status(0.0)?, status(0.9e-3)?, status(1.1e-3)?],
            &[SOLVED, SOLVED, ILL_CONDITIONED],
        )
    });
}

/// Singular and non-finite matrices among sound ones, tall and wide.
fn flagged<T: Real>(target: &dyn Target, shape: Shape) -> Checked {
    let (shape, each, columns) = (Shape { batch: 7, ..shape }, shape.len(), shape.columns);
    let mut a = random::<T>(shape.len(), 6);
    a[each..2 * each].chunks_mut(columns).for_each(|row| row[columns - 1] = row[1]);
    a[2 * each..3 * each].chunks_mut(columns).for_each(|row| row[2] = T::nearest(0.0));
    a[3 * each..4 * each].copy_from_slice(&sample(Shape { batch: 1, ..shape }, Profile::Constant, 7));
    (a[4 * each + 5], a[6 * each - 1]) = (T::nearest(f64::NAN), T::nearest(f64::INFINITY));
    let wide = Shape::new(shape.batch, columns, shape.rows);
    for (shape, a) in [(wide, transposed(&a, shape)), (shape, a)] {
        let b = random::<T>(shape.batch * shape.rows, 8);
        let solved = solve(target, shape, &a, &b, 1, Fit::default())?;
        expect_same(
            "the status",
            &solved.status,
            &[SOLVED, ILL_CONDITIONED, ILL_CONDITIONED, ILL_CONDITIONED, NOT_FINITE, NOT_FINITE, SOLVED],
        )?;
        for ((x, residual), &status) in
            solved.x.chunks(shape.columns).zip(&solved.residuals).zip(&solved.status)
        {
            let fits =
                |&x: &T| if status == SOLVED { f64::is_finite(x.into()) } else { f64::is_nan(x.into()) };
            ensure!(x.iter().chain([residual]).all(fits), "a result does not go with status {status}");
        }
        let damped = solve(target, shape, &a, &b, 1, Fit::default().with_ridge(1.0))?;
        expect_same(
            "the status with a ridge",
            &damped.status,
            &[SOLVED, SOLVED, SOLVED, SOLVED, NOT_FINITE, NOT_FINITE, SOLVED],
        )?;
    }
    Ok(())
}

fn largest<T: Real>() -> f64 {
    if size_of::<T>() == 8 { f64::MAX } else { f32::MAX.into() }
}

fn expect_same_bits<T: Real>(found: &[T], expected: &[T]) -> Checked {
    expect_same("the result", cast_slice::<T, u8>(found), cast_slice(expected))
}

/// A side that is not finite, or whose solution overflows, shows in the status and spoils no other.
fn each_side_alone<T: Real>(target: &dyn Target, one: Shape) -> Checked {
    let (shape, each) = (Shape { batch: 3, ..one }, 2 * one.rows);
    let a: Vec<_> = random::<T>(shape.len(), 1).into_iter().map(|x| T::nearest(x.into() / 1024.0)).collect();
    let mut b = random::<T>(3 * each, 2);
    let clean = solve(target, shape, &a, &b, 2, Fit::default())?;
    b[each + 2] = T::nearest(f64::NAN);
    b[2 * each..].iter_mut().step_by(2).for_each(|x| *x = T::nearest(largest::<T>().copysign((*x).into())));
    let found = solve(target, shape, &a, &b, 2, Fit::default())?;
    expect_same("the status", &found.status, &[SOLVED, NOT_FINITE, OVERFLOW])?;
    let side = |all: &[T], side: usize| all.iter().skip(side).step_by(2).copied().collect::<Vec<_>>();
    expect_same_bits(&side(&found.x, 1), &side(&clean.x, 1))?;
    expect_same_bits(&side(&found.residuals, 1), &side(&clean.residuals, 1))?;
    let spoiled = &side(&found.x, 0)[one.columns..2 * one.columns];
    ensure!(
        spoiled.iter().chain([&found.residuals[2]]).all(|&x| f64::is_nan(x.into())),
        "NaN gave a finite result"
    );
    Ok(())
}

fn a_ridge_for_each<T: Real>(target: &dyn Target, tall: Shape) -> Checked {
    const RIDGES: [f64; 3] = [0.25, 16.0, -1.0];
    for shape in [Shape { batch: 3, ..tall }, Shape::new(3, tall.columns, tall.rows)] {
        let (a, b) = (random::<T>(shape.len(), 1), random::<T>(3 * shape.rows, 2));
        let routine = Routine::lstsq(shape, Shape { columns: 1, ..shape }, Fit::default().with_ridge_input());
        let found = run(target, routine, &[&a, &b, &RIDGES.map(T::nearest)])?;
        expect_same("the status", &found.status, &[SOLVED, SOLVED, NOT_FINITE])?;
        for (index, ridge) in RIDGES[..2].iter().enumerate() {
            let expected = solve(target, shape, &a, &b, 1, Fit::default().with_ridge(*ridge))?;
            let own = index * shape.columns..(index + 1) * shape.columns;
            expect_same_bits(&found.x[own.clone()], &expected.x[own])?;
            expect_same_bits(&found.residuals[index..=index], &expected.residuals[index..=index])?;
        }
    }
    Ok(())
}

fn one_a_for_all<T: Real>(target: &dyn Target, one: Shape) -> Checked {
    let (shape, sides) = (Shape { batch: 5, ..one }, 3);
    let (a, b) = (random::<T>(one.len(), 1), random::<T>(shape.batch * one.rows * sides, 2));
    let shared = Matrices { shape, strides: Strides { matrix: 0, ..Strides::row_major(shape) } };
    let found =
        run(target, Routine::lstsq(shared, Shape { columns: sides, ..shape }, Fit::default()), &[&a, &b])?;
    let expected = solve(target, shape, &a.repeat(shape.batch), &b, sides, Fit::default())?;
    expect_same("the status", &found.status, &expected.status)?;
    let pairs = found.x.iter().zip(&expected.x).chain(found.residuals.iter().zip(&expected.residuals));
    let is_close =
        |(&found, &expected): (&T, &T)| (found.into() - expected.into()).abs() <= 64.0 * epsilon::<T>();
    ensure!(pairs.into_iter().all(is_close), "it differs from the same A given for each");
    Ok(())
}
