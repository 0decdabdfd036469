//! Cases for every routine on complex matrices, and for the triangular solve.

use bytemuck::{cast_slice, pod_collect_to_vec};
use kernwright_dense::{Operation, Triangle, TriangularSolve};
use kernwright_qr::{
    Accuracy, Complex, Field, Fit, Matrices, Mode, Product, Routine, Shape, Status, Strides,
};

use super::complex_measure::{
    Matrix, adjoint, matrix, measure_any, measure_any_explicit, norm, times_q, units_of,
};
use super::inputs::{Profile, matrices};
use super::measure::{Errors, worst};
use super::routines::output_bytes;
use crate::dense_operation::DenseOperation;
use crate::random::normal;
use crate::suite::{Checked, Suite, ensure, expect_same};
use crate::target::{Target, Way};

/// Empty, several to a block, several launches for a panel, and more than one block of reflectors.
const QUICK: &[[usize; 3]] =
    &[[0, 3, 3], [2, 0, 3], [2, 3, 0], [3, 1, 1], [37, 8, 7], [2, 5, 40], [2, 40, 35], [2, 270, 19]];
const LARGE: &[[usize; 3]] = &[
    [20_000, 8, 8],
    [16, 256, 128],
    [1, 300, 700],
    [1, 700, 700],
    [1, 2048, 100],
    [1, 4000, 70],
    [1, 100_000, 20],
];
/// The fractions of the type's range of exponents that a matrix is moved by.
const EXTREMES: [f64; 2] = [-1.02, 0.95];
const SIDES: usize = 3;

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    typed::<Complex<f32>>(suite, target);
    typed::<Complex<f64>>(suite, target);
}

fn typed<T: Field>(suite: &mut Suite<'_>, target: &dyn Target) {
    let name = |kind: &str, shape: Shape| format!("complex/{}/{kind}/{shape}", T::ELEMENT);
    for shape in QUICK.iter().copied().chain(suite.beyond_quick(LARGE, &[])).map(Shape::from) {
        suite.case(&name("factors", shape), || factors::<T>(target, shape, &random(shape, 1)));
    }
    let shape = Shape::new(1, 20, 12);
    for &profile in Profile::ALL {
        // These leave columns that underflow, so they take the kernel for tall panels too.
        let shape = if [Profile::Graded, Profile::Ones, Profile::Upper].contains(&profile) {
            Shape::new(1, 260, 12)
        } else {
            shape
        };
        suite.case(&name(&format!("{profile}"), shape), || {
            let parts = [1, 2].map(|seed| matrices(shape, profile, 4.0, seed));
            let entry = |(&re, &im): (&f32, &f32)| T::rounded(Complex::new(re.into(), im.into()));
            factors(target, shape, &parts[0].iter().zip(&parts[1]).map(entry).collect::<Vec<_>>())
        });
    }
    for fraction in EXTREMES {
        let scale = |x: &T| T::rounded(x.widened() * units_of::<T>().1.powf(-fraction));
        suite.case(&name(&format!("extreme {fraction}"), shape), || {
            factors(target, shape, &random(shape, 1).iter().map(scale).collect::<Vec<_>>())
        });
    }
    suite.case(&name("not finite", shape), || not_finite::<T>(target));
    for shape in [[2, 9, 5], [1, 36, 34]].map(Shape::from) {
        suite.case(&name("products", shape), || products::<T>(target, shape));
        suite.case(&name("triangular", shape), || triangular::<T>(target, shape));
    }
    for shape in [[3, 9, 4], [3, 4, 9], [2, 50, 20], [1, 4, 130]].map(Shape::from) {
        suite.case(&name("lstsq", shape), || least_squares::<T>(target, shape));
        suite.case(&name("deficient", shape), || deficient::<T>(target, shape));
    }
    // No block holds all of its columns.
    let wide = Shape::new(1, 34, 130);
    suite.case(&name("deficient", wide), || deficient::<T>(target, wide));
}

fn random<T: Field>(shape: Shape, seed: u64) -> Vec<T> {
    let parts = normal(2 * shape.len(), seed);
    parts.as_chunks().0.iter().map(|&[re, im]| T::rounded(Complex::new(re.into(), im.into()) / 3.0)).collect()
}

/// The outputs' bytes.
fn perform<T: Field>(target: &dyn Target, routine: Routine, inputs: &[&[T]]) -> Checked<Vec<Vec<u8>>> {
    output_bytes(target, &Way::default(), routine.with_element(T::ELEMENT), inputs)
}

/// The first two outputs.
fn pair<T: Field>(outputs: &[Vec<u8>]) -> [Vec<T>; 2] {
    [0, 1].map(|index| pod_collect_to_vec(&outputs[index]))
}

fn expect_full(errors: Errors) -> Checked {
    ensure!(errors.meets(Accuracy::Full), "{errors}");
    Ok(())
}

