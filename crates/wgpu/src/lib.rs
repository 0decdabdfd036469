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

#![allow(clippy::duplicate_mod, reason = "one source serves each version of wgpu")]

pub mod interop;

#[path = "."]
mod version_31 {
    use ::wgpu;

    const COMPILER: &str = "naga 31";
    /// Those that kernels have, but this version refuses and does not need.
    const UNKNOWN_DIRECTIVES: &[&str] = &[];

    pub(crate) mod any_version;
}

#[cfg(feature = "wgpu-30")]
#[path = "."]
mod version_30 {
    use wgpu_30 as wgpu;

    const COMPILER: &str = "naga 30";
    const UNKNOWN_DIRECTIVES: &[&str] = &["enable wgpu_f64;"];

    pub(crate) mod any_version;
}

pub use version_31::any_version::{Memory, Pipeline, Recording, Stream, Wgpu};
