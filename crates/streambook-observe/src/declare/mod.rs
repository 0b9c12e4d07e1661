//! Reads declarations from CSV, TSV, JSON, JSON Lines and xlsx.

mod row;
mod sheets;

use std::{io::Read, time::Duration};

use derive_setters::Setters;
use foldhash::HashMap;
use streambook_model::{BindingId, Declaration, Result, UnixMs};

use self::{
    row::{Property, Row},
    sheets::Sheet,
};
use crate::{
    Delimiter, Field, Input, Warning, WarningKind,
    fault::{Fault, counted, printable, quoted},
    formats::json_values::Framing,
    limits::{DECLARATIONS_BYTES_MAX, FEEDS_MAX},
    source::{self, Kind, Meter, Text},
};

/// Values for what a file of declarations leaves out. What a row gives always wins.
#[derive(Clone, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option, into)]
#[non_exhaustive]
pub struct DeclareOptions {
    /// `--exchange`
    pub exchange: Option<String>,
    /// `--market-type`
    pub market_type: Option<String>,
    /// `--symbol`
    pub symbol: Option<String>,
    /// `--datatype`
    pub datatype: Option<String>,
    /// `--binding-id`
    pub binding_id: Option<BindingId>,
    /// `--stale-after`
    pub stale_after: Option<Duration>,
    /// `--updated-at`. Left out here too, the store stamps the commit time.
    pub updated_at: Option<UnixMs>,
    /// `--delimiter`. Recognised by default.
    pub delimiter: Option<Delimiter>,
    /// `--sheet`: the one to read, when several in a workbook hold declarations.
    pub sheet: Option<String>,
}

impl DeclareOptions {
    fn constant(&self, field: Field) -> Option<&str> {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype][field as usize].as_deref()
    }
}

/// The result of [`read_declarations`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// In the order of the file.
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
        seen: HashMap::default(),
        unknown: Vec::new(),
    };
    collector.read(input).map_err(|fault| fault.in_file(&name))?;
    let Declared { declarations, warnings } = collector.declared;
    Ok(Declared {
        declarations,
        warnings: warnings.into_iter().map(|it| it.in_file(&name)).collect(),
    })
}

struct Collector<'a> {
    options: &'a DeclareOptions,
    declared: Declared,
    /// The line that each feed was first declared on.
    seen: HashMap<streambook_model::FeedKey, u64>,
    unknown: Vec<String>,
}

