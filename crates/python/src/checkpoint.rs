//! Checkpoints, which give flat arrays.

use std::path::PathBuf;

use kernwright::mxfp4::Matrix;
use kernwright_tensor_io::{Error, Slice, TensorFile, Weights};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::{PyFileNotFoundError, PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::mxfp4::{NewParts, parts};

/// The start and end of the experts, rows and columns.
type Ranges = [Option<(usize, usize)>; 3];

/// Runs `work` without the GIL.
fn reading<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    py.detach(work).map_err(|error| match &error {
        Error::Read { path, .. } if !path.exists() => PyFileNotFoundError::new_err(error.to_string()),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    })
}

fn slice(ranges: Ranges) -> Slice {
    let [experts, rows, columns] = ranges.map(|range| range.map(|(start, end)| start..end));
    Slice::default().with_experts(experts).with_rows(rows).with_columns(columns)
}

#[pyclass(frozen)]
pub(crate) struct Checkpoint(TensorFile);

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        reading(py, || TensorFile::open(path).map(Self))
    }

    /// The name and shape of each 4-bit tensor.
    fn shapes(&self) -> Vec<(&str, Vec<usize>)> {
        self.0
            .quantized()
            .into_iter()
            .filter_map(|entry| Some((entry.name, entry.values.ok()?.shape)))
            .collect()
    }

    /// The name of each quantised tensor, 4-bit or not, and those of the stored tensors that hold it.
    fn parts(&self) -> Vec<(&str, Vec<&str>)> {
        let entries = self.0.quantized().into_iter();
        entries
            .map(|entry| (entry.name, entry.parts.iter().map(|part| part.name.as_str()).collect()))
            .collect()
    }

    /// The shape, the encoding's name, and the parts.
    fn weights<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        ranges: Ranges,
    ) -> PyResult<(Vec<usize>, String, NewParts<'py>)> {
        let (shape, owned) = reading(py, || {
            let Weights { shape, matrix, .. } = self.0.weights(name, &slice(ranges))?;
            let (format, tensor_scales) = (matrix.format(), matrix.tensor_scales().to_vec());
            let (codes, scales) = matrix.into_parts();
            self.0.release();
            Ok((shape, Matrix::new(format, codes, scales)?.with_tensor_scales(&tensor_scales)?))
        })?;
        Ok((shape, owned.format().encoding().to_string().to_lowercase(), parts(py, owned)))
    }

    fn input_scale(&self, py: Python<'_>, name: &str) -> PyResult<Option<f32>> {
        reading(py, || self.0.input_scale(name, &Slice::default()))
    }

    fn bias<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        ranges: Ranges,
    ) -> PyResult<Option<Bound<'py, PyArray1<f32>>>> {
        Ok(reading(py, || self.0.bias(name, &slice(ranges)))?.map(|bias| bias.into_pyarray(py)))
    }
}
