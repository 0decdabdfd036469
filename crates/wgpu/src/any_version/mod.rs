//! The backend, which is compiled once for each version of wgpu. The module above says which.

mod adapters;
mod backend;
mod capabilities;
mod context;
mod device;
mod dispatch;
mod error;
mod lending;
mod pipeline;
mod uniforms;

pub use backend::Stream;
pub use context::Memory;
pub use device::Wgpu;
pub use lending::{backend, backend_from, buffer, features, raw, stream};
pub use pipeline::Pipeline;
pub use uniforms::Recording;

use super::{COMPILER, UNKNOWN_DIRECTIVES, wgpu};
