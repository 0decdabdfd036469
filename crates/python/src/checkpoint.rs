//! Checkpoints, which give flat arrays.

use std::path::PathBuf;

use kernwright_tensor_io::{Error, Slice, TensorFile};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::{PyFileNotFoundError, PyMemoryError, PyValueError};
use pyo3::prelude::*;

type Bytes<'py> = Bound<'py, PyArray1<u8>>;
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

    /// The name and shape of each MXFP4 tensor.
    fn shapes(&self) -> Vec<(&str, Vec<usize>)> {
        self.0.quantized().into_iter().filter_map(|entry| Some((entry.name, entry.shape.ok()?))).collect()
    }

    /// The name of each quantised tensor, MXFP4 or not, and those of the stored tensors that hold it.
    fn parts(&self) -> Vec<(&str, Vec<&str>)> {
        let entries = self.0.quantized().into_iter();
        entries
            .map(|entry| (entry.name, entry.parts.iter().map(|part| part.name.as_str()).collect()))
            .collect()
    }

    /// The shape, codes and scales.
    fn mxfp4<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        ranges: Ranges,
    ) -> PyResult<(Vec<usize>, Bytes<'py>, Bytes<'py>)> {
        let (shape, codes, scales) = reading(py, || {
            let loaded = self.0.mxfp4(name, &slice(ranges))?;
            let owned = (loaded.shape, loaded.codes.into_owned(), loaded.scales.into_owned());
            self.0.release();
            Ok(owned)
        })?;
        Ok((shape, codes.into_pyarray(py), scales.into_pyarray(py)))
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
