//! Cases for the triangular solve, which reach the dense product too.

use bytemuck::{cast_slice, pod_collect_to_vec};
use kernwright_dense::{Matrices, Operation, Real, Shape, Strides, Triangle, TriangularSolve};
use ndarray::Array2;

use crate::dense_operation::DenseOperation;
use crate::random::normal;
use crate::suite::{Checked, Grade, Suite, ensure};
use crate::target::{Target, Way};
use crate::values::epsilon;

/// The batch, the order and the right-hand sides: either side of a step, a launch and a tile.
const QUICK: &[[usize; 3]] =
    &[[0, 3, 2], [2, 0, 2], [2, 3, 0], [3, 1, 1], [5, 33, 9], [1, 300, 1], [2, 131, 70], [1, 260, 140]];
const LARGE: &[[usize; 3]] = &[[3000, 12, 12], [1, 2051, 3], [2, 1024, 1100]];

/// The choices of a case, as bits.
const UPPER: usize = 1;
const RIGHT: usize = 2;
const UNIT: usize = 4;
const COLUMN_MAJOR: usize = 8;

pub(crate) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    for &sizes @ [batch, n, sides] in QUICK.iter().chain(large) {
        for choices in [0, UPPER | COLUMN_MAJOR, RIGHT | UNIT | COLUMN_MAJOR, UPPER | RIGHT] {
            let name = format!("{batch}x{n} by {sides}/{choices:04b}");
            suite.case(&format!("triangular/f32/{name}"), || solves::<f32>(target, sizes, choices));
            suite.case(&format!("triangular/f64/{name}"), || solves::<f64>(target, sizes, choices));
        }
    }
}

/// Substitution leaves each entry of A X - B within n eps of |A| |X|, and roundings that fall at random within sqrt(n).
fn solves<T: Real>(target: &dyn Target, [batch, n, sides]: [usize; 3], choices: usize) -> Checked {
    let has = |choice: usize| choices & choice != 0;
    let laid_out = |rows, columns| {
        let shape = Shape::new(batch, rows, columns);
        Matrices {
            shape,
            strides: if has(COLUMN_MAJOR) { Strides::column_major(shape) } else { Strides::row_major(shape) },
        }
    };
    let (a, b) = (laid_out(n, n), if has(RIGHT) { laid_out(sides, n) } else { laid_out(n, sides) });
    let counts = |i: usize, j: usize| if i == j { !has(UNIT) } else { (i < j) == has(UPPER) };
    let mut a_values = vec![T::nearest(f64::NAN); a.shape.len()];
    for (at, x) in normal(a.shape.len(), 1).into_iter().enumerate() {
        let (matrix, i, j, x) = (at / (n * n), at / n % n, at % n, f64::from(x));
        if counts(i, j) {
            a_values[a.strides.index(matrix, i, j)] =
                T::nearest(if i == j { x + x.signum() } else { x / (3.0 * n as f64).sqrt() });
        }
    }
    let b_values: Vec<_> =
        normal(b.shape.len(), 2).into_iter().map(|x| T::nearest(f64::from(x) / 3.0)).collect();

    let mut solve = TriangularSolve::new(a, b, if has(UPPER) { Triangle::Upper } else { Triangle::Lower })
        .with_element(T::TYPE);
    let changes = [
        (RIGHT, TriangularSolve::on_the_right as fn(_) -> _),
        (UNIT, TriangularSolve::with_unit_diagonal),
        (COLUMN_MAJOR, TriangularSolve::column_major),
    ];
    changes.into_iter().filter(|(choice, _)| has(*choice)).for_each(|(_, change)| solve = change(solve));
    let found = target.perform(
        DenseOperation::TriangularSolve(solve),
        &Way::default(),
        &[cast_slice(&a_values), cast_slice(&b_values)],
    )?;
    let x_values: Vec<T> = pod_collect_to_vec(&found[0]);

    let epsilon = epsilon::<T>();
    for matrix in 0..batch {
        let entry = |(i, j)| {
            if counts(i, j) { a_values[a.strides.index(matrix, i, j)].into() } else { f64::from(i == j) }
        };
        let like_b = |values: &[T]| {
            Array2::from_shape_fn((b.shape.rows, b.shape.columns), |(i, j)| {
                values[b.strides.index(matrix, i, j)].into()
            })
        };
        let (a, x): (Array2<f64>, Array2<f64>) = (Array2::from_shape_fn((n, n), entry), like_b(&x_values));
        let times = |a: &Array2<f64>, x: &Array2<f64>| if has(RIGHT) { x.dot(a) } else { a.dot(x) };
        let (residual, size) = (times(&a, &x) - like_b(&b_values), times(&a.abs(), &x.abs()));
        let is_close = residual
            .iter()
            .zip(&size)
            .all(|(error, size)| error.abs() <= (2.0 + (n as f64).sqrt()) * epsilon * size);
        ensure!(is_close, "A X is not B in matrix {matrix}");
    }
    Ok(())
}
