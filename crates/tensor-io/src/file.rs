//! Opens a tensor file and hands out its tensors.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use safetensors::{SafeTensorError, SafeTensors};

use crate::{DataType, Error, Result, Tensor, npy};

/// An open npy or safetensors file.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    map: Mmap,
    entries: Vec<Entry>,
}

/// What a file says of one tensor.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name. That of an npy file's array is the file's stem.
    pub name: String,
    /// Its element type.
    pub data_type: DataType,
    /// Its extents, outermost first.
    pub shape: Vec<usize>,
    pub(crate) storage: Storage,
}

#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub(crate) range: Range<usize>,
    pub(crate) big_endian: bool,
    pub(crate) column_major: bool,
}

impl TensorFile {
    /// Opens `path` and checks its header against its size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |error| Error::read(path, error);
        if !std::fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Error::read(path, "it is a folder, pipe or device, not a file"));
        }
        // SAFETY: the map is only read. As with any mapped file, nobody may shorten it meanwhile;
        // this crate's own writes replace a file and never change one.
        let map = unsafe { Mmap::map(&File::open(path).map_err(failed)?) }.map_err(failed)?;
        let entries = if map.starts_with(npy::MAGIC) {
            npy::parse(&path.file_stem().unwrap_or_default().to_string_lossy(), &map).map(|entry| vec![entry])
        } else {
            parse_safetensors(&map)
        };
        Ok(Self { path: path.into(), entries: entries.map_err(|reason| Error::read(path, reason))?, map })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its tensors, by name.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>> {
        let entry = self.entries.iter().find(|entry| entry.name == name);
        let entry = entry.ok_or_else(|| Error::read(&self.path, format!("it has no tensor {name:?}")))?;
        let mut data = Cow::Borrowed(&self.map[entry.storage.range.clone()]);
        let size = entry.data_type.0.bitsize() / 8;
        if entry.storage.column_major {
            data = to_row_major(&data, &entry.shape, size).into();
        }
        if entry.storage.big_endian {
            data.to_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Tensor::new(name, entry.data_type, &entry.shape, data)
    }
}

fn parse_safetensors(file: &[u8]) -> Result<Vec<Entry>, String> {
    let (header_bytes, metadata) =
        SafeTensors::read_metadata(file).map_err(|error| diagnose(file, &error))?;
    let start = 8 + header_bytes;
    let mut entries: Vec<_> = (metadata.tensors().into_iter())
        .map(|(name, info)| {
            let range = start + info.data_offsets.0..start + info.data_offsets.1;
            let storage = Storage { range, big_endian: false, column_major: false };
            Entry { name, data_type: DataType(info.dtype), shape: info.shape.clone(), storage }
        })
        .collect();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Says what a file is, given that it is neither npy nor valid safetensors.
fn diagnose(file: &[u8], error: &SafeTensorError) -> String {
    match file {
        [] => "it is empty".into(),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => match error {
            SafeTensorError::InvalidHeaderLength | SafeTensorError::MetadataIncompleteBuffer => {
                "its size is not what its safetensors header says; it may be an unfinished download".into()
            }
            other => format!("its safetensors header is damaged ({})", other.to_string().escape_debug()),
        },
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive, such as npz or PyTorch's .pt; save it as npy or safetensors".into()
        }
        [0x80, 2..=5, ..] => "it is a Python pickle; save it as npy or safetensors".into(),
        [b'G', b'G', b'U', b'F', ..] => "it is GGUF, and only npy and safetensors are supported".into(),
        _ if file.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull`".into()
        }
        _ => "it is neither an npy nor a safetensors file".into(),
    }
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(data.len());
    for index in 0..data.len() / size {
        // Row-major digits come off from the last axis, which is the outermost in the source.
        let (_, source) = shape
            .iter()
            .rev()
            .fold((index, 0), |(rest, source), &extent| (rest / extent, source * extent + rest % extent));
        out.extend_from_slice(&data[source * size..][..size]);
    }
    out
}
