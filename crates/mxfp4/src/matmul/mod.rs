//! C = A B^T, with A and C in bf16 or f16, B in 4 bits and sums in f32.
//!
//! Each family of kernels has a file, and a line in `candidates.rs`. docs/internals/mxfp4.md says how they work.

mod candidates;
mod cooperative;
mod direct;
pub(crate) mod fp4_operands;
pub(crate) mod fp8;
mod mfma;
pub(crate) mod mma_sync;
mod nvfp4_staging;
mod paired;
pub(crate) mod paired_pipeline;
pub(crate) mod pipeline;
mod planner;
mod portable;
mod prepared;
mod problem;
mod rates;
mod rungs;
mod staged;
mod tcgen05;
pub(crate) mod tiling;
mod tuning;
mod walk;
mod wgmma;
mod wgmma_estimate;
mod wgsl;
mod widened;
pub(crate) mod widening_pipeline;

pub(crate) use candidates::kernels;
pub use candidates::{Candidate, candidates, estimate, plan};
pub use prepared::Matmul;
pub use problem::Problem;
pub use rates::Rates;
pub use tuning::Tuning;
