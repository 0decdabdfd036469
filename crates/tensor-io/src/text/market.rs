//! Matrix Market's array and coordinate forms, which `nalgebra-sparse` parses. Both give a dense matrix.

use std::path::Path;

use nalgebra_sparse::io::{MatrixMarketError, MatrixMarketScalar, load_coo_from_matrix_market_str};

use super::matrix::Matrix;
use crate::{Error, Result, memory};

const BANNER: &str = "%%MatrixMarket";
/// The most entries, zeros included. A small file can stand for a sparse matrix of any size.
const MOST_ENTRIES: usize = 1 << 30;
/// About what the parser takes for each line. It cannot fail gracefully, so that much is asked for beforehand.
const PARSERS_BYTES: usize = 1024;

pub(super) fn has_banner(text: &str) -> bool {
    // Some writers have a single percent sign.
    let (start, word) = (text.trim_start().trim_start_matches('%'), &BANNER[2..]);
    start.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Matrix> {
    let unfit = |cause: String| Error::read(path, format!("it is Matrix Market, but {cause}"));
    let mut lines =
        text.lines().flat_map(|line| line.split('\r')).map(str::trim).skip_while(|line| line.is_empty());
    let banner = lines.next().unwrap_or_default().to_lowercase();
    let [_, "matrix", form, field, symmetry] = banner.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(unfit(format!("its first line is not like `{BANNER} matrix array real general`")));
    };
    let field = match field {
        "complex" => {
            return Err(unfit(
                "holds complex numbers, which are read only from npy, npz and safetensors".into(),
            ));
        }
        "integer" | "unsigned-integer" | "double" => "real",
        other => other,
    };
    let count = lines.clone().count();
    memory::room::<u8>(count.saturating_mul(PARSERS_BYTES))?;

    // The parser takes comments only before the sizes, and empty lines only after. Each line keeps its number.
    let (mut tidy, mut sizes) = (format!("{BANNER} matrix {form} {field} {symmetry}"), None);
    for line in lines {
        let line = if line.starts_with('%') { "" } else { line };
        if sizes.is_none() && !line.is_empty() {
            sizes = Some(extents(line).map_err(unfit)?);
        } else if form == "coordinate" && line.split_whitespace().take(2).any(overflows) {
            return Err(unfit(format!("the entry {line:?} is outside the matrix")));
        }
        tidy.extend(["\n", if sizes.is_none() { "%" } else { line }]);
    }
    let tidy = tidy.replace("Infinity", "inf").replace("nan", "NaN");
    let [rows, columns] = sizes.ok_or_else(|| unfit("it ends before its sizes".into()))?;
    let entries = match field {
        _ if rows * columns == 0 => Ok(Vec::new()),
        "pattern" => entries(&tidy, |&()| 1.0),
        _ => entries(&tidy, |&value: &f64| value),
    };
    let (entries, mut values) =
        (entries.map_err(|error| unfit(describe(&error)))?, memory::zeros(rows * columns)?);
    // Entries that are given twice add up, as they do in SciPy.
    entries.into_iter().for_each(|(row, column, value)| values[row * columns + column] += value);
    Ok(Matrix { rows, columns, values })
}

/// Whether `word` starts with a number that would make the parser panic.
fn overflows(word: &str) -> bool {
    word.bytes().take_while(u8::is_ascii_digit).count() > usize::MAX.ilog10() as usize
}

/// The rows and columns in the `line` of sizes.
fn extents(line: &str) -> Result<[usize; 2], String> {
    let sizes: Result<Vec<usize>, _> = line.split_whitespace().map(str::parse).collect();
    let Ok(&[rows, columns] | &[rows, columns, _]) = sizes.as_deref() else {
        return Err(format!("{line:?} stands where its sizes should"));
    };
    match rows.max(1).saturating_mul(columns.max(1)) {
        ..=MOST_ENTRIES => Ok([rows, columns]),
        _ => Err(format!(
            "{rows} x {columns} is too large to be made dense; the limit is {MOST_ENTRIES} entries"
        )),
    }
}

/// The row, column and value of each entry, mirrored ones included.
fn entries<T: MatrixMarketScalar>(
    text: &str,
    value: fn(&T) -> f64,
) -> Result<Vec<(usize, usize, f64)>, MatrixMarketError> {
    let parsed = load_coo_from_matrix_market_str::<T>(text)?;
    Ok(parsed.triplet_iter().map(|(row, column, entry)| (row, column, value(entry))).collect())
}

/// The parser's message on one line, without the drawing that it puts round a line of the file.
fn describe(error: &MatrixMarketError) -> String {
    let words =
        error.message().split_whitespace().filter(|word| !word.chars().all(|mark| "|^-=".contains(mark)));
    let words: Vec<_> = words
        .map(|word| if word == "-->" { "at line".into() } else { word.replace(char::is_control, "?") })
        .collect();
    format!("cannot be parsed: {}", words.join(" "))
}
