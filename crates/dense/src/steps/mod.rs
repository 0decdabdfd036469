//! The steps that every factorisation needs, each with its kernel, its launches and its form for the host.

mod copy;
mod triangle;
mod triangle_host;

pub use copy::{Fill, Marking};
use gpu_core::declare::{Declaration, Specialise};
pub use triangle::{EstimateCondition, Norm, Solve};

/// Every kernel of this crate.
pub const KERNELS: &[&Declaration] = &[copy::CopyKernel::DECLARATION, triangle::TriangleKernel::DECLARATION];
