//! Rights within a cache folder, which several users may share.

use std::path::Path;
use std::{fs, io};

/// Makes the folder `path`, within a cache folder, unless it exists.
pub fn create_subfolder(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        share(path, 0o077);
    }
    Ok(())
}

/// Gives the `rights` to `path` to those who may replace it anyway, since they may write to its folder.
#[cfg(unix)]
pub fn share(path: &Path, rights: u32) {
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
pub fn share(_: &Path, _: u32) {}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
