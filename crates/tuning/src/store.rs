//! A cache file that many processes share.
//!
//! Every change is made under a lock, to the file as it is at that moment, and is written aside,
//! synced and renamed. Readers take no lock, and see the old file or the new one, whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpu_core::sharing::folder_of;

use crate::disk::{create_file, write_synced};
use crate::record::VERSION;
use crate::{Error, Records};

/// How long a lock that another process holds is waited for. A save takes some milliseconds.
const PATIENCE: Duration = Duration::from_secs(20);
/// How often it is tried meanwhile.
const RETRY: Duration = Duration::from_millis(2);

/// A file of [`Records`].
#[derive(Clone, Debug)]
pub struct Store {
    path: PathBuf,
    patience: Duration,
}

impl Store {
    /// The cache in `folder`. Its name has the format's version, so releases never fight over it.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        Self::at(folder.as_ref().join(format!("tuning-v{VERSION}.kwt")))
    }

    /// The file `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), patience: PATIENCE }
    }

    /// Sets how long a change waits for another process's lock before it fails. The default is 20 s.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its records, or none if there is no file. It changes nothing, even if the file is damaged.
    pub fn read(&self) -> Result<Records, Error> {
        match fs::read(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Records::default()),
            other => Records::decode(&other.map_err(|cause| self.failed(cause))?),
        }
    }

    /// Its records, or after one warning none. A file that cannot be decoded is moved aside.
    pub fn load(&self) -> Records {
        let loaded = match self.read() {
            Err(error @ Error::File { .. }) => Err(error),
            // Another process may be mending it, so the verdict is reached under the lock.
            Err(error) => self.lock().and_then(|_lock| self.read_or_move_aside()).map_err(|_| error),
            records => records,
        };
        let warn = |error: &Error| log::warn!("the tuning cache {} is ignored: {error}", self.path.display());
        loaded.inspect_err(warn).unwrap_or_default()
    }

    /// Adds `records` to whatever the file holds now.
    pub fn merge(&self, records: Records) -> Result<(), Error> {
        self.update(|held| held.merge(records))
    }

    /// Applies `change` to whatever the file holds now, and stores just the outcome.
    pub fn update<T>(&self, change: impl FnOnce(&mut Records) -> T) -> Result<T, Error> {
        let _lock = self.lock()?;
        let mut records = self.read_or_move_aside()?;
        let outcome = change(&mut records);
        // One name serves, under the lock, so a writer that was killed leaves no litter for long.
        // That may be another user's, which can be removed but not written to.
        let aside = self.sibling("new");
        let _ = fs::remove_file(&aside);
        let written = create_file(&aside).and_then(|file| write_synced(&file, &records.encode()));
        written.and_then(|()| fs::rename(&aside, &self.path)).map_err(|cause| {
            let _ = fs::remove_file(&aside);
            self.failed(cause)
        })?;
        Ok(outcome)
    }

    /// Holds the lock until the result is dropped. The system releases that of a killed process.
    fn lock(&self) -> Result<File, Error> {
        let path = self.sibling("lock");
        let failed = |cause| Error::File { path: path.clone(), cause };
        fs::create_dir_all(folder_of(&path)).map_err(|cause| self.failed(cause))?;
        let file = match create_file(&path) {
            // Only NFS needs a file to be writable for it to be locked, and another user's may not be.
            Err(_) if path.is_file() => {
                File::options().append(true).open(&path).or_else(|_| File::open(&path))
            }
            other => other,
        };
        let (file, start, mut has_warned) = (file.map_err(failed)?, Instant::now(), false);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                Err(TryLockError::WouldBlock) if start.elapsed() >= self.patience => {
                    let held = format!("another process has held it for {:.0?}", self.patience);
                    return Err(failed(io::Error::new(ErrorKind::TimedOut, held)));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY),
            }
            if !has_warned && start.elapsed() >= self.patience / 10 {
                log::warn!(
                    "waiting up to {:.0?} for another process to let go of {}",
                    self.patience,
                    path.display()
                );
                has_warned = true;
            }
        }
    }

    fn read_or_move_aside(&self) -> Result<Records, Error> {
        let error = match self.read() {
            Err(error) if !matches!(error, Error::File { .. }) => error,
            other => return other,
        };
        let mut number = 1;
        let aside = loop {
            match self.sibling(&format!("unreadable-{number}")) {
                taken if taken.exists() => number += 1,
                free => break free,
            }
        };
        fs::rename(&self.path, &aside).map_err(|cause| self.failed(cause))?;
        log::warn!("the tuning cache cannot be read ({error}), and was moved to {}", aside.display());
        Ok(Records::default())
    }

    fn sibling(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(format!(".{suffix}"));
        name.into()
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::File { path: self.path.clone(), cause }
    }
}