/// Each column of `error` must be within the bound for matrices of this `shape`, times `size`.
fn expect_small<T: Field>(what: &str, error: &Matrix, shape: Shape, size: f64) -> Checked {
    let found = worst(error.columns().into_iter().map(norm)) / (units_of::<T>().0 * size);
    ensure!(found <= Errors::none(shape).bound, "{what} is off by {found:.1} eps");
    Ok(())
}

fn frobenius(x: &Matrix) -> f64 {
    norm(x.flatten().view())
}

fn factors<T: Field>(target: &dyn Target, shape: Shape, a: &[T]) -> Checked {
    let [h, tau] = pair::<T>(&perform(target, Routine::geqrf(shape), &[a])?);
    expect_full(measure_any(shape, a, &h, &tau))?;
    let mode = if shape.rows <= 64 { Mode::Complete } else { Mode::Reduced };
    let routine = Routine::qr(shape, mode.nonnegative());
    let (r_shape, [q, r]) = (routine.outputs()[1].shape, pair::<T>(&perform(target, routine, &[a])?));
    let is_negative =
        |index| matrix(&r, index, r_shape.rows, r_shape.columns).diag().iter().any(|x| x.re < 0.0);
    ensure!(!(0..shape.batch).any(is_negative), "R's diagonal is negative");
    expect_full(measure_any_explicit(shape, a, &q, &r))
}

fn not_finite<T: Field>(target: &dyn Target) -> Checked {
    let shape = Shape::new(3, 4, 4);
    let mut a = random::<T>(shape, 1);
    let [clean, _] = pair::<T>(&perform(target, Routine::geqrf(shape), &[&a])?);
    a[16 + 6] = T::rounded(Complex::new(1.0, f64::INFINITY));
    let [h, _] = pair::<T>(&perform(target, Routine::geqrf(shape), &[&a])?);
    ensure!(h[16..32].iter().any(|x| x.widened().is_nan()), "an infinity left no trace");
    let others = |h: &[T]| pod_collect_to_vec::<_, u32>(&[&h[..16], &h[32..]].concat());
    expect_same("the other matrices", &others(&h), &others(&clean))
}

fn products<T: Field>(target: &dyn Target, shape @ Shape { batch, rows: m, columns: n }: Shape) -> Checked {
    let [h, tau] = pair::<T>(&perform(target, Routine::geqrf(shape), &[&random::<T>(shape, 1)])?);
    let q =
        |index| times_q(&matrix(&h, index, m, n), &matrix(&tau, index, 1, n).row(0).to_vec(), Matrix::eye(m));
    let formed: Vec<T> = pod_collect_to_vec(&perform(target, Routine::orgqr(shape, n, m), &[&h, &tau])?[0]);
    (0..batch).try_for_each(|index| {
        expect_small::<T>("Q", &(matrix(&formed, index, m, m) - q(index)), shape, 1.0)
    })?;
    for product in [Product::QC, Product::QtC, Product::CQ, Product::CQt] {
        let (rows, columns) =
            if matches!(product, Product::QC | Product::QtC) { (m, SIDES) } else { (SIDES, m) };
        let c = random::<T>(Shape::new(batch, rows, columns), 2);
        let routine = Routine::ormqr(shape, n, [batch, rows, columns], product);
        let found: Vec<T> = pod_collect_to_vec(&perform(target, routine, &[&h, &tau, &c])?[0]);
        for index in 0..batch {
            let (q, c) = (q(index), matrix(&c, index, rows, columns));
            let expected = match product {
                Product::QC => q.dot(&c),
                Product::QtC => adjoint(&q).dot(&c),
                Product::CQ => c.dot(&q),
                Product::CQt => c.dot(&adjoint(&q)),
            };
            let error = matrix(&found, index, rows, columns) - expected;
            expect_small::<T>(&format!("{product:?}"), &error, shape, frobenius(&c))?;
        }
    }
    Ok(())
}

fn triangular<T: Field>(target: &dyn Target, Shape { batch, columns: n, .. }: Shape) -> Checked {
    let square = Shape::new(batch, n, n);
    let (a, b) = (random::<T>(square, 1), random::<T>(square, 2));
    for (triangle, is_right, is_unit) in
        [(Triangle::Upper, false, false), (Triangle::Lower, true, false), (Triangle::Upper, true, true)]
    {
        let solve = TriangularSolve::new(square, square, triangle).with_element(T::ELEMENT);
        let solve = if is_right { solve.on_the_right() } else { solve };
        let solve = DenseOperation::TriangularSolve(if is_unit { solve.with_unit_diagonal() } else { solve });
        let x: Vec<T> = pod_collect_to_vec(
            &target.perform(solve, &Way::default(), &[cast_slice(&a), cast_slice(&b)])?[0],
        );
        for index in 0..batch {
            let [mut a, b, x] = [&a, &b, &x].map(|all| matrix(all, index, n, n));
            for ((i, j), entry) in a
                .indexed_iter_mut()
                .filter(|((i, j), _)| if i == j { is_unit } else { (i > j) == (triangle == Triangle::Upper) })
            {
                *entry = f64::from(i == j).into();
            }
            let times = |a: &Matrix, x: &Matrix| if is_right { x.dot(a) } else { a.dot(x) };
            let sizes = |x: &Matrix| x.mapv(|entry| entry.norm().into());
            expect_small::<T>(
                "A X - B, over |A| |X|",
                &((times(&a, &x) - b) / times(&sizes(&a), &sizes(&x))),
                square,
                1.0,
            )?;
        }
    }
    Ok(())
}

