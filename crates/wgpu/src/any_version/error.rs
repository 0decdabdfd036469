//! wgpu's failures as Kernwright's errors.

use gpu_core::Error;

pub(crate) fn driver_error(operation: &'static str, error: impl ToString) -> Error {
    Error::Driver { operation, code: None, message: error.to_string() }
}

pub(crate) fn lost(operation: &'static str) -> Error {
    let message = "it was reset, removed or destroyed, or a kernel outlasted the system's watchdog".into();
    Error::DeviceLost { operation, message, remedy: "open it again and upload the data again" }
}

pub(crate) fn no_device(reason: String) -> Error {
    Error::NoDevice { backend: "wgpu", reason }
}
