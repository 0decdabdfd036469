//! What an operation takes and gives.

use gpu_core::{ElementType, Error, Result, require};

use crate::{Shape, Strides};

/// The shape of a batch, and where its entries lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// Their shape.
    pub shape: Shape,
    /// Their strides, which may be 0.
    pub strides: Strides,
}

/// Contiguous and row-major.
impl<S: Into<Shape>> From<S> for Matrices {
    fn from(shape: S) -> Self {
        let shape = shape.into();
        Self { shape, strides: Strides::row_major(shape) }
    }
}

/// An input or output of an [`Operation`](crate::Operation).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Array {
    /// What errors call it.
    pub name: &'static str,
    /// Its shape. A vector is one row.
    pub shape: Shape,
    /// Where its entries lie.
    pub strides: Strides,
    /// Their type.
    pub element: ElementType,
}

impl Array {
    /// The name of the i32 output that has each matrix's [`Status`].
    pub const STATUS: &str = "status";

    /// Some `matrices` of this type.
    pub fn new(name: &'static str, Matrices { shape, strides }: Matrices, element: ElementType) -> Self {
        Self { name, shape, strides, element }
    }

    /// The bytes from its first entry to the end of its last.
    pub fn bytes(&self) -> u64 {
        (self.strides.span(self.shape) as u64).saturating_mul(self.element.bytes() as u64)
    }

    /// Checks that it is small enough for byte counts and scratch sizes to be computed without overflow.
    pub fn check(&self) -> Result<()> {
        const MOST_ELEMENTS: usize = usize::MAX >> if usize::BITS == 64 { 16 } else { 3 };
        let shape = self.shape;
        require!(
            shape.len().max(self.strides.span(shape)) <= MOST_ELEMENTS,
            "{shape} matrices with these strides span more memory than can be addressed"
        );
        Ok(())
    }

    pub(crate) fn with_batch(self, batch: usize) -> Self {
        Self { shape: Shape { batch, ..self.shape }, ..self }
    }
}

/// What an [`Operation`](crate::Operation) gave, on the host.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outputs<T> {
    /// Its outputs in order, but for those of integers.
    pub arrays: Vec<Vec<T>>,
    /// That of each matrix, if the operation has one.
    pub status: Vec<Status>,
    /// Its other outputs of integers, such as permutations and ranks, in order.
    pub integers: Vec<Vec<i32>>,
}

/// What became of one matrix of a system of equations. On a device it is an i32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It was solved.
    Solved = 0,
    /// Its columns, or its rows if it is wide, are dependent to within `rcond`.
    IllConditioned = 1,
    /// A or B holds NaN or Inf. If only B does, its other columns keep their solutions.
    NotFinite = 2,
    /// A solution is too large for the type, and holds Inf or NaN. The other columns of B keep theirs.
    Overflow = 3,
}

impl Status {
    pub(crate) fn from_code(code: i32) -> Self {
        match code {
            0 => Self::Solved,
            1 => Self::IllConditioned,
            3 => Self::Overflow,
            _ => Self::NotFinite,
        }
    }
}

/// So many zeros on the host, or an error if there is no room.
pub(crate) fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count)
        .map_err(|()| Error::OutOfMemory { bytes: (count as u64).saturating_mul(size_of::<T>() as u64) })
}
