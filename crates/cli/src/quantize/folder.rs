//! A quantised checkpoint as a folder: its shards, their index, and the files that lay beside them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kernwright_tensor_io::{Declaration, Destination, Partial, Shard, TensorFile};
use serde_json::{Map, Value, json};

use crate::input::listing;

/// The endings of weights in any format, and of their indexes. Copies of those would be stale.
const WEIGHTS: &str = ".safetensors .index.json .gguf .bin .pt .pth .ckpt .h5 .msgpack .ot .onnx .tflite";

/// A folder that is filled aside, and put in place once it is whole.
pub(super) struct Folder {
    aside: Partial,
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
        ensure!(output.is_dir() || !output.exists(), "{}: it exists, and is not an empty folder", context());
        // Making it clears away what a killed run left, so only then can it be told whether the output is empty.
        let aside = match output.is_dir() {
            true => Partial::folder(output, "".as_ref()),
            false => Partial::folder(parent(output), output.file_name().unwrap_or_default()),
        };
        let aside = aside.with_context(context)?;
        let mut held = output.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        if let Some(name) = held.find(|name| !aside.path().ends_with(name)) {
            bail!("{}: it exists, and is not an empty folder; it holds {name:?}", context());
        }
        let mut folder = Self {
            aside,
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
                || file.path().is_dir()
                    && lower.ends_with(".safetensors.index.json")
                    && !lower.starts_with('.')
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

    /// Adds a `quantization_config` to the copy of the model's config.json.
    pub(super) fn configure(&self, quantization: Value) -> Result<()> {
        let path = self.aside.path().join("config.json");
        let text =
            fs::read(&path).context("the model's folder has no config.json to say that it is quantised")?;
        let mut config: Map<_, _> =
            serde_json::from_slice(&text).context("the model's config.json is broken")?;
        let earlier = config.insert("quantization_config".into(), quantization);
        ensure!(
            earlier.is_none_or(|earlier| earlier.is_null()),
            "by its config.json, the model is quantised already"
        );
        // The copy has the original's permissions, which may forbid writing.
        (fs::remove_file(&path).and_then(|()| fs::write(&path, format!("{:#}\n", Value::Object(config)))))
            .with_context(|| format!("cannot write {}", self.output.display()))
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
        let put_in_place = |aside: &Path| {
            if !self.output.exists() {
                return fs::rename(aside, &self.output);
            }
            // It may be a link or a mount, and has its own permissions, so it stays and the files move up into it.
            let files = aside.read_dir()?.collect::<Result<Vec<_>, _>>()?;
            files.iter().try_for_each(|file| fs::rename(file.path(), self.output.join(file.file_name())))
        };
        self.aside.finish(put_in_place).with_context(context)
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
