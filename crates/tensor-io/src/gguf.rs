//! GGUF, versions 2 and 3: a header of key-value pairs and tensor descriptions, then aligned data.
//!
//! Nothing is allocated by a count that the file claims; each item must be there to be read.

use safetensors::Dtype;

use crate::data_type::Kind;
use crate::ggml::Blocks;
use crate::{DataType, Entry};

pub(crate) const MAGIC: &[u8] = b"GGUF";

// The types of a header's values.
const U8: u32 = 0;
const I8: u32 = 1;
const U16: u32 = 2;
const I16: u32 = 3;
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const U64: u32 = 10;
const I64: u32 = 11;
const F64: u32 = 12;

const DEFAULT_ALIGNMENT: usize = 32;
const MOST_AXES: u32 = 8;
const MOST_NESTING: usize = 8;
const CUT_SHORT: &str = "it is cut short within its GGUF header; it may be an unfinished download";

/// The type of a tensor, by ggml's number for it.
fn data_type(number: u32) -> DataType {
    DataType::of(match number {
        0 => Dtype::F32,
        1 => Dtype::F16,
        24 => Dtype::I8,
        25 => Dtype::I16,
        26 => Dtype::I32,
        27 => Dtype::I64,
        28 => Dtype::F64,
        30 => Dtype::BF16,
        _ => return DataType(Kind::Ggml(number)),
    })
}

/// What a file's header says of the set of parts that it belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Set {
    /// The alignment of the tensors' data.
    pub(crate) alignment: usize,
    /// The number of files, or 0 if it does not say.
    pub(crate) parts: usize,
    /// The number of tensors in all of them, or 0.
    pub(crate) tensors: usize,
}

pub(crate) fn parse(file: &[u8]) -> Result<(Vec<Entry>, Set), String> {
    let mut header = Reader(&file[MAGIC.len()..]);
    match header.word()? {
        2 | 3 => {}
        version if version.trailing_zeros() >= 24 => return Err("big-endian GGUF is not supported".into()),
        version => return Err(format!("it is GGUF version {version}, and only 2 and 3 are supported")),
    }
    let (tensors, pairs) = (header.count()?, header.count()?);
    let mut set = Set { alignment: DEFAULT_ALIGNMENT, parts: 0, tensors: 0 };
    for _ in 0..pairs {
        match (header.string()?, header.word()?) {
            (b"general.alignment", U32) => set.alignment = header.word()? as usize,
            (b"split.count", U16) => set.parts = bytemuck::pod_read_unaligned::<u16>(header.take(2)?).into(),
            (b"split.tensors.count", U32 | I32) => set.tensors = header.word()? as usize,
            (_, kind) => header.skip(kind, 1, 0)?,
        }
    }
    let alignment = set.alignment;
    if !alignment.is_power_of_two() {
        return Err(format!("its alignment, {alignment}, is not a power of two"));
    }
    let described = (0..tensors).map(|_| header.tensor()).collect::<Result<Vec<_>, _>>()?;
    let start = (file.len() - header.0.len()).next_multiple_of(alignment);
    let place = |(name, data_type, shape, offset): Described| {
        let first = start.saturating_add(offset);
        let end = first.saturating_add(data_type.bytes(&shape).unwrap_or(0));
        if end > file.len() {
            return Err(format!("it ends before {name:?} does; it may be an unfinished download"));
        }
        Ok(Entry::new(name, data_type, shape, first..end))
    };
    Ok((described.into_iter().map(place).collect::<Result<_, _>>()?, set))
}

/// A tensor's name, type, shape and offset.
type Described = (String, DataType, Vec<usize>, usize);

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8], String> {
        Ok(self.0.split_off(..bytes).ok_or(CUT_SHORT)?)
    }

    fn word(&mut self) -> Result<u32, String> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    fn count(&mut self) -> Result<usize, String> {
        Ok(usize::try_from(bytemuck::pod_read_unaligned::<u64>(self.take(8)?)).unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<&'a [u8], String> {
        self.count().and_then(|bytes| self.take(bytes))
    }

    /// Passes over `count` values of a `kind`, within so many arrays.
    fn skip(&mut self, kind: u32, count: usize, depth: usize) -> Result<(), String> {
        let size: usize = match kind {
            U8 | I8 | BOOL => 1,
            U16 | I16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 => 8,
            STRING => return (0..count).try_for_each(|_| self.string().map(drop)),
            ARRAY if depth < MOST_NESTING => {
                return (0..count).try_for_each(|_| {
                    let (kind, count) = (self.word()?, self.count()?);
                    self.skip(kind, count, depth + 1)
                });
            }
            ARRAY => return Err(format!("its header nests arrays more than {MOST_NESTING} deep")),
            _ => return Err(format!("its GGUF header is damaged (there is no value type {kind})")),
        };
        self.take(size.saturating_mul(count)).map(drop)
    }

    fn tensor(&mut self) -> Result<Described, String> {
        let (name, axes) = (String::from_utf8_lossy(self.string()?).into_owned(), self.word()?);
        if axes > MOST_AXES {
            return Err(format!("{name:?} claims {axes} axes, and the limit is {MOST_AXES}"));
        }
        // The innermost axis is listed first.
        let mut shape = (0..axes).map(|_| self.count()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        DataType::U8.bytes(&shape).ok_or("its header claims more elements than any file can hold")?;
        let number = self.word()?;
        if let Some(blocks) = Blocks::of(number)
            && !shape.last().is_some_and(|columns| columns.is_multiple_of(blocks.elements()))
        {
            let encoding = blocks.encoding;
            return Err(format!(
                "{name:?} is {encoding} of shape {shape:?}, whose rows are not whole blocks"
            ));
        }
        Ok((name, data_type(number), shape, self.count()?))
    }
}
