//! Cases for Q, products with it, and the types other than f32.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use half::{bf16, f16};
use kernwright_qr::{Accuracy, Form, Matrices, Mode, Product, Real, Routine, Scalar, Shape, Strides};
use ndarray::{Array2, ArrayView2};

use super::explicit::measure_explicit;
use super::inputs::{Profile, matrices};
use super::measure::measure;
use crate::suite::{Checked, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::epsilon;

/// Empty, packed, and either side of a strip, a block and a cluster.
const QUICK: &[[usize; 3]] = &[
    [0, 5, 5],
    [2, 0, 5],
    [2, 5, 0],
    [3, 1, 1],
    [37, 16, 16],
    [5, 7, 32],
    [4, 64, 9],
    [2, 33, 33],
    [2, 72, 72],
    [1, 64, 200],
    [513, 97, 2],
    [1, 700, 36],
    [1, 1100, 70],
    [1, 9000, 3],
];

const LARGE: &[[usize; 3]] = &[
    [8192, 16, 16],
    [1000, 256, 32],
    [6, 768, 768],
    [1, 2304, 2304],
    [1, 8192, 300],
    [1, 14_336, 130],
    [1, 100_000, 64],
];
const LONGEST: &[[usize; 3]] = &[[1, 1_000_000, 64]];

/// Runs `routine` in the type of `inputs`, and returns its outputs as values of the type that it works in.
pub(super) fn perform<T: Scalar>(
    target: &dyn Target,
    routine: Routine,
    inputs: &[&[T]],
) -> Checked<Vec<Vec<T::Real>>> {
    perform_by(target, &Way::default(), routine, inputs)
}

pub(super) fn perform_by<T: Scalar>(
    target: &dyn Target,
    way: &Way,
    routine: Routine,
    inputs: &[&[T]],
) -> Checked<Vec<Vec<T::Real>>> {
    let outputs = output_bytes(target, way, routine.with_element(T::TYPE), inputs)?;
    Ok(outputs.iter().map(|bytes| pod_collect_to_vec(bytes)).collect())
}

/// Runs `routine` as it is, for outputs that differ in their types.
pub(super) fn output_bytes<T: Pod>(
    target: &dyn Target,
    way: &Way,
    routine: Routine,
    inputs: &[&[T]],
) -> Checked<Vec<Vec<u8>>> {
    target.perform(routine.into(), way, &inputs.iter().map(|input| cast_slice(input)).collect::<Vec<_>>())
}

/// Matrices that use all of `T`'s digits.
pub(super) fn sample<T: Real>(shape: Shape, profile: Profile, seed: u64) -> Vec<T> {
    matrices(shape, profile, 2.0, seed).into_iter().map(|x| T::nearest(f64::from(x) / 3.0)).collect()
}

pub(super) fn array<T: Real>(values: &[T], shape: Shape, index: usize) -> Array2<f64> {
    let Shape { rows, columns, .. } = shape;
    Array2::from_shape_fn((rows, columns), |(i, j)| values[(index * rows + i) * columns + j].into())
}

pub(super) fn transposed<T: Real>(values: &[T], shape: Shape) -> Vec<T> {
    let each = |index| array(values, shape, index).t().iter().map(|&x| T::nearest(x)).collect::<Vec<_>>();
    (0..shape.batch).flat_map(each).collect()
}

fn expect_qr<T: Real>(target: &dyn Target, shape: Shape, form: Form, a: &[T]) -> Checked<Vec<Vec<T>>> {
    let routine = Routine::qr(shape, form);
    let (r_shape, outputs) = (routine.outputs()[1].shape, perform(target, routine, &[a])?);
    let errors = measure_explicit(shape, a, &outputs[0], &outputs[1]);
    ensure!(errors.meets(Accuracy::Full), "{errors}");
    let is_nonnegative =
        |index| array(&outputs[1], r_shape, index).diag().iter().all(|x| x.is_sign_positive());
    ensure!(!form.nonnegative || (0..shape.batch).all(is_nonnegative), "R's diagonal has a negative entry");
    Ok(outputs)
}

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    typed::<f32>(suite, target, [1e35, 1e-36]);
    typed::<f64>(suite, target, [1e305, 1e-300]);
    narrow(suite, target, bf16::from_f32);
    narrow(suite, target, f16::from_f32);
}

