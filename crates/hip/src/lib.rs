//! Kernwright's backend for AMD GPUs, on ROCm 6 and 7.
//!
//! **It has not been run on an AMD GPU.** It is tested against a stand-in for the runtime, which executes
//! the real kernel sources on the CPU. The kernels that use matrix cores stay locked until
//! `kernwright verify` has passed them on your device.
//!
//! The runtime is loaded when a device is opened, and a missing one is an
//! [`Error::NoDevice`](gpu_core::Error::NoDevice) that says how to get it. Kernels are compiled on first
//! use, by hipRTC or by a clang that knows the architecture, and kept on disk. A kernel of your own, as text or
//! as a code object, is trusted as a library that you link is: nothing checks what it touches.
//!
//! There are three layers: the raw calls (`sys`), the same with checked results (`calls`), and types that
//! own what those make (`owned`).
//!
//! Building needs no ROCm. The `hip-sys` feature checks the raw calls against that crate's declarations, and changes
//! nothing else. Its build script does insist on ROCm.
//!
//! ```no_run
//! let gpu = kernwright_hip::Hip::open(0)?;
//! let data = gpu_core::Buffer::from_slice(&gpu, &[1.0f32, 2.0])?;
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod backend;
mod calls;
mod compiler;
mod device;
mod hiprtc;
pub mod interop;
mod owned;
mod recording;
mod runtime;
mod sys;
mod types;

pub use backend::{Function, Stream};
#[doc(hidden)]
pub use compiler::Compiler;
pub use device::Hip;
pub use owned::Memory;
pub use recording::Recording;
pub use runtime::Runtime;
