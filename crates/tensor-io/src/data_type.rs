//! The types of tensors' elements.

use std::fmt;

use half::{bf16, f16};
use safetensors::Dtype;

use crate::ggml;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain(Dtype),
    /// Safetensors has no such type.
    Complex128,
    /// One of GGUF's block formats, by its number.
    Ggml(u32),
    /// Something in an npz file that is not read, by what it is.
    Opaque(&'static str),
}

impl DataType {
    /// Unsigned bytes.
    pub const U8: Self = Self::of(Dtype::U8);
    /// FP8 with four bits of exponent, as NVFP4's scales are.
    pub const F8_E4M3: Self = Self::of(Dtype::F8_E4M3);
    /// Signed 32-bit integers.
    pub const I32: Self = Self::of(Dtype::I32);
    /// IEEE half precision.
    pub const F16: Self = Self::of(Dtype::F16);
    /// bfloat16.
    pub const BF16: Self = Self::of(Dtype::BF16);
    /// IEEE single precision.
    pub const F32: Self = Self::of(Dtype::F32);
    /// IEEE double precision.
    pub const F64: Self = Self::of(Dtype::F64);
    /// A real and then an imaginary part in f32.
    pub const COMPLEX64: Self = Self::of(Dtype::C64);
    /// The same in f64. Only npy and npz files can hold it.
    pub const COMPLEX128: Self = Self(Kind::Complex128);

    pub(crate) const fn of(dtype: Dtype) -> Self {
        Self(Kind::Plain(dtype))
    }

    pub(crate) fn plain(self) -> Option<Dtype> {
        if let Kind::Plain(dtype) = self.0 { Some(dtype) } else { None }
    }

    /// Whether [`Tensor::to_f32`](crate::Tensor::to_f32) can read it.
    pub fn is_real(self) -> bool {
        self.reader().is_some()
    }

    /// Whether it is f64, f32, f16 or bf16.
    pub fn is_float(self) -> bool {
        [Self::F64, Self::F32, Self::F16, Self::BF16].contains(&self)
    }

    /// Whether it is one of the two complex types.
    pub fn is_complex(self) -> bool {
        self.of_parts() != self
    }

    /// The type of a complex element's two parts. Any other type is its own.
    pub(crate) fn of_parts(self) -> Self {
        match self {
            Self::COMPLEX64 => Self::F32,
            Self::COMPLEX128 => Self::F64,
            other => other,
        }
    }

    pub(crate) fn reader(self) -> Option<fn(&[u8]) -> f64> {
        use bytemuck::pod_read_unaligned as read;
        Some(match self.plain()? {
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

    /// The bytes of one element, rounded up.
    pub(crate) fn size(self) -> usize {
        match self.0 {
            Kind::Plain(dtype) => dtype.bitsize().div_ceil(8),
            Kind::Complex128 => 2 * size_of::<f64>(),
            Kind::Ggml(_) | Kind::Opaque(_) => 1,
        }
    }

    /// The size of a tensor of `shape`, unless that overflows or is not known.
    pub fn bytes(self, shape: &[usize]) -> Option<usize> {
        // Zeros are passed over, so that an empty tensor's other extents can be multiplied safely too.
        let bits = shape.iter().try_fold(64usize, |bits, &extent| bits.checked_mul(extent.max(1)))?;
        let count = if shape.contains(&0) { 0 } else { bits / 64 };
        match self.0 {
            Kind::Plain(dtype) => Some(count * dtype.bitsize() / 8),
            Kind::Complex128 => Some(count * self.size()),
            Kind::Ggml(number) => {
                ggml::Blocks::of(number).map(|blocks| count / blocks.elements() * blocks.bytes())
            }
            Kind::Opaque(_) => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Plain(Dtype::C64) => f.pad("complex64"),
            Kind::Complex128 => f.pad("complex128"),
            Kind::Plain(Dtype::BOOL) => f.pad("booleans"),
            Kind::Opaque(what) => f.pad(what),
            Kind::Plain(other) => f.pad(&other.to_string().to_lowercase()),
            Kind::Ggml(number) => f.pad(&ggml::type_name(number)),
        }
    }
}
