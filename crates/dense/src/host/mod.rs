//! Runs an operation on the CPU, on all cores.
//!
//! It is done in f64, and rounded once at the end. The result does not depend on the number of threads.

pub(crate) mod memory;
mod perform;
mod transfer;
#[doc(hidden)]
pub mod vector;

#[doc(hidden)]
pub use memory::{Memory, each_entry};
pub use perform::perform;
#[doc(hidden)]
pub use transfer::LEAST_SHARED;
