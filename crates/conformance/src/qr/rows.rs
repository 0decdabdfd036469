//! Cases for matrices whose rows fall in size, each of which must keep its own digits.

use kernwright_qr::{Accuracy, Mode, Problem, Routine, Shape};
use ndarray::Array2;

use super::measure::{length, worst};
use super::routines::{array, perform, perform_by};
use crate::random::normal;
use crate::suite::{Checked, Grade, Suite, ensure};
use crate::target::{Target, Way};

/// f32 LAPACK leaves 4 to 12 eps in the worst row of these, and Full may leave 30 times as much.
const ALLOWED: f64 = 120.0 * f32::EPSILON as f64;

const QUICK: &[[usize; 3]] = &[[2, 24, 24], [2, 128, 128], [1, 600, 70]];
const LARGE: &[[usize; 3]] = &[[3, 512, 512], [1, 2100, 300]];

/// The size of entry (i, j) in a matrix of so many rows.
type Pattern = fn(usize, usize, usize) -> f64;

const PATTERNS: [(&str, Pattern); 5] = [
    ("4 decades", |i, _, rows| 1e-4f64.powf(i as f64 / rows as f64)),
    ("8 decades", |i, _, rows| 1e-8f64.powf(i as f64 / rows as f64)),
    ("25 decades", |i, _, rows| 1e-25f64.powf(i as f64 / rows as f64)),
    ("two units", |i, _, _| if i < 19 { 1.0 } else { 1e-12 }),
    // Columns 32 to 63 have no small row until the reflectors before them fill some in.
    ("filled in", |i, j, _| if i < 19 { 1.0 } else { 1e-12 * f64::from(j / 32 != 1 || i == j) }),
];

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    for shape in QUICK.iter().chain(large).copied().map(Shape::from) {
        let mut ways = target.qr_ways(&Problem::new(shape), Accuracy::Full);
        ways.dedup_by_key(|way| way.kernel());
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
        let error = q.dot(&r) - &a;
        let norms =
            |x: &Array2<f64>| x.rows().into_iter().map(|row| length(row.iter().copied())).collect::<Vec<_>>();
        let found = worst(norms(&error).into_iter().zip(norms(&a)).map(|(error, size)| error / size));
        ensure!(
            found <= ALLOWED,
            "a row of Q R is off by {:.0} eps of its own size",
            found / f64::from(f32::EPSILON)
        );
    }
    Ok(())
}
