//! The size of a batch, and where its entries lie.

use std::fmt;

/// A batch of matrices of one size. Any of the three may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The number of matrices.
    pub batch: usize,
    /// m.
    pub rows: usize,
    /// n.
    pub columns: usize,
}

impl Shape {
    /// `batch` matrices of `rows` x `columns`.
    pub const fn new(batch: usize, rows: usize, columns: usize) -> Self {
        Self { batch, rows, columns }
    }

    /// min(m, n): the entries of tau for each matrix.
    pub fn reflectors(self) -> usize {
        self.rows.min(self.columns)
    }

    /// Whether there are no entries.
    pub fn is_empty(self) -> bool {
        self.batch == 0 || self.reflectors() == 0
    }

    /// The number of entries, or `usize::MAX` if that overflows.
    pub fn len(self) -> usize {
        self.batch.saturating_mul(self.rows).saturating_mul(self.columns)
    }
}

impl From<[usize; 3]> for Shape {
    fn from([batch, rows, columns]: [usize; 3]) -> Self {
        Self { batch, rows, columns }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}x{}", self.batch, self.rows, self.columns))
    }
}

gpu_core::arguments! {
    /// The distances, in elements, between neighbours along each axis.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Strides {
        /// From one matrix to the next.
        matrix: usize,
        /// From one row to the next.
        row: usize,
        /// From one column to the next.
        column: usize,
    }
}

impl Strides {
    /// Contiguous, with each row whole: C's, NumPy's and PyTorch's default.
    pub fn row_major(shape: Shape) -> Self {
        Self { matrix: shape.rows.saturating_mul(shape.columns), row: shape.columns, column: 1 }
    }

    /// Contiguous, with each column whole: LAPACK's order, and the fastest for H.
    pub fn column_major(shape: Shape) -> Self {
        Self { matrix: shape.rows.saturating_mul(shape.columns), row: 1, column: shape.rows }
    }

    /// The position of an entry.
    pub fn index(self, matrix: usize, row: usize, column: usize) -> usize {
        matrix * self.matrix + row * self.row + column * self.column
    }

    /// The elements from the first entry of `shape` to its last, or `usize::MAX` if that overflows.
    pub fn span(self, shape: Shape) -> usize {
        let reach = |(stride, extent): (usize, usize)| stride.saturating_mul(extent - 1);
        if shape.is_empty() {
            0
        } else {
            self.axes(shape).map(reach).into_iter().fold(1, usize::saturating_add)
        }
    }

    /// With 0 for each axis of length 1. Such a stride is never used, and might not fit a kernel's integers.
    #[doc(hidden)]
    pub fn normalised(self, shape: Shape) -> Self {
        let [matrix, row, column] =
            self.axes(shape).map(|(stride, extent)| if extent > 1 { stride } else { 0 });
        Self { matrix, row, column }
    }

    fn axes(self, shape: Shape) -> [(usize, usize); 3] {
        [(self.matrix, shape.batch), (self.row, shape.rows), (self.column, shape.columns)]
    }

    /// Whether each axis steps over all the axes with smaller strides, so that no two entries meet.
    #[doc(hidden)]
    pub fn is_nested(self, shape: Shape) -> bool {
        let mut axes = self.axes(shape);
        axes.sort_unstable();
        let mut covered = 1;
        axes.into_iter().filter(|&(_, extent)| extent > 1).all(|(stride, extent)| {
            let clears = stride >= covered;
            covered += stride * (extent - 1);
            clears
        })
    }
}
