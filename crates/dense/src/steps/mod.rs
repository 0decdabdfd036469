//! The steps that every factorisation needs, each with its kernel, its launches and its form for the host.

mod complex_copy;
mod copy;
mod norm;
mod product;
mod product_kernels;
mod product_tiles;
mod solve;

pub use complex_copy::{ComplexFill, ComplexMarking, Diagonal};
pub use copy::{Fill, Marking};
use gpu_core::declare::{Declaration, Specialise};
pub use norm::Norm;
pub use product::{Masked, Update};
pub use product_kernels::Form;
pub use product_tiles::has_tcgen05;

/// Every kernel of this crate.
pub const KERNELS: &[&Declaration] = &[
    complex_copy::ComplexCopyKernel::DECLARATION,
    copy::CopyKernel::DECLARATION,
    norm::NormKernel::DECLARATION,
    product_kernels::ProductKernel::DECLARATION,
    product_kernels::WgmmaProductKernel::DECLARATION,
    product_kernels::Tcgen05ProductKernel::DECLARATION,
    product_kernels::ReduceKernel::DECLARATION,
    solve::SolveKernel::DECLARATION,
];
