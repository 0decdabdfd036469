//! Tensors in memory, and their types.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use safetensors::Dtype;

use crate::{Error, Result};

// Tensors pass between files and memory as they are.
const _: () = assert!(cfg!(target_endian = "little"));

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType(pub(crate) Dtype);

impl DataType {
    /// Unsigned bytes.
    pub const U8: Self = Self(Dtype::U8);
    /// Signed 32-bit integers.
    pub const I32: Self = Self(Dtype::I32);
    /// IEEE half precision.
    pub const F16: Self = Self(Dtype::F16);
    /// bfloat16.
    pub const BF16: Self = Self(Dtype::BF16);
    /// IEEE single precision.
    pub const F32: Self = Self(Dtype::F32);
    /// IEEE double precision.
    pub const F64: Self = Self(Dtype::F64);

    /// Whether [`Tensor::to_f32`] can read it.
    pub fn is_real(self) -> bool {
        self.reader().is_some()
    }

    /// Whether it is f64, f32, f16 or bf16.
    pub fn is_float(self) -> bool {
        [Self::F64, Self::F32, Self::F16, Self::BF16].contains(&self)
    }

    fn reader(self) -> Option<fn(&[u8]) -> f64> {
        use bytemuck::pod_read_unaligned as read;
        Some(match self.0 {
            Dtype::F64 => read::<f64>,
            Dtype::F32 => |bytes| read::<f32>(bytes).into(),
            Dtype::F16 => |bytes| read::<f16>(bytes).into(),
            Dtype::BF16 => |bytes| read::<bf16>(bytes).into(),
            Dtype::I64 => |bytes| read::<i64>(bytes) as f64,
            Dtype::I32 => |bytes| read::<i32>(bytes).into(),
            Dtype::I16 => |bytes| read::<i16>(bytes).into(),
            Dtype::I8 => |bytes| read::<i8>(bytes).into(),
            Dtype::U64 => |bytes| read::<u64>(bytes) as f64,
            Dtype::U32 => |bytes| read::<u32>(bytes).into(),
            Dtype::U16 => |bytes| read::<u16>(bytes).into(),
            Dtype::U8 => |bytes| read::<u8>(bytes).into(),
            _ => return None,
        })
    }

    /// The size of a tensor of `shape`, unless that overflows.
    pub(crate) fn bytes(self, shape: &[usize]) -> Option<usize> {
        // Zeros are passed over, so that an empty tensor's other extents can be multiplied safely too.
        let bits =
            shape.iter().try_fold(self.0.bitsize(), |bits, &extent| bits.checked_mul(extent.max(1)))?;
        Some(if shape.contains(&0) { 0 } else { bits / 8 })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Dtype::C64 => f.pad("complex64"),
            other => f.pad(&other.to_string().to_lowercase()),
        }
    }
}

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

    /// Its name. That of an npy file's array is the file's stem.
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

    fn reader(&self) -> Result<fn(&[u8]) -> f64> {
        let Self { name, data_type, .. } = self;
        data_type.reader().ok_or_else(|| {
            Error::Tensor(format!(
                "{name:?} holds {data_type}, where real numbers (f32, f64, f16, bf16 or integers) are needed"
            ))
        })
    }

    /// Its values as f64, and whether any may have been rounded, as only huge integers are.
    pub fn to_f64(&self) -> Result<(Vec<f64>, bool)> {
        let values: Vec<_> =
            self.data.chunks_exact(self.data_type.0.bitsize().div_ceil(8)).map(self.reader()?).collect();
        let rounded = !self.data_type.is_float() && values.iter().any(|x| x.abs() >= 2f64.powi(53));
        Ok((values, rounded))
    }

    /// Its values as f32, and whether any was rounded. One too large for f32 is an error.
    pub fn to_f32(&self) -> Result<(Vec<f32>, bool)> {
        let (Self { name, data_type, .. }, read) = (self, self.reader()?);
        if *data_type == DataType::F32 {
            return Ok((bytemuck::pod_collect_to_vec(&self.data), false));
        }
        let mut rounded = false;
        let narrow = |bytes| {
            let (wide, narrow) = (read(bytes), read(bytes) as f32);
            if wide.is_finite() && !narrow.is_finite() {
                return Err(Error::Tensor(format!("{name:?} holds {wide:e}, which is too large for f32")));
            }
            rounded |= wide.is_finite() && f64::from(narrow) != wide;
            Ok(narrow)
        };
        let values = self.data.chunks_exact(data_type.0.bitsize() / 8).map(narrow).collect::<Result<_>>()?;
        Ok((values, rounded))
    }
}
