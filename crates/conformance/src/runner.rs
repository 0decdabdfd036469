//! Runs the suite from start to end: it compiles the kernels, counts the cases, and runs those side by side.

use std::sync::mpsc;

use gpu_core::{ArtifactFormat, Backend};
use rayon::prelude::*;

use crate::device::OnDevice;
use crate::host::OnHost;
use crate::suite::{Cases, Outcome, Pass, Report, Selection, workers};
use crate::{operations, rehearsal, runtime};

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Kernels are being compiled, or found in the cache, before the first case.
    Compiling {
        /// The kernels that are ready.
        done: usize,
        /// All of them.
        total: usize,
    },
    /// The cases are about to start.
    Starting {
        /// How many there are.
        cases: usize,
    },
    /// A case has ended. Cases end in no fixed order.
    Ended {
        /// Its name.
        name: &'a str,
        /// How it ended.
        outcome: &'a Outcome,
    },
}

/// Runs the selected cases on a device, and tells `observer` of each as it ends.
pub fn run<B: Backend>(
    backend: &B,
    selection: &Selection,
    observer: &mut dyn FnMut(&str, &Outcome),
) -> Report {
    run_watched(backend, selection, &mut endings(observer))
}

/// Runs the selected cases on the host implementations.
pub fn run_on_host(selection: &Selection, observer: &mut dyn FnMut(&str, &Outcome)) -> Report {
    run_on_host_watched(selection, &mut endings(observer))
}

/// As [`run`], with all of its progress.
pub fn run_watched<B: Backend>(
    backend: &B,
    selection: &Selection,
    watcher: &mut dyn FnMut(Progress<'_>),
) -> Report {
    compile(backend, selection, watcher);
    let target = OnDevice(backend, selection.trust());
    // Most of a GPU's case is the host's check of it. A software device takes every core for one.
    let workers = if backend.capabilities().identity.software { 1 } else { workers() };
    let stages = [
        // These test the order of queued work, which another case's waits would put right.
        Stage { cases: &|suite| runtime::cases(suite, backend), workers: 1 },
        Stage { cases: &|suite| operations::cases(suite, &target), workers },
    ];
    run_stages(&stages, selection, watcher)
}

/// As [`run_on_host`], with all of its progress.
pub fn run_on_host_watched(selection: &Selection, watcher: &mut dyn FnMut(Progress<'_>)) -> Report {
    let stage = Stage { cases: &|suite| operations::cases(suite, &OnHost), workers: workers() };
    run_stages(&[stage], selection, watcher)
}

/// Compiles what the selected quick cases need, which is most of what the others do. [`run`] does so too.
pub fn compile_ahead<B: Backend>(backend: &B, selection: &Selection) {
    compile(backend, selection, &mut |_| ());
}

fn endings(observer: &mut dyn FnMut(&str, &Outcome)) -> impl FnMut(Progress<'_>) {
    |progress| {
        if let Progress::Ended { name, outcome } = progress {
            observer(name, outcome);
        }
    }
}

fn compile<B: Backend>(backend: &B, selection: &Selection, watcher: &mut dyn FnMut(Progress<'_>)) {
    if !backend.capabilities().accepts(ArtifactFormat::CudaSource) {
        return;
    }
    let (kernels, (sender, compiled)) =
        (&rehearsal::kernels(backend.capabilities(), selection), mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            kernels.par_iter().with_max_len(1).for_each(|kernel| {
                // A kernel that does not compile fails its own cases later.
                let _ = backend.compile(kernel);
                let _ = sender.send(());
            });
        });
        for (done, ()) in (1..).zip(compiled) {
            watcher(Progress::Compiling { done, total: kernels.len() });
        }
    });
}

/// Cases, and how many of them may run at once.
struct Stage<'a> {
    cases: &'a Cases<'a>,
    workers: usize,
}

fn run_stages(stages: &[Stage<'_>], selection: &Selection, watcher: &mut dyn FnMut(Progress<'_>)) -> Report {
    let cases = stages.iter().map(|stage| selection.walk(Pass::Count, 1, stage.cases, &mut |_, _| ())).sum();
    watcher(Progress::Starting { cases });
    let mut report = Report::default();
    for stage in stages {
        selection.walk(Pass::Run, stage.workers, stage.cases, &mut |name, outcome| {
            watcher(Progress::Ended { name, outcome: &outcome });
            report.add(name, outcome);
        });
    }
    report
}
