//! Kernwright's backend for NVIDIA GPUs of compute capability 8.0 and later.
//!
//! Building needs no CUDA toolkit. The driver and NVRTC are loaded when a device is opened, and a
//! missing one is an [`Error::NoDevice`](gpu_core::Error::NoDevice) that says how to get it.
//! Kernels are compiled to machine code on first use and kept on disk. A kernel of your own, as
//! text or as machine code, is trusted as a library that you link is: nothing checks what it touches.
//!
//! A plan of several launches is recorded as a graph, whose kernels read their addresses from an
//! argument block; short plans are launched directly. Under the caller's own capture, a plan's
//! launches join the caller's graph.
//!
//! ```no_run
//! let gpu = kernwright_cuda::Cuda::open(0)?;
//! let data = gpu_core::Buffer::from_slice(&gpu, &[1.0f32, 2.0])?;
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod backend;
mod block;
mod capture;
mod clusters;
mod context;
mod device;
mod driver;
mod graph;
pub mod interop;
mod late;
mod launch;
mod loader;
mod module;
mod nodes;
mod nvrtc;
mod search;

pub use backend::{Memory, Stream};
pub use device::Cuda;
pub use graph::Recording;
pub use module::Function;
#[doc(hidden)]
pub use nvrtc::{Listing, Nvrtc};
