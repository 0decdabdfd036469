//! Blocked Householder QR of one column-major matrix, and products with its Q.

use gpu_core::interrupt;
use kernwright_dense::host::LEAST_SHARED;
use kernwright_dense::host::vector::{add_scaled, dot, scale, unit_exponent};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, s};
use rayon::prelude::*;

/// The reflectors of a block. A panel is halved until it has no more columns than a leaf.
const PANEL: usize = 64;
const LEAF: usize = 8;
/// Matrices with no more entries than this gain nothing from blocks.
const SMALL: usize = 4096;
/// The columns that one thread updates at a time, and the rows that it takes of a tall matrix.
const TASK_COLUMNS: usize = 128;
const TASK_ROWS: usize = 1 << 13;
/// Below this, a sum of squares may have lost accuracy to underflow.
const TINY_SQUARES: f64 = 1e-250;

/// Factors `a`, whose columns have so many `rows`.
pub(super) fn factor(a: &mut [f64], rows: usize, tau: &mut [f64]) {
    let to_unit = |column: &mut [f64]| {
        let exponent = unit_exponent(column);
        scale(column, exponent);
        exponent
    };
    let exponents: Vec<_> = if a.len() >= LEAST_SHARED {
        a.par_chunks_mut(rows).map(to_unit).collect()
    } else {
        a.chunks_mut(rows).map(to_unit).collect()
    };
    factor_from(a, rows, 0, tau, if a.len() <= SMALL { 1 } else { PANEL });
    for (j, (column, exponent)) in a.chunks_mut(rows).zip(exponents).enumerate() {
        scale(&mut column[..rows.min(j + 1)], -exponent);
    }
}

/// Factors the rows from `top` down, `width` columns at a time.
fn factor_from(mut a: &mut [f64], rows: usize, top: usize, tau: &mut [f64], width: usize) {
    for (index, tau) in tau.chunks_mut(width).enumerate().take_while(|_| interrupt::check().is_ok()) {
        let ((panel, rest), top) = (a.split_at_mut(tau.len() * rows), top + index * width);
        if width == 1 {
            tau[0] = make_reflector(&mut panel[top..]);
            reflect(&panel[top..], tau[0], rest, rows);
        } else {
            factor_from(panel, rows, top, tau, if width > LEAF { width / 2 } else { 1 });
            apply_block(panel, rows, top, tau, rest, true);
        }
        a = rest;
    }
}

/// Turns `x` into beta and v, and returns tau.
fn make_reflector(x: &mut [f64]) -> f64 {
    let (mut squares, mut exponent) = (dot(&x[1..], &x[1..]), 0);
    if squares < TINY_SQUARES {
        if x[1..].iter().all(|&x| x == 0.0) {
            return 0.0;
        }
        exponent = unit_exponent(x);
        scale(x, exponent);
        squares = dot(&x[1..], &x[1..]);
    }
    let (alpha, norm) = (x[0], (x[0] * x[0] + squares).sqrt().copysign(x[0]));
    let inverse = (alpha + norm).recip();
    x.iter_mut().for_each(|x| *x *= inverse);
    x[0] = -norm;
    scale(&mut x[..1], -exponent);
    (norm + alpha) / norm
}

/// Reflects the last rows of each column of `c`. The first entry of `v` stands for 1.
fn reflect(v: &[f64], tau: f64, c: &mut [f64], rows: usize) {
    let is_shared = c.len() >= LEAST_SHARED && c.len() > rows;
    let one = |column: &mut [f64]| {
        let (top, below) = column[rows - v.len()..].split_at_mut(1);
        let weight = -tau * (top[0] + dot(&v[1..], below));
        top[0] += weight;
        add_scaled(below, weight, &v[1..]);
    };
    if is_shared {
        c.par_chunks_exact_mut(rows).for_each(one)
    } else {
        c.chunks_exact_mut(rows).for_each(one)
    }
}

/// C becomes Q C or Q^T C. If it is the `identity`, the columns that a reflector cannot change are passed over.
pub(super) fn apply(h: &[f64], rows: usize, tau: &[f64], c: &mut [f64], transposed: bool, identity: bool) {
    let width = if c.len() <= SMALL.max(4 * rows) { 1 } else { PANEL };
    let count = tau.len().div_ceil(width);
    for step in (0..count).take_while(|_| interrupt::check().is_ok()) {
        let top = width * if transposed { step } else { count - 1 - step };
        let (tau, skipped) =
            (&tau[top..tau.len().min(top + width)], if identity { c.len().min(top * rows) } else { 0 });
        let panel = &h[top * rows..][..tau.len() * rows];
        match width {
            1 => reflect(&panel[top..], tau[0], &mut c[skipped..], rows),
            _ => apply_block(panel, rows, top, tau, &mut c[skipped..], transposed),
        }
    }
}

/// x^T y. Tall operands are halved, so that the error grows only with the logarithm of their height.
fn inner(x: ArrayView2<'_, f64>, y: ArrayView2<'_, f64>) -> Array2<f64> {
    if x.nrows() <= TASK_ROWS {
        return x.t().dot(&y);
    }
    let ((x_top, x_bottom), (y_top, y_bottom)) =
        (x.split_at(Axis(0), x.nrows() / 2), y.split_at(Axis(0), x.nrows() / 2));
    let (top, bottom) = rayon::join(|| inner(x_top, y_top), || inner(x_bottom, y_bottom));
    top + bottom
}

/// Applies the reflectors of `panel`, which start at row `top`, as I - V T V^T or its transpose.
fn apply_block(panel: &[f64], rows: usize, top: usize, tau: &[f64], c: &mut [f64], transposed: bool) {
    if c.is_empty() {
        return;
    }
    let count = tau.len();
    let panel = ArrayView2::from_shape((rows, count).f(), panel).expect("the columns are whole");
    // Only the top of V differs from what is stored.
    let (head, tail) = (panel.slice(s![top..top + count, ..]), panel.slice(s![top + count.., ..]));
    let head =
        Array2::from_shape_fn((count, count), |(i, j)| if i > j { head[(i, j)] } else { f64::from(i == j) });
    let (gram, mut t) = (inner(tail, tail) + head.t().dot(&head), Array2::zeros((count, count)));
    for (j, &tau) in tau.iter().enumerate() {
        let column = t.slice(s![..j, ..j]).dot(&gram.slice(s![j, ..j])) * -tau;
        t.slice_mut(s![..j, j]).assign(&column);
        t[(j, j)] = tau;
    }
    let t = if transposed { t.t() } else { t.view() };
    c.par_chunks_mut(TASK_COLUMNS * rows).for_each(|c| {
        let c = ArrayViewMut2::from_shape((rows, c.len() / rows).f(), c).expect("the columns are whole");
        let (mut upper, mut lower) = c.slice_move(s![top.., ..]).split_at(Axis(0), count);
        let y = t.dot(&(inner(tail, lower.view()) + head.t().dot(&upper)));
        general_mat_mul(-1.0, &head, &y, 1.0, &mut upper);
        let pieces: Vec<_> = tail
            .axis_chunks_iter(Axis(0), TASK_ROWS)
            .zip(lower.axis_chunks_iter_mut(Axis(0), TASK_ROWS))
            .collect();
        pieces.into_par_iter().for_each(|(v, mut c)| general_mat_mul(-1.0, &v, &y, 1.0, &mut c));
    });
}
