//! Complex matrices as real ones, so that the real kernels do their work.
//!
//! A complex m x n matrix X is *stacked* as the real 2m x n matrix that has each imaginary part below its real part. It is
//! *embedded* as the real 2m x 2n matrix that has each stacked column x followed by i x. Then:
//!
//! | For complex matrices | With real ones |
//! |---|---|
//! | X Y | X embedded, times Y stacked or embedded. That takes no more arithmetic |
//! | X^H | The transpose of X embedded |
//! | A triangle whose diagonal is real | A triangle |
//! | Each singular value | Two equal ones |

use crate::Strides;
use crate::part::Part;
use crate::recipe::Recipe;

/// A part, read or written as complex matrices. Its distances count real numbers.
#[derive(Clone, Copy, Debug)]
pub struct ComplexView {
    /// What holds it.
    pub part: Part,
    /// Its rows.
    pub height: usize,
    /// Its columns.
    pub width: usize,
    pub(crate) strides: Strides,
    /// If not, they read as zero and are not written.
    pub(crate) has_imaginary_parts: bool,
    /// If it is embedded, the distance from an entry to i times that entry, and otherwise 0.
    pub(crate) twin: usize,
}

/// A part of complex entries, or of real ones.
impl From<Part> for ComplexView {
    fn from(part: Part) -> Self {
        let (Strides { matrix, row, column }, size) =
            (part.strides.normalised(part.shape(2)), reals_each(part));
        Self {
            part,
            height: part.height,
            width: part.width,
            strides: Strides { matrix: matrix.saturating_mul(size), row: row * size, column: column * size },
            has_imaginary_parts: part.element.is_complex(),
            twin: 0,
        }
    }
}

fn reals_each(part: Part) -> usize {
    if part.element.is_complex() { 2 } else { 1 }
}

impl ComplexView {
    /// What the real, column-major `part` holds stacked.
    pub fn stacked(part: Part) -> Self {
        debug_assert!(part.strides.row == 1 && part.height.is_multiple_of(2));
        let strides = Strides { row: 2, ..part.strides };
        Self { part, height: part.height / 2, width: part.width, strides, has_imaginary_parts: true, twin: 0 }
    }

    /// What it holds embedded.
    pub fn embedded(part: Part) -> Self {
        let (stacked, twin) = (Self::stacked(part), part.strides.column);
        Self {
            width: part.width / 2,
            strides: Strides { column: 2 * twin, ..stacked.strides },
            twin,
            ..stacked
        }
    }

    /// Its transpose, with no conjugation.
    #[must_use]
    pub fn transposed(self) -> Self {
        let Strides { matrix, row, column } = self.strides;
        Self {
            height: self.width,
            width: self.height,
            strides: Strides { matrix, row: column, column: row },
            ..self
        }
    }

    /// Its diagonal, as one column.
    #[must_use]
    pub fn diagonal(self) -> Self {
        let strides = Strides { row: self.strides.row + self.strides.column, ..self.strides };
        Self { height: self.height.min(self.width), width: 1, strides, ..self }
    }

    /// The place of an entry's real part, from the start of a matrix of the array.
    pub(crate) fn at(self, row: usize, column: usize) -> usize {
        self.part.at(0, 0) * reals_each(self.part) + self.strides.index(0, row, column)
    }
}

impl Recipe {
    /// A temporary that holds a complex matrix of this size stacked.
    pub fn stacked(&mut self, rows: usize, columns: usize) -> ComplexView {
        ComplexView::stacked(self.temporary(2 * rows, columns))
    }

    /// One that holds it embedded.
    pub fn embedded(&mut self, rows: usize, columns: usize) -> ComplexView {
        ComplexView::embedded(self.temporary(2 * rows, 2 * columns))
    }
}
