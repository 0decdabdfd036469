//! Symmetric eigenproblems.

mod cases;
pub mod inputs;
pub mod measure;

pub(crate) use cases::cases;
