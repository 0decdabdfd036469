//! Opens a tensor file or a checkpoint, and hands out its tensors.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::listing::{self, Listing};
use crate::{Entry, Error, Result, Shard, Tensor, memory};

/// An open npy, npz, safetensors, GGUF, CSV or Matrix Market file, or all the shards of a checkpoint.
///
/// Binary files are mapped, and nobody may write into one while it is open; replacing it by renaming another is
/// safe. A file that has been cut short is an error when a tensor is next asked for, but a cut under a tensor
/// that is still in use ends the process with `SIGBUS`.
#[derive(Debug)]
pub struct TensorFile {
    path: PathBuf,
    shards: Vec<Shard>,
    entries: Vec<Entry>,
}

impl TensorFile {
    /// Opens `path` and checks each header against its file's size.
    ///
    /// A sharded checkpoint is opened by its folder or its `.index.json`, and split GGUF by any of its files.
    /// Every file and tensor that the index or the files' names promise must be there. Where there is an index,
    /// it decides which tensors there are, and which shard each is taken from.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let Listing { files, places } = listing::list(path.as_ref())?;
        let mut file = Self { path: path.as_ref().into(), shards: Vec::new(), entries: Vec::new() };
        for (place, path) in files.into_iter().enumerate() {
            let (shard, own) = Shard::open(path)?;
            file.entries.extend(own.into_iter().map(|entry| Entry { shard: place, ..entry }));
            file.shards.push(shard);
        }
        file.entries.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(places) = &places {
            file.follow_index(places)?;
        }
        if let Some(pair) = file.entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let [first, second] = [0, 1].map(|which| file.shards[pair[which].shard].path.display());
            let name = &pair[0].name;
            return Err(file.error(format!("it holds {name:?} twice, in {first} and in {second}")));
        }
        file.expect_whole_gguf()?;
        Ok(file)
    }

    /// Keeps just the tensors that lie in the `places` that an index gives them.
    fn follow_index(&mut self, places: &BTreeMap<String, usize>) -> Result<()> {
        let unlisted: Vec<_> =
            self.entries.iter().filter(|entry| !places.contains_key(&entry.name)).collect();
        if let [Entry { name, .. }, ..] = unlisted[..] {
            log::warn!(
                "{} tensors that the index does not list are left out, such as {name:?}",
                unlisted.len()
            );
        }
        self.entries.retain(|entry| places.get(&entry.name) == Some(&entry.shard));
        let missing: Vec<_> = places.iter().filter(|(name, _)| self.entry(name).is_none()).collect();
        let Some(&(name, &place)) = missing.first() else { return Ok(()) };
        let (count, all) = (missing.len(), places.len());
        Err(Error::read(
            &self.shards[place].path,
            format!("it lacks {name:?}, which the index places there; {count} of {all} tensors are missing"),
        ))
    }

    fn expect_whole_gguf(&self) -> Result<()> {
        let sets = || self.shards.iter().map(|shard| shard.gguf);
        let Some(Some(first)) = sets().next() else { return Ok(()) };
        // Some writers pad every part as the first says, and say so only there. Others start afresh in each.
        if sets().any(|set| set.map(|set| set.alignment) != Some(first.alignment)) {
            return Err(
                self.error("its GGUF parts differ in alignment, so their data cannot be located".into())
            );
        }
        let (parts, tensors) = (self.shards.len(), self.entries.len());
        match sets().flatten().find(|set| set.parts > parts || set.tensors > tensors) {
            None => Ok(()),
            Some(whole) => Err(self.error(format!(
                "it is GGUF with {} tensors in {} parts, of which {tensors} in {parts} are here; \
                 the parts must keep their names, such as model-00001-of-{:05}.gguf",
                whole.tensors, whole.parts, whole.parts
            ))),
        }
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
            return Err(self.error(format!("{name:?} holds {data_type}, which cannot be read")));
        }
        let mut data = self.shards[entry.shard].stored(storage)?;
        if storage.column_major {
            data = to_row_major(&data, shape, data_type.size())?.into();
        }
        if storage.big_endian {
            if let Cow::Borrowed(mapped) = data {
                data = memory::joined(std::iter::once(mapped))?.into();
            }
            data.to_mut().chunks_exact_mut(data_type.of_parts().size()).for_each(<[u8]>::reverse);
        }
        Tensor::new(name, *data_type, shape, data)
    }

    /// Lets go of the pages read so far, so that a pass over a large checkpoint takes little memory.
    /// Tensors stay valid: what is touched again is read again.
    pub fn release(&self) {
        self.shards.iter().for_each(Shard::release);
    }

    pub(crate) fn error(&self, reason: String) -> Error {
        Error::read(&self.path, reason)
    }
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Result<Vec<u8>> {
    let mut out = memory::room(data.len())?;
    for index in 0..data.len() / size {
        // Row-major digits come off from the last axis, which is the outermost in the source.
        let (_, source) = shape
            .iter()
            .rev()
            .fold((index, 0), |(rest, source), &extent| (rest / extent, source * extent + rest % extent));
        out.extend_from_slice(&data[source * size..][..size]);
    }
    Ok(out)
}
