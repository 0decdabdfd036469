//! The cases for the symmetric eigensolver.

use bytemuck::{cast_slice, pod_collect_to_vec};
use gpu_core::ElementType;
use kernwright_dense::{Matrices, Operation, Real, Shape, Strides, Triangle};
use kernwright_eigh::{Eigh, Tuning};

use super::inputs::{Kind, Spectrum};
use super::measure::{bound, errors, value_error};
use crate::dense_operation::DenseOperation;
use crate::suite::{Checked, Grade, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::{encode, epsilon, epsilon_and_least};

/// The batch and the order: either side of a leaf, of each number of merges, and of what each device's shared memory
/// holds. At 129 a node has no second half.
const QUICK: &[[usize; 2]] =
    &[[0, 3], [2, 0], [3, 1], [35, 2], [5, 11], [2, 32], [2, 33], [1, 61], [1, 129], [1, 243]];
const LARGE: &[[usize; 2]] = &[[3000, 12], [300, 32], [9, 176], [3, 236], [3, 237], [5, 512], [2, 1025]];
const LONGEST: &[[usize; 2]] = &[[1, 2051]];
/// The orders at which every kind is tried. The quick ones have one leaf, and two levels of merges.
const QUICK_ORDERS: [usize; 2] = [21, 70];
const LARGE_ORDERS: [usize; 3] = [3, 32, 300];
const LONGEST_ORDERS: [usize; 1] = [1024];
/// Beyond this order, eigenvalues alone are held to those that came with vectors, which is quicker than measuring them.
const MOST_MEASURED: usize = 300;

pub(crate) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    in_type::<f32>(suite, target);
    in_type::<f64>(suite, target);
    for element in [ElementType::F16, ElementType::Bf16] {
        suite.case(&format!("eigh/{element}"), || widens(target, element));
    }
}

fn in_type<T: Real>(suite: &mut Suite<'_>, target: &dyn Target) {
    let prefix = format!("eigh/{}", T::TYPE);
    for [batch, n] in [QUICK.to_vec(), suite.beyond_quick(LARGE, LONGEST)].concat() {
        suite.case(&format!("{prefix}/shape/{batch}x{n}"), || {
            solves::<T>(target, n, (0..batch as u64).flat_map(|seed| Kind::Dense.matrix::<T>(n, seed)))
        });
    }
    for n in [QUICK_ORDERS.to_vec(), suite.beyond_quick(&LARGE_ORDERS, &LONGEST_ORDERS)].concat() {
        for kind in Kind::all() {
            suite.case(&format!("{prefix}/{kind:?}/{n}"), || solves::<T>(target, n, kind.matrix::<T>(n, 1)));
        }
    }
    // These reach the panels on every device.
    for kind in [Kind::Ones, Kind::Gram].into_iter().filter(|_| size_of::<T>() == 4) {
        suite.case(&format!("{prefix}/{kind:?}/241"), || solves::<T>(target, 241, kind.matrix::<T>(241, 1)));
    }
    let (n, (epsilon, least)) = (37, epsilon_and_least::<T>());
    let scales = [
        ("huge", 0.25 / least),
        ("large", least.sqrt().recip()),
        ("small", least.sqrt()),
        ("tiny", least / epsilon),
    ];
    for (name, scale) in scales {
        let kinds = [Kind::Dense, Kind::Diagonal(Spectrum::Even), Kind::Indefinite(Spectrum::Even)];
        let a = || kinds.into_iter().flat_map(|kind| kind.matrix::<T>(n, 2)).map(|x| x * scale);
        suite.case(&format!("{prefix}/{name}"), || solves::<T>(target, n, a()));
    }
    let large = if suite.wants(Grade::Large) { &[300][..] } else { &[] };
    for &n in [5, 37].iter().chain(large) {
        suite.case(&format!("{prefix}/layouts/{n}"), || reads_any_layout::<T>(target, n));
        suite.case(&format!("{prefix}/not finite/{n}"), || keeps_nan_apart::<T>(target, n));
    }
    for name in Tuning::space().candidates() {
        suite.case(&format!("{prefix}/{name}"), || solves_by::<T>(target, name));
    }
    suite.case(&format!("{prefix}/known values"), || has_known_values::<T>(target));
}

