//! One matrix's arrays on the host.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

use gpu_core::{Result, pieces};

use super::transfer::TILE;
use crate::array::zeros;
use crate::part::Part;

/// The arrays of a recipe for one matrix, each in f64 and column-major. A complex entry takes two places.
/// Indexing by a part gives its whole array.
pub struct Memory {
    /// In the recipe's order.
    pub(super) arrays: Vec<Vec<f64>>,
}

impl Index<Part> for Memory {
    type Output = Vec<f64>;

    fn index(&self, part: Part) -> &Vec<f64> {
        &self.arrays[part.array]
    }
}

impl IndexMut<Part> for Memory {
    fn index_mut(&mut self, part: Part) -> &mut Vec<f64> {
        &mut self.arrays[part.array]
    }
}

/// Calls `visit` on each row and column of `part`.
pub fn each_entry(part: Part, mut visit: impl FnMut(usize, usize)) {
    for columns in pieces(0..part.width, TILE) {
        for rows in pieces(0..part.height, TILE) {
            columns.clone().for_each(|j| rows.clone().for_each(|i| visit(i, j)));
        }
    }
}

/// Whether its columns are whole, and follow each other from the start of its array.
fn is_plain(part: Part) -> bool {
    let shape = part.shape(1);
    part.at(0, 0) == 0
        && part.strides.normalised(shape) == crate::Strides::column_major(shape).normalised(shape)
}

impl Memory {
    pub(super) fn try_clone(&self) -> Result<Self> {
        let copy = |array: &Vec<f64>| {
            let mut copy = zeros(array.len())?;
            copy.copy_from_slice(array);
            Ok(copy)
        };
        Ok(Self { arrays: self.arrays.iter().map(copy).collect::<Result<_>>()? })
    }

    /// The columns of `part`, one after another.
    pub fn columns(&self, part: Part) -> Result<Cow<'_, [f64]>> {
        Ok(if is_plain(part) {
            self[part][..part.height * part.width].into()
        } else {
            self.copy_of(part)?.into()
        })
    }

    /// The same, always as a copy.
    pub(crate) fn copy_of(&self, part: Part) -> Result<Vec<f64>> {
        let mut columns = zeros(part.height * part.width)?;
        each_entry(part, |i, j| columns[i + j * part.height] = self[part][part.at(i, j)]);
        Ok(columns)
    }

    /// Lets `work` change the columns of `part`. Meanwhile it has the other arrays, but not that one.
    pub fn update<T>(
        &mut self,
        part: Part,
        work: impl FnOnce(&mut [f64], &mut Self) -> Result<T>,
    ) -> Result<T> {
        if is_plain(part) {
            let mut own = std::mem::take(&mut self[part]);
            let outcome = work(&mut own[..part.height * part.width], self);
            self[part] = own;
            return outcome;
        }
        let mut columns = self.copy_of(part)?;
        let outcome = work(&mut columns, self);
        each_entry(part, |i, j| self[part][part.at(i, j)] = columns[i + j * part.height]);
        outcome
    }

    /// Copies `from` to `to`, which has the same shape, and leaves `from` with anything.
    pub fn take_over(&mut self, from: Part, to: Part) {
        if is_plain(from) && is_plain(to) && self[from].len() == self[to].len() {
            self.arrays.swap(from.array, to.array);
        } else if from != to {
            each_entry(to, |i, j| self[to][to.at(i, j)] = self[from][from.at(i, j)]);
        }
    }
}
