//! Reads a file of declarations, and collects its rows and warnings.

use std::io::Read;

use foldhash::HashMap;
use streambook_model::{Declaration, FeedKey, Result};
use streambook_text::{decode_reader, printable, quoted};

use super::{
    flaws,
    header::{TITLE_ROWS_MAX, is_header, no_header_error},
    options::DeclareOptions,
    property::Property,
    row::{Origin, Row},
    sheets::{self, Sheet},
    workbook::{self, Worksheet},
};
use crate::{
    compression::{FileKind, decompress, detect_kind},
    error::FileError,
    formats::{detect::TextFormat, json_values::Framing},
    input::Input,
    limits::{DECLARATIONS_BYTES_MAX, FEEDS_MAX},
    messages::counted,
    meter::ByteMeter,
    warning::{Warning, WarningKind},
};

/// At most this many unknown columns get a warning.
const UNKNOWN_COLUMNS_MAX: usize = 100;

/// The result of [`read_declarations`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The declarations, in the order of the file.
    pub declarations: Vec<Declaration>,
    /// What the user should know.
    pub warnings: Vec<Warning>,
}

/// Reads a whole file of declarations. A table with a header and no rows gives none.
///
/// # Errors
/// The file is empty or unreadable, or a row is invalid. The message names the line and the cause.
pub fn read_declarations(input: &Input, options: &DeclareOptions) -> Result<Declared> {
    let name = input.to_string();
    let mut collector = Collector {
        options,
        declared: Declared::default(),
        last_lines: HashMap::default(),
        unknown_columns: Vec::new(),
    };
    collector.read(input).map_err(|error| error.in_file(&name))?;
    let Declared { declarations, warnings } = collector.declared;
    Ok(Declared {
        declarations,
        warnings: warnings.into_iter().map(|it| it.in_file(&name)).collect(),
    })
}

struct Collector<'a> {
    options: &'a DeclareOptions,
    declared: Declared,
    /// The line on which each feed was last declared.
    last_lines: HashMap<FeedKey, u64>,
    /// The unknown column names that have had a warning.
    unknown_columns: Vec<String>,
}

