//! Turns the driver's status codes into errors.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use gpu_core::{Error, Result};

pub(crate) trait During<T> {
    /// Names the operation that failed.
    fn during(self, operation: &'static str) -> Result<T>;
}

impl<T> During<T> for std::result::Result<T, DriverError> {
    fn during(self, operation: &'static str) -> Result<T> {
        self.map_err(|error| Error::from_status(operation, error.0 as u32, describe(error)))
    }
}

impl During<()> for CUresult {
    fn during(self, operation: &'static str) -> Result<()> {
        self.result().during(operation)
    }
}

pub(crate) fn describe(error: DriverError) -> String {
    let text = error.error_string().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default();
    format!("{text} (CUDA error {})", error.0 as u32)
}
