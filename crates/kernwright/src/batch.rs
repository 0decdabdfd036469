//! Other libraries' matrices, to and from the row-major slices that the functions here take and give.

use gpu_core::{Result, require};
use kernwright_dense::Shape;

/// Row-major matrices of one size, on the host.
///
/// With the features `ndarray`, `nalgebra` and `faer`, it converts from and to those crates' matrices, whatever their
/// strides.
///
/// ```
/// use kernwright::{Batch, qr::Mode};
///
/// let a = Batch::new([1, 2, 1], vec![3f32, 4.0])?; // or `Batch::from(&matrix)`
/// let factors = kernwright::qr(a.values(), a.shape(), Mode::Reduced)?;
/// let r = Batch::new(factors.r_shape, factors.r)?; // and then `r.to_ndarray()`
/// assert_eq!(r.values(), [-5.0]);
/// # Ok::<(), kernwright::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Batch<T> {
    shape: Shape,
    values: Vec<T>,
}

impl<T> Batch<T> {
    /// Takes as many `values` as `shape` has entries.
    pub fn new(shape: impl Into<Shape>, values: Vec<T>) -> Result<Self> {
        let (shape, given) = (shape.into(), values.len());
        require!(given == shape.len(), "{shape} has {} entries, not {given}", shape.len());
        Ok(Self { shape, values })
    }

    /// Joins `parts`, whose matrices must all be of one size.
    pub fn join(parts: impl IntoIterator<Item = impl Into<Self>>) -> Result<Self> {
        let mut parts = parts.into_iter().map(Into::into);
        let mut all = parts.next().unwrap_or(Self { shape: Shape::new(0, 0, 0), values: Vec::new() });
        for Self { shape, values } in parts {
            let is_alike = (shape.rows, shape.columns) == (all.shape.rows, all.shape.columns);
            require!(is_alike, "matrices of shape {shape} cannot join those of {}", all.shape);
            all.shape.batch += shape.batch;
            all.values.extend(values);
        }
        Ok(all)
    }

    /// Its shape.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Its entries.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Its entries, with no copy.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

#[cfg(feature = "ndarray")]
mod with_ndarray {
    use ndarray::{Array3, ArrayBase, Axis, Data, Ix2, Ix3};

    use super::{Batch, Shape};

    impl<T: Clone, S: Data<Elem = T>> From<&ArrayBase<S, Ix3>> for Batch<T> {
        fn from(array: &ArrayBase<S, Ix3>) -> Self {
            let (batch, rows, columns) = array.dim();
            Self { shape: Shape::new(batch, rows, columns), values: array.iter().cloned().collect() }
        }
    }

    impl<T: Clone, S: Data<Elem = T>> From<&ArrayBase<S, Ix2>> for Batch<T> {
        fn from(matrix: &ArrayBase<S, Ix2>) -> Self {
            Self::from(&matrix.view().insert_axis(Axis(0)))
        }
    }

    impl<T: Clone> Batch<T> {
        /// A copy, with the batch as its first axis.
        pub fn to_ndarray(&self) -> Array3<T> {
            let Shape { batch, rows, columns } = self.shape;
            Array3::from_shape_fn([batch, rows, columns], |(matrix, row, column)| {
                self.at(matrix, row, column)
            })
        }
    }
}

#[cfg(feature = "nalgebra")]
mod with_nalgebra {
    use nalgebra::{DMatrix, Dim, Matrix, RawStorage, Scalar};

    use super::{Batch, Shape};

    impl<T: Clone, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&Matrix<T, R, C, S>> for Batch<T> {
        fn from(matrix: &Matrix<T, R, C, S>) -> Self {
            let (rows, columns) = matrix.shape();
            let values = (0..rows * columns).map(|at| matrix[(at / columns, at % columns)].clone());
            Self { shape: Shape::new(1, rows, columns), values: values.collect() }
        }
    }

    impl<T: Scalar> Batch<T> {
        /// A copy of each matrix.
        pub fn to_nalgebra(&self) -> Vec<DMatrix<T>> {
            let Shape { batch, rows, columns } = self.shape;
            let copy = |matrix| DMatrix::from_fn(rows, columns, |row, column| self.at(matrix, row, column));
            (0..batch).map(copy).collect()
        }
    }
}

#[cfg(feature = "faer")]
mod with_faer {
    use faer::{Mat, MatRef};

    use super::{Batch, Shape};

    impl<T: Clone> From<MatRef<'_, T>> for Batch<T> {
        fn from(matrix: MatRef<'_, T>) -> Self {
            let (rows, columns) = matrix.shape();
            let values = (0..rows * columns).map(|at| matrix[(at / columns, at % columns)].clone());
            Self { shape: Shape::new(1, rows, columns), values: values.collect() }
        }
    }

    impl<T: Clone> From<&Mat<T>> for Batch<T> {
        fn from(matrix: &Mat<T>) -> Self {
            matrix.as_ref().into()
        }
    }

    impl<T: Clone> Batch<T> {
        /// A copy of each matrix.
        pub fn to_faer(&self) -> Vec<Mat<T>> {
            let Shape { batch, rows, columns } = self.shape;
            let copy = |matrix| Mat::from_fn(rows, columns, |row, column| self.at(matrix, row, column));
            (0..batch).map(copy).collect()
        }
    }
}

#[cfg(any(feature = "faer", feature = "nalgebra", feature = "ndarray"))]
impl<T: Clone> Batch<T> {
    fn at(&self, matrix: usize, row: usize, column: usize) -> T {
        self.values[kernwright_dense::Strides::row_major(self.shape).index(matrix, row, column)].clone()
    }
}
