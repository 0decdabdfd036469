//! Declares a kernel once, by name, for Rust, CUDA, HIP and WGSL.
//!
//! [`arguments!`](crate::arguments) declares what a launch passes, and `kernel!` a kernel's sources
//! and compile-time constants. Each makes a Rust struct, so a launch with a missing, extra or misnamed argument does
//! not compile. The kernel's own `Arguments` struct and bindings are generated from the same declaration whenever it
//! is compiled.
//!
//! ```
//! # use gpu_core::declare::{Source, Specialise};
//! # use gpu_core::{ArtifactFormat, Plan, Region};
//! # const SOURCE: Source = Source::new(ArtifactFormat::Wgsl, "kernels/", "fill.wgsl", |_| Some(""));
//! gpu_core::arguments! {
//!     struct FillArguments {
//!         to: Region as { cuda: "u32", wgsl: "u32" },
//!         count: usize,
//!     }
//! }
//!
//! gpu_core::kernel! {
//!     struct Fill {
//!         threads: usize = 64,
//!     }
//!     entry: "fill",
//!     sources: [SOURCE],
//!     arguments: FillArguments,
//! }
//!
//! let (mut plan, caps) = (Plan::default(), gpu_core::profiles::webgpu_minimum());
//! let to = plan.output("to", 400, 4).region(0, 400);
//! plan.call(Fill { threads: 128 }.on(&caps), FillArguments { to, count: 100 }, [1, 1, 1], 128);
//! assert!(plan.kernels[0].source()?.contains("var<storage, read_write> to: array<u32>;"));
//! # Ok::<(), gpu_core::Error>(())
//! ```
//!
//! Neither of these compiles:
//!
//! ```compile_fail,E0063
//! # gpu_core::arguments! { struct FillArguments { count: usize, value: u32 } }
//! let missing = FillArguments { count: 100 };
//! ```
//!
//! ```compile_fail,E0560
//! # gpu_core::arguments! { struct FillArguments { count: usize, value: u32 } }
//! let extra_or_misnamed = FillArguments { count: 100, value: 0, values: 0 };
//! ```
//!
//! The arguments of another kernel are refused too:
//!
//! ```compile_fail,E0308
//! # use gpu_core::declare::Specialised;
//! # gpu_core::arguments! { struct FillArguments { count: usize } }
//! # gpu_core::arguments! { struct CopyArguments { count: usize } }
//! fn launch(plan: &mut gpu_core::Plan, fill: Specialised<FillArguments>) {
//!     plan.call(fill, CopyArguments { count: 1 }, [1, 1, 1], 128);
//! }
//! ```

mod arguments;
mod declaration;
mod generate;
mod macros;
mod preprocess;
mod specialised;

pub use arguments::{Argument, Arguments, Constant};
pub use declaration::{Choices, ConstantField, Declaration, Field, Group, Kind, Source};
pub use preprocess::locate;
pub use specialised::{Specialise, Specialised};
