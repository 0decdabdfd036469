//! The QR routines, from their arguments as Python spells them.

use kernwright::Result;
use kernwright::qr::{Fit, Geqrf, Mode, Options, Problem, Product, Routine};
use pyo3::prelude::*;

use crate::dense::{Batch, Dense};
use crate::error::exception;
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::settings;

fn options(accuracy: &str, reproducible: bool) -> Result<Options> {
    Ok(Options::default().with_accuracy(accuracy.parse()?).with_reproducible(reproducible))
}

/// `routine` on inputs of the type of `a`.
fn dense(routine: Routine, a: &Batch, options: Result<Options>) -> PyResult<Dense> {
    let routine = routine.with_element(a.element().map_err(exception)?);
    Ok(Dense::new(routine, options.map_err(exception)?))
}

#[pyfunction]
pub(crate) fn geqrf(a: Batch, accuracy: &str, reproducible: bool) -> PyResult<Dense> {
    dense(Routine::geqrf(a.matrices()), &a, options(accuracy, reproducible))
}

#[pyfunction]
pub(crate) fn qr(
    a: Batch,
    mode: &str,
    nonnegative: bool,
    accuracy: &str,
    reproducible: bool,
) -> PyResult<Dense> {
    let modes = [("reduced", Mode::Reduced), ("complete", Mode::Complete), ("r", Mode::R)];
    let mode = settings::named("mode", mode, &modes).map_err(exception)?;
    let form = if nonnegative { mode.nonnegative() } else { mode.into() };
    dense(Routine::qr(a.matrices(), form), &a, options(accuracy, reproducible))
}

#[pyfunction]
pub(crate) fn orgqr(a: Batch, tau: Batch) -> PyResult<Dense> {
    let (h, reflectors) = (a.matrices(), tau.matrices().shape.columns);
    dense(Routine::orgqr(h, reflectors, h.shape.reflectors()), &a, Ok(Options::default()))
}

#[pyfunction]
pub(crate) fn ormqr(a: Batch, tau: Batch, other: Batch, left: bool, transpose: bool) -> PyResult<Dense> {
    let product = match (left, transpose) {
        (true, false) => Product::QC,
        (true, true) => Product::QtC,
        (false, false) => Product::CQ,
        (false, true) => Product::CQt,
    };
    let routine = Routine::ormqr(a.matrices(), tau.matrices().shape.columns, other.matrices(), product);
    dense(routine, &a, Ok(Options::default()))
}

#[pyfunction]
pub(crate) fn lstsq(
    a: Batch,
    b: Batch,
    ridge: f64,
    rcond: Option<f64>,
    reproducible: bool,
) -> PyResult<Dense> {
    let fit = Fit::default().with_ridge(ridge);
    let fit = rcond.map_or(fit, |rcond| fit.with_rcond(rcond));
    let options = Options::default().with_reproducible(reproducible);
    dense(Routine::lstsq(a.matrices(), b.matrices(), fit), &a, Ok(options))
}

/// The plan of [`geqrf`] in f32, with less work for each call.
#[pyfunction]
pub(crate) fn plan_geqrf(
    py: Python<'_>,
    gpu: Gpu,
    a: Batch,
    accuracy: &str,
    reproducible: bool,
) -> PyResult<Plan> {
    let problem = Problem::new(a.matrices().shape).with_input(a.matrices().strides);
    prepare!(py, gpu, |backend| {
        let qr =
            Geqrf::prepare(backend, problem, &options(accuracy, reproducible)?.with_tuner(gpu.tuner()?))?;
        Plan::new((backend, &gpu), Takes::Strides, qr.scratch_bytes(), move |stream, [a, h, tau], scratch| {
            qr.run(stream, a, h, tau, scratch)
        })
    })
}
