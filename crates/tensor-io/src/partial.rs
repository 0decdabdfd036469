//! Outputs in the making. Each lies under a hidden name beside its place until it is whole.
//!
//! One that is given up is removed: when it is dropped, by [`Partial::discard_all`] when the process must end at
//! once, and after `SIGKILL` by the next writer of the same output. A lock tells that writer which are still alive.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Those of this process. It is held while one is made, put in place or removed.
static PENDING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn pending() -> MutexGuard<'static, Vec<PathBuf>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A hidden file or folder that is removed unless it is put in place.
#[derive(Debug)]
pub struct Partial {
    path: PathBuf,
    /// Holds the lock, where there is one.
    _lock: Option<File>,
}

impl Partial {
    /// A file in `folder` for the output called `name`.
    pub(crate) fn file(folder: &Path, name: &OsStr) -> io::Result<(Self, File)> {
        // `File::create_new` follows the umask, as an ordinary output should.
        Self::make(folder, name, |path| File::create_new(path))
    }

    /// A folder in `folder` for the output called `name`.
    pub fn folder(folder: &Path, name: &OsStr) -> io::Result<Self> {
        Ok(Self::make(folder, name, |path| fs::create_dir(path))?.0)
    }

    fn make<T>(folder: &Path, name: &OsStr, make: fn(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let prefix = format!(".kernwright-{:08x}-", crc32fast::hash(name.as_encoded_bytes()));
        let mut pending = pending();
        remove_abandoned(folder, &prefix, &pending);
        let made = tempfile::Builder::new().prefix(&prefix).disable_cleanup(true).make_in(folder, make);
        // The error would name a hidden file that nobody knows of.
        let (made, path) = made.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        pending.push(path.to_path_buf());
        // On Windows a lock would keep the writer out too. Some file systems have none.
        let lock = File::open(&path).ok().filter(|file| cfg!(unix) && file.try_lock_shared().is_ok());
        Ok((Self { path: path.to_path_buf(), _lock: lock }, made))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Calls `rename` to move it, or what is in it, into place. [`discard_all`](Self::discard_all) waits for that.
    pub fn finish(self, rename: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let _pending = pending();
        rename(&self.path)
    }

    /// Removes all of this process's, and lets no other be begun or finished. The process must then end.
    pub fn discard_all() {
        const TRIES: usize = 200;
        const PAUSE: Duration = Duration::from_millis(10);
        // This very thread holds the list if memory ran out while it did, so the wait has an end.
        for _ in 0..TRIES {
            if let Ok(pending) = PENDING.try_lock() {
                pending.iter().for_each(|path| remove(path));
                return std::mem::forget(pending);
            }
            std::thread::sleep(PAUSE);
        }
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let mut pending = pending();
        remove(&self.path);
        pending.retain(|path| *path != self.path);
    }
}

fn remove(path: &Path) {
    // Another thread may add a file to a folder while it is being emptied. What cannot be removed is left.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).or_else(|_| fs::remove_dir_all(path));
}

/// Removes what killed processes left in `folder` under names that start with `prefix`.
fn remove_abandoned(folder: &Path, prefix: &str, own: &[PathBuf]) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let is_partial = name.as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir());
        let is_alive = || {
            own.iter().any(|own| own.ends_with(&name))
                || File::open(&path)
                    .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
        };
        if is_partial && !is_alive() {
            remove(&path);
        }
    }
}
