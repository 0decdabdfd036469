//! Writes a tensor file whole or not at all.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result, Tensor, npy};

/// A kind of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// One array, of a type that NumPy has.
    Npy,
    /// Any number of named tensors.
    Safetensors,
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
            Some(extension) if extension == "safetensors" => FileFormat::Safetensors,
            _ => return Err(Error::write(path, "its name must end in .safetensors or .npy")),
        };
        if path.is_dir() {
            return Err(Error::write(path, "it is a folder"));
        }
        let destination = Self { path: path.into(), format };
        destination.aside().map_err(|error| Error::write(path, error.kind()))?;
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
        self.try_write(tensors).map_err(|error| Error::write(&self.path, error))
    }

    fn try_write(&self, tensors: &[Tensor<'_>]) -> io::Result<()> {
        let mut file = self.aside()?;
        match (self.format, tensors) {
            (FileFormat::Npy, [tensor]) => {
                let missing =
                    || io::Error::other(format!("npy has no {}; use .safetensors", tensor.data_type()));
                npy::write(
                    file.as_file_mut(),
                    npy::type_code(tensor.data_type()).ok_or_else(missing)?,
                    tensor,
                )?;
            }
            (FileFormat::Npy, _) => {
                return Err(io::Error::other(format!(
                    "npy holds one array, not {}; use .safetensors",
                    tensors.len()
                )));
            }
            (FileFormat::Safetensors, _) => {
                let named = tensors.iter().map(|tensor| (tensor.name(), Stored(tensor)));
                file.as_file_mut()
                    .write_all(&safetensors::serialize(named, None).map_err(io::Error::other)?)?;
            }
        }
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }

    /// A new file beside the destination, which is removed unless it is persisted.
    fn aside(&self) -> io::Result<NamedTempFile> {
        let folder =
            self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // `File::create_new` follows the umask, as an ordinary output should.
        tempfile::Builder::new().prefix(".kernwright-").make_in(folder, |path| File::create_new(path))
    }
}

struct Stored<'a>(&'a Tensor<'a>);

impl safetensors::View for Stored<'_> {
    fn dtype(&self) -> safetensors::Dtype {
        self.0.data_type().0
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.0.data().into()
    }

    fn data_len(&self) -> usize {
        self.0.data().len()
    }
}
