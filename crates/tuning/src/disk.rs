//! Files in a cache folder, which several users may share.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use gpu_core::sharing::{folder_of, share};

use crate::Error;

/// Replaces `path` by `bytes`, whole or not at all. This is for exports, which need no lock.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let replace = || {
        let aside = tempfile::Builder::new().make_in(folder_of(path), create_file)?;
        write_synced(aside.as_file(), bytes)?;
        aside.persist(path)?;
        Ok(())
    };
    replace().map_err(|cause| Error::File { path: path.into(), cause })
}

/// A new file, which follows the umask as an ordinary output should, and is [shared](share) as its folder is.
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    File::create_new(path).inspect(|_| share(path, 0o066))
}

pub(crate) fn write_synced(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_all()
}
