//! A matrix with a row on each line, whose cells are parted by tabs, semicolons, bars, commas or spaces.
//!
//! The `csv` crate splits the cells. Every cell of the body must then be a number: nothing is skipped or filled in.

use std::path::Path;

use super::heading::{self, Body, Row};
use super::matrix::Matrix;
use super::numbers::{self, Mark};
use crate::{Error, Result, memory};

/// How many rows are looked at to find the separator and the header.
const SAMPLED_ROWS: usize = 200;
/// Each may be within the cells of a file that is parted by an earlier one.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// The most of a cell that a message quotes.
const QUOTED: usize = 40;

pub(super) fn parse(path: &Path, text: &str) -> Result<Matrix> {
    let (separator, unfit) = (separator(text), |reason| Error::read(path, reason));
    let sample: Vec<_> = rows(text, separator).take(SAMPLED_ROWS).collect();
    let Body { headings, columns, labels, doubt } = heading::locate(&sample, separator).map_err(unfit)?;
    let mut matrix = Matrix { rows: 0, columns: columns.len(), values: Vec::new() };
    let (mut point, mut comma) = (Mark::default(), Mark::default());
    let (first, mut last) = (sample.get(headings).map_or(0, |row| row.start), 0);
    for Row { start, cells } in rows(text, separator).skip(headings) {
        last = start;
        memory::reserve(&mut matrix.values, columns.len())?;
        for column in (0..cells.len().max(columns.end)).filter(|&column| Some(column) != labels) {
            let cell = cells.get(column).unwrap_or("");
            // Among spaces a comma more likely parts the cells of a ragged file.
            let value = numbers::parse(cell).filter(|_| separator != b' ' || !cell.contains(','));
            let fault = match (columns.contains(&column), value) {
                (true, Some(value)) => {
                    point.note('.', cell, start);
                    comma.note(',', cell, start);
                    matrix.values.push(value);
                    continue;
                }
                (false, _) if cell.is_empty() => continue,
                (true, None) if cell.is_empty() => "is empty; fill it in, or leave its row out".into(),
                (true, None) => format!(
                    "holds {:?}, which is not a plain number; leave out labels, notes, units and marks between thousands",
                    cell.chars().take(QUOTED).collect::<String>()
                ),
                (false, _) => format!("is filled, though the other rows have {} columns", columns.len()),
            };
            return Err(unfit(format!("line {}, column {} {fault}", line_at(text, start), column + 1)));
        }
        matrix.rows += 1;
    }
    expect_one_decimal_mark(path, text, separator, [point, comma])?;
    if matrix.columns == 1 && line_at(text, last) - line_at(text, first) >= matrix.rows {
        log::warn!("{}: the empty lines within its column are left out", path.display());
    }
    if let Some(doubt) = doubt {
        log::warn!("{}: {doubt}", path.display());
    }
    Ok(matrix)
}

/// Fails if the `point` or the `comma` within the numbers of `text` may group thousands.
fn expect_one_decimal_mark(path: &Path, text: &str, separator: u8, [point, comma]: [Mark; 2]) -> Result<()> {
    let quoted = |(cell, start): &(String, usize)| format!("{cell:?} on line {}", line_at(text, *start));
    let cause = match (&point.first, &comma.first) {
        (Some(point), Some(comma)) => format!("it has both {} and {}", quoted(point), quoted(comma)),
        (None, Some(first)) if !comma.is_decimal => {
            format!("the comma of {} may mark decimals or thousands", quoted(first))
        }
        (Some(first), None) if separator == b';' && !point.is_decimal => {
            log::warn!(
                "{}: the point of {} is taken to mark decimals, not thousands",
                path.display(),
                quoted(first)
            );
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(Error::read(path, format!("{cause}; save it with decimal points, and no marks between thousands")))
}

/// The one that most of the first lines with digits have.
fn separator(text: &str) -> u8 {
    let lines = text.split(['\n', '\r']).map(str::trim);
    let lines = lines.filter(|line| line.contains(|digit: char| digit.is_ascii_digit()) && !is_comment(line));
    let own = |line: &str| SEPARATORS.into_iter().find(|mark| line.as_bytes().contains(mark)).unwrap_or(b' ');
    let votes: Vec<_> = lines.take(SAMPLED_ROWS).map(own).collect();
    votes
        .iter()
        .copied()
        .max_by_key(|&one| votes.iter().filter(|&&other| other == one).count())
        .unwrap_or(b',')
}

/// Whether `text` starts as the remarks do that NumPy, Octave and MATLAB write. A spreadsheet's `#N/A` does not.
fn is_comment(text: &str) -> bool {
    text.strip_prefix(['#', '%']).is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
}

/// The rows that are neither empty nor comments.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Valid text that is in memory, with rows of any length, gives no errors.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok).filter_map(move |mut cells| {
        let start = cells.position()?.byte() as usize;
        if separator == b' ' {
            cells = cells.iter().filter(|cell| !cell.is_empty()).collect();
        }
        (!is_comment(cells.iter().find(|cell| !cell.is_empty())?)).then_some(Row { start, cells })
    })
}

/// The number of the first line from byte `start` on that is not empty.
fn line_at(text: &str, start: usize) -> usize {
    let is_break = |byte: &&u8| b"\r\n".contains(byte);
    let before = &text.as_bytes()[..start + text.as_bytes()[start..].iter().take_while(is_break).count()];
    let count = |mark| before.iter().filter(|&&byte| byte == mark).count();
    1 + count(b'\n').max(count(b'\r'))
}
