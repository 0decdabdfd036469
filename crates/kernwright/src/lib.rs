//! Fast, accurate GPU kernels: batched Householder QR and symmetric eigendecomposition, and 4-bit (MXFP4 and NVFP4)
//! quantisation and multiplication.
//!
//! There are three levels, from least work to most control:
//!
//! 1. One call on host data, with the device chosen for you: [`qr()`], [`geqrf`], [`lstsq`], [`eigh()`],
//!    [`quantize`], [`dequantize`] and [`matmul`]. The same methods on a [`Device`] run where you say.
//! 2. A prepared operation on device buffers, generic over [`Backend`]: [`qr::Geqrf`], [`qr::Prepared`],
//!    [`mxfp4::Matmul`] and their kin.
//! 3. The same on your own streams and buffers, through each backend's `interop` module.
//!
//! ```
//! let factors = kernwright::geqrf(&[3.0f32, 1.0, 4.0, 2.0], [1, 2, 2])?;
//! assert_eq!(factors.h, [-5.0, -2.2, 0.5, 0.4]);
//! assert_eq!(factors.tau, [1.6, 0.0]);
//! # Ok::<(), kernwright::Error>(())
//! ```
//!
//! The choice of device is reported through the `log` crate.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cuda`, `wgpu` | Those backends. They are on by default |
//! | `hip` | AMD's backend |
//! | `wgpu-30` | `wgpu::interop::wgpu_30`, for a program that lends a device of that version |
//! | `pinned-cudarc` | Bindings that do not depend on the `nvcc` on the path |
//! | `tensor-io` | `tensor_io`, which reads checkpoints and tensor files |
//! | `ndarray`, `nalgebra`, `faer` | Conversions between their matrices and a [`Batch`] |

mod batch;
mod device;
mod eigen;
mod experts;
mod factoring;
#[doc(hidden)]
pub mod lists;
mod operations;
mod quantized;

pub use batch::Batch;
pub use device::{BackendChoice, Device, Task};
pub use eigen::{eigh, eigvalsh};
pub use factoring::{geqrf, lstsq, qr};
pub use gpu_core::{self, Backend, Buffer, Error, Result, View};
#[cfg(feature = "cuda")]
pub use kernwright_cuda as cuda;
pub use kernwright_dense as dense;
pub use kernwright_eigh as eigh;
#[cfg(feature = "hip")]
pub use kernwright_hip as hip;
pub use kernwright_mxfp4 as mxfp4;
pub use kernwright_qr as qr;
#[cfg(feature = "tensor-io")]
pub use kernwright_tensor_io as tensor_io;
pub use kernwright_tuning as tuning;
#[cfg(feature = "wgpu")]
pub use kernwright_wgpu as wgpu;
pub use quantized::{dequantize, matmul, quantize, quantize_to};
