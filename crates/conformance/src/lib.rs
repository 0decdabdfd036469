//! The cases that every Kernwright backend must pass, and the f64 checks behind them.
//!
//! The checks share no code with what they check: [`qr::measure`] applies reflectors one at a time,
//! and [`mxfp4::reference`] searches tables and permutes axes where the kernels work on bits.
//!
//! One list of cases runs on every candidate of every backend, and on the host. On a device, outputs
//! and scratch start poisoned, and every buffer lies between guard bytes.
//!
//! ```
//! use kernwright_conformance::{Grade, Selection, run_on_host};
//!
//! // `run` takes a backend, and is otherwise the same.
//! let report = run_on_host(&Selection::new(Grade::Quick, "qr/shape/5x20x20"), &mut |name, _| println!("{name}"));
//! assert!(report.passed > 0 && report.failed.is_empty(), "{report}");
//! ```

mod collector;
mod dense_operation;
mod device;
pub mod eigh;
mod guarded;
mod heats;
mod host;
pub mod mxfp4;
mod operations;
pub mod qr;
pub mod random;
mod rehearsal;
mod runner;
mod runtime;
mod stack;
mod suite;
mod target;
mod trial;
mod triangular;
mod values;

pub use collector::Collector;
pub use runner::{Progress, compile_ahead, run, run_on_host, run_on_host_watched, run_watched};
pub use suite::{Grade, Outcome, Report, Selection};
pub use trial::Trial;
