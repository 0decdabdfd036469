//! NumPy's npy format. Its header is a Python literal; the data is used in place where it can be.

use std::io::{self, Write};

use npyz::{DType, WriterBuilder};
use py_literal::Value;
use safetensors::Dtype;

use crate::data_type::Kind;
use crate::{DataType, Entry, Tensor};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit, and a bound on what the parser is given.
const LONGEST_HEADER: usize = 10_000;
/// The most bytes that come before the data.
pub(crate) const LONGEST_HEAD: usize = LONGEST_HEADER + 12;
/// The parser's time doubles with each level of brackets. A plain array has the dictionary's, and those of its
/// shape and its type.
const MOST_BRACKETS: usize = 4;

/// Each type with NumPy's spellings of it on a 64-bit machine. The first is the one that NumPy writes.
const TYPES: &[(DataType, &[&str])] = &[
    (DataType::of(Dtype::F64), &["f8", "d", "float64", "double", "float"]),
    (DataType::of(Dtype::F32), &["f4", "f", "float32", "single"]),
    (DataType::of(Dtype::F16), &["f2", "e", "float16", "half"]),
    (
        DataType::of(Dtype::I64),
        &["i8", "q", "l", "n", "p", "int64", "longlong", "long", "int", "int_", "intp"],
    ),
    (DataType::of(Dtype::I32), &["i4", "i", "int32", "intc"]),
    (DataType::of(Dtype::I16), &["i2", "h", "int16", "short"]),
    (DataType::of(Dtype::I8), &["i1", "b", "int8", "byte"]),
    (DataType::of(Dtype::U64), &["u8", "Q", "L", "N", "P", "uint64", "ulonglong", "ulong", "uint", "uintp"]),
    (DataType::of(Dtype::U32), &["u4", "I", "uint32", "uintc"]),
    (DataType::of(Dtype::U16), &["u2", "H", "uint16", "ushort"]),
    (DataType::of(Dtype::U8), &["u1", "B", "uint8", "ubyte"]),
    (DataType::COMPLEX128, &["c16", "D", "complex128", "cdouble", "complex"]),
    (DataType::COMPLEX64, &["c8", "F", "complex64", "csingle"]),
];
const RECORDS: &str = "records";

/// The type that NumPy calls `code`, which has no mark of its byte order.
fn data_type(code: &str) -> DataType {
    if let Some(&(known, _)) = TYPES.iter().find(|(_, spellings)| spellings.contains(&code)) {
        return known;
    }
    let starts = |starts: &[&str]| starts.iter().any(|start| code.starts_with(start));
    DataType(match () {
        () if starts(&["b1", "?", "bool"]) => Kind::Plain(Dtype::BOOL),
        () if starts(&["c", "G"]) => Kind::Opaque("complex long doubles"),
        () if starts(&["O", "object"]) => Kind::Opaque("pickled Python objects"),
        () if starts(&["S", "U", "str", "bytes"]) => Kind::Opaque("text"),
        () if starts(&["M", "m", "datetime", "timedelta"]) => Kind::Opaque("dates or times"),
        () if starts(&["f12", "f16", "g", "longdouble", "float128"]) => Kind::Opaque("long doubles"),
        () if starts(&["V"]) => Kind::Opaque("untyped bytes, as NumPy saves bf16 and FP8"),
        () => Kind::Opaque("an unknown type"),
    })
}

/// Describes the array of an npy file, which is of no use unless it holds numbers.
pub(crate) fn parse_alone(name: &str, file: &[u8]) -> Result<Entry, String> {
    let entry = parse(name, file, file.len())?;
    match entry.data_type {
        number if number.is_real() || number.is_complex() => Ok(entry),
        other => Err(format!("it holds {other}; save it as f16, f32, f64 or integers")),
    }
}

