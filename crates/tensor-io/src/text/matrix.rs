//! What a text file holds.

/// A dense matrix.
pub(crate) struct Matrix {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// Row-major.
    pub(crate) values: Vec<f64>,
}
