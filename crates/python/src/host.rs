//! Jobs on NumPy arrays, which arrive flat and contiguous: their devices and their threads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kernwright::{BackendChoice, Device, Error, Result};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::detached;

pub(crate) type Input<'py, T> = PyReadonlyArray1<'py, T>;

/// Whether this process is a fork of the one that first ran a job. Drivers do not survive that.
fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    *FIRST.get_or_init(std::process::id) != std::process::id()
}

/// This process's threads. Rayon's global ones would be missing after a fork, and a job would hang.
fn threads() -> Result<Arc<ThreadPool>> {
    static POOLS: Mutex<Vec<(u32, Arc<ThreadPool>)>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, pool)) = pools.last().filter(|(process, _)| *process == std::process::id()) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new()
        .build()
        .map_err(|error| Error::NoDevice { backend: "cpu", reason: error.to_string() })?;
    let pool = Arc::new(pool);
    pools.push((std::process::id(), pool.clone()));
    Ok(pool)
}

/// The device called `name`, such as `wgpu` or `cuda:1`, or else the one that `automatic` chooses.
fn open(name: Option<&str>, automatic: impl FnOnce() -> Device) -> Result<Device> {
    let forked = is_forked();
    let Some(name) = name else { return Ok(if forked { Device::Host } else { automatic() }) };
    let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
    let backend: BackendChoice = backend.parse()?;
    let index = index
        .parse()
        .map_err(|_| Error::InvalidArgument(format!("`{name}` is no device; write it like cuda:1")))?;
    match backend {
        BackendChoice::Cpu => Device::open(backend, index),
        _ if forked => Err(Error::Unsupported(format!(
            "{name} cannot be used in a forked process; use multiprocessing's `spawn` method"
        ))),
        _ => open_once(backend, index),
    }
}

/// Each device is opened once and never closed: graphs that a caller captured refer to its kernels.
pub(crate) fn open_once(backend: BackendChoice, index: usize) -> Result<Device> {
    static OPEN: OnceLock<Mutex<HashMap<(BackendChoice, usize), Device>>> = OnceLock::new();
    let mut open = OPEN.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = open.get(&(backend, index)) {
        return Ok(device.clone());
    }
    Ok(open.entry((backend, index)).or_insert(Device::open(backend, index)?).clone())
}

/// Runs `work` without the GIL, on the device that [`open`] gives.
pub(crate) fn job<T: Send>(
    py: Python<'_>,
    name: Option<&str>,
    automatic: impl FnOnce() -> Device + Send,
    work: impl FnOnce(&Device) -> Result<T> + Send,
) -> PyResult<T> {
    detached(py, || {
        let device = open(name, automatic)?;
        threads()?.install(|| work(&device))
    })
}

/// The description of a device, by default the best.
#[pyfunction]
pub(crate) fn device(py: Python<'_>, name: Option<&str>) -> PyResult<String> {
    detached(py, || Ok(open(name, Device::best)?.to_string()))
}
