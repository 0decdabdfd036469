//! QR's generated cases: shapes, profiles, scales, layouts and bad values.

use std::cell::LazyCell;

use kernwright_qr::{Accuracy, Problem, Shape, Strides};
use proptest::prelude::*;

use super::inputs::{Profile, matrices};
use super::measure::{Errors, measure_sample};
use crate::suite::{Checked, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::POISON;

/// Either side of each size at which a kernel's shape changes.
const QUICK_SHAPES: &[[usize; 3]] = &[
    [0, 5, 5],
    [2, 0, 5],
    [2, 5, 0],
    [3, 1, 70],
    [3, 70, 1],
    [5, 20, 20],
    [2, 32, 32],
    [2, 33, 33],
    [1, 17, 100],
    [1, 64, 200],
    [1, 100, 333],
    [5, 65, 65],
    [6, 131, 5],
    [1, 200, 200],
    [1, 257, 97],
    [1, 193, 270],
    [1, 512, 40],
    [1, 600, 100],
    [1, 1100, 70],
    [1, 2600, 34],
    [1, 4100, 6],
    [1, 9000, 3],
];

const LARGE_SHAPES: &[[usize; 3]] = &[
    [70_000, 20, 20],
    [3000, 33, 33],
    [40, 176, 176],
    [150, 256, 256],
    [3, 513, 513],
    [2, 700, 1500],
    [1, 3072, 768],
    [1, 2048, 2048],
    [1, 8192, 300],
    [2, 8301, 200],
    [1, 16_384, 100],
    [1, 300_000, 40],
    [2, 300_001, 5],
];

const LONGEST_SHAPES: &[[usize; 3]] = &[[150, 512, 512]];

const LARGE_PROFILE_SHAPES: &[[usize; 3]] = &[[4, 512, 512], [1, 20_000, 64]];
const LONGEST_PROFILE_SHAPES: &[[usize; 3]] = &[[1, 1024, 1024], [1, 4096, 512], [1, 160_000, 40]];

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    for &shape in QUICK_SHAPES.iter().chain(&suite.beyond_quick(LARGE_SHAPES, LONGEST_SHAPES)) {
        let shape = Shape::from(shape);
        accuracy(suite, target, &format!("shape/{shape}"), shape, true, || {
            matrices(shape, Profile::Dense, 2.0, 1)
        });
    }
    for &shape in [[2, 72, 72], [1, 700, 36], [1, 700, 6]]
        .iter()
        .chain(&suite.beyond_quick(LARGE_PROFILE_SHAPES, LONGEST_PROFILE_SHAPES))
    {
        let shape = Shape::from(shape);
        for &profile in Profile::ALL {
            accuracy(suite, target, &format!("profile/{profile}/{shape}"), shape, false, || {
                matrices(shape, profile, 6.0, 2)
            });
        }
        for scale in [1e35, 1e25, 1e-25, 1e-41] {
            let scaled = || matrices(shape, Profile::Dense, 0.0, 3).iter().map(|x| x * scale).collect();
            accuracy(suite, target, &format!("scale/{scale:e}/{shape}"), shape, false, scaled);
        }
        let rising = || matrices(shape, Profile::Dense, -30.0, 4);
        accuracy(suite, target, &format!("scale/small columns first/{shape}"), shape, false, rising);
    }
    conditioning(suite, target);
    let shape = Shape::new(1, 170, 100);
    accuracy(suite, target, &format!("padded with zeros/{shape}"), shape, false, || {
        let is_inside = |at: usize| at / shape.columns < 50 && at % shape.columns < 50;
        let entries = matrices(shape, Profile::Dense, 0.0, 8).into_iter().enumerate();
        entries.map(|(at, x)| if is_inside(at) { x } else { 0.0 }).collect()
    });
    for shape in [Shape::new(3, 68, 70), Shape::new(2, 196, 40), Shape::new(3, 600, 3)] {
        layouts(suite, target, shape);
    }
    bad_values(suite, target);
    property(suite, target);
}

/// Panels on either side of what a Gram matrix in f32 can factor. Each column is a normal one plus some of the earlier.
fn conditioning(suite: &mut Suite<'_>, target: &dyn Target) {
    type Weight = fn(i32) -> f32;
    // The weight of the normal column that lies so far back.
    let kinds: [(&str, Weight); 5] = [
        ("mild", |back| 0.8f32.powi(back)),
        ("at the limit", |back| 0.92f32.powi(back)),
        ("strong", |_| 30.0),
        // No column is near those before it, but the triangle's inverse is huge.
        ("like Kahan's", |_| -0.5),
        ("two alike", |back| if back == 1 { 1.0 } else { 0.0 }),
    ];
    let shapes =
        [[2, 130, 45], [1, 1100, 170]].into_iter().chain(suite.beyond_quick(&[[1, 160_001, 45]], &[]));
    for (shape, (name, weight)) in shapes.flat_map(|shape| kinds.map(|kind| (Shape::from(shape), kind))) {
        accuracy(suite, target, &format!("conditioning/{name}/{shape}"), shape, false, || {
            let mixed = |row: &[f32]| -> Vec<f32> {
                let earlier = |j: usize| (0..j).map(|i| weight((j - i) as i32) * row[i]).sum::<f32>();
                (0..row.len()).map(|j| row[j] + earlier(j)).collect()
            };
            matrices(shape, Profile::Dense, 0.0, 7).chunks(shape.columns).flat_map(mixed).collect()
        });
    }
}

