//! Matrices written as text: CSV and its kin, and Matrix Market.

mod delimited;
mod heading;
mod market;
mod matrix;
mod numbers;

use std::path::Path;

use self::matrix::Matrix;
use crate::Result;

/// How much of a file is looked at to tell text from the rest.
const SAMPLED_BYTES: usize = 4096;

/// The matrix in `file`, or `None` if that is not text.
pub(crate) fn parse(path: &Path, file: &[u8]) -> Result<Option<Matrix>> {
    let decode = |bytes| encoding_rs::UTF_8.decode(bytes).0;
    let is_binary =
        |letter: char| letter.is_ascii_control() && !letter.is_whitespace() && letter != END_OF_FILE;
    if decode(&file[..file.len().min(SAMPLED_BYTES)]).contains(is_binary) {
        return Ok(None);
    }
    let text = decode(file);
    let text = text.trim_end_matches(END_OF_FILE);
    if market::has_banner(text) { market::parse(path, text) } else { delimited::parse(path, text) }.map(Some)
}

/// What old Windows programs end a text with.
const END_OF_FILE: char = '\x1a';
