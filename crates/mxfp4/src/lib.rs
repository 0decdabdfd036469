//! 4-bit quantisation and matrix multiplication, in MXFP4 and NVFP4.
//!
//! An MXFP4 matrix stores each run of 32 elements of a row, a *block*, as 32 four-bit E2M1 codes and
//! one E8M0 scale byte. Bit 3 of a code is its sign, and the other three mean 0, 0.5, 1, 1.5, 2, 3, 4
//! or 6. Scale byte s means 2^(s - 127), and 255 is NaN. An element is its code's value times the scale.
//! NVFP4 has the same codes under finer scales: see [`Encoding`].
//!
//! [`Quantize`], [`Dequantize`], [`Convert`] and [`Matmul`] are prepared for a device and run on its
//! buffers. The functions [`quantize`], [`dequantize`] and [`matmul()`] take host data there and back,
//! and [`host`] does the same work on the CPU. [`experts`] has grouped multiplications, epilogues and routed layers.
//!
//! ```
//! use kernwright_mxfp4::{Activations, ScaleRule, bf16, host};
//!
//! let weights = host::quantize(&[0.5f32; 3 * 64], 3, 64, ScaleRule::Even)?;
//! let c = host::matmul(&[bf16::ONE; 64], 1, &weights, Activations::default())?;
//! assert_eq!(c, [bf16::from_f32(32.0); 3]);
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod activations;
mod codec;
mod cooperative;
mod e2m1;
mod element;
mod encoding;
pub mod experts;
mod format;
mod fp8;
mod fp8_rows;
pub mod host;
mod kernels;
mod ladder;
mod matmul;
mod matrix;
mod memory;
mod mfma_block;
mod mxfp4;
mod nvfp4;
mod options;
mod portable;
mod rounding;
mod transfer;
mod trial;

pub use activations::Activations;
pub use codec::{Convert, Dequantize, Quantize};
pub use element::{Element, ScaleRule};
pub use encoding::{Encoding, Quantizer, TensorScale};
pub use format::{BLOCK, Format, Layout};
pub use gpu_core;
pub use half::{bf16, f16};
pub use matmul::{Candidate, Matmul, Problem, Tuning};
#[doc(hidden)]
pub use matmul::{Rates, candidates, estimate, plan};
pub use matrix::{DeviceMatrix, Matrix, MatrixView};
pub use options::Options;
pub use transfer::{dequantize, matmul, quantize, quantize_to};
#[doc(hidden)]
pub use trial::cold_copies;

/// The declaration of every kernel.
#[doc(hidden)]
pub fn kernels() -> Vec<&'static gpu_core::declare::Declaration> {
    let mut all = [matmul::kernels(), experts::kernels(), &codec::launches::TENSOR_SCALE_KERNELS].concat();
    all.sort_by_key(|kernel| (kernel.entry, kernel.sources[0].path()));
    all.dedup_by(|a, b| std::ptr::eq(*a, *b));
    all
}
