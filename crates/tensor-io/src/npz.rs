//! NumPy's npz format: a zip archive of npy files, compressed or not.

use std::io::{self, Cursor, Read, Seek, Write};
use std::ops::Range;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Entry, Tensor, foreign, npy};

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
        if name == "[Content_Types].xml" || name == "META-INF/manifest.xml" {
            return Err(foreign::SPREADSHEET.into());
        }
        // The folder of macOS has files of the same names, which hold no arrays.
        let Some(stem) = name.strip_suffix(".npy").filter(|_| !name.starts_with("__MACOSX/")) else {
            continue;
        };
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
        return Err("it is a zip archive with no npy file in it; unpack it first".into());
    }
    let has = |name| entries.iter().any(|entry| entry.name == name);
    if has("format")
        && has("shape")
        && has("data")
        && ["indptr", "row", "coords", "offsets"].into_iter().any(has)
    {
        return Err("it is a sparse matrix of SciPy's; save it with `scipy.io.mmwrite`, \
            or its `toarray()` with `numpy.save`"
            .into());
    }
    Ok(entries)
}

/// Adds the bytes `range` of a member to `data`, and sees that the member's checksum holds.
pub(crate) fn read(
    file: &[u8],
    member: usize,
    range: Range<usize>,
    data: &mut Vec<u8>,
) -> Result<(), String> {
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(damaged)?;
    let mut member = archive.by_index(member).map_err(damaged)?;
    let size = member.size();
    let mut read = || {
        let head = io::copy(&mut (&mut member).take(range.start as u64), &mut io::sink())?;
        let own = (&mut member).take(range.len() as u64).read_to_end(data)? as u64;
        // The checksum is compared by the read that finds the end.
        let rest = size.saturating_sub(head + own).saturating_add(1);
        io::Result::Ok(head + own + io::copy(&mut (&mut member).take(rest), &mut io::sink())?)
    };
    if read().map_err(damaged)? == size { Ok(()) } else { Err(damaged("a member's size is wrong")) }
}

/// Writes them without compression, as `numpy.savez` does.
pub(crate) fn write(out: impl Write + Seek, tensors: &[Tensor<'_>]) -> io::Result<()> {
    let mut archive = ZipWriter::new(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for tensor in tensors {
        archive.start_file(format!("{}.npy", tensor.name()), options)?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?;
    Ok(())
}
