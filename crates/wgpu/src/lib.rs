//! Kernwright's backend for Vulkan, Metal and DX12 devices, through wgpu.
//!
//! It takes kernels in WGSL. A run is recorded into a command encoder: the backend's own, which it
//! submits at once, or the caller's (see [`interop`]). On the caller's device it reports only the
//! features and limits that they enabled.
//!
//! ```no_run
//! let gpu = kernwright_wgpu::Wgpu::open(0)?;
//! let data = gpu_core::Buffer::from_slice(&gpu, &[1.0f32, 2.0])?;
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod adapters;
mod backend;
mod capabilities;
mod context;
mod device;
mod dispatch;
mod error;
pub mod interop;
mod pipeline;
mod uniforms;

pub use backend::Stream;
pub use context::Memory;
pub use device::Wgpu;
pub use pipeline::Pipeline;
pub use uniforms::Recording;