fn typed<T: Real>(suite: &mut Suite<'_>, target: &dyn Target, extremes: [f64; 2]) {
    let large = suite.beyond_quick(LARGE, LONGEST);
    let thin = suite.beyond_quick(&[Shape::new(513, 150, 5)], &[]);
    let mut case =
        |name: String, body: &dyn Fn() -> Checked| suite.case(&format!("routine/{}/{name}", T::TYPE), body);
    for shape in QUICK.iter().chain(&large).copied().map(Shape::from) {
        let a = || sample::<T>(shape, Profile::Dense, 1);
        case(format!("qr/{shape}"), &|| {
            let (a, reduced) = (a(), expect_qr(target, shape, Mode::Reduced.into(), &a())?);
            let alone = perform(target, Routine::qr(shape, Mode::R), &[&a])?;
            expect_same("R alone", cast_slice::<T, u8>(&alone[1]), cast_slice(&reduced[1]))
        });
        let mode = if shape.rows < 1000 { Mode::Complete } else { Mode::Reduced };
        case(format!("qr nonnegative/{shape}"), &|| {
            expect_qr(target, shape, mode.nonnegative(), &a()).map(drop)
        });
        if shape.len() < 1 << 20 {
            case(format!("factors/{shape}"), &|| factors(target, shape, &a()));
        }
    }
    case("qr/two rows".into(), &|| {
        let shape = Shape::new(300, 2, 40);
        expect_qr(target, shape, Mode::Reduced.into(), &sample::<T>(shape, Profile::Dense, 1)).map(drop)
    });
    case("qr/a long column of equal magnitudes".into(), &|| {
        let rows = 100_000;
        let a: Vec<_> = (0..rows).map(|row| T::nearest(if row % 2 == 0 { 0.1 } else { -0.1 })).collect();
        let (q, size) = (
            perform(target, Routine::qr([1, rows, 1], Mode::Reduced), &[&a])?.remove(0),
            (rows as f64).sqrt(),
        );
        let error = q[1..].iter().map(|&x| (f64::abs(x.into()) * size - 1.0).abs()).fold(0.0, f64::max);
        ensure!(error <= 384.0 * epsilon::<T>(), "Q's entries are off by {error:e}");
        Ok(())
    });
    // In f64 on NVIDIA GPUs, these take the packed, the portable and the blocked kernels, and a warp for each matrix.
    for shape in
        [Shape::new(3, 20, 20), Shape::new(1, 72, 72), Shape::new(1, 200, 40)].into_iter().chain(thin)
    {
        let check = |a: Vec<T>| expect_qr(target, shape, Mode::Reduced.into(), &a).map(drop);
        case(format!("qr/rows at both ends of the range/{shape}"), &|| {
            let size = |at: usize| if at / shape.columns % shape.rows < 5 { 1.0 } else { extremes[1] };
            check(
                sample::<T>(shape, Profile::Dense, 2)
                    .into_iter()
                    .enumerate()
                    .map(|(at, x)| T::nearest(x.into() * size(at)))
                    .collect(),
            )
        });
        for &profile in Profile::ALL {
            case(format!("qr/{profile}/{shape}"), &|| check(sample(shape, profile, 2)));
        }
        for scale in extremes {
            let scaled = |x: &T| T::nearest((*x).into() * scale);
            case(format!("qr/times {scale:e}/{shape}"), &|| {
                check(sample(shape, Profile::Dense, 3).iter().map(scaled).collect())
            });
        }
        case(format!("qr/deficient gram/{shape}"), &|| {
            let thin = Shape { columns: 5, ..shape };
            let gram = |index| array(&sample::<T>(thin, Profile::Dense, 4), thin, index);
            check(
                (0..shape.batch)
                    .flat_map(|index| {
                        gram(index).dot(&gram(index).slice(ndarray::s![..shape.columns, ..]).t())
                    })
                    .map(T::nearest)
                    .collect(),
            )
        });
        case(format!("qr/column-major/{shape}"), &|| {
            let (a, by_columns) = (
                sample::<T>(shape, Profile::Dense, 5),
                Matrices { shape, strides: Strides::column_major(shape) },
            );
            let expected = perform(target, Routine::qr(shape, Mode::Reduced), &[&a])?;
            let found = perform(
                target,
                Routine::qr(by_columns, Mode::Reduced).column_major(),
                &[&transposed(&a, shape)],
            )?;
            (0..2).try_for_each(|i| {
                expect_same(
                    "Q or R",
                    cast_slice::<T, u8>(&transposed(
                        &found[i],
                        Shape::new(shape.batch, shape.columns, [shape.rows, shape.columns][i]),
                    )),
                    cast_slice(&expected[i]),
                )
            })
        });
        case(format!("qr/not finite/{shape}"), &|| {
            let (shape, each) = (Shape { batch: 3, ..shape }, shape.rows * shape.columns);
            let mut a = sample::<T>(shape, Profile::Dense, 6);
            let clean = perform(target, Routine::qr(shape, Mode::Reduced), &[&a])?;
            a[each + 21] = T::nearest(f64::NAN);
            let found = perform(target, Routine::qr(shape, Mode::Reduced), &[&a])?;
            let third = |all: &[T], index: usize| all[index * all.len() / 3..][..all.len() / 3].to_vec();
            ensure!(third(&found[1], 1).iter().any(|&x| f64::is_nan(x.into())), "R is finite");
            let others = |all: &[T]| pod_collect_to_vec::<T, u8>(&[third(all, 0), third(all, 2)].concat());
            (0..2).try_for_each(|i| expect_same("Q or R", &others(&found[i]), &others(&clean[i])))
        });
    }
}

