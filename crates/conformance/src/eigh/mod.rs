//! Symmetric eigenproblems.

mod cases;
mod inputs;
pub mod measure;

pub(crate) use cases::cases;
