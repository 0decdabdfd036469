//! Writes a tensor file whole or not at all.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use kernwright_mxfp4::gpu_core::sharing::folder_of;

use crate::{DataType, Declaration, Error, Metadata, Partial, Result, Tensor, npy, npz, safetensors};

/// A kind of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// One array, of a type that NumPy has.
    Npy,
    /// Any number of named tensors.
    Safetensors,
    /// Any number of named arrays, of types that NumPy has.
    Npz,
}

/// A place that a file can be written to. Making one first finds a bad path before any work is done.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    format: FileFormat,
}

impl Destination {
    /// Takes the format from the extension of `path`, and checks that its folder can be written.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let format = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "npy" => FileFormat::Npy,
            Some(extension) if extension == "npz" => FileFormat::Npz,
            Some(extension) if extension == "safetensors" => FileFormat::Safetensors,
            _ => return Err(Error::write(path, "its name must end in .safetensors or .npy, or in .npz")),
        };
        if path.is_dir() {
            return Err(Error::write(path, "it is a folder"));
        }
        let destination = Self { path: path.into(), format };
        destination.aside().map_err(|error| Error::write(path, error))?;
        Ok(destination)
    }

    /// Where the file goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The format that it is written in.
    pub fn format(&self) -> FileFormat {
        self.format
    }

    /// Writes `tensors`, replacing any earlier file only once the new one is whole.
    pub fn write(&self, tensors: &[Tensor<'_>]) -> Result<()> {
        match self.format {
            FileFormat::Npy => self.write_npy(tensors).map_err(|error| Error::write(&self.path, error)),
            FileFormat::Npz => self.write_npz(tensors).map_err(|error| Error::write(&self.path, error)),
            FileFormat::Safetensors => self.write_safetensors(tensors),
        }
    }

    fn write_safetensors(&self, tensors: &[Tensor<'_>]) -> Result<()> {
        if tensors.iter().any(|tensor| tensor.data_type() == DataType::COMPLEX128) {
            return Err(Error::write(&self.path, "safetensors has no complex128; use .npz"));
        }
        let declare =
            |tensor: &Tensor<'_>| Declaration::new(tensor.name(), tensor.data_type(), tensor.shape());
        let mut writer = self.begin(&tensors.iter().map(declare).collect::<Vec<_>>(), &Metadata::new())?;
        tensors.iter().try_for_each(|tensor| writer.append(tensor.name(), tensor.data()))?;
        writer.finish()
    }

    /// Starts a safetensors file whose `tensors` are then given piece by piece.
    pub fn begin(&self, tensors: &[Declaration], metadata: &Metadata) -> Result<Writer> {
        let failed = |error| Error::write(&self.path, error);
        if self.format != FileFormat::Safetensors {
            return Err(Error::write(&self.path, "only safetensors can be written piece by piece"));
        }
        let mut missing = HashMap::new();
        if let Some(twin) = tensors.iter().find(|tensor| missing.insert(tensor.name.clone(), 0..0).is_some())
        {
            return Err(Error::write(&self.path, format!("two tensors would be called {:?}", twin.name)));
        }
        let (header, entries) = safetensors::lay_out(tensors, metadata).map_err(failed)?;
        missing.extend(entries.into_iter().map(|entry| (entry.name, entry.storage.range)));
        let (partial, mut file) = self.aside().map_err(failed)?;
        file.write_all(&header).map_err(failed)?;
        Ok(Writer { path: self.path.clone(), file, partial, missing })
    }

    fn write_npy(&self, tensors: &[Tensor<'_>]) -> io::Result<()> {
        let [tensor] = tensors else {
            return Err(io::Error::other(format!(
                "npy holds one array, not {}; use .safetensors",
                tensors.len()
            )));
        };
        let (partial, file) = self.aside()?;
        npy::write(&file, tensor)?;
        persist(file, partial, &self.path)
    }

    fn write_npz(&self, tensors: &[Tensor<'_>]) -> io::Result<()> {
        let (partial, file) = self.aside()?;
        npz::write(&file, tensors)?;
        persist(file, partial, &self.path)
    }

    /// A new file beside the destination, which is removed unless it is persisted.
    fn aside(&self) -> io::Result<(Partial, File)> {
        Partial::file(folder_of(&self.path), self.path.file_name().unwrap_or_default())
    }
}

fn persist(file: File, partial: Partial, path: &Path) -> io::Result<()> {
    if let Ok(earlier) = path.metadata() {
        // Some file systems have no permissions to set.
        let _ = file.set_permissions(earlier.permissions());
    }
    file.sync_all()?;
    drop(file);
    partial.finish(|aside| fs::rename(aside, path))
}

/// A safetensors file in the making. Dropping it unfinished leaves nothing behind.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
    partial: Partial,
    /// The bytes of the file that each tensor has yet to fill.
    missing: HashMap<String, Range<usize>>,
}

impl Writer {
    /// Adds the next `bytes` of the tensor called `name`. Tensors may come in any order.
    pub fn append(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let room = self.missing.get_mut(name).filter(|room| bytes.len() <= room.len());
        let room =
            room.ok_or_else(|| Error::write(&self.path, format!("{name:?} has no room for its data")))?;
        let file = &mut self.file;
        (file.seek(SeekFrom::Start(room.start as u64)).and_then(|_| file.write_all(bytes)))
            .map_err(|error| Error::write(&self.path, error))?;
        room.start += bytes.len();
        Ok(())
    }

    /// Checks that every tensor is whole, and gives the file its name.
    pub fn finish(self) -> Result<()> {
        if let Some((name, room)) = self.missing.iter().find(|(_, room)| !room.is_empty()) {
            return Err(Error::write(&self.path, format!("{name:?} lacks {} bytes", room.len())));
        }
        persist(self.file, self.partial, &self.path).map_err(|error| Error::write(&self.path, error))
    }
}
