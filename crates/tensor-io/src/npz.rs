//! NumPy's npz format: a zip archive of npy files, compressed or not.

use std::io::{Cursor, Read};
use std::ops::Range;

use zip::ZipArchive;

use crate::{Entry, npy};

/// Deflate cannot expand its input by more than this.
const MOST_EXPANSION: u64 = 1032;

fn damaged(error: impl ToString) -> String {
    format!(
        "its zip archive is damaged ({}); it may be an unfinished download",
        error.to_string().escape_debug()
    )
}

pub(crate) fn parse(file: &[u8]) -> Result<Vec<Entry>, String> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(damaged)?;
        let (name, size) = (String::from_utf8_lossy(member.name_raw()).into_owned(), member.size());
        if name.ends_with("data.pkl") {
            return Err("it is a PyTorch .pt file, which is a pickle; save it as safetensors".into());
        }
        let Some(stem) = name.strip_suffix(".npy") else { continue };
        if size / MOST_EXPANSION > member.compressed_size().min(file.len() as u64) {
            return Err(format!("{name:?} claims {size} bytes, which is more than the archive can hold"));
        }
        let mut head = Vec::new();
        member.take(npy::LONGEST_HEAD as u64).read_to_end(&mut head).map_err(damaged)?;
        let mut entry = npy::parse(stem, &head, usize::try_from(size).unwrap_or(usize::MAX))
            .map_err(|reason| format!("of {name:?}, {reason}"))?;
        entry.storage.member = Some(index);
        entries.push(entry);
    }
    if entries.is_empty() && !archive.is_empty() {
        return Err("it is a zip archive with no npy file in it".into());
    }
    Ok(entries)
}

/// The bytes `range` of a member, once its checksum has been seen to hold.
pub(crate) fn read(file: &[u8], member: usize, range: Range<usize>) -> Result<Vec<u8>, String> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let (member, mut data) = (archive.by_index(member).map_err(damaged)?, Vec::new());
    // The checksum is compared by the read that finds the end.
    let size = member.size();
    member.take(size.saturating_add(1)).read_to_end(&mut data).map_err(damaged)?;
    if data.len() as u64 != size {
        return Err(damaged("a member's size is wrong"));
    }
    data.truncate(range.end);
    data.drain(..range.start);
    Ok(data)
}
