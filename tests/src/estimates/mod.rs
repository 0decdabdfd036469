//! Measures the MXFP4 candidates on a GPU, and fits the rates of their estimates to what was measured.
//!
//! `tests/measurements` has a file for each architecture. `cargo xtask measure` makes one, and `cargo xtask refit` writes
//! the rates that they give to `crates/mxfp4/src/matmul/rates.tsv`.

mod fit;
mod measure;
mod measurements;

pub use fit::{Quality, fit, quality, rewritten};
pub use measure::measure;
pub use measurements::Measurements;
