//! Mixtures of experts: a multiplication whose rows go to different weights, and a whole routed layer.
//!
//! The weights are a stack, [`Format::with_experts`](crate::Format::with_experts). Routing stays on the device, so a run
//! never waits.

mod bands;
mod candidates;
mod cooperative;
mod epilogue;
mod fp8;
mod gemv;
pub(crate) mod host;
mod mfma;
mod mma_sync;
mod paired;
mod planner;
mod portable;
mod prepared;
mod problem;
mod slices;
mod sorted;
mod tcgen05;
mod transfer;
mod trial;
mod tuning;
mod wgmma;

pub use candidates::Candidate;
pub(crate) use candidates::kernels;
pub use epilogue::{Epilogue, MOST_EXPERTS, Projection, SwiGlu};
pub use prepared::{Grouped, Layer};
pub use problem::{GroupedProblem, LayerProblem, Routed};
pub use transfer::{grouped, layer};
pub use tuning::Tuning;
