//! Picks among the ways to launch a kernel by measuring them, and remembers the winner.
//!
//! A kernel's author lists its candidates in a [`Space`] and implements [`Tunable`]. A [`Tuner`] then
//! answers "which one?" from the first of: a pin, the user's cache, the table shipped with the kernel,
//! and the author's own best guess. It measures only when asked to.
//!
//! A cached result is keyed by everything that could change it: all of the device's capabilities, the
//! kernel's source, and the list of candidates. The cache is only ever a short cut. If it is damaged
//! or cannot be written, there is a warning through `log`, and the answer is still a valid one.
//!
//! ```
//! use gpu_core::{Backend, Result};
//! use kernwright_tuning::{Mode, Tunable, Tuner};
//!
//! /// The fastest form of `kernel`: measured the first time, and from the cache ever after.
//! fn fastest<B: Backend, K: Tunable<B>>(gpu: &B, kernel: &K) -> Result<K::Prepared> {
//!     let choice = Tuner::shared()?.with_mode(Mode::Tune).choose(gpu, kernel, None)?;
//!     kernel.prepare(gpu, choice.candidate)
//! }
//! ```
//!
//! `examples/own_kernel.rs` tunes a small WGSL kernel. [`accy`] reads and writes tiny.accy's artifacts.

pub mod accy;
mod cache;
mod choice;
mod disk;
mod error;
mod family;
mod hash;
mod heat;
mod key;
mod measure;
mod outcome;
mod proof;
mod record;
mod selection;
mod shipped;
mod space;
mod store;
mod table;
mod tuner;
mod wire;

pub use choice::{Choice, Mode, Origin, Tuned};
#[doc(hidden)]
pub use disk::replace_file;
pub use error::Error;
#[doc(hidden)]
pub use family::{Families, Family};
#[doc(hidden)]
pub use heat::Heat;
pub use key::{Key, bucket};
pub use measure::{Control, Progress, Trial, Tunable, Verdict};
pub use proof::{Proof, Trust};
pub use record::{Record, Records};
pub use selection::{Measurement, Pin, select};
pub use space::{Space, Subject};
pub use store::Store;
pub use table::{Ranked, Table};
pub use tuner::Tuner;
