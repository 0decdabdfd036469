//! A tuner's records in memory, and the changes that it has yet to make to their file.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::error::no_cache_folder;
use crate::{Error, Key, Records, Store};

/// Where records are kept besides memory.
#[derive(Debug)]
pub(crate) enum Home {
    File(Store),
    /// The caller wants no file.
    Memory,
    /// A file is wanted, but there is no cache folder.
    Missing,
}

/// A change to the records. Only changes are saved, so that nothing pruned by another process comes back.
pub(crate) enum Change {
    Add(Records),
    /// Removes the record of a key, unless it is of a later generation than this.
    Remove(Key, u32),
}

impl Change {
    fn apply(&self, records: &mut Records) {
        match self {
            Self::Add(new) => records.merge(new.clone()),
            Self::Remove(gone, last) => {
                records.retain(|key, record| key != gone || record.generation > *last)
            }
        }
    }
}

pub(crate) struct Cache {
    pub(crate) home: Home,
    /// Loaded on first use.
    records: OnceLock<RwLock<Records>>,
    /// It is held while the file is written, and taken before `records`.
    unsaved: Mutex<Vec<Change>>,
    warned: AtomicBool,
}

impl Cache {
    pub(crate) fn new(home: Home) -> Self {
        Self { home, records: OnceLock::new(), unsaved: Mutex::default(), warned: AtomicBool::new(false) }
    }

    pub(crate) fn records(&self) -> RwLockReadGuard<'_, Records> {
        self.table().read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The generation that beats every record of `key`. Another process may have retuned since this one loaded.
    pub(crate) fn next_generation(&self, key: &Key) -> u32 {
        let on_disk = self.store().and_then(|store| store.read().ok()).unwrap_or_default();
        let earlier =
            [&*self.records(), &on_disk].map(|records| records.get(key).map(|record| record.generation));
        earlier.into_iter().flatten().max().map_or(0, |generation| generation.saturating_add(1))
    }

    /// Makes `changes` in memory, and in the file if it can. If not, there is one warning.
    pub(crate) fn change(&self, changes: impl IntoIterator<Item = Change>) {
        let mut unsaved = self.unsaved();
        for change in changes {
            change.apply(&mut self.records_mut());
            unsaved.push(change);
        }
        if let Err(error) = self.write(&mut unsaved)
            && !self.warned.swap(true, Relaxed)
        {
            log::warn!("tuning results are kept in memory only: {error}");
        }
    }

    pub(crate) fn save(&self) -> Result<(), Error> {
        self.write(&mut self.unsaved())
    }

    pub(crate) fn reload(&self) -> Result<(), Error> {
        let (Some(store), unsaved) = (self.store(), self.unsaved()) else { return Ok(()) };
        let mut records = store.read()?;
        unsaved.iter().for_each(|change| change.apply(&mut records));
        *self.records_mut() = records;
        Ok(())
    }

    fn write(&self, unsaved: &mut Vec<Change>) -> Result<(), Error> {
        match &self.home {
            Home::File(store) => store.update(|held| unsaved.iter().for_each(|change| change.apply(held)))?,
            Home::Memory => {}
            Home::Missing => return Err(no_cache_folder()),
        }
        unsaved.clear();
        Ok(())
    }

    fn store(&self) -> Option<&Store> {
        if let Home::File(store) = &self.home { Some(store) } else { None }
    }

    fn table(&self) -> &RwLock<Records> {
        self.records.get_or_init(|| RwLock::new(self.store().map(Store::load).unwrap_or_default()))
    }

    fn records_mut(&self) -> RwLockWriteGuard<'_, Records> {
        self.table().write().unwrap_or_else(PoisonError::into_inner)
    }

    fn unsaved(&self) -> MutexGuard<'_, Vec<Change>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn having_no_home_is_told_of_unless_no_file_was_wanted() {
        for (home, is_told) in [(Home::Missing, true), (Home::Memory, false)] {
            let cache = Cache::new(home);
            cache.change([Change::Add(Records::default())]);
            assert_eq!(cache.warned.load(Relaxed), is_told);
            assert_eq!(
                cache.save().is_err_and(|error| error.to_string().contains("KERNWRIGHT_CACHE_DIR")),
                is_told
            );
        }
    }
}
