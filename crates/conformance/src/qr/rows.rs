//! Cases for matrices whose rows fall in size, each of which must keep its own digits.

use kernwright_qr::{Accuracy, Mode, Problem, Routine, Shape};
use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut2, NdFloat, s};

use super::measure::{length, worst};
use super::routines::{array, perform, perform_by};
use crate::random::normal;
use crate::suite::{Checked, Grade, Suite, ensure};
use crate::target::{Target, Way};

/// How much more than LAPACK's method in f32 Full may leave in the worst row.
const ALLOWED: f64 = 30.0;

const QUICK: &[[usize; 3]] = &[[2, 24, 24], [2, 128, 128], [1, 800, 6], [1, 800, 24], [1, 800, 100]];
const LARGE: &[[usize; 3]] = &[[3, 512, 512], [1, 2100, 300], [1, 160_000, 40]];

/// The size of entry (i, j) in a matrix of so many rows.
type Pattern = fn(usize, usize, usize) -> f64;

const PATTERNS: [(&str, Pattern); 6] = [
    ("4 decades", |i, _, rows| 1e-4f64.powf(i as f64 / rows as f64)),
    ("8 decades", |i, _, rows| 1e-8f64.powf(i as f64 / rows as f64)),
    ("25 decades", |i, _, rows| 1e-25f64.powf(i as f64 / rows as f64)),
    ("two units", |i, _, _| if i < 19 { 1.0 } else { 1e-12 }),
    ("one heavy row", |i, _, _| if i == 0 { 1.0 } else { 1e-12 }),
    // Columns 32 to 63 have no small row until the reflectors before them fill some in.
    ("filled in", |i, j, _| if i < 19 { 1.0 } else { 1e-12 * f64::from(j / 32 != 1 || i == j) }),
];

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    for shape in QUICK.iter().chain(large).copied().map(Shape::from) {
        let mut ways = target.qr_ways(&Problem::new(shape), Accuracy::Full);
        let mut kernels = std::collections::HashSet::new();
        ways.retain(|way| {
            way.has_rare_kernel()
                || kernels.insert(way.kernel().trim_end_matches(char::is_numeric).to_owned())
        });
        for ((name, pattern), way) in PATTERNS.iter().flat_map(|one| ways.iter().map(move |way| (one, way))) {
            suite.case(&format!("qr/rows/{name}/{shape}/{}", way.name()), || {
                keeps_rows(target, way, shape, *pattern)
            });
        }
    }
    suite.case("qr/rows/a reflector with a large entry", || {
        let q = perform(
            target,
            Routine::orgqr([1, 300, 1], 1, 1),
            &[&[&[0f32, 4096.0][..], &[0.0; 298]].concat(), &[2f32.powi(-23)]],
        )?;
        let expected = [1.0 - 2f32.powi(-23), -2f32.powi(-11)];
        ensure!(q[0][..2] == expected, "Q starts with {:?}", &q[0][..2]);
        Ok(())
    });
}

fn keeps_rows(target: &dyn Target, way: &Way, shape: Shape, pattern: Pattern) -> Checked {
    let Shape { batch, rows, columns } = shape;
    let size = |at: usize| pattern(at / columns % rows, at % columns, rows);
    let a: Vec<_> =
        normal(shape.len(), 9).into_iter().enumerate().map(|(at, x)| x * size(at) as f32).collect();
    let factors = perform_by(target, way, Routine::qr(shape, Mode::Reduced), &[&a])?;
    for index in 0..batch {
        let [a, q, r]: [Array2<f64>; 3] =
            [(&a, shape), (&factors[0], shape), (&factors[1], Shape { rows: columns, ..shape })]
                .map(|(values, shape)| array(values, shape, index));
        let (found, usual) = (worst_row(&a, &q.dot(&r)), worst_row(&a, &round_trip(a.mapv(|x| x as f32))));
        ensure!(
            found <= ALLOWED * usual,
            "a row of Q R is off by {found:.1e} of its own size, and by {usual:.1e} in f32"
        );
    }
    Ok(())
}

fn worst_row(a: &Array2<f64>, near: &Array2<f64>) -> f64 {
    let norm = |row: ArrayView1<'_, f64>| length(row.iter().copied());
    worst((near - a).rows().into_iter().zip(a.rows()).map(|(error, row)| norm(error) / norm(row)))
}

/// Q R, where R is made of a tall `a` by unblocked Householder steps in f32, as LAPACK's `geqr2` makes it.
fn round_trip(mut a: Array2<f32>) -> Array2<f64> {
    let mut reflectors = Vec::new();
    for j in 0..a.ncols() {
        let mut rest = a.slice_mut(s![j.., j..]);
        let (alpha, mut v) = (rest[(0, 0)], rest.column(0).to_owned());
        let beta = -(length(v.iter().map(|&x| x.into())) as f32).copysign(alpha);
        v /= alpha - beta;
        v[0] = 1.0;
        let tau = (beta - alpha) / beta;
        reflect(&mut rest, &v, tau);
        rest.column_mut(0).fill(0.0);
        rest[(0, 0)] = beta;
        reflectors.push((v.mapv(f64::from), f64::from(tau)));
    }
    let mut product = a.mapv(f64::from);
    for (j, (v, tau)) in reflectors.iter().enumerate().rev() {
        reflect(&mut product.slice_mut(s![j.., j..]), v, *tau);
    }
    product
}

fn reflect<T: NdFloat>(c: &mut ArrayViewMut2<'_, T>, v: &Array1<T>, tau: T) {
    for mut column in c.columns_mut() {
        let weight = -tau * v.dot(&column);
        column.scaled_add(weight, v);
    }
}
