use std::path::{Path, PathBuf};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read, or is not what it should be.
    #[error("cannot read {}: {reason}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// The cause.
        reason: String,
    },

    /// A file could not be written. Any earlier file of that name is as it was.
    #[error("cannot write {}: {reason}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// The cause.
        reason: String,
    },

    /// A tensor has the wrong type or size for what was asked of it.
    #[error("{0}")]
    Tensor(String),

    /// There is no memory for a tensor, or for the map of a file.
    #[error("out of memory while allocating {bytes} bytes; free some memory or load a smaller part")]
    OutOfMemory {
        /// The size asked for.
        bytes: u64,
    },
}

impl From<kernwright_mxfp4::gpu_core::Error> for Error {
    fn from(error: kernwright_mxfp4::gpu_core::Error) -> Self {
        match error {
            kernwright_mxfp4::gpu_core::Error::OutOfMemory { bytes } => Self::OutOfMemory { bytes },
            other => Self::Tensor(other.to_string()),
        }
    }
}

impl Error {
    pub(crate) fn read(path: &Path, reason: impl ToString) -> Self {
        Self::Read { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn write(path: &Path, reason: impl ToString) -> Self {
        Self::Write { path: path.into(), reason: reason.to_string() }
    }
}
