//! Tables with a header row, as people and spreadsheets save them.

use csv::{ReaderBuilder, StringRecord, Trim};
use protocol::Scalar;

use super::Flaw;

/// A title or a comment may stand above the header.
const HEADER_WITHIN_LINES: usize = 20;

pub struct Table<'a> {
    columns: Vec<String>,
    delimiter: u8,
    /// From the header on.
    text: &'a str,
    lines_above: usize,
}

pub struct Row<'a> {
    columns: &'a [String],
    fields: &'a StringRecord,
    pub line: usize,
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).flexible(true).trim(Trim::All).from_reader(text.as_bytes())
}

impl<'a> Table<'a> {
    /// The table whose header has every column of one of these sets, in any order and case.
    pub fn find(text: &'a str, any_of: &[&[&str]]) -> Option<Self> {
        let starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).take(HEADER_WITHIN_LINES);
        starts.enumerate().filter(|(_, start)| !text[*start..].starts_with(['\n', '\r'])).find_map(
            |(lines_above, start)| {
                b",;\t|".iter().find_map(|&delimiter| {
                    let text = &text[start..];
                    let columns = reader(text, delimiter)
                        .headers()
                        .ok()?
                        .iter()
                        .map(|name| name.to_lowercase().replace([' ', '-'], "_"))
                        .collect();
                    Some(Self { columns, delimiter, text, lines_above })
                        .filter(|table| any_of.iter().any(|set| set.iter().all(|name| table.has(name))))
                })
            },
        )
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|own| own == column)
    }

    pub fn columns_but(&self, known: &[&str]) -> Vec<&str> {
        self.columns.iter().map(String::as_str).filter(|name| !name.is_empty() && !known.contains(name)).collect()
    }

    /// Reads each row that is not blank.
    pub fn rows<T>(&self, mut read: impl FnMut(&Row<'_>) -> Result<T, String>) -> Result<Vec<T>, Flaw> {
        if let Some(twice) =
            self.columns.iter().enumerate().find(|(at, name)| !name.is_empty() && self.columns[..*at].contains(name))
        {
            return Err((Some(self.lines_above + 1), format!("the column {:?} is there twice", twice.1)));
        }
        let mut rows = Vec::new();
        for fields in reader(self.text, self.delimiter).into_records() {
            let fields = fields.map_err(|error| (None, error.to_string()))?;
            // The reader's position is that of the end of the row before, so blank lines are still to be skipped.
            let (line, byte) = fields.position().map_or((1, 0), |at| (at.line(), at.byte()));
            let gap = self
                .text
                .as_bytes()
                .iter()
                .skip(usize::try_from(byte).unwrap_or(0))
                .take_while(|byte| matches!(byte, b'\r' | b'\n'));
            let line =
                self.lines_above + usize::try_from(line).unwrap_or(0) + gap.filter(|byte| **byte == b'\n').count();
            if fields.iter().skip(self.columns.len()).any(|field| !field.is_empty()) {
                return Err((Some(line), "it has more fields than the header has columns".to_owned()));
            }
            if fields.iter().any(|field| !field.is_empty()) {
                rows.push(
                    read(&Row { columns: &self.columns, fields: &fields, line })
                        .map_err(|cause| (Some(line), cause))?,
                );
            }
        }
        Ok(rows)
    }
}

impl Row<'_> {
    /// Empty if the table has no such column.
    pub fn text(&self, column: &str) -> &str {
        self.columns.iter().position(|own| own == column).and_then(|at| self.fields.get(at)).unwrap_or_default()
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>, String> {
        let Some(text) = Some(self.text(column)).filter(|text| !text.is_empty()) else { return Ok(None) };
        let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number
            .map(Some)
            .ok_or_else(|| format!("{column} is {text:?}, but must be a plain number of 0 or more, such as 1200.5"))
    }

    /// Zero if it is empty.
    pub fn amount(&self, column: &str) -> Result<Scalar, String> {
        self.number(column)?.unwrap_or(0.0).try_into().map_err(|error| format!("{column}: {error}"))
    }

    /// An amount that is given in thousandths.
    pub fn milli(&self, column: &str) -> Result<Scalar, String> {
        Ok(Scalar::from_thousandths(self.amount(column)?.thousandths() / 1000))
    }
}
