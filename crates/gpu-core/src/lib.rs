//! The contract between Kernwright's algorithms and its GPU backends.
//!
//! An algorithm never calls a driver, and a backend never knows an algorithm. They meet in plain
//! data:
//!
//! 1. A [`Backend`] describes its device as [`Capabilities`].
//! 2. A planner, which is a pure function, turns a problem and those capabilities into a [`Plan`]:
//!    the kernels to compile, the launches with their dependencies, and the buffers they need.
//! 3. [`Program::prepare`] compiles the plan.
//! 4. [`Program::run`] checks the caller's [`View`]s against the plan, once and above every
//!    backend, and queues the launches. It compiles nothing and never waits.
//!
//! [`Launch`] documents how arguments reach a kernel. This runs one of your own on any backend that takes WGSL:
//!
//! ```
//! use gpu_core::{ArtifactFormat, Backend, Buffer, Kernel, Plan, Program, Result};
//!
//! const DOUBLE: &str = "
//!     @group(0) @binding(0) var<uniform> start: u32;
//!     @group(0) @binding(1) var<storage, read_write> data: array<f32>;
//!     @compute @workgroup_size(64)
//!     fn double(@builtin(local_invocation_index) i: u32) { data[start / 4 + i] *= 2; }";
//!
//! fn doubled<B: Backend>(gpu: &B, values: &[f32; 64]) -> Result<Vec<f32>> {
//!     let (buffer, mut plan) = (Buffer::from_slice(gpu, values)?, Plan::default());
//!     let data = plan.output("data", buffer.bytes(), 4).region(0, buffer.bytes());
//!     plan.launch(Kernel::from_text(ArtifactFormat::Wgsl, "double", &[DOUBLE]), [1, 1, 1], 64).regions([data]);
//!     Program::prepare(gpu, plan)?.run(&mut gpu.stream(), &[buffer.view()])?;
//!     buffer.to_vec()
//! }
//! ```

mod backend;
mod buffer;
mod cache;
mod capabilities;
#[doc(hidden)]
pub mod debug;
#[doc(hidden)]
pub mod declare;
mod error;
mod extent;
mod host_type;
#[doc(hidden)]
pub mod interrupt;
mod kernel;
mod library;
mod plan;
pub mod profiles;
mod program;
mod scratch;
#[doc(hidden)]
pub mod sharing;
mod windows;

#[doc(hidden)]
pub use backend::copy_through_host;
pub use backend::{Backend, Job, Work};
pub use buffer::{Buffer, Placement, View};
pub use cache::{KernelCache, cache_dir};
pub use capabilities::{
    ArtifactFormat, BackendKind, Capabilities, ElementType, Family, Features, Identity, Limits, MatrixUnit,
    ResidentClusters, Subgroups,
};
pub use error::{Error, Result};
#[doc(hidden)]
pub use extent::Extent;
pub use kernel::Kernel;
#[doc(hidden)]
pub use library::library_path;
pub use plan::{Launch, Plan, Region, Slot, SlotId, TensorMap, pieces};
pub use program::Program;
#[doc(hidden)]
pub use scratch::Scratch;
pub use windows::window_binding;
