//! The best result for each key, in either file format.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Error;
use crate::wire::Wire;

/// A result that can be kept in a [`Table`] under a key of type `K`.
pub trait Ranked<K> {
    /// Whether it should replace `other`. Of two that differ, exactly one beats the other.
    fn beats(&self, other: &Self) -> bool;

    /// Checks the rules that a stored result and its key must keep.
    fn check(&self, key: &K) -> Result<(), Error>;
}

/// The best result for each key, sorted by key. Every entry is valid.
///
/// Merging is commutative, associative and idempotent, so the order in which results arrive never matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<K, V>(BTreeMap<K, V>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ranked<K>> Table<K, V> {
    /// The result for `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    /// Keeps `value` if it is valid and beats what `key` has.
    pub fn record(&mut self, key: K, value: V) -> Result<(), Error> {
        value.check(&key)?;
        self.keep_better(key, value);
        Ok(())
    }

    /// Keeps the better result for each key of either table.
    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, value)| self.keep_better(key, value));
    }

    /// Drops the entries that `keep` rejects.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.0.retain(|key, value| keep(key, value));
    }

    /// The entries, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn keep_better(&mut self, key: K, value: V) {
        match self.0.entry(key) {
            Entry::Vacant(vacant) => drop(vacant.insert(value)),
            Entry::Occupied(mut held) if value.beats(held.get()) => drop(held.insert(value)),
            Entry::Occupied(_) => {}
        }
    }
}

/// Both formats open with a magic number, a version and a count of entries.
pub(crate) fn encode<K: Wire, V: Wire>(magic: u32, version: u32, table: &Table<K, V>) -> Vec<u8> {
    let mut out = Vec::new();
    [magic, version, table.0.len() as u32].put(&mut out);
    for (key, value) in &table.0 {
        key.put(&mut out);
        value.put(&mut out);
    }
    out
}

/// Checks the magic number and version that open `input`, and returns the rest.
pub(crate) fn open(magic: u32, version: u32, mut input: &[u8]) -> Result<&[u8], Error> {
    if u32::take(&mut input)? != magic {
        return Err(Error::Damaged("it is not a tuning file"));
    }
    match u32::take(&mut input)? {
        found if found == version => Ok(input),
        found => Err(Error::Version(found)),
    }
}

/// Decodes a count and that many entries, which must be all of `input`. The count is never trusted
/// with an allocation.
pub(crate) fn decode<K: Wire + Ord, V: Wire + Ranked<K>>(mut input: &[u8]) -> Result<Table<K, V>, Error> {
    let mut table = Table::default();
    for _ in 0..u32::take(&mut input)? {
        table.record(K::take(&mut input)?, V::take(&mut input)?)?;
    }
    if input.is_empty() { Ok(table) } else { Err(Error::Damaged("it has bytes after its last record")) }
}
