//! Files in a cache folder, which several users may share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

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

/// Makes the folder `path`, within a cache folder, unless it exists.
pub(crate) fn create_subfolder(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        share(path, 0o077);
    }
    Ok(())
}

/// Gives the `rights` to `path` to those who may replace it anyway, since they may write to its folder.
#[cfg(unix)]
fn share(path: &Path, rights: u32) {
    use std::os::unix::fs::PermissionsExt;
    const STICKY: u32 = 0o1000;
    let (Ok(own), Ok(folder)) = (fs::metadata(path), fs::metadata(folder_of(path))) else { return };
    let folder = folder.permissions().mode();
    let writers: u32 = [0o070, 0o007].into_iter().filter(|class| folder & class & 0o022 != 0).sum();
    if writers != 0 && folder & STICKY == 0 {
        // Some file systems have no permissions to set.
        let _ = fs::set_permissions(
            path,
            fs::Permissions::from_mode(own.permissions().mode() | writers & rights),
        );
    }
}

/// Elsewhere a file inherits its folder's rights.
#[cfg(not(unix))]
fn share(_: &Path, _: u32) {}

pub(crate) fn write_synced(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_all()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