/// Checks `Accuracy::Full` on all candidates, or on one of each family.
fn accuracy(
    suite: &mut Suite<'_>,
    target: &dyn Target,
    name: &str,
    shape: Shape,
    tries_all: bool,
    a: impl FnOnce() -> Vec<f32>,
) {
    let (problem, a) = (Problem::new(shape), LazyCell::new(a));
    let all = target.qr_ways(&problem, Accuracy::Full);
    let ways: Vec<_> = if tries_all { all.iter().collect() } else { each_family(&all).collect() };
    // Candidates often agree to the bit, and then need measuring only once.
    let mut passed = Vec::new();
    for way in ways {
        suite.case(&format!("qr/{name}/{}", way.name()), || {
            let factors = factor(target, &problem, way, &a)?;
            if !passed.contains(&factors) {
                expect_full(shape, &a, &factors)?;
                passed.push(factors);
            }
            Ok(())
        });
    }
}

/// The first candidate, any with a rare kernel, the blocked one and the last, which is portable.
fn each_family(ways: &[Way]) -> impl Iterator<Item = &Way> {
    let is_wanted = |(place, way): &(usize, &Way)| {
        *place == 0 || place + 1 == ways.len() || way.kernel() == "blocked" || way.has_rare_kernel()
    };
    ways.iter().enumerate().filter(is_wanted).map(|(_, way)| way)
}

fn expect_full(shape: Shape, a: &[f32], factors: &(Vec<f32>, Vec<f32>)) -> Checked {
    expect(Accuracy::Full, shape, a, factors).map(drop)
}

pub(super) fn expect(
    accuracy: Accuracy,
    shape: Shape,
    a: &[f32],
    (h, tau): &(Vec<f32>, Vec<f32>),
) -> Checked<Errors> {
    // Very large batches are sampled, at a step that meets every place in a strip of 32 columns.
    let every = if shape.len() * shape.reflectors() > 1 << 31 { 7 } else { 1 };
    ensure!(h.iter().chain(tau).all(|x| x.is_finite()), "the result is not finite, or was not all written");
    let errors = measure_sample(shape, a, h, tau, every);
    ensure!(errors.meets(accuracy), "{errors}");
    Ok(errors)
}

/// Factors row-major `a` in the problem's layouts, and returns row-major H and tau.
pub(super) fn factor(
    target: &dyn Target,
    problem: &Problem,
    way: &Way,
    a: &[f32],
) -> Checked<(Vec<f32>, Vec<f32>)> {
    let (shape, poison) = (problem.shape, f32::from_ne_bytes([POISON; 4]));
    let places = |strides: Strides| {
        let rows = (0..shape.batch).flat_map(move |matrix| (0..shape.rows).map(move |row| (matrix, row)));
        rows.flat_map(move |(matrix, row)| {
            (0..shape.columns).map(move |column| strides.index(matrix, row, column))
        })
    };
    let mut stored = vec![poison; problem.input.span(shape)];
    places(problem.input).zip(a).for_each(|(at, &value)| stored[at] = value);
    let (mut stored, tau) = target.geqrf(problem, way, &stored)?;
    let mut h = Vec::with_capacity(a.len());
    places(problem.h_strides()).for_each(|at| h.push(std::mem::replace(&mut stored[at], poison)));
    ensure!(
        stored.iter().all(|gap| gap.to_bits() == poison.to_bits()),
        "a gap between H's entries was written"
    );
    Ok((h, tau))
}

pub(super) fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

/// Strides whose axes, from the innermost, are `order`, each with some padding after it.
fn padded(shape: Shape, order: [usize; 3], padding: [usize; 3]) -> Strides {
    let extents = [shape.batch, shape.rows, shape.columns];
    let (mut strides, mut covered) = ([0; 3], 1);
    for (axis, padding) in order.into_iter().zip(padding) {
        strides[axis] = covered + padding;
        covered = strides[axis] * extents[axis];
    }
    Strides { matrix: strides[0], row: strides[1], column: strides[2] }
}

