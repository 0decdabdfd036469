//! Finds the files of a checkpoint.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Result};

/// The largest index that is read. One of 100,000 tensors takes a tenth of this.
const LARGEST_INDEX: u64 = 100 << 20;

/// The files that `path` stands for.
pub(crate) fn list(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        in_folder(path)
    } else if has_suffix(path, ".json") {
        in_index(path)
    } else {
        Ok(split_gguf(path).unwrap_or_else(|| vec![path.into()]))
    }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().to_ascii_lowercase().as_encoded_bytes().ends_with(suffix.as_bytes())
}

/// What the folder's index lists, or else its safetensors files, or else its GGUF files.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let failed = |error| Error::read(folder, error);
    let files = folder.read_dir().map_err(failed)?.map(|entry| Ok(entry.map_err(failed)?.path()));
    let files = files.collect::<Result<BTreeSet<_>>>()?;
    // macOS leaves `._NAME` beside the files that it copies.
    let is_hidden =
        |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let with = |suffix| -> Vec<_> {
        files.iter().filter(|file| has_suffix(file, suffix) && !is_hidden(file)).cloned().collect()
    };
    match &with(".safetensors.index.json")[..] {
        [] => ([".safetensors", ".gguf"].into_iter().map(with).find(|files| !files.is_empty()))
            .ok_or_else(|| Error::read(folder, "it is a folder with no safetensors or GGUF file in it")),
        [index] => in_index(index),
        _ => Err(Error::read(folder, "it holds several indexes; name one of them")),
    }
}

fn in_index(index: &Path) -> Result<Vec<PathBuf>> {
    let failed = |error| Error::read(index, error);
    let unfit =
        || Error::read(index, "it is not a checkpoint's index: JSON with a `weight_map` of file names");
    if !std::fs::metadata(index).map(|file| file.is_file() && file.len() <= LARGEST_INDEX).map_err(failed)? {
        return Err(unfit());
    }
    let text: serde_json::Value =
        serde_json::from_slice(&std::fs::read(index).map_err(failed)?).map_err(|_| unfit())?;
    let names = text["weight_map"].as_object().ok_or_else(unfit)?.values().map(serde_json::Value::as_str);
    let beside = |name: &str| match Path::new(name).components().collect::<Vec<_>>()[..] {
        [Component::Normal(_)] if !name.contains(char::is_control) => Ok(index.with_file_name(name)),
        _ => Err(Error::read(index, format!("it lists {name:?}, which is not a file beside it"))),
    };
    names.collect::<Option<BTreeSet<_>>>().ok_or_else(unfit)?.into_iter().map(beside).collect()
}

/// The whole set, if `path` is named like `model-00001-of-00003.gguf`.
fn split_gguf(path: &Path) -> Option<Vec<PathBuf>> {
    let (start, count) = path.file_name()?.to_str()?.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, own) = start.rsplit_once('-')?;
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| digits.len() == 5);
    let parts = 1..=number(count)?;
    let file = |part| path.with_file_name(format!("{stem}-{part:05}-of-{count}.gguf"));
    parts.contains(&number(own)?).then(|| parts.map(file).collect())
}
