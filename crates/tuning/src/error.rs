use std::path::PathBuf;

/// Why records could not be read, stored or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Some bytes are not a valid file.
    #[error("{0}")]
    Damaged(&'static str),

    /// A file is of a format version that this release does not know.
    #[error("it is of format version {0}, which this release does not know")]
    Version(u32),

    /// A record, measurement or pin breaks a rule.
    #[error("{0}")]
    Invalid(&'static str),

    /// A file could not be used.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

/// Fails with `Error::Invalid(rule)` unless it `holds`.
pub(crate) fn rule(holds: bool, rule: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(rule)) }
}

pub(crate) fn no_cache_folder() -> Error {
    let cause = std::io::Error::other("there is no home folder to keep it in; set KERNWRIGHT_CACHE_DIR");
    Error::File { path: "the cache".into(), cause }
}
