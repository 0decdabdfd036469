//! Tensors in memory.

use std::borrow::Cow;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{DataType, Error, Result, memory};

// Tensors pass between files and memory as they are.
const _: () = assert!(cfg!(target_endian = "little"));

/// A named, row-major, little-endian array.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor<'a> {
    name: String,
    data_type: DataType,
    shape: Vec<usize>,
    data: Cow<'a, [u8]>,
}

impl<'a> Tensor<'a> {
    /// Checks that `data` has the size that `data_type` and `shape` give it.
    pub fn new(
        name: &str,
        data_type: DataType,
        shape: &[usize],
        data: impl Into<Cow<'a, [u8]>>,
    ) -> Result<Self> {
        let data = data.into();
        if data_type.bytes(shape) != Some(data.len()) {
            return Err(Error::Tensor(format!(
                "{} bytes do not make {name:?}, {data_type} of shape {shape:?}",
                data.len()
            )));
        }
        Ok(Self { name: name.into(), data_type, shape: shape.into(), data })
    }

    /// Its name. That of the one array of an npy or text file is the file's stem.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its extents, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its bytes, which may have any alignment.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Its bytes, still borrowed if they were.
    pub(crate) fn into_data(self) -> Cow<'a, [u8]> {
        self.data
    }

    /// A copy of its real numbers with the last two axes swapped.
    pub fn transposed(&self) -> Result<Tensor<'static>> {
        const TILE: usize = 64;
        let (Self { name, data_type, shape, .. }, _) = (self, self.reader()?);
        let [ref leading @ .., rows, columns] = shape[..] else {
            return Err(Error::Tensor(format!("{name:?} has shape {shape:?}, so it cannot be transposed")));
        };
        let (size, mut data) = (data_type.size(), memory::zeros(self.data.len())?);
        let each = (rows * columns * size).max(1);
        for (to, from) in data.chunks_mut(each).zip(self.data.chunks(each)) {
            for first in (0..rows).step_by(TILE) {
                for (row, column) in
                    (0..columns).flat_map(|j| (first..rows.min(first + TILE)).map(move |i| (i, j)))
                {
                    to[(column * rows + row) * size..][..size]
                        .copy_from_slice(&from[(row * columns + column) * size..][..size]);
                }
            }
        }
        Tensor::new(name, *data_type, &[leading, &[columns, rows]].concat(), data)
    }

    /// A complex tensor as a real one, with a last axis for the two parts. Any other is as it is.
    pub fn parts(&self) -> Tensor<'_> {
        let shape = self.shape.iter().copied().chain(self.data_type.is_complex().then_some(2)).collect();
        Tensor {
            name: self.name.clone(),
            data_type: self.data_type.of_parts(),
            shape,
            data: self.data[..].into(),
        }
    }

    /// Its real numbers as flat tensors of at most `count` each.
    pub fn pieces(&self, count: usize) -> Result<impl Iterator<Item = Tensor<'_>>> {
        let (&Self { ref name, data_type, .. }, _) = (self, self.reader()?);
        Ok(self.data.chunks(count.max(1).saturating_mul(data_type.size())).map(move |data| Tensor {
            name: name.clone(),
            data_type,
            shape: vec![data.len() / data_type.size()],
            data: data.into(),
        }))
    }

    fn reader(&self) -> Result<fn(&[u8]) -> f64> {
        let Self { name, data_type, .. } = self;
        data_type.reader().ok_or_else(|| {
            Error::Tensor(format!(
                "{name:?} holds {data_type}, where real numbers (f32, f64, f16, bf16 or integers) are needed"
            ))
        })
    }

    /// Whether its `value` is an integer too large for f64 to be sure to hold.
    fn may_be_rounded(&self, value: f64) -> bool {
        !self.data_type.is_float() && value.abs() >= 2f64.powi(53)
    }

    /// Its values as f64, and whether any may have been rounded, as only huge integers are.
    pub fn to_f64(&self) -> Result<(Vec<f64>, bool)> {
        let (read, stored) = (self.reader()?, self.data.chunks_exact(self.data_type.size()));
        let mut values = memory::room(stored.len())?;
        values.extend(stored.map(read));
        let rounded = values.iter().any(|&x| self.may_be_rounded(x));
        Ok((values, rounded))
    }

    /// Its values as f32, and whether any may have been rounded. One too large for f32 is an error.
    pub fn to_f32(&self) -> Result<(Vec<f32>, bool)> {
        let (Self { name, data_type, .. }, read) = (self, self.reader()?);
        let mut values = memory::zeros(self.data.len() / data_type.size())?;
        let mut rounded = false;
        match *data_type {
            DataType::F32 => bytemuck::cast_slice_mut(&mut values).copy_from_slice(&self.data),
            DataType::F16 => widen::<f16>(&self.data, &mut values),
            DataType::BF16 => widen::<bf16>(&self.data, &mut values),
            _ => {
                for (value, wide) in values.iter_mut().zip(self.data.chunks_exact(data_type.size()).map(read))
                {
                    *value = wide as f32;
                    if wide.is_finite() && !value.is_finite() {
                        return Err(Error::Tensor(format!(
                            "{name:?} holds {wide:e}, which is too large for f32"
                        )));
                    }
                    rounded |= (wide.is_finite() && f64::from(*value) != wide) || self.may_be_rounded(wide);
                }
            }
        }
        Ok((values, rounded))
    }
}

/// Converts halves that may have any alignment, a few at a time.
fn widen<T: bytemuck::Pod>(halves: &[u8], values: &mut [f32])
where
    [T]: HalfFloatSliceExt,
{
    const AT_A_TIME: usize = 1 << 14;
    for (halves, values) in halves.chunks(2 * AT_A_TIME).zip(values.chunks_mut(AT_A_TIME)) {
        bytemuck::pod_collect_to_vec::<_, T>(halves).convert_to_f32_slice(values);
    }
}
