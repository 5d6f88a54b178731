//! Tables as people and spreadsheets save them: with any usual separator, a title above the header, and blank rows.

use csv::StringRecord;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and blank rows may stand above the header.
pub const HEADER_WITHIN: usize = 20;

/// One row under the header.
pub struct TableRow {
    /// From 1.
    pub line: u64,
    /// Those in the columns that were asked for, or else what is wrong with the row.
    pub cells: Result<Vec<String>, String>,
    pub(crate) oddity: Option<Oddity>,
}

/// Why a row may be no data.
pub(crate) enum Oddity {
    /// It has only dashes, as under the header in Markdown.
    Rule,
    /// It is the first, and has only words in brackets.
    Units,
    /// It is the last, and has only figures beside a word like `Total`.
    Total,
}

impl Oddity {
    fn of(record: &StringRecord, is_first: bool, is_last: bool) -> Option<Self> {
        let is_dashes = |cell: &&str| cell.chars().all(|c| "-–—:".contains(c));
        let cells: Vec<&str> = record
            .iter()
            .map(str::trim)
            .filter(|cell| !is_dashes(cell))
            .collect();
        let Some((first, others)) = cells.split_first() else {
            return Some(Self::Rule);
        };
        let is_bracketed = |cell: &&str| cell.starts_with(['(', '[']) && cell.ends_with([')', ']']);
        let is_total = matches!(
            first.trim_end_matches(':').to_lowercase().as_str(),
            "total" | "totals" | "grand total" | "sum"
        );
        if is_first && cells.iter().all(is_bracketed) {
            Some(Self::Units)
        } else {
            (is_last
                && is_total
                && others
                    .iter()
                    .all(|cell| !cell.contains(char::is_alphabetic)))
            .then_some(Self::Total)
        }
    }
}

/// The rows under the first early one that names all these columns, in any letter case. That one tells the separator.
///
/// The text must have no BOM, and lines that end in `\n`.
pub fn table_rows(text: &str, columns: &[&str]) -> Option<Vec<TableRow>> {
    SEPARATORS.into_iter().find_map(|separator| {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records().filter_map(Result::ok);

        let mut early = records.by_ref().take(HEADER_WITHIN);
        let header = early.find_map(|record| Header::of(&record, columns, separator))?;
        let records: Vec<StringRecord> = records
            .filter(|record| record.iter().any(is_filled))
            .collect();
        let rows = records.iter().enumerate().map(|(at, record)| TableRow {
            line: line_of(record, text),
            cells: header.read(record),
            oddity: Oddity::of(record, at == 0, at + 1 == records.len()),
        });
        Some(rows.collect())
    })
}

/// Text with no BOM, whose lines end in `\n`.
pub fn with_plain_lines(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// Where the columns that were asked for stand.
struct Header<'a> {
    columns: Vec<(&'a str, usize)>,
    width: usize,
    separator: char,
}

impl<'a> Header<'a> {
    fn of(record: &StringRecord, columns: &[&'a str], separator: u8) -> Option<Self> {
        let folded = |cell: &str| cell.trim().trim_matches('"').trim().to_lowercase();
        let find = |name: &&'a str| {
            Some((
                *name,
                record
                    .iter()
                    .position(|cell| folded(cell) == folded(name))?,
            ))
        };
        Some(Self {
            columns: columns.iter().map(find).collect::<Option<_>>()?,
            width: record.len(),
            separator: separator.into(),
        })
    }

    fn read(&self, record: &StringRecord) -> Result<Vec<String>, String> {
        if record.iter().skip(self.width).any(is_filled) {
            let separator = self.separator.escape_default();
            return Err(format!(
                "has more cells than the header, so put quotes around text with `{separator}` in it, with no space before them"
            ));
        }
        // A row that lacks a cell may as well be a note under the table.
        let cell = |&(name, position): &(&str, usize)| match record.get(position) {
            Some(cell) => Ok(cell.to_owned()),
            None => Err(format!(
                "has no cell for `{name}`, which may be empty but not missing"
            )),
        };
        self.columns.iter().map(cell).collect()
    }
}

fn is_filled(cell: &str) -> bool {
    !cell.trim().is_empty()
}

/// The reader's own position for a record is that of any empty lines before it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let Some(position) = record.position() else {
        return 0;
    };
    let from_there = text[position.byte() as usize..].bytes();
    position.line() + from_there.take_while(|byte| *byte == b'\n').count() as u64
}