/// Describes the array in a file of `size` bytes that starts with `file`, or says what is wrong with it.
pub(crate) fn parse(name: &str, file: &[u8], size: usize) -> Result<Entry, String> {
    const CUT_SHORT: &str = "it is cut short within its header";
    let length_bytes = match file.strip_prefix(MAGIC).ok_or("it is not an npy file")? {
        [1, ..] => 2,
        [2 | 3, ..] | [] => 4,
        [version, ..] => return Err(format!("it is npy version {version}, and only 1 to 3 are supported")),
    };
    let text_start = MAGIC.len() + 2 + length_bytes;
    let length = file.get(text_start - length_bytes..text_start).ok_or(CUT_SHORT)?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    let start = text_start + length;
    // Only records have a list in their header, which may be of any length and depth.
    let is_list = |pair: &[u8]| pair[1] == b'[' && !pair[0].is_ascii_alphanumeric();
    if file[text_start..start.min(file.len())].windows(2).any(is_list) {
        return Ok(Entry::new(name.into(), DataType(Kind::Opaque(RECORDS)), Vec::new(), 0..0));
    }
    if length > LONGEST_HEADER {
        return Err(format!("its header claims {length} bytes, and the limit is {LONGEST_HEADER}"));
    }
    let Header { code, column_major, shape } = Header::parse(file.get(text_start..start).ok_or(CUT_SHORT)?)?;
    let data_type = data_type(code.trim_start_matches(['<', '>', '=', '|']));
    DataType::U8.bytes(&shape).ok_or("its header claims more elements than any file can hold")?;
    let (bytes, held) = (data_type.bytes(&shape).unwrap_or(0), size.saturating_sub(start));
    if start > size || bytes > held {
        return Err(format!(
            "it is cut short: {data_type} of shape {shape:?} does not fit its {held} bytes of data"
        ));
    }
    let mut entry = Entry::new(name.into(), data_type, shape, start..start + bytes);
    entry.storage.big_endian = code.starts_with('>');
    entry.storage.column_major = column_major;
    Ok(entry)
}

struct Header {
    code: String,
    column_major: bool,
    shape: Vec<usize>,
}

impl Header {
    fn parse(text: &[u8]) -> Result<Self, String> {
        const QUOTED: usize = 120;
        let text = String::from_utf8_lossy(text);
        let damaged = |cause: &str| {
            let start: String = text.trim().chars().take(QUOTED).collect();
            format!("its npy header is damaged: {cause} in {start:?}")
        };
        let plain = plain_literal(&text);
        let is_shallow = plain.matches(['{', '(', '[']).count() <= MOST_BRACKETS;
        let Some(Value::Dict(fields)) = is_shallow.then(|| plain.parse().ok()).flatten() else {
            return Err(damaged("there is no Python dictionary"));
        };
        let field =
            |key: &str| fields.iter().rev().find(|(own, _)| own.as_string().is_some_and(|own| own == key));
        let code = match field("descr") {
            Some((_, Value::String(code))) => code,
            // A type may be given as that of subarrays with no axes.
            Some((_, Value::Tuple(pair))) => match &pair[..] {
                [Value::String(code), Value::Tuple(axes)] if axes.is_empty() => code,
                _ => return Err(damaged("`descr` is no plain type")),
            },
            _ => return Err(damaged("there is no `descr`")),
        };
        let column_major = field("fortran_order").and_then(|(_, order)| order.as_boolean());
        let extents = field("shape").and_then(|(_, shape)| shape.as_tuple());
        let extent = |extent: &Value| usize::try_from(extent.as_integer()?).ok();
        let shape = extents.and_then(|extents| extents.iter().map(extent).collect());
        Ok(Self {
            code: code.trim().into(),
            column_major: column_major.ok_or_else(|| damaged("`fortran_order` is not True or False"))?,
            shape: shape.ok_or_else(|| damaged("`shape` is not a tuple of sizes"))?,
        })
    }
}

/// A header on one line, without comments, and without Python 2's marks as in `5L` and `u'shape'`.
fn plain_literal(header: &str) -> String {
    let lines: Vec<_> =
        header.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).collect();
    let text = lines.join(" ").replace("u'", "'").replace("u\"", "\"");
    let pieces = text.split_inclusive('L').map(|piece| {
        let number =
            piece.strip_suffix('L').filter(|rest| rest.ends_with(|digit: char| digit.is_ascii_digit()));
        number.unwrap_or(piece)
    });
    pieces.collect::<String>().trim().into()
}

/// NumPy's name for `data_type`, if it has one.
fn type_code(data_type: DataType) -> Option<DType> {
    let (_, spellings) = TYPES.iter().find(|(known, _)| *known == data_type)?;
    format!("<{}", spellings[0]).parse().ok().map(DType::new_scalar)
}

pub(crate) fn write(mut out: impl Write, tensor: &Tensor<'_>) -> io::Result<()> {
    let missing = || io::Error::other(format!("npy has no {}; use .safetensors", tensor.data_type()));
    let code = type_code(tensor.data_type()).ok_or_else(missing)?;
    let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    npyz::WriteOptions::new_header_only().dtype(code).shape(&shape).writer(&mut out).write_header_only()?;
    out.write_all(tensor.data())
}
