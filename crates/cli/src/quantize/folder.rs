//! A quantised checkpoint as a folder: its shards, their index, and the files that lay beside them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernwright_tensor_io::{Declaration, Destination, Shard, TensorFile};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::input::listing;

/// The endings of weights in any format, and of their indexes. Copies of those would be stale.
const WEIGHTS: &str = ".safetensors .index.json .gguf .bin .pt .pth .ckpt .h5 .msgpack .ot .onnx .tflite";

/// A folder that is filled aside, and put in place once it is whole.
pub(super) struct Folder {
    aside: TempDir,
    output: PathBuf,
    index_name: String,
    index: Value,
    shard_of: BTreeMap<String, String>,
    bytes: usize,
}

impl Folder {
    /// One at `output`, if `file` is a folder or an index and `output` is not named like a tensor file.
    pub(super) fn new(file: &TensorFile, output: &Path) -> Result<Option<Self>> {
        let is_file = output.extension().is_some_and(|ending| {
            ["safetensors", "npy"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        });
        let Some(first) = file.shards().first().filter(|first| !is_file && first.path != file.path()) else {
            return Ok(None);
        };
        let context = || format!("cannot write {}", output.display());
        let is_free = output.read_dir().map_or(!output.exists(), |mut files| files.next().is_none());
        ensure!(is_free, "{}: it exists, and is not an empty folder", context());
        let mut folder = Self {
            aside: tempfile::Builder::new()
                .prefix(".kernwright-")
                .tempdir_in(if output.exists() { output } else { parent(output) })
                .map_err(|error| std::io::Error::from(error.kind()))
                .with_context(context)?,
            output: output.into(),
            index_name: "model.safetensors.index.json".into(),
            index: Value::Null,
            shard_of: BTreeMap::new(),
            bytes: 0,
        };
        let mut left = Vec::new();
        for beside in parent(&first.path).read_dir()? {
            let (path, name) = beside.map(|beside| (beside.path(), beside.file_name()))?;
            let lower = name.to_string_lossy().to_lowercase();
            if path.ends_with(file.path())
                || file.path().is_dir() && lower.ends_with(".safetensors.index.json")
            {
                (folder.index_name, folder.index) =
                    (name.to_string_lossy().into(), serde_json::from_slice(&fs::read(path)?)?);
            } else if path.is_file() && !WEIGHTS.split(' ').any(|ending| lower.ends_with(ending)) {
                fs::copy(&path, folder.aside.path().join(name)).with_context(context)?;
            } else if !lower.starts_with('.')
                && !file.shards().iter().any(|shard| shard.path.ends_with(&name))
            {
                left.push(name.to_string_lossy().into_owned());
            }
        }
        if !left.is_empty() {
            log::warn!("folders and other weights are not copied{}", listing(&left));
        }
        Ok(Some(folder))
    }

    /// Adds the file that takes the place of `shard`. `write` says what it put there.
    pub(super) fn add(
        &mut self,
        shard: &Shard,
        write: impl FnOnce(&Destination) -> Result<Vec<Declaration>>,
    ) -> Result<()> {
        let file = shard.path.file_name().unwrap_or_default();
        for Declaration { name, data_type, shape, .. } in
            write(&Destination::new(self.aside.path().join(file))?)?
        {
            self.bytes += data_type.bytes(&shape).unwrap_or(0);
            let earlier = self.shard_of.insert(name.clone(), file.to_string_lossy().into());
            ensure!(earlier.is_none(), "two tensors would be called {name:?}");
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let context = || format!("cannot write {}", self.output.display());
        if self.index.is_object() {
            self.index["weight_map"] = json!(self.shard_of);
            if let Some(size) = self.index.pointer_mut("/metadata/total_size") {
                *size = self.bytes.into();
            }
            let text = format!("{:#}\n", self.index);
            fs::write(self.aside.path().join(&self.index_name), text).with_context(context)?;
        }
        if self.output.exists() {
            // It may be a link or a mount, and has its own permissions, so it stays and the files move up into it.
            for file in self.aside.path().read_dir()?.collect::<Result<Vec<_>, _>>()? {
                fs::rename(file.path(), self.output.join(file.file_name())).with_context(context)?;
            }
        } else {
            fs::rename(self.aside.path(), &self.output).with_context(context)?;
            self.aside.disable_cleanup(true);
        }
        Ok(())
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
