//! The cases that every Kernwright backend must pass, and the f64 checks behind them.
//!
//! The checks share no code with what they check: [`qr::measure`] applies reflectors one at a time,
//! and [`mxfp4::reference`] searches tables and permutes axes where the kernels work on bits.
//!
//! One list of cases runs on every candidate of every backend, and on the host. On a device, outputs
//! and scratch start poisoned, and every buffer lies between guard bytes.

mod collector;
mod device;
mod guarded;
mod host;
pub mod mxfp4;
pub mod qr;
pub mod random;
mod rehearsal;
mod runtime;
mod suite;
mod target;
mod trial;
mod values;

pub use collector::Collector;
use gpu_core::Backend;
pub use rehearsal::compile_ahead;
use suite::Suite;
pub use suite::{Grade, Outcome, Report, Selection};
pub use trial::Trial;

/// Runs the selected cases on a device, and tells `observer` of each as it ends.
pub fn run<B: Backend>(
    backend: &B,
    selection: &Selection,
    observer: &mut dyn FnMut(&str, &Outcome),
) -> Report {
    compile_ahead(backend, selection);
    let mut suite = Suite::new(selection, observer);
    runtime::cases(&mut suite, backend);
    algorithms(suite, &device::OnDevice(backend, selection.trust()))
}

/// Runs the selected cases on the host implementations.
pub fn run_on_host(selection: &Selection, observer: &mut dyn FnMut(&str, &Outcome)) -> Report {
    algorithms(Suite::new(selection, observer), &host::OnHost)
}

fn algorithms(mut suite: Suite<'_>, target: &dyn target::Target) -> Report {
    qr::cases(&mut suite, target);
    mxfp4::cases(&mut suite, target);
    suite.finish()
}
