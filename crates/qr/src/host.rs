//! The factorisation on the CPU, on all cores.
//!
//! It works in f64, in which no f32 input can overflow, and rounds once at the end. The result does
//! not depend on the number of threads.

use gpu_core::{Result, require};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, s};
use rayon::prelude::*;

use crate::{Factors, Problem, Shape};

const PANEL: usize = 32;
/// The columns that one thread updates at a time.
const TASK_COLUMNS: usize = 128;
/// The entries that are factored before any is written back.
const WAVE_ENTRIES: usize = 1 << 22;
/// Below this sum of squares, what lies under the diagonal is far beneath the least f32 and counts as zero.
const NEGLIGIBLE_SQUARES: f64 = 1e-250;

/// Factors the row-major matrices `a`.
pub fn factor(a: &[f32], shape: Shape) -> Result<Factors> {
    let mut factors = Factors::start(a, shape)?;
    geqrf(&Problem::new(shape).in_place(), None, &mut factors.h, &mut factors.tau)?;
    Ok(factors)
}

/// Factors `a` into `h` and `tau`. In place, `a` is `None` and `h` holds the input.
pub fn geqrf(problem: &Problem, a: Option<&[f32]>, h: &mut [f32], tau: &mut [f32]) -> Result<()> {
    problem.check()?;
    require!(a.is_some() == problem.output.is_some(), "`a` must be given unless the problem is in place");
    let (shape, input, output) = (problem.shape, problem.input, problem.h_strides());
    let reflectors = shape.reflectors();
    let sizes = [
        ("a", a.unwrap_or(h).len(), input.span(shape)),
        ("h", h.len(), output.span(shape)),
        ("tau", tau.len(), shape.batch * reflectors),
    ];
    for (name, given, needed) in sizes {
        require!(given >= needed, "`{name}` needs {needed} elements but has {given}");
    }
    if shape.is_empty() {
        return Ok(());
    }
    let wave = (WAVE_ENTRIES / (shape.rows * shape.columns)).max(rayon::current_num_threads());
    for (index, taus) in tau[..shape.batch * reflectors].chunks_mut(wave * reflectors).enumerate() {
        let source = a.unwrap_or(h);
        let work = taus.par_chunks_mut(reflectors).enumerate().map(|(offset, tau)| {
            let matrix = index * wave + offset;
            let entry = |(row, column)| f64::from(source[input.index(matrix, row, column)]);
            let mut work = Array2::from_shape_fn((shape.rows, shape.columns).f(), entry);
            factor_blocked(work.view_mut(), tau);
            (matrix, work)
        });
        for (matrix, work) in work.collect::<Vec<_>>() {
            for ((column, row), &value) in work.t().indexed_iter() {
                h[output.index(matrix, row, column)] = value as f32;
            }
        }
    }
    Ok(())
}

/// Factors a column-major matrix.
fn factor_blocked(mut a: ArrayViewMut2<'_, f64>, tau: &mut [f32]) {
    for (index, tau) in tau.chunks_mut(PANEL).enumerate() {
        let first = index * PANEL;
        let (mut panel, mut rest) = a.slice_mut(s![first.., first..]).split_at(Axis(1), tau.len());
        let exact_tau = factor_panel(panel.view_mut());
        tau.iter_mut().zip(&exact_tau).for_each(|(to, &value)| *to = value as f32);
        if rest.is_empty() {
            return;
        }
        let (v, t) = block_reflector(panel.view(), &exact_tau);
        let tasks: Vec<_> = rest.axis_chunks_iter_mut(Axis(1), TASK_COLUMNS).collect();
        tasks.into_par_iter().for_each(|mut c| {
            let y = t.t().dot(&v.t().dot(&c));
            general_mat_mul(-1.0, &v, &y, 1.0, &mut c);
        });
    }
}

fn factor_panel(mut panel: ArrayViewMut2<'_, f64>) -> Vec<f64> {
    let count = panel.ncols();
    let reflect = |j: usize| {
        let (lead, mut rest) = panel.slice_mut(s![j.., j..]).split_at(Axis(1), 1);
        let mut v = lead.remove_axis(Axis(1));
        let (alpha, below) = (v[0], v.slice(s![1..]));
        let squares = below.dot(&below);
        if squares < NEGLIGIBLE_SQUARES {
            return 0.0;
        }
        let beta = -(alpha * alpha + squares).sqrt().copysign(alpha);
        let tau = (beta - alpha) / beta;
        v *= (alpha - beta).recip();
        v[0] = 1.0;
        for mut column in rest.columns_mut() {
            let weight = tau * v.dot(&column);
            column.scaled_add(-weight, &v);
        }
        v[0] = beta;
        tau
    };
    (0..count).map(reflect).collect()
}

/// V and T such that the panel's reflectors multiply to I - V T V^T.
fn block_reflector(panel: ArrayView2<'_, f64>, tau: &[f64]) -> (Array2<f64>, Array2<f64>) {
    let mut v = panel.to_owned();
    for j in 0..tau.len() {
        v.slice_mut(s![..j, j]).fill(0.0);
        v[(j, j)] = 1.0;
    }
    let gram = v.t().dot(&v);
    let mut t = Array2::zeros(gram.raw_dim());
    for (j, &tau) in tau.iter().enumerate() {
        let column = t.slice(s![..j, ..j]).dot(&gram.slice(s![j, ..j])) * -tau;
        t.slice_mut(s![..j, j]).assign(&column);
        t[(j, j)] = tau;
    }
    (v, t)
}
