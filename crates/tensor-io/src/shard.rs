//! Opens one file, whose format is told from its content.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::entry::Storage;
use crate::{DataType, Entry, Error, Metadata, Result, foreign, gguf, memory, npy, npz, safetensors, text};

/// One of the files that a [`TensorFile`](crate::TensorFile) is made of.
#[derive(Debug)]
pub struct Shard {
    /// Where it is.
    pub path: PathBuf,
    /// Its metadata, if it is safetensors.
    pub metadata: Metadata,
    /// What its header says of the whole set, if it is GGUF.
    pub(crate) gguf: Option<gguf::Set>,
    content: Content,
}

#[derive(Debug)]
enum Content {
    /// A binary file, and what the system said of it when it was mapped.
    Mapped(Mmap, #[cfg_attr(not(unix), allow(dead_code))] fs::Metadata),
    /// The numbers of a text file.
    Parsed(Vec<f64>),
}

impl Shard {
    /// Whether it is GGUF.
    pub fn is_gguf(&self) -> bool {
        self.gguf.is_some()
    }

    /// The file at `path` and its tensors, or what it is instead.
    pub(crate) fn open(path: PathBuf) -> Result<(Self, Vec<Entry>)> {
        let ((map, status), unfit) = (map(&path)?, |reason: String| Error::read(&path, reason));
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let (mut metadata, mut set) = (Metadata::new(), None);
        let entries = match &map[..] {
            [] => return Err(unfit("it is empty".into())),
            // A header's length can start with any of the other formats' first bytes, but none of them goes on like this.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::parse(&map).map(|(entries, own)| {
                metadata = own;
                entries
            }),
            file if file.starts_with(npy::MAGIC) => npy::parse_alone(&stem, file).map(|entry| vec![entry]),
            file if file.starts_with(gguf::MAGIC) => gguf::parse(file).map(|(entries, own)| {
                set = Some(own);
                entries
            }),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::parse(&map),
            file => {
                if let Some(what) = foreign::by_signature(file) {
                    return Err(unfit(what.into()));
                }
                let matrix = text::parse(&path, file)?;
                let matrix = matrix.ok_or_else(|| unfit(foreign::unsigned(&path, file).into()))?;
                let (shape, bytes) = (vec![matrix.rows, matrix.columns], size_of_val(&matrix.values[..]));
                let entry = Entry::new(stem.into(), DataType::F64, shape, 0..bytes);
                let content = Content::Parsed(matrix.values);
                return Ok((Self { path, metadata, gguf: None, content }, vec![entry]));
            }
        };
        let entries = entries.map_err(unfit)?;
        Ok((Self { path, metadata, gguf: set, content: Content::Mapped(map, status) }, entries))
    }

    /// The bytes of a tensor, in the file's own order.
    pub(crate) fn stored(&self, storage: &Storage) -> Result<Cow<'_, [u8]>> {
        let range = storage.range.clone();
        let map = match &self.content {
            Content::Parsed(values) => return Ok(bytemuck::cast_slice(values)[range].into()),
            Content::Mapped(map, _) => map,
        };
        self.expect_unchanged()?;
        let Some(member) = storage.member else { return Ok(map[range].into()) };
        let mut data = memory::room(range.len())?;
        npz::read(map, member, range, &mut data).map_err(|reason| Error::read(&self.path, reason))?;
        Ok(data.into())
    }

    /// Touching a page that was cut off a mapped file would kill the process. Windows lets nobody cut one.
    fn expect_unchanged(&self) -> Result<()> {
        #[cfg(unix)]
        if let (Content::Mapped(_, then), Ok(now)) = (&self.content, fs::metadata(&self.path)) {
            use std::os::unix::fs::MetadataExt;
            if (now.dev(), now.ino()) == (then.dev(), then.ino()) && now.len() < then.len() {
                return Err(Error::read(&self.path, "it was cut short while it was open; open it again"));
            }
        }
        Ok(())
    }

    /// Lets go of the pages read so far.
    pub(crate) fn release(&self) {
        #[cfg(unix)]
        if let Content::Mapped(map, _) = &self.content {
            // SAFETY: the map is shared and read-only, so its pages come back with the same content.
            // It is only advice, and a refusal costs nothing but memory.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

fn map(path: &Path) -> Result<(Mmap, fs::Metadata)> {
    let failed = |error| Error::read(path, error);
    let status = fs::metadata(path).map_err(failed)?;
    if !status.is_file() {
        return Err(Error::read(path, "it is a folder, pipe or device, not a file"));
    }
    // aria2 gives a file its full size at once, and keeps this one beside it until the holes are filled.
    let mut control = path.as_os_str().to_owned();
    control.push(".aria2");
    if Path::new(&control).exists() {
        return Err(Error::read(path, format!("it is an unfinished download, by {control:?} beside it")));
    }
    // SAFETY: the map is only read. As with any mapped file, nobody may change it meanwhile;
    // this crate's own writes replace a file and never change one.
    match unsafe { Mmap::map(&File::open(path).map_err(failed)?) } {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            Err(Error::OutOfMemory { bytes: status.len() })
        }
        other => Ok((other.map_err(failed)?, status)),
    }
}