impl Collector<'_> {
    fn read(&mut self, input: &Input) -> Result<(), FileError> {
        let meter = ByteMeter::new(&|_| {});
        let (kind, reader) = detect_kind(Box::new(meter.raw(input.open()?)))?;
        match decompress(kind, reader, &meter)? {
            (FileKind::Zip, reader) => {
                let sheet = workbook::read(read_all(reader)?, &meter, self.options)?;
                self.add_worksheet(sheet).map_err(FileError::in_rows)
            }
            (FileKind::Text, reader) => {
                let text = read_all(decode_reader(reader))?;
                match TextFormat::detect(&text)? {
                    TextFormat::Json(framing) => self.add_json(&text, framing),
                    TextFormat::Delimited => {
                        self.add_table(sheets::delimited(&text, self.options.delimiter))
                    }
                }
            }
            _ => {
                Err(FileError::new("declarations are read from CSV, TSV, JSON, JSON Lines or xlsx"))
            }
        }
    }

    fn add_worksheet(&mut self, sheet: Worksheet) -> Result<(), FileError> {
        if let Some(header) = sheet.header(self.options) {
            self.declared.warnings.extend(flaws::check(&sheet.flawed, header)?);
        }
        self.add_table(sheet.rows.into_iter().map(Ok))
    }

    /// Adds each object as a row. Records that are arrays form a table, whose first row is its
    /// header.
    fn add_json(&mut self, text: &[u8], framing: Framing) -> Result<(), FileError> {
        let mut arrays = Sheet::new();
        for record in sheets::json(text, framing)? {
            let (line, members) = record?;
            if members.iter().all(|(name, _)| name.is_none()) && !members.is_empty() {
                arrays.push((line, members.into_iter().map(|(_, value)| value).collect()));
                continue;
            }
            let names: Vec<_> =
                members.iter().map(|(name, _)| name.as_deref().unwrap_or_default()).collect();
            let properties = self.resolve_columns(line, &names)?;
            let values = members.iter().map(|(_, value)| value);
            self.add_row(line, Origin::JsonObject, &properties, values)?;
        }
        if arrays.is_empty() { Ok(()) } else { self.add_table(arrays.into_iter().map(Ok)) }
    }

    fn add_table(
        &mut self,
        mut rows: impl Iterator<Item = Result<(u64, Vec<String>), FileError>>,
    ) -> Result<(), FileError> {
        let mut titles = Vec::new();
        let (line, header) = loop {
            match rows.next().transpose()? {
                Some((line, cells)) if is_header(&cells, self.options) => break (line, cells),
                Some(title) if titles.len() < TITLE_ROWS_MAX => titles.push(title),
                _ => return Err(no_header_error(&titles, self.options)),
            }
        };
        if let Some((line, _)) = titles.first() {
            let message =
                format!("passed over {} above the header", counted(titles.len() as u64, "line"));
            self.declared.warnings.push(Warning::new(WarningKind::NotData, message).at(*line));
        }
        let properties = self.resolve_columns(line, &header)?;
        for row in rows {
            let (line, cells) = row?;
            if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                let cause = format!(
                    "the row has {} fields, but the header has {}",
                    cells.len(),
                    header.len()
                );
                return Err(FileError::new(cause).at(line));
            }
            // Concatenated files repeat their header.
            if cells != header {
                self.add_row(line, Origin::Table, &properties, cells.iter())?;
            }
        }
        Ok(())
    }

    /// Returns the property that each column name stands for. An unknown name gets one warning.
    fn resolve_columns(
        &mut self,
        line: u64,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<Option<Property>>, FileError> {
        let mut properties = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let property = Property::named(name);
            if property.is_some() && properties.contains(&property) {
                return Err(FileError::new(format!("{} is given twice", quoted(name))).at(line));
            }
            if property.is_none() && !name.is_empty() {
                self.warn_of_unknown_column(line, name);
            }
            properties.push(property);
        }
        Ok(properties)
    }

    fn warn_of_unknown_column(&mut self, line: u64, name: &str) {
        if self.unknown_columns.len() >= UNKNOWN_COLUMNS_MAX
            || self.unknown_columns.iter().any(|it| it == name)
        {
            return;
        }
        let hint = Property::closest_name(name)
            .map(|it| format!("; did you mean {it}?"))
            .unwrap_or_default();
        let message = format!("the column {} is not used{hint}", quoted(name));
        self.declared.warnings.push(Warning::new(WarningKind::UnknownColumn, message).at(line));
        self.unknown_columns.push(name.to_owned());
    }

    fn add_row<'a>(
        &mut self,
        line: u64,
        origin: Origin,
        properties: &[Option<Property>],
        cells: impl Iterator<Item = &'a String>,
    ) -> Result<(), FileError> {
        let mut row = Row { origin, cells: Vec::new() };
        for (property, cell) in properties.iter().zip(cells) {
            let value = cell.trim();
            if let Some(property) = property
                && !value.is_empty()
            {
                row.cells.push((*property, value));
            }
        }
        let declaration = row.declaration(self.options).map_err(|error| error.at(line))?;
        if self.declared.declarations.len() >= FEEDS_MAX {
            return Err(
                FileError::limit("declarations", FEEDS_MAX as u64 + 1, FEEDS_MAX as u64).at(line)
            );
        }
        if let Some(earlier) = self.last_lines.insert(declaration.key.clone(), line) {
            let message =
                printable(&format!("{} is also declared on line {earlier}", declaration.key));
            self.declared.warnings.push(Warning::new(WarningKind::Duplicate, message).at(line));
        }
        self.declared.declarations.push(declaration);
        Ok(())
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, FileError> {
    let limit = DECLARATIONS_BYTES_MAX as u64;
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(FileError::limit("bytes of declarations", bytes.len() as u64, limit));
    }
    Ok(bytes)
}
