//! Tells, from the first rows of a table, where its numbers lie: below any title and header, and beside any labels.

use std::ops::Range;

use super::numbers;

/// What a column that numbers the rows is often called.
const INDEX_NAMES: [&str; 4] = ["id", "index", "row", "Unnamed: 0"];

/// A row that is not empty.
pub(super) struct Row {
    /// The byte of the text at which it starts.
    pub(super) start: usize,
    pub(super) cells: csv::StringRecord,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    fn width(&self) -> usize {
        self.filled().count()
    }

    fn has_a_number(&self) -> bool {
        self.filled().any(|cell| numbers::parse(cell).is_some())
    }

    /// The columns from its first filled cell to its last.
    fn span(&self) -> Range<usize> {
        let empty_after = self.cells.iter().rev().take_while(|cell| cell.is_empty()).count();
        self.cells.iter().take_while(|cell| cell.is_empty()).count()..self.cells.len() - empty_after
    }

    /// Whether it is 0, 1, 2 and so on, as pandas names columns that have no names.
    fn counts_from_zero(&self) -> bool {
        counts_from(0, self.filled())
    }

    /// Whether it can stand above rows like `model`, as a title or a header.
    fn is_heading(&self, model: &Row) -> bool {
        if !self.has_a_number() {
            return self.width() < model.width() || self.filled().any(numbers::is_word);
        }
        let is_title = self.width() != model.width() && self.filled().next().is_some_and(numbers::is_word);
        is_title || self.leaves_a_corner(model) && self.counts_from_zero()
    }

    /// Whether it has a name for every column of `model` but the first.
    fn leaves_a_corner(&self, model: &Row) -> bool {
        self.span() == (model.span().start + 1..model.span().end) && self.width() + 1 == model.width()
    }
}

fn counts_from<'a>(first: usize, cells: impl Iterator<Item = &'a str>) -> bool {
    cells.zip(first..).all(|(cell, number)| cell == number.to_string())
}

/// Where a table's numbers lie.
pub(super) struct Body {
    /// How many rows stand above them.
    pub(super) headings: usize,
    pub(super) columns: Range<usize>,
    /// The column of the rows' labels, if there is one.
    pub(super) labels: Option<usize>,
    /// A guess that was made, and that the user should hear of.
    pub(super) doubt: Option<String>,
}

/// Finds the numbers of the table that starts with `rows`, or says why its first lines cannot be understood.
pub(super) fn locate(rows: &[Row], separator: u8) -> Result<Body, String> {
    // The model of a row of numbers is the first that has the commonest width.
    let numeric = || rows.iter().filter(|row| row.has_a_number());
    let votes = |row: &&Row| (numeric().filter(|other| other.width() == row.width()).count(), row.width());
    let model = numeric().rev().max_by_key(|row| (!row.filled().any(numbers::is_word), votes(row)));
    let Some(model) = model else {
        let first: String =
            rows.first().and_then(|row| row.filled().next()).unwrap_or("").chars().take(60).collect();
        return Err(format!("it is text with no table of numbers, and starts with {first:?}"));
    };
    // Below a header that names every column there may be units, but no title.
    let header = rows.iter().position(|row| row.width() == model.width()).unwrap_or(0);
    let is_above =
        |&(place, row): &(usize, &Row)| row.is_heading(model) && (place <= header || !row.has_a_number());
    let headings = rows.iter().enumerate().take_while(is_above).count();
    let (above, body) = rows.split_at(headings);
    let mut found = Body { headings, columns: model.span(), labels: None, doubt: None };
    let is_named = above.iter().any(|row| row.width() >= model.width());
    let first_column = || body.iter().map(|row| row.cells.get(model.span().start).unwrap_or(""));
    let is_numbered = body.len() > 1 && (counts_from(0, first_column()) || counts_from(1, first_column()));
    match above.last() {
        Some(header) if !is_named && header.leaves_a_corner(model) => {
            (found.labels, found.columns) = (Some(model.span().start), header.span());
            found.doubt = Some("its first column has no name, and is left out as the rows' labels".into());
        }
        Some(header)
            if !is_named && is_numbered && header.width() > 1 && header.width() + 1 == model.width() =>
        {
            return Err(format!(
                "its header names {} columns, and its rows have one more, which numbers them; \
                 save it without row names, or name that column",
                header.width()
            ));
        }
        // A column that has a name and no values is missed, and not dropped.
        Some(header)
            if separator != b' '
                && header.width() > model.width()
                && header.cells.len() == model.cells.len() =>
        {
            found.columns = header.span();
        }
        _ if !is_named => found.doubt = doubt_without_a_header(body, separator)?,
        _ => {}
    }
    let is_index = |name: &str| INDEX_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known));
    let may_be_labels = !is_named || above.iter().any(|row| row.filled().next().is_some_and(is_index));
    if is_numbered && may_be_labels && model.width() > 1 && body.len() > 2 {
        found
            .doubt
            .get_or_insert("its first column numbers the rows, and is taken as part of the matrix".into());
    }
    Ok(found)
}

/// Two kinds of file look like a bare matrix of another shape. One that is most likely such a file is refused.
fn doubt_without_a_header(body: &[Row], separator: u8) -> Result<Option<String>, String> {
    const IF_MEANT: &str = "or put a line of column names above it if it is meant as it stands";
    let Some((first, rest)) = body.split_first() else { return Ok(None) };
    if first.width() > 1 && first.counts_from_zero() && !rest.is_empty() {
        let cause = "its first row counts from 0, as the header does that pandas writes";
        let advice = format!("save it with header=False and index=False, {IF_MEANT}");
        let is_whole = |cell: &str| cell.parse::<i64>().is_ok();
        return match rest.iter().flat_map(Row::filled).any(is_whole) && first.width() == rest[0].width() {
            true => Ok(Some(format!("{cause}, and is taken for numbers; {advice}"))),
            false => Err(format!("{cause}; {advice}")),
        };
    }
    let is_digits = |cell: &str| cell.bytes().all(|digit| digit.is_ascii_digit());
    let could_be_one_number = |row: &Row| {
        row.cells.len() == 2
            && row.width() == 2
            && is_digits(row.cells[0].trim_start_matches('-'))
            && is_digits(&row.cells[1])
    };
    if separator == b',' && body.iter().all(could_be_one_number) {
        let advice = format!("save it with decimal points, {IF_MEANT}");
        let is_no_pair =
            |row: &&Row| &row.cells[0] == "-0" || row.cells[1].len() > 1 && row.cells[1].starts_with('0');
        return match body.iter().find(is_no_pair) {
            Some(Row { cells, .. }) => {
                Err(format!("{},{} looks like a number with a decimal comma; {advice}", &cells[0], &cells[1]))
            }
            None => {
                Ok(Some(format!("it is taken for two columns, not for one with decimal commas; {advice}")))
            }
        };
    }
    Ok(None)
}