/// Any view must give the bits of its contiguous copy.
fn layouts(suite: &mut Suite<'_>, target: &dyn Target, shape: Shape) {
    let (plain, a) = (Problem::new(shape), matrices(shape, Profile::Dense, 1.0, 5));
    let (by_rows, by_columns) = (Strides::row_major(shape), Strides::column_major(shape));
    let (sliced, batch_inside) = (padded(shape, [2, 1, 0], [1, 3, 5]), padded(shape, [0, 1, 2], [0; 3]));
    let layouts = [
        ("transposed", plain.with_input(by_columns).with_output(by_rows), false),
        ("row-major in place", plain.in_place(), false),
        ("column-major in place", plain.with_input(by_columns).in_place(), false),
        ("unaligned", plain.with_input(by_columns), true),
        ("leading dimension", plain.with_input(padded(shape, [1, 2, 0], [0, 4, 8])).in_place(), false),
        ("sliced", plain.with_input(sliced).with_output(batch_inside), true),
        ("sliced in place", plain.with_input(sliced).in_place(), false),
    ];
    let broadcast = plain.with_input(Strides { matrix: 0, ..by_rows });
    let repeated = a[..shape.rows * shape.columns].repeat(shape.batch);
    let ways = target.qr_ways(&plain, Accuracy::Full);
    for way in each_family(&ways) {
        let inputs = layouts.map(|(name, problem, skewed)| (name, problem, skewed, &a));
        for (name, problem, skewed, a) in
            inputs.into_iter().chain([("broadcast", broadcast, false, &repeated)])
        {
            suite.case(&format!("qr/layout/{name}/{shape}/{}", way.name()), || {
                let expected = factor(target, &plain, way, a)?;
                let (h, tau) = factor(target, &problem, &Way { skewed, ..way.clone() }, a)?;
                expect_full(shape, a, &expected)?;
                expect_same("H", bits(&h), bits(&expected.0))?;
                expect_same("tau", bits(&tau), bits(&expected.1))
            });
        }
    }
}

/// NaN or Inf in one matrix shows in its result, and in no other.
fn bad_values(suite: &mut Suite<'_>, target: &dyn Target) {
    for shape in [Shape::new(3, 40, 40), Shape::new(3, 600, 33), Shape::new(3, 600, 3)] {
        let (problem, size, k) = (Problem::new(shape), shape.rows * shape.columns, shape.reflectors());
        let clean = matrices(shape, Profile::Dense, 0.0, 6);
        let ways = target.qr_ways(&problem, Accuracy::Full);
        for way in each_family(&ways) {
            suite.case(&format!("qr/not finite/{shape}/{}", way.name()), || {
                let (clean_h, clean_tau) = factor(target, &problem, way, &clean)?;
                for (bad, at) in
                    [(f32::NAN, 0), (f32::NAN, size - 1), (f32::INFINITY, size / 2), (f32::NEG_INFINITY, 32)]
                {
                    let mut a = clean.clone();
                    a[size + at] = bad;
                    let (h, tau) = factor(target, &problem, way, &a)?;
                    ensure!(
                        h[size..2 * size].iter().any(|x| !x.is_finite()),
                        "{bad} at {at} gave a finite result"
                    );
                    for other in [0, 2] {
                        expect_same(
                            "H",
                            bits(&h[other * size..][..size]),
                            bits(&clean_h[other * size..][..size]),
                        )?;
                        expect_same("tau", bits(&tau[other * k..][..k]), bits(&clean_tau[other * k..][..k]))?;
                    }
                }
                Ok(())
            });
        }
    }
}

fn property(suite: &mut Suite<'_>, target: &dyn Target) {
    let extent = || prop_oneof![3 => 1..80usize, 1 => 80..170usize];
    let layout = || (Just([0, 1, 2]).prop_shuffle(), [0..2usize, 0..5usize, 0..9usize]);
    let data = (prop::sample::select(Profile::ALL), -30..30i32, any::<u64>());
    let strategy = (
        (1..4usize, extent(), extent()),
        layout(),
        prop::option::of(layout()),
        data,
        any::<(prop::sample::Index, bool)>(),
    );
    suite.property(
        "qr/property",
        strategy,
        |(shape, input, output, (profile, exponent, seed), (way, skewed))| {
            let shape = Shape::new(shape.0, shape.1, shape.2);
            let problem = Problem::new(shape).with_input(padded(shape, input.0, input.1));
            let problem = output.map_or(problem.in_place(), |(order, padding)| {
                problem.with_output(padded(shape, order, padding))
            });
            let a: Vec<_> =
                matrices(shape, profile, 3.0, seed).iter().map(|x| x * 10f32.powi(exponent)).collect();
            let way = Way { skewed, ..way.get(&target.qr_ways(&problem, Accuracy::Full)).clone() };
            expect_full(shape, &a, &factor(target, &problem, &way, &a)?)
        },
    );
}
