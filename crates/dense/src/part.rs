//! What a step works on.

use std::ops::Range;

use gpu_core::ElementType;

use crate::{Array, Shape, Strides};

/// A block of rows and columns of each matrix in one of a recipe's arrays, perhaps transposed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    /// The array's place in the recipe.
    pub(crate) array: usize,
    /// The type of its entries.
    pub element: ElementType,
    /// Its rows.
    pub height: usize,
    /// Its columns.
    pub width: usize,
    /// From one of its own rows and columns to the next.
    pub strides: Strides,
    /// The row and column of its first entry, in the array as that is seen after any transposition.
    first: [usize; 2],
    is_transposed: bool,
}

impl Part {
    pub(crate) fn whole(index: usize, array: &Array) -> Self {
        Self {
            array: index,
            element: array.element,
            height: array.shape.rows,
            width: array.shape.columns,
            strides: array.strides,
            first: [0, 0],
            is_transposed: false,
        }
    }

    /// Its transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        let (Strides { matrix, row, column }, [first_row, first_column]) = (self.strides, self.first);
        Self {
            height: self.width,
            width: self.height,
            strides: Strides { matrix, row: column, column: row },
            first: [first_column, first_row],
            is_transposed: !self.is_transposed,
            ..self
        }
    }

    /// Some of its rows.
    #[must_use]
    pub fn rows(self, rows: Range<usize>) -> Self {
        debug_assert!(rows.is_empty() || rows.end <= self.height);
        Self { height: rows.len(), first: [self.first[0] + rows.start, self.first[1]], ..self }
    }

    /// Some of its columns.
    #[must_use]
    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    /// That of so many matrices.
    pub fn shape(self, batch: usize) -> Shape {
        Shape::new(batch, self.height, self.width)
    }

    /// Whether it has no entries.
    pub fn is_empty(self) -> bool {
        self.height == 0 || self.width == 0
    }

    /// The place of one of its entries, from the start of a matrix of the array.
    pub fn at(self, row: usize, column: usize) -> usize {
        self.strides.index(0, self.first[0] + row, self.first[1] + column)
    }

    /// Whether the two have an entry in common.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        let other = if other.is_transposed == self.is_transposed { other } else { other.transposed() };
        let meet = |axis: usize, own: usize, others: usize| {
            self.first[axis].max(other.first[axis]) < (self.first[axis] + own).min(other.first[axis] + others)
        };
        self.array == other.array && meet(0, self.height, other.height) && meet(1, self.width, other.width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_overlap_by_their_entries_however_they_are_turned() {
        let whole = Part::whole(0, &Array::new("a", [1, 6, 4].into(), ElementType::F32));
        let block = whole.rows(2..5).columns(1..3);
        assert_eq!((block.at(0, 0), block.transposed().at(1, 2)), (9, 18));
        assert!(block.overlaps(whole.transposed().rows(2..3)));
        assert!(!block.overlaps(whole.transposed().rows(3..4)));
        assert!(!block.overlaps(whole.rows(5..6)));
        assert!(!block.overlaps(whole.rows(3..3)));
        assert!(!block.overlaps(Part { array: 1, ..block }));
    }
}