/// The gradient of what is minimised must vanish. Without a ridge, one A serves the whole batch.
fn least_squares<T: Field>(
    target: &dyn Target,
    shape @ Shape { batch, rows: m, columns: n }: Shape,
) -> Checked {
    let (a, sides) = (random::<T>(shape, 1), Shape { columns: SIDES, ..shape });
    let (b, ridges) = (
        random::<T>(sides, 2),
        (0..batch).map(|index| T::rounded((index as f64 + 0.5).into())).collect::<Vec<_>>(),
    );
    let shared = Matrices { shape, strides: Strides { matrix: 0, ..Strides::row_major(shape) } };
    for has_ridges in [false, true] {
        let outputs = match has_ridges {
            true => perform(
                target,
                Routine::lstsq(shape, sides, Fit::default().with_ridge_input()),
                &[&a, &b, &ridges],
            )?,
            false => perform(target, Routine::lstsq(shared, sides, Fit::default()), &[&a[..m * n], &b])?,
        };
        expect_same(
            "the status",
            &pod_collect_to_vec::<_, i32>(&outputs[2]),
            &vec![Status::Solved as i32; batch],
        )?;
        let [x, residuals] = pair::<T>(&outputs);
        for (index, ridge) in ridges.iter().enumerate() {
            let (a, ridge) = if has_ridges {
                (matrix(&a, index, m, n), ridge.widened())
            } else {
                (matrix(&a, 0, m, n), Complex::ZERO)
            };
            let (b, x) = (matrix(&b, index, m, SIDES), matrix(&x, index, n, SIDES));
            let (left, size) = (a.dot(&x) - &b, frobenius(&a) * frobenius(&x) + frobenius(&b));
            expect_small::<T>(
                "the gradient",
                &(adjoint(&a).dot(&left) + x * ridge),
                shape,
                frobenius(&a) * size,
            )?;
            let norms = Matrix::from_shape_fn((1, SIDES), |(_, side)| norm(left.column(side)).into());
            expect_small::<T>("a residual", &(matrix(&residuals, index, 1, SIDES) - norms), shape, size)?;
        }
    }
    Ok(())
}

/// Each later column of A is i times an earlier one, so that all but the first few tie.
fn deficient<T: Field>(target: &dyn Target, shape @ Shape { batch, rows: m, columns: n }: Shape) -> Checked {
    const RANK: usize = 3;
    let mut a = random::<T>(shape, 1);
    for at in (0..a.len()).filter(|at| at % n >= RANK) {
        a[at] = T::rounded(a[at - RANK].widened() * Complex::I);
    }
    let outputs = perform(target, Routine::pivoted_qr(shape, Mode::Reduced, None), &[&a])?;
    let ([q, r], order) = (pair::<T>(&outputs), pod_collect_to_vec::<_, i32>(&outputs[2]));
    expect_same("the rank", &pod_collect_to_vec::<_, i32>(&outputs[3]), &vec![RANK as i32; batch])?;
    let is_permutation = |own: &[i32]| (0..n as i32).all(|column| own.contains(&column));
    ensure!(order.chunks(n).all(is_permutation), "{order:?} are not permutations");
    let permuted: Vec<_> =
        (0..a.len()).map(|at| a[at - at % n + order[at / (m * n) * n + at % n] as usize]).collect();
    expect_full(measure_any_explicit(shape, &permuted, &q, &r))?;

    // A solution has the least norm if it lies among the columns of A^H.
    let sides = Shape { columns: SIDES, ..shape };
    let y = random::<T>(sides, 2);
    let expected = |index| adjoint(&matrix(&a, index, m, n)).dot(&matrix(&y, index, m, SIDES));
    let b: Vec<_> =
        (0..batch).flat_map(|index| matrix(&a, index, m, n).dot(&expected(index))).map(T::rounded).collect();
    let outputs = perform(target, Routine::lstsq(shape, sides, Fit::default().with_least_norm()), &[&a, &b])?;
    expect_same("the rank", &pod_collect_to_vec::<_, i32>(&outputs[3]), &vec![RANK as i32; batch])?;
    let [x, _] = pair::<T>(&outputs);
    (0..batch).try_for_each(|index| {
        expect_small::<T>(
            "x",
            &(matrix(&x, index, n, SIDES) - expected(index)),
            shape,
            frobenius(&expected(index)),
        )
    })
}