fn run<T: Real>(target: &dyn Target, eigh: Eigh, a: &[T]) -> Checked<Vec<Vec<T>>> {
    let outputs = target.perform(
        DenseOperation::Eigh(eigh.with_element(T::TYPE)),
        &Way::default(),
        &[cast_slice(a)],
    )?;
    Ok(outputs.iter().map(|bytes| pod_collect_to_vec(bytes)).collect())
}

fn rounded<T: Real>(values: impl IntoIterator<Item = f64>) -> Vec<T> {
    values.into_iter().map(T::nearest).collect()
}

fn expect_same_bits<T: Real>(what: &str, found: &[T], expected: &[T]) -> Checked {
    expect_same(what, cast_slice::<T, u32>(found), cast_slice(expected))
}

/// With vectors and without.
fn solves<T: Real>(target: &dyn Target, n: usize, a: impl IntoIterator<Item = f64>) -> Checked {
    let a: Vec<T> = rounded(a);
    let batch = a.len().checked_div(n * n).unwrap_or(2);
    let eigh = Eigh::new([batch, n, n]);
    let (both, alone) = (run(target, eigh, &a)?, run(target, eigh.values_only(), &a)?);
    let lengths = [both[0].len(), both[1].len(), alone[0].len()];
    expect_same("the outputs' lengths", &lengths, &[batch * n, a.len(), batch * n])?;
    for matrix in 0..if n > 0 { batch } else { 0 } {
        let a: Vec<f64> = a[matrix * n * n..][..n * n].iter().map(|&x| x.into()).collect();
        let [values, alone] = [&both[0], &alone[0]].map(|all| &all[matrix * n..][..n]);
        let found = errors(&a, values, &both[1][matrix * n * n..][..n * n]);
        ensure!(found.are_within_bound(n), "matrix {matrix} has {found:.1?}, beyond {:.0}", bound(n));
        let is_right =
            if n <= MOST_MEASURED { value_error(&a, alone) <= bound(n) } else { agree(alone, values) };
        ensure!(is_right, "the eigenvalues alone of matrix {matrix} are wrong");
    }
    Ok(())
}

fn solves_by<T: Real>(target: &dyn Target, candidate: &str) -> Checked {
    const N: usize = 43;
    let (a, way) = (
        rounded::<T>(Kind::Gram.matrix::<T>(N, 1)),
        Way { candidate: Some(candidate.into()), ..Way::default() },
    );
    let outputs = target.perform(
        DenseOperation::Eigh(Eigh::new([1, N, N]).with_element(T::TYPE)),
        &way,
        &[cast_slice(&a)],
    )?;
    let [values, vectors] = [0, 1].map(|index| pod_collect_to_vec::<_, T>(&outputs[index]));
    let found = errors(&a.into_iter().map(T::into).collect::<Vec<_>>(), &values, &vectors);
    ensure!(found.are_within_bound(N), "it has {found:.1?}, beyond {:.0}", bound(N));
    Ok(())
}

/// Whether `found` ascend, and are within the bound of `expected`.
fn agree<T: Real>(found: &[T], expected: &[T]) -> bool {
    let [found, expected] = [found, expected].map(|all| all.iter().map(|&x| x.into()).collect::<Vec<f64>>());
    let norm = expected.iter().fold(0.0, |norm, x| x.abs().max(norm));
    let margin = bound(expected.len()) * epsilon::<T>() * norm;
    found.is_sorted() && found.iter().zip(expected).all(|(x, y)| (x - y).abs() <= margin)
}

