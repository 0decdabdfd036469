//! Jobs on NumPy arrays, which arrive flat and contiguous, and the devices that they run on.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Mutex, OnceLock, PoisonError};

use kernwright::{BackendChoice, Device, Error, Result};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::error::detached;
use crate::threads::threads;

pub(crate) type Input<'py, T> = PyReadonlyArray1<'py, T>;

/// Whether this process is a fork of the one that first ran a job. Drivers do not survive that.
fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    *FIRST.get_or_init(std::process::id) != std::process::id()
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

/// The backend of a device, by default the best, and the variables that make a child use its compiler and runtime.
#[pyfunction]
pub(crate) fn runtime(
    py: Python<'_>,
    name: Option<&str>,
) -> PyResult<(String, Vec<(&'static str, OsString)>)> {
    detached(py, || {
        let device = open(name, Device::best)?;
        let variables = device.runtime_variables().into_iter().map(|(name, path)| (name, path.into()));
        Ok((device.backend().to_string(), variables.collect()))
    })
}
