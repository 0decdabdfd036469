//! The steps of the eigensolver, each with its kernels and its launches.

mod bisect;
mod finish;
mod leaves;
mod merge;
mod panel;
mod tail;
mod tridiagonalise;

pub(crate) use bisect::Bisect;
pub(crate) use finish::Finish;
use gpu_core::declare::{Declaration, Specialise};
use kernwright_dense::algorithm::Wave;
use kernwright_dense::kernels::has_tensor_cores;
pub(crate) use leaves::{Leaves, MOST_LEAF};
pub(crate) use merge::divide_and_conquer;
pub(crate) use tridiagonalise::{Reduced, tridiagonalise};

/// Every kernel of this crate.
pub const KERNELS: &[&Declaration] = &[
    bisect::BisectKernel::DECLARATION,
    finish::FinishKernel::DECLARATION,
    leaves::LeavesKernel::DECLARATION,
    merge::DeflateKernel::DECLARATION,
    merge::SecularKernel::DECLARATION,
    merge::WeightsKernel::DECLARATION,
    merge::VectorsKernel::DECLARATION,
    panel::SymvKernel::DECLARATION,
    panel::ReflectKernel::DECLARATION,
    tail::TailKernel::DECLARATION,
];

/// Whether the device has NVIDIA's approximate reciprocals for this type.
fn approximates(wave: &Wave<'_>) -> bool {
    !wave.is_double() && has_tensor_cores(wave.caps)
}
