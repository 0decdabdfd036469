//! NumPy's npy format. `npyz` handles the header; the data is used in place where it can be.

use std::io::{self, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};
use safetensors::Dtype;

use crate::{DataType, Entry, Tensor};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// Far above any plain array's header, and a bound on what the parser is given.
const LONGEST_HEADER: usize = 4096;
/// The most bytes that come before the data.
pub(crate) const LONGEST_HEAD: usize = LONGEST_HEADER + 12;

const TYPES: &[(TypeChar, u64, Dtype)] = &[
    (TypeChar::Float, 8, Dtype::F64),
    (TypeChar::Float, 4, Dtype::F32),
    (TypeChar::Float, 2, Dtype::F16),
    (TypeChar::Int, 8, Dtype::I64),
    (TypeChar::Int, 4, Dtype::I32),
    (TypeChar::Int, 2, Dtype::I16),
    (TypeChar::Int, 1, Dtype::I8),
    (TypeChar::Uint, 8, Dtype::U64),
    (TypeChar::Uint, 4, Dtype::U32),
    (TypeChar::Uint, 2, Dtype::U16),
    (TypeChar::Uint, 1, Dtype::U8),
];

/// Describes the array in a file of `size` bytes that starts with `file`, or says what is wrong with it.
pub(crate) fn parse(name: &str, file: &[u8], size: usize) -> Result<Entry, String> {
    let length_bytes = if file.get(MAGIC.len()) == Some(&1) { 2 } else { 4 };
    let text_start = MAGIC.len() + 2 + length_bytes;
    let length =
        file.get(text_start - length_bytes..text_start).ok_or("it is cut short within its header")?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > LONGEST_HEADER {
        return Err(format!("its header claims {length} bytes, and the limit is {LONGEST_HEADER}"));
    }
    let start = text_start + length;
    let header = file.get(..start).ok_or("it is cut short within its header")?;
    // The parser's time doubles with each level of brackets. A plain array has the dictionary's and the shape's.
    if header[text_start..].iter().filter(|byte| b"{[(".contains(byte)).count() > 3 {
        return Err("it holds records, not plain numbers, or its npy header is damaged".into());
    }
    if !extents_are_sane(&header[text_start..]) {
        return Err("its header claims more elements than any file can hold".into());
    }
    let header = NpyHeader::from_reader(header)
        .map_err(|error| format!("its npy header is damaged ({})", error.to_string().escape_debug()))?;

    let DType::Plain(code) = header.dtype() else { return Err("it holds records, not plain numbers".into()) };
    let known = TYPES.iter().find(|&&(kind, size, _)| (kind, size) == (code.type_char(), code.size_field()));
    let data_type = DataType::of(known.map(|known| known.2).ok_or_else(|| match code.type_char() {
        TypeChar::Complex => "it holds complex numbers, and only real ones are supported".into(),
        TypeChar::Object => "it holds pickled Python objects, not numbers".into(),
        TypeChar::Bool => "it holds booleans, not numbers".into(),
        _ => format!("its type `{code}` is not one of f16, f32, f64 and the integers"),
    })?);
    let shape: Vec<_> =
        header.shape().iter().map(|&extent| usize::try_from(extent).unwrap_or(usize::MAX)).collect();
    let held = size.saturating_sub(start);
    let bytes = data_type.bytes(&shape).filter(|&bytes| start <= size && bytes <= held).ok_or_else(|| {
        format!("it is cut short: {data_type} of shape {shape:?} does not fit its {held} bytes of data")
    })?;
    let mut entry = Entry::new(name.into(), data_type, shape, start..start + bytes);
    entry.storage.big_endian = code.endianness() == Endianness::Big;
    entry.storage.column_major = header.order() == Order::Fortran;
    Ok(entry)
}

/// `npyz` multiplies the extents unchecked. Their product is at most that of all numbers in the text.
fn extents_are_sane(text: &[u8]) -> bool {
    let numbers = text.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let value =
        |digits: &[u8]| digits.iter().fold(0.0, |value, digit| 10.0 * value + f64::from(digit - b'0'));
    numbers.map(|digits| value(digits).max(1.0)).product::<f64>() < 1e18
}

/// NumPy's name for `data_type`, if it has one.
pub(crate) fn type_code(data_type: DataType) -> Option<DType> {
    let &(kind, size, _) = TYPES.iter().find(|known| Some(known.2) == data_type.plain())?;
    format!("<{}{size}", kind.to_str()).parse().ok().map(DType::new_scalar)
}

pub(crate) fn write(mut out: impl Write, code: DType, tensor: &Tensor<'_>) -> io::Result<()> {
    let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    npyz::WriteOptions::new_header_only().dtype(code).shape(&shape).writer(&mut out).write_header_only()?;
    out.write_all(tensor.data())
}
