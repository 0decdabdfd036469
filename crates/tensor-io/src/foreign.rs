//! Files that people have at hand and that are not read here: what each is, and what to do with it.

use std::path::Path;

pub(crate) const SPREADSHEET: &str = "it is a spreadsheet; save the sheet as CSV";
const MATLAB: &str = "it is a MATLAB .mat file; save the matrix as CSV with `writematrix`, \
    or as npy with `scipy.io.loadmat` and `numpy.save`";
const COMPRESSED: &str = "it is compressed; unpack it first";
const TABLE: &str = "it is a Parquet or Arrow table; save it as CSV or npy";

/// How files start, and what they then are.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull`"),
    (b"MATLAB 5.0 MAT-file", MATLAB),
    (b"MATLAB 7.3 MAT-file", MATLAB),
    (b"\x89HDF", "it is HDF5; save the array as npy with h5py and `numpy.save`"),
    (b"\xd0\xcf\x11\xe0", SPREADSHEET),
    (b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (b"BZh9", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"7z\xbc\xaf", COMPRESSED),
    (b"PAR1\x15", TABLE),
    (b"ARROW1", TABLE),
    (b"<!DOCTYPE", WEB_PAGE),
    (b"<!doctype", WEB_PAGE),
    (b"<html", WEB_PAGE),
];
const WEB_PAGE: &str = "it is a web page; download the file itself, and not the page that shows it";

/// What `file` is, if its first bytes tell.
pub(crate) fn by_signature(file: &[u8]) -> Option<&'static str> {
    if let [0x80, 2..=5, ..] = file {
        return Some("it is a Python pickle; save it as npy or safetensors");
    }
    SIGNATURES.iter().find(|(start, _)| file.starts_with(start)).map(|&(_, what)| what)
}

/// What a binary `file` with no known signature is.
pub(crate) fn unsigned(path: &Path, file: &[u8]) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("mat") => MATLAB,
        Some("tar") => "it is a tar archive; unpack it first",
        Some("onnx") => "it is an ONNX model; save its weights as safetensors",
        _ if file.iter().take(4096).all(|&byte| byte == 0) => {
            "it starts with zeros; it may be an unfinished download"
        }
        _ => "it is not an npy, npz, safetensors, GGUF, CSV or Matrix Market file",
    }
}
