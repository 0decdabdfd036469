//! Host memory whose size the caller decides. Running out of it is an error, where `vec!` would abort.

use bytemuck::Zeroable;
use gpu_core::{Error, Result};

/// So many zeros.
pub(crate) fn zeros<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count)
        .map_err(|()| Error::OutOfMemory { bytes: (count as u64).saturating_mul(size_of::<T>() as u64) })
}

/// The first `count` of `items`.
pub(crate) fn collect<T: Zeroable>(count: usize, items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = zeros(count)?;
    all.iter_mut().zip(items).for_each(|(to, item)| *to = item);
    Ok(all)
}