/// Either triangle gives the same bits, with NaN in the other and in the gaps, and so do column-major vectors.
fn reads_any_layout<T: Real>(target: &dyn Target, n: usize) -> Checked {
    let shape = Shape::new(2, n, n);
    let a: Vec<T> = rounded((0..2).flat_map(|seed| Kind::Dense.matrix::<T>(n, seed)));
    let expected = run(target, Eigh::new(shape), &a)?;
    let places = || (0..2).flat_map(|matrix| (0..n * n).map(move |at| (matrix, at / n, at % n)));
    let spaced = Strides { matrix: 3 * n * n + 1, row: 2, column: 2 * n + 1 };
    for (triangle, strides) in [(Triangle::Upper, Strides::row_major(shape)), (Triangle::Lower, spaced)] {
        let mut stored = vec![T::nearest(f64::NAN); strides.span(shape)];
        for ((matrix, i, j), &x) in places().zip(&a) {
            if i == j || (i < j) == (triangle == Triangle::Upper) {
                stored[strides.index(matrix, i, j)] = x;
            }
        }
        let eigh = Eigh::new(Matrices { shape, strides }).with_triangle(triangle).column_major();
        let found = run(target, eigh, &stored)?;
        let by_rows: Vec<_> = places().map(|(matrix, i, j)| found[1][(matrix * n + j) * n + i]).collect();
        expect_same_bits("the eigenvalues", &found[0], &expected[0])?;
        expect_same_bits("the eigenvectors", &by_rows, &expected[1])?;
    }
    Ok(())
}

fn keeps_nan_apart<T: Real>(target: &dyn Target, n: usize) -> Checked {
    let clean: Vec<T> = rounded((0..4).flat_map(|seed| Kind::Dense.matrix::<T>(n, seed)));
    let mut spoilt = clean.clone();
    spoilt[(n - 1) * n] = T::nearest(f64::NAN);
    spoilt[3 * n * n - 1] = T::nearest(f64::NEG_INFINITY);
    for eigh in [Eigh::new([4, n, n]), Eigh::new([4, n, n]).values_only()] {
        for (found, expected) in run(target, eigh, &spoilt)?.iter().zip(run(target, eigh, &clean)?) {
            let each = found.len() / 4;
            for (matrix, (found, expected)) in found.chunks(each).zip(expected.chunks(each)).enumerate() {
                if matrix % 2 == 0 {
                    ensure!(
                        found.iter().all(|&x| x.into().is_nan()),
                        "matrix {matrix} has a result that is not NaN"
                    );
                } else {
                    expect_same_bits("a finite matrix's result", found, expected)?;
                }
            }
        }
    }
    Ok(())
}

/// A diagonal matrix's are exact, and the second difference's are 4 sin^2(k pi / (2 n + 2)).
fn has_known_values<T: Real>(target: &dyn Target) -> Checked {
    const N: usize = 45;
    let diagonal = |i: usize| (7 * i % N) as f64 - 20.0;
    let a = (0..N * N).map(|at| if at / N == at % N { diagonal(at % N) } else { 0.0 });
    let a: Vec<T> = rounded(a.chain(Kind::Laplacian.matrix::<T>(N, 0)));
    let integers: Vec<T> = rounded((0..N).map(|i| i as f64 - 20.0));
    let angle = std::f64::consts::PI / (2 * N + 2) as f64;
    let waves: Vec<T> = rounded((1..=N).map(|k| 4.0 * (k as f64 * angle).sin().powi(2)));
    for eigh in [Eigh::new([2, N, N]), Eigh::new([2, N, N]).values_only()] {
        let found = &run(target, eigh, &a)?[0];
        let exact = found[..N].iter().zip(&integers).all(|(&x, &y)| x.into() == y.into());
        ensure!(exact, "a diagonal matrix's eigenvalues are not its entries");
        ensure!(agree(&found[N..], &waves), "the second difference's eigenvalues are wrong");
    }
    Ok(())
}

/// A narrow input gives what its values give as f32.
fn widens(target: &dyn Target, element: ElementType) -> Checked {
    let a: Vec<_> = Kind::Dense.matrix::<f32>(9, 0).into_iter().map(|x| (8.0 * x).round()).collect();
    let (eigh, bytes) = (Eigh::new([1, 9, 9]), encode(&a, element));
    let found =
        target.perform(DenseOperation::Eigh(eigh.with_element(element)), &Way::default(), &[&bytes])?;
    let expected = run::<f32>(target, eigh, &rounded(a))?;
    expect_same("the results", &found.concat(), cast_slice(&expected.concat()))
}