/// Q as the product of its first `count` reflectors, applied to `c` one at a time.
fn reflected(h: ArrayView2<'_, f64>, tau: &[f64], mut c: Array2<f64>, transposed: bool) -> Array2<f64> {
    for step in 0..tau.len() {
        let j = if transposed { step } else { tau.len() - 1 - step };
        let v =
            Array2::from_shape_fn((h.nrows(), 1), |(i, _)| if i > j { h[(i, j)] } else { f64::from(i == j) });
        c -= &v.dot(&(v.t().dot(&c) * tau[j]));
    }
    c
}

/// H and tau, then `orgqr` and each product of `ormqr`, with all of the reflectors and with only some.
fn factors<T: Real>(target: &dyn Target, shape: Shape, a: &[T]) -> Checked {
    let (Shape { batch, rows, .. }, k) = (shape, shape.reflectors());
    let factors = perform(target, Routine::geqrf(shape), &[a])?;
    let (h, errors) = (&factors[0], measure(shape, a, &factors[0], &factors[1]));
    ensure!(errors.meets(Accuracy::Full), "{errors}");
    let (tall, wide) = (Shape::new(batch, rows, rows.min(35)), Shape::new(batch, rows.min(35), rows));
    let c = sample::<T>(tall, Profile::Dense, 7);
    let identity: Vec<_> = (0..batch)
        .flat_map(|_| Array2::from_shape_fn((rows, tall.columns), |(i, j)| T::nearest(f64::from(i == j))))
        .collect();
    let ways = [
        (None, k),
        (None, k / 2),
        (Some(Product::QC), k),
        (Some(Product::QtC), k),
        (Some(Product::CQ), k * 2 / 3),
        (Some(Product::CQt), k),
    ];
    for (product, count) in ways {
        let tau: Vec<T> = factors[1].chunks(k.max(1)).flat_map(|tau| &tau[..count]).copied().collect();
        let found = match product {
            None => perform(target, Routine::orgqr(shape, count, tall.columns), &[h, &tau])?.remove(0),
            Some(left @ (Product::QC | Product::QtC)) => {
                perform(target, Routine::ormqr(shape, count, tall, left), &[h, &tau, &c])?.remove(0)
            }
            Some(right) => transposed(
                &perform(
                    target,
                    Routine::ormqr(shape, count, wide, right),
                    &[h, &tau, &transposed(&c, tall)],
                )?[0],
                wide,
            ),
        };
        for index in 0..batch {
            let tau: Vec<_> = tau[index * count..][..count].iter().map(|&x| x.into()).collect();
            let before = array(if product.is_some() { &c } else { &identity }, tall, index);
            let expected = reflected(
                array(h, shape, index).view(),
                &tau,
                before,
                matches!(product, Some(Product::QtC | Product::CQ)),
            );
            let error = array(&found, tall, index) - &expected;
            let allowed = errors.bound * epsilon::<T>();
            let is_close = error
                .columns()
                .into_iter()
                .zip(expected.columns())
                .all(|(e, x)| e.dot(&e) <= allowed.powi(2) * x.dot(&x));
            ensure!(is_close, "{product:?} of {count} reflectors is wrong in matrix {index}");
        }
    }
    Ok(())
}

/// A 16-bit input gives the bits of its copy in f32.
fn narrow<T: Scalar<Real = f32>>(suite: &mut Suite<'_>, target: &dyn Target, round: fn(f32) -> T) {
    for shape in [Shape::new(3, 7, 5), Shape::new(2, 33, 33)] {
        suite.case(&format!("routine/{}/{shape}", T::TYPE), || {
            let a: Vec<_> = matrices(shape, Profile::Dense, 6.0, 8).into_iter().map(round).collect();
            let wide: Vec<_> = a.iter().map(|&x| f32::nearest(x.into())).collect();
            for routine in [
                Routine::geqrf(shape),
                Routine::qr(shape, Mode::Reduced),
                Routine::lstsq(shape, shape, Default::default()),
            ] {
                let count = routine.inputs().len();
                let found = perform(target, routine.clone(), &[&a[..], &a][..count])?.concat();
                let expected = perform(target, routine, &[&wide[..], &wide][..count])?.concat();
                expect_same("the result", cast_slice::<f32, u32>(&found), cast_slice(&expected))?;
            }
            Ok(())
        });
    }
}
