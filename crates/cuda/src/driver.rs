//! Turns the driver's status codes into errors.

use std::ffi::CStr;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use gpu_core::{Error, Result};

use crate::late::{self, Status};

pub(crate) trait During<T> {
    /// Names the operation that failed.
    fn during(self, operation: &'static str) -> Result<T>;
}

impl<T> During<T> for std::result::Result<T, DriverError> {
    fn during(self, operation: &'static str) -> Result<T> {
        self.map_err(|error| Error::from_status(operation, error.0 as u32, describe(error.0 as u32)))
    }
}

impl During<()> for CUresult {
    fn during(self, operation: &'static str) -> Result<()> {
        self.result().during(operation)
    }
}

impl During<()> for Status {
    fn during(self, operation: &'static str) -> Result<()> {
        match self {
            Self::SUCCESS => Ok(()),
            _ => Err(Error::from_status(operation, self.0, describe(self.0))),
        }
    }
}

pub(crate) fn describe(code: u32) -> String {
    let mut text = std::ptr::null();
    // SAFETY: the pointer is to a live value, which stays null or becomes static text.
    let text = unsafe {
        let _ = late::cuGetErrorString(Status(code), &mut text);
        text.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy())
    };
    format!("{} (CUDA error {code})", text.unwrap_or_default())
}
