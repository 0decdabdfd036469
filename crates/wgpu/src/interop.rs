//! Zero-copy use of the caller's own device, buffers and encoders.

/// For programs that use wgpu 31.
pub mod wgpu_31 {
    pub use wgpu;

    pub use crate::version_31::any_version::{backend, backend_from, buffer, features, raw, stream};
}

/// For programs that use wgpu 30, with the `wgpu-30` feature. Its backend is a type of its own, which every algorithm takes.
#[cfg(feature = "wgpu-30")]
pub mod wgpu_30 {
    pub use ::wgpu_30 as wgpu;

    pub use crate::version_30::any_version::{
        Memory, Pipeline, Recording, Stream, Wgpu, backend, backend_from, buffer, features, raw, stream,
    };
}
