//! The QR routines, from their arguments as Python spells them.

use kernwright::Result;
use kernwright::qr::{Fit, Form, Mode, Options, Product, Routine};
use pyo3::prelude::*;

use crate::dense::{Batch, Dense, Offered};
use crate::error::exception;
use crate::lend::Gpu;
use crate::settings;

impl Offered for Routine {
    fn column_major(self) -> Self {
        Routine::column_major(self)
    }

    fn options_on(options: Options, gpu: &Gpu) -> Result<Options> {
        Ok(options.with_tuner(gpu.tuner()?))
    }

    fn is_reproducible(options: &Options) -> bool {
        options.reproducible
    }
}

fn options(accuracy: &str, reproducible: bool) -> Result<Options> {
    Ok(Options::default().with_accuracy(accuracy.parse()?).with_reproducible(reproducible))
}

fn form(mode: &str, nonnegative: bool) -> PyResult<Form> {
    let modes = [("reduced", Mode::Reduced), ("complete", Mode::Complete), ("r", Mode::R)];
    let mode = settings::named("mode", mode, &modes).map_err(exception)?;
    Ok(if nonnegative { mode.nonnegative() } else { mode.into() })
}

fn fit(rcond: Option<f64>) -> Fit {
    rcond.map_or(Fit::default(), |rcond| Fit::default().with_rcond(rcond))
}

#[pyfunction]
pub(crate) fn geqrf(a: Batch, accuracy: &str, reproducible: bool) -> PyResult<Dense> {
    Dense::new(Routine::geqrf(a.matrices()), &a, options(accuracy, reproducible))
}

#[pyfunction]
pub(crate) fn qr(
    a: Batch,
    mode: &str,
    nonnegative: bool,
    accuracy: &str,
    reproducible: bool,
) -> PyResult<Dense> {
    Dense::new(Routine::qr(a.matrices(), form(mode, nonnegative)?), &a, options(accuracy, reproducible))
}

#[pyfunction]
pub(crate) fn orgqr(a: Batch, tau: Batch) -> PyResult<Dense> {
    let (h, reflectors) = (a.matrices(), tau.matrices().shape.columns);
    Dense::new(Routine::orgqr(h, reflectors, h.shape.reflectors()), &a, Ok(Options::default()))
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
    Dense::new(routine, &a, Ok(Options::default()))
}

#[pyfunction]
pub(crate) fn lstsq(
    a: Batch,
    b: Batch,
    has_ridges: bool,
    ridge: f64,
    rcond: Option<f64>,
    reproducible: bool,
) -> PyResult<Dense> {
    let fit = if has_ridges { fit(rcond).with_ridge_input() } else { fit(rcond).with_ridge(ridge) };
    Dense::new(Routine::lstsq(a.matrices(), b.matrices(), fit), &a, options("full", reproducible))
}

#[pyfunction]
pub(crate) fn pivoted_qr(
    a: Batch,
    mode: &str,
    nonnegative: bool,
    rcond: Option<f64>,
    reproducible: bool,
) -> PyResult<Dense> {
    let routine = Routine::pivoted_qr(a.matrices(), form(mode, nonnegative)?, rcond);
    Dense::new(routine, &a, options("full", reproducible))
}

#[pyfunction]
pub(crate) fn least_norm(a: Batch, b: Batch, rcond: Option<f64>, reproducible: bool) -> PyResult<Dense> {
    let routine = Routine::lstsq(a.matrices(), b.matrices(), fit(rcond).with_least_norm());
    Dense::new(routine, &a, options("full", reproducible))
}
