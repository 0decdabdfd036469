//! Opens a tensor file or a checkpoint, and hands out its tensors.

use std::borrow::Cow;
use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::{Entry, Error, Metadata, Result, Tensor, gguf, npy, npz, safetensors, shards};

/// An open npy, npz, safetensors or GGUF file, or all the shards of a checkpoint.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    shards: Vec<Shard>,
    entries: Vec<Entry>,
}

/// One of the files that a [`TensorFile`] is made of.
#[derive(Debug)]
pub struct Shard {
    /// Where it is.
    pub path: PathBuf,
    /// Its metadata, if it is safetensors.
    pub metadata: Metadata,
    map: Mmap,
    /// The alignment that its header gives, if it is GGUF.
    alignment: Option<usize>,
}

impl Shard {
    /// Whether it is GGUF.
    pub fn is_gguf(&self) -> bool {
        self.alignment.is_some()
    }
}

impl TensorFile {
    /// Opens `path` and checks each header against its file's size.
    ///
    /// A sharded checkpoint is opened by its folder or its `.index.json`, and split GGUF by any of its files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (mut shards, mut entries) = (Vec::new(), Vec::new());
        for (shard, path) in shards::list(path)?.into_iter().enumerate() {
            let map = map(&path)?;
            let (own, metadata, alignment) =
                parse(&path, &map).map_err(|reason| Error::read(&path, reason))?;
            entries.extend(own.into_iter().map(|entry| Entry { shard, ..entry }));
            shards.push(Shard { path, metadata, map, alignment });
        }
        // Some writers pad every part as the first says, and say so only there. Others start afresh in each.
        if shards.iter().any(|shard| shard.alignment != shards[0].alignment) {
            return Err(Error::read(
                path,
                "its GGUF parts differ in alignment, so their data cannot be located",
            ));
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let [first, second] = [0, 1].map(|which| shards[pair[which].shard].path.display());
            let name = &pair[0].name;
            return Err(Error::read(path, format!("it holds {name:?} twice, in {first} and in {second}")));
        }
        Ok(Self { path: path.into(), shards, entries })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its files.
    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    /// Its tensors, by name.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// What it says of the tensor called `name`.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        let index = self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok()?;
        Some(&self.entries[index])
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'_>> {
        let entry = self.entry(name).ok_or_else(|| self.error(format!("it has no tensor {name:?}")))?;
        let Entry { data_type, shape, storage, .. } = entry;
        if data_type.bytes(shape).is_none() {
            return Err(self.error(format!("{name:?} is {data_type}, which is not supported")));
        }
        let mut data = self.stored(entry)?;
        if storage.column_major {
            data = to_row_major(&data, shape, data_type.size()).into();
        }
        if storage.big_endian {
            data.to_mut().chunks_exact_mut(data_type.size()).for_each(<[u8]>::reverse);
        }
        Tensor::new(name, *data_type, shape, data)
    }

    /// Lets go of the pages read so far, so that a pass over a large checkpoint takes little memory.
    /// Tensors stay valid: what is touched again is read again.
    pub fn release(&self) {
        #[cfg(unix)]
        for shard in &self.shards {
            // SAFETY: the map is shared and read-only, so its pages come back with the same content.
            // It is only advice, and a refusal costs nothing but memory.
            let _ = unsafe { shard.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    fn stored(&self, entry: &Entry) -> Result<Cow<'_, [u8]>> {
        let (shard, range) = (&self.shards[entry.shard], entry.storage.range.clone());
        Ok(match entry.storage.member {
            Some(member) => npz::read(&shard.map, member, range)
                .map_err(|reason| Error::read(&shard.path, reason))?
                .into(),
            None => shard.map[range].into(),
        })
    }

    pub(crate) fn error(&self, reason: String) -> Error {
        Error::read(&self.path, reason)
    }
}

fn map(path: &Path) -> Result<Mmap> {
    let failed = |error| Error::read(path, error);
    if !std::fs::metadata(path).map_err(failed)?.is_file() {
        return Err(Error::read(path, "it is a folder, pipe or device, not a file"));
    }
    // SAFETY: the map is only read. As with any mapped file, nobody may shorten it meanwhile;
    // this crate's own writes replace a file and never change one.
    unsafe { Mmap::map(&File::open(path).map_err(failed)?) }.map_err(failed)
}

/// Describes the tensors of `file`, or says what it is instead.
fn parse(path: &Path, file: &[u8]) -> Result<(Vec<Entry>, Metadata, Option<usize>), String> {
    let entries = match file {
        [] => return Err("it is empty".into()),
        // A header's length can start with any of the other formats' first bytes, but none of them goes on like this.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            return safetensors::parse(file).map(|(entries, metadata)| (entries, metadata, None));
        }
        _ if file.starts_with(npy::MAGIC) => {
            vec![npy::parse(&path.file_stem().unwrap_or_default().to_string_lossy(), file, file.len())?]
        }
        _ if file.starts_with(gguf::MAGIC) => {
            return gguf::parse(file).map(|(entries, alignment)| (entries, Metadata::new(), Some(alignment)));
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::parse(file)?,
        [0x80, 2..=5, ..] => return Err("it is a Python pickle; save it as npy or safetensors".into()),
        _ if file.starts_with(b"version https://git-lfs") => {
            return Err("it is a Git LFS pointer; run `git lfs pull`".into());
        }
        _ => return Err("it is not an npy, npz, safetensors or GGUF file".into()),
    };
    Ok((entries, Metadata::new(), None))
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
