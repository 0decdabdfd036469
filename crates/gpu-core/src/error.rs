/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, stride, type or buffer does not fit the operation.
    #[error("{0}")]
    InvalidArgument(String),

    /// The request is valid, but this device cannot serve it.
    #[error("{0}")]
    Unsupported(String),

    /// A backend cannot start: its driver, compiler or device is missing.
    #[error("no {backend} device: {reason}")]
    NoDevice {
        /// The backend's name.
        backend: &'static str,
        /// What is missing, and how to get it.
        reason: String,
    },

    /// A buffer or stream belongs to another device.
    #[error("{0} belongs to another device than the one it is used on")]
    WrongDevice(String),

    /// An allocation failed. The device still works.
    #[error("out of memory{}; free some memory or work in smaller batches", allocating(*.bytes))]
    OutOfMemory {
        /// The size asked for, or 0 where a driver ran out over needs of its own.
        bytes: u64,
    },

    /// The device was reset or removed, or a kernel faulted. Every later call on it fails too.
    #[error(
        "the device was lost while {operation} ({message}); {remedy}, and look in the system's log for the cause"
    )]
    DeviceLost {
        /// What was being done. The cause may have come earlier.
        operation: &'static str,
        /// The driver's description, with its code where it has one.
        message: String,
        /// How to get a working device again.
        remedy: &'static str,
    },

    /// A kernel did not compile.
    #[error("kernel {kernel} did not compile: {log}")]
    Compile {
        /// The kernel's name and specialisation.
        kernel: String,
        /// The compiler's output.
        log: String,
    },

    /// The driver refused a call.
    #[error("{operation} failed: {message}")]
    Driver {
        /// What was being done.
        operation: &'static str,
        /// The driver's own code, where it has one.
        code: Option<u32>,
        /// The driver's description.
        message: String,
    },

    /// Work on the host was told to stop, as it is by Ctrl-C in Python.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// The error for a status `code` of CUDA or HIP, which number them alike.
    pub fn from_status(operation: &'static str, code: u32, message: String) -> Self {
        const OUT_OF_MEMORY: u32 = 2;
        const ECC_UNCORRECTABLE: u32 = 214;
        const ILLEGAL_ADDRESS: u32 = 700;
        const LAUNCH_TIMEOUT: u32 = 702;
        const ASSERT: u32 = 710;
        // Between these two lie the other faults of a kernel, such as an illegal instruction.
        const HARDWARE_STACK_ERROR: u32 = 714;
        const LAUNCH_FAILED: u32 = 719;
        match code {
            OUT_OF_MEMORY => Self::OutOfMemory { bytes: 0 },
            ECC_UNCORRECTABLE
            | ILLEGAL_ADDRESS
            | LAUNCH_TIMEOUT
            | ASSERT
            | HARDWARE_STACK_ERROR..=LAUNCH_FAILED => {
                Self::DeviceLost { operation, message, remedy: "restart the program" }
            }
            _ => Self::Driver { operation, code: Some(code), message },
        }
    }
}

fn allocating(bytes: u64) -> String {
    if bytes == 0 { String::new() } else { format!(" while allocating {bytes} bytes") }
}

/// Returns an [`Error::InvalidArgument`] with a formatted message unless a condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::InvalidArgument(format!($($message)+)));
        }
    };
}
