//! Inputs, checks and cases for QR.

mod cases;
mod complex;
mod complex_measure;
mod explicit;
mod fast;
mod inputs;
mod known;
mod lstsq;
mod measure;
mod pivoted;
mod routines;
mod rows;

pub use complex_measure::{measure_any, measure_any_explicit};
pub use explicit::measure_explicit;
pub use inputs::{Profile, matrices};
pub use measure::{Errors, measure, measure_sample};

pub(crate) fn cases(suite: &mut crate::suite::Suite<'_>, target: &dyn crate::target::Target) {
    known::cases(suite, target);
    cases::cases(suite, target);
    fast::cases(suite, target);
    routines::cases(suite, target);
    rows::cases(suite, target);
    lstsq::cases(suite, target);
    pivoted::cases(suite, target);
    complex::cases(suite, target);
}
