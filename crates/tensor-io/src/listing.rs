//! Finds the files of a checkpoint, and sees that none is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Result};

/// The largest index that is read. One of 100,000 tensors takes a tenth of this.
const LARGEST_INDEX: u64 = 100 << 20;
/// A name that claims more parts than this is not a part's.
const MOST_PARTS: usize = 99_999;

/// The files that a path stands for.
pub(crate) struct Listing {
    pub(crate) files: Vec<PathBuf>,
    /// If there is an index, the place in `files` that it gives each tensor.
    pub(crate) places: Option<BTreeMap<String, usize>>,
}

pub(crate) fn list(path: &Path) -> Result<Listing> {
    if path.is_dir() {
        in_folder(path)
    } else if has_suffix(path, ".json") {
        in_index(path)
    } else {
        let parts = numbered_set(path).filter(|_| has_suffix(path, ".gguf") && path.exists());
        let files = parts.filter(|parts| parts.iter().any(|part| part == path)).unwrap_or(vec![path.into()]);
        expect_all(&files, "the names of the other parts promise it")?;
        Ok(Listing { files, places: None })
    }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().to_ascii_lowercase().as_encoded_bytes().ends_with(suffix.as_bytes())
}

/// What the folder's index lists, or else its safetensors files, or else its GGUF files.
fn in_folder(folder: &Path) -> Result<Listing> {
    let failed = |error| Error::read(folder, error);
    let all = folder.read_dir().map_err(failed)?.map(|entry| Ok(entry.map_err(failed)?.path()));
    let mut all = all.collect::<Result<BTreeSet<_>>>()?;
    // macOS leaves `._NAME` beside the files that it copies.
    all.retain(|file| !file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    let with = |suffix| -> Vec<_> { all.iter().filter(|file| has_suffix(file, suffix)).cloned().collect() };
    match &with(".safetensors.index.json")[..] {
        [] => {}
        [index] => return in_index(index),
        several => {
            return Err(Error::read(folder, format!("it holds several indexes; name one of {several:?}")));
        }
    }
    let files = [".safetensors", ".gguf"].into_iter().map(with).find(|files| !files.is_empty());
    let files = files.ok_or_else(|| Error::read(folder, describe_without_weights(folder, &all)))?;
    let mut promised = BTreeSet::new();
    for file in &files {
        if !promised.contains(file) {
            promised.extend(numbered_set(file).into_iter().flatten());
        }
    }
    expect_all(&Vec::from_iter(promised), "the names of the other parts promise it")?;
    Ok(Listing { files, places: None })
}

/// What a folder of `files` is, that has no safetensors or GGUF among them.
fn describe_without_weights(folder: &Path, files: &BTreeSet<PathBuf>) -> String {
    let snapshots = folder.join("snapshots");
    let named =
        |suffixes: &[&str]| files.iter().find(|file| suffixes.iter().any(|end| has_suffix(file, end)));
    if let Ok(revisions) = snapshots.read_dir() {
        let main = fs::read_to_string(folder.join("refs/main")).ok().map(|main| snapshots.join(main.trim()));
        let newest = || revisions.flatten().max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok());
        let revision = main.filter(|main| main.is_dir()).or_else(|| Some(newest()?.path()));
        let advice =
            revision.map_or("it has no snapshot yet".into(), |path| format!("open its snapshot {path:?}"));
        format!("it is a model in the Hugging Face hub's cache; {advice}")
    } else if let Some(pickle) = named(&[".bin", ".pt", ".pth", ".ckpt"]) {
        format!("its weights are in {pickle:?}, which is PyTorch's pickle; save them as safetensors")
    } else if let Some(array) = named(&[".npy", ".npz", ".csv", ".tsv", ".mtx"]) {
        format!("it is a folder with no safetensors or GGUF file in it; name a file, such as {array:?}")
    } else {
        "it is a folder with no safetensors or GGUF file in it".into()
    }
}

fn in_index(index: &Path) -> Result<Listing> {
    let failed = |error| Error::read(index, error);
    let unfit = |cause: &str| Error::read(index, format!("it is not a checkpoint's index: {cause}"));
    if !fs::metadata(index).map(|file| file.is_file() && file.len() <= LARGEST_INDEX).map_err(failed)? {
        return Err(unfit(&format!("that is a file of at most {LARGEST_INDEX} bytes")));
    }
    let json: serde_json::Value = serde_json::from_slice(&fs::read(index).map_err(failed)?)
        .map_err(|error| unfit(&format!("its JSON is broken ({error}); fetch it again")))?;
    let map = (json["weight_map"].as_object().filter(|map| !map.is_empty()))
        .ok_or_else(|| unfit("it lists no tensors under `weight_map`; name the checkpoint's folder"))?;
    let mut file_of = BTreeMap::new();
    for (tensor, file) in map {
        let file = file.as_str().ok_or_else(|| unfit(&format!("it gives {tensor:?} no file name")))?;
        file_of.insert(tensor, file);
    }
    let names = Vec::from_iter(BTreeSet::from_iter(file_of.values().copied()));
    let beside = |&name: &&str| match Path::new(name).components().collect::<Vec<_>>()[..] {
        [Component::Normal(_)] if !name.contains(char::is_control) => Ok(index.with_file_name(name)),
        _ => Err(Error::read(index, format!("it lists {name:?}, which is not a file beside it"))),
    };
    let files = names.iter().map(beside).collect::<Result<Vec<_>>>()?;
    expect_all(&files, "the index lists it")?;
    let place =
        |(tensor, file): (&String, &str)| (tensor.clone(), names.partition_point(|&name| name < file));
    Ok(Listing { files, places: Some(file_of.into_iter().map(place).collect()) })
}

/// Fails unless all of a checkpoint's `files` exist. `promise` says why one should.
fn expect_all(files: &[PathBuf], promise: &str) -> Result<()> {
    let missing: Vec<_> = files.iter().filter(|file| matches!(file.try_exists(), Ok(false))).collect();
    match missing[..] {
        [first, ..] if files.len() > 1 => Err(Error::read(
            first,
            format!(
                "it is missing, though {promise}; the download lacks {} of its {} files",
                missing.len(),
                files.len()
            ),
        )),
        _ => Ok(()),
    }
}

/// Parts 1 to 3, if `path` is named like `model-00002-of-00003.safetensors`. gpt-oss has a part 0 besides.
pub(crate) fn numbered_set(path: &Path) -> Option<Vec<PathBuf>> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (start, end) = path.file_name()?.to_str()?.rsplit_once("-of-")?;
    let stem = start.trim_end_matches(is_digit);
    let (own, count) = (&start[stem.len()..], end.split(|letter| !is_digit(letter)).next()?);
    let count = count.parse().ok().filter(|&count| count <= MOST_PARTS)?;
    own.parse::<usize>().ok().filter(|&own| own <= count)?;
    let part = |width, number: usize| path.with_file_name(format!("{stem}{number:0width$}-of-{end}"));
    // Part 10 of 61 does not show whether part 1 is written as 01.
    let width = if own.starts_with('0') || part(own.len(), 1).exists() { own.len() } else { 1 };
    Some((1..=count).map(|number| part(width, number)).collect())
}
