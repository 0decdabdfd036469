//! What a file's header says of its tensors.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::DataType;

/// The free text in a safetensors header.
pub type Metadata = BTreeMap<String, String>;

/// What a file says of one tensor.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name. That of the one array of an npy or text file is the file's stem.
    pub name: String,
    /// Its element type.
    pub data_type: DataType,
    /// Its extents, outermost first.
    pub shape: Vec<usize>,
    /// Which of the [shards](crate::TensorFile::shards) holds it.
    pub shard: usize,
    pub(crate) storage: Storage,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Storage {
    /// The member of a zip archive that `range` is within, if not the file itself.
    pub(crate) member: Option<usize>,
    pub(crate) range: Range<usize>,
    pub(crate) big_endian: bool,
    pub(crate) column_major: bool,
}

impl Entry {
    pub(crate) fn new(name: String, data_type: DataType, shape: Vec<usize>, range: Range<usize>) -> Self {
        Self { name, data_type, shape, shard: 0, storage: Storage { range, ..Storage::default() } }
    }
}

/// A tensor that is yet to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// Its element type.
    pub data_type: DataType,
    /// Its extents, outermost first.
    pub shape: Vec<usize>,
}

impl Declaration {
    /// One with these fields.
    pub fn new(name: &str, data_type: DataType, shape: &[usize]) -> Self {
        Self { name: name.into(), data_type, shape: shape.into() }
    }
}
