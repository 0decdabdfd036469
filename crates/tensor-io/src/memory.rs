//! Allocations that are as large as a tensor. One that fails is an error, where `Vec` would abort.

use crate::{Error, Result};

/// Makes room for `more` items.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = (items.len() as u64).saturating_add(more as u64).saturating_mul(size_of::<T>() as u64);
    items.try_reserve(more).map_err(|_| Error::OutOfMemory { bytes })
}

/// An empty list with room for `count` items.
pub(crate) fn room<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, count).map(|()| items)
}

/// `count` zeros.
pub(crate) fn zeros<T: Clone + Default>(count: usize) -> Result<Vec<T>> {
    let mut items = room(count)?;
    items.resize(count, T::default());
    Ok(items)
}

/// The `pieces`, one after another.
pub(crate) fn joined<'a>(pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Vec<u8>> {
    let mut bytes = room(pieces.clone().map(<[u8]>::len).sum())?;
    pieces.for_each(|piece| bytes.extend_from_slice(piece));
    Ok(bytes)
}
