//! The numbers in cells, with a decimal point or a decimal comma.

/// What tools write for a value that is missing or could not be computed, besides those that start with `#`.
const MISSING: [&str; 6] = ["NA", "N/A", "NULL", "None", "missing", "<NA>"];

/// The value of `cell`, taking a comma for the decimal mark.
pub(super) fn parse(cell: &str) -> Option<f64> {
    let respelled = || cell.replace(',', ".").replace('\u{2212}', "-").parse().ok();
    cell.parse().ok().or_else(|| respelled().filter(|_| !cell.ends_with(',')))
}

/// Whether `cell` can be a name, and not a number that is spoiled or missing.
pub(super) fn is_word(cell: &str) -> bool {
    let is_spreadsheets_error = cell.starts_with('#') && (cell.ends_with(['!', '?']) || cell == "#N/A");
    let is_missing = is_spreadsheets_error || MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark));
    let is_spoiled =
        cell.trim_start_matches(['-', '+', '[', '(']).starts_with(|first: char| first.is_ascii_digit())
            && cell.ends_with(|last: char| !last.is_alphabetic())
            && !cell.contains(' ');
    cell.contains(char::is_alphabetic) && parse(cell).is_none() && !is_missing && !is_spoiled
}

/// The uses of one mark, a point or a comma, within a file's numbers.
#[derive(Default)]
pub(super) struct Mark {
    /// The first number that has it, and the byte at which its row starts.
    pub(super) first: Option<(String, usize)>,
    /// Whether some number shows that it does not group thousands, as 0,125 and 1,5 do and 1,125 does not.
    pub(super) is_decimal: bool,
}

impl Mark {
    pub(super) fn note(&mut self, mark: char, cell: &str, row_start: usize) {
        if self.is_decimal {
            return;
        }
        if let Some((whole, fraction)) = cell.split_once(mark) {
            let whole = whole.trim_start_matches(|sign: char| !sign.is_ascii_digit());
            self.first.get_or_insert_with(|| (cell.into(), row_start));
            self.is_decimal = !(1..=3).contains(&whole.len())
                || whole.starts_with('0')
                || fraction.len() != 3
                || fraction.contains(['e', 'E']);
        }
    }
}