impl Collector<'_> {
    fn read(&mut self, input: &Input) -> Result<(), Fault> {
        let meter = Meter::new(&|_| {});
        let (kind, reader) = source::sniff(Box::new(meter.raw(source::open(input)?)))?;
        match source::decompress(kind, reader, &meter)? {
            (Kind::Zip, reader) => {
                let sheet = sheets::workbook(read_all(reader)?, &meter, self.options)?;
                self.table(sheet.into_iter().map(Ok)).map_err(Fault::counting_rows)
            }
            (Kind::Text, reader) => {
                let text = read_all(Text::new(reader))?;
                source::check_is_text(&text)?;
                match Framing::of(&text)? {
                    Some(framing) => self.json(&text, framing),
                    None => self.table(sheets::delimited(&text, self.options.delimiter)),
                }
            }
            _ => Err(Fault::new("declarations are read from CSV, TSV, JSON, JSON Lines or xlsx")),
        }
    }

    fn json(&mut self, text: &[u8], framing: Framing) -> Result<(), Fault> {
        let mut arrays = Sheet::new();
        for record in sheets::json(text, framing)? {
            let (line, members) = record?;
            if members.iter().all(|(name, _)| name.is_none()) && !members.is_empty() {
                arrays.push((line, members.into_iter().map(|(_, value)| value).collect()));
                continue;
            }
            let names: Vec<_> =
                members.iter().map(|(name, _)| name.as_deref().unwrap_or_default()).collect();
            let properties = self.properties(line, &names)?;
            self.row(line, &properties, members.iter().map(|(_, value)| value))?;
        }
        if arrays.is_empty() { Ok(()) } else { self.table(arrays.into_iter().map(Ok)) }
    }

    fn table(
        &mut self,
        mut rows: impl Iterator<Item = Result<(u64, Vec<String>), Fault>>,
    ) -> Result<(), Fault> {
        let mut titles = Vec::new();
        let (line, header) = loop {
            match rows.next().transpose()? {
                Some((line, cells)) if is_header(&cells, self.options) => break (line, cells),
                Some(title) if titles.len() < TITLE_ROWS_MAX => titles.push(title),
                _ => return Err(no_header(&titles, self.options)),
            }
        };
        if let Some((line, _)) = titles.first() {
            let message =
                format!("passed over {} above the header", counted(titles.len() as u64, "line"));
            self.declared.warnings.push(Warning::new(WarningKind::NotData, message).at(*line));
        }
        let properties = self.properties(line, &header)?;
        for row in rows {
            let (line, cells) = row?;
            if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                let cause = format!(
                    "the row has {} fields, but the header has {}",
                    cells.len(),
                    header.len()
                );
                return Err(Fault::new(cause).at(line));
            } else if cells != header {
                self.row(line, &properties, cells.iter())?;
            }
        }
        Ok(())
    }

    /// What each name means. A name that means nothing gets one warning.
    fn properties(
        &mut self,
        line: u64,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<Option<Property>>, Fault> {
        let mut properties = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let property = Property::named(name);
            if property.is_some() && properties.contains(&property) {
                return Err(Fault::new(format!("{} is given twice", quoted(name))).at(line));
            } else if property.is_none()
                && !name.is_empty()
                && self.unknown.len() < 100
                && !self.unknown.iter().any(|it| it == name)
            {
                let hint = Property::resembling(name)
                    .map(|it| format!("; did you mean {it}?"))
                    .unwrap_or_default();
                let message = format!("the column {} is not used{hint}", quoted(name));
                self.declared
                    .warnings
                    .push(Warning::new(WarningKind::UnknownColumn, message).at(line));
                self.unknown.push(name.to_owned());
            }
            properties.push(property);
        }
        Ok(properties)
    }

    fn row<'a>(
        &mut self,
        line: u64,
        properties: &[Option<Property>],
        cells: impl Iterator<Item = &'a String>,
    ) -> Result<(), Fault> {
        let values = properties
            .iter()
            .zip(cells)
            .filter_map(|(property, cell)| Some(((*property)?, cell.trim())));
        let row = Row(values.filter(|(_, value)| !value.is_empty()).collect());
        let declaration = row.declaration(self.options).map_err(|fault| fault.at(line))?;
        if self.declared.declarations.len() >= FEEDS_MAX {
            return Err(
                Fault::limit("declarations", FEEDS_MAX as u64 + 1, FEEDS_MAX as u64).at(line)
            );
        }
        if let Some(earlier) = self.seen.insert(declaration.key.clone(), line) {
            let message =
                printable(&format!("{} is also declared on line {earlier}", declaration.key));
            self.declared.warnings.push(Warning::new(WarningKind::Duplicate, message).at(line));
        }
        self.declared.declarations.push(declaration);
        Ok(())
    }
}

const TITLE_ROWS_MAX: usize = 100;

/// The identity fields that neither these names nor the options give.
fn lacking(names: &[String], options: &DeclareOptions) -> Vec<Field> {
    let is_named =
        |field| names.iter().any(|name| Property::named(name) == Some(Property::Identity(field)));
    Field::IDENTITY
        .into_iter()
        .filter(|field| !is_named(*field) && options.constant(*field).is_none())
        .collect()
}

fn is_header(cells: &[String], options: &DeclareOptions) -> bool {
    lacking(cells, options).is_empty() && cells.iter().any(|cell| Property::named(cell).is_some())
}

fn no_header(rows: &[(u64, Vec<String>)], options: &DeclareOptions) -> Fault {
    let Some((line, cells)) = rows.iter().min_by_key(|(_, cells)| lacking(cells, options).len())
    else {
        return Fault::new("the file is empty");
    };
    let lacking = lacking(cells, options);
    let names: Vec<_> = lacking.iter().map(Field::to_string).collect();
    let flags: Vec<_> = lacking.iter().map(|field| format!("{} VALUE", field.flag())).collect();
    let cause = match lacking[..] {
        [] => "there is no header row".to_owned(),
        _ => format!(
            "there is no {} column; name it in a header row, or pass {}",
            names.join(" or "),
            flags.join(" ")
        ),
    };
    Fault::new(cause).at(*line)
}

fn read_all(reader: impl Read) -> Result<Vec<u8>, Fault> {
    let (mut bytes, limit) = (Vec::new(), DECLARATIONS_BYTES_MAX as u64);
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(Fault::limit("bytes of declarations", bytes.len() as u64, limit));
    }
    Ok(bytes)
}
