//! A cache file that many processes share.
//!
//! Every change is made under a lock, to the file as it is at that moment, and is written aside,
//! synced and renamed. Readers take no lock, and see the old file or the new one, whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::record::VERSION;
use crate::{Error, Records};

/// A file of [`Records`].
#[derive(Clone, Debug)]
pub struct Store {
    path: PathBuf,
}

impl Store {
    /// The cache in `folder`. Its name has the format's version, so releases never fight over it.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        Self::at(folder.as_ref().join(format!("tuning-v{VERSION}.kwt")))
    }

    /// The file `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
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
        let aside = self.sibling("new");
        let written = File::create(&aside).and_then(|file| write_synced(&file, &records.encode()));
        written.and_then(|()| fs::rename(&aside, &self.path)).map_err(|cause| {
            let _ = fs::remove_file(&aside);
            self.failed(cause)
        })?;
        Ok(outcome)
    }

    /// Holds the lock until the result is dropped. The system releases that of a killed process.
    fn lock(&self) -> Result<File, Error> {
        let lock = || {
            fs::create_dir_all(folder_of(&self.path))?;
            let file = File::options().create(true).append(true).open(self.sibling("lock"))?;
            file.lock()?;
            Ok(file)
        };
        lock().map_err(|cause| self.failed(cause))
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

/// Replaces `path` by `bytes`, whole or not at all. This is for exports, which need no lock.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let replace = || {
        // `File::create_new` follows the umask, as an ordinary output should.
        let aside = tempfile::Builder::new().make_in(folder_of(path), |path| File::create_new(path))?;
        write_synced(aside.as_file(), bytes)?;
        aside.persist(path)?;
        Ok(())
    };
    replace().map_err(|cause| Error::File { path: path.into(), cause })
}

fn write_synced(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
