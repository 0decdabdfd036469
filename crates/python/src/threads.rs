//! The threads that jobs on host data run on, and how Ctrl-C stops those of Python's main thread.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernwright::gpu_core::interrupt::Interrupt;
use kernwright::{Error, Result};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

struct Pool {
    /// A fork has none of its parent's threads, and a job on them would hang. So would one on rayon's global pool.
    process: u32,
    /// Only one job at a time runs on such a pool, so stopping it stops no other.
    is_interruptible: bool,
    interrupt: Interrupt,
    threads: Arc<ThreadPool>,
}

thread_local! {
    static IS_INTERRUPTIBLE: Cell<bool> = const { Cell::new(false) };
}

fn pools() -> MutexGuard<'static, Vec<Pool>> {
    static POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());
    POOLS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(pools: &[Pool], is_interruptible: bool) -> Option<usize> {
    pools
        .iter()
        .position(|pool| pool.process == std::process::id() && pool.is_interruptible == is_interruptible)
}

/// The threads for a job of the calling thread.
pub(crate) fn threads() -> Result<Arc<ThreadPool>> {
    let (mut pools, is_interruptible) = (pools(), IS_INTERRUPTIBLE.get());
    if let Some(index) = find(&pools, is_interruptible) {
        return Ok(pools[index].threads.clone());
    }
    let interrupt = Interrupt::default();
    let watched = interrupt.clone();
    let threads = ThreadPoolBuilder::new()
        .start_handler(move |_| watched.watch_on_this_thread())
        .build()
        .map_err(|error| Error::NoDevice { backend: "cpu", reason: error.to_string() })?;
    let threads = Arc::new(threads);
    pools.push(Pool { process: std::process::id(), is_interruptible, interrupt, threads: threads.clone() });
    Ok(threads)
}

/// Lets [`interrupt`] stop the jobs of the calling thread.
#[pyfunction]
pub(crate) fn be_interruptible() {
    IS_INTERRUPTIBLE.set(true);
}

/// Stops such a job at its next check. Later jobs get new threads, and so do not wait for that.
#[pyfunction]
pub(crate) fn interrupt() {
    let mut pools = pools();
    if let Some(index) = find(&pools, true) {
        pools.swap_remove(index).interrupt.raise();
    }
}
