//! Parses the cells of one row, as people type them, into a declaration.

use calamine::CellErrorType;
use streambook_model::{BindingId, CalendarName, Declaration, FeedKey, UnixMs, internal::whole_ms};
use streambook_text::{normalize_name, parse_duration, quoted};

use super::{
    options::DeclareOptions,
    property::{BareNumber, Property},
};
use crate::{
    error::FileError,
    options::values::Field,
    time::{
        number::Number,
        reader::{ParsedTime, TimeError, TimeReader},
    },
};

/// Where a row comes from. Any table may have been saved by a spreadsheet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Table,
    JsonObject,
}

pub(super) struct Row<'a> {
    pub origin: Origin,
    /// The cells that are not empty.
    pub cells: Vec<(Property, &'a str)>,
}

impl Row<'_> {
    pub fn declaration(&self, options: &DeclareOptions) -> Result<Declaration, FileError> {
        let [exchange, market_type, symbol, datatype] = Field::IDENTITY.map(|field| {
            let given =
                self.cells.iter().find(|(property, _)| *property == Property::Identity(field));
            let missing = || {
                FileError::new(format!(
                    "the {field} is missing; fill it in, or pass {}",
                    field.flag()
                ))
            };
            given.map(|(_, value)| *value).or(options.constant(field)).ok_or_else(missing)
        });
        let mut declaration =
            Declaration::new(FeedKey::new(exchange?, market_type?, symbol?, datatype?));
        declaration.key.validate()?;
        declaration.binding_id = options.binding_id.clone();
        declaration.calendar = options.calendar.clone();
        declaration.updated_at = options.updated_at;
        declaration.stale_after_ms =
            options.stale_after.map_or(declaration.stale_after_ms, whole_ms);
        for &(property, value) in &self.cells {
            set_property(&mut declaration, property, value, self.origin).map_err(|expected| {
                FileError::new(format!(
                    "the {} {} is not {expected}",
                    property.name(),
                    quoted(value)
                ))
            })?;
        }
        Ok(declaration)
    }
}

/// Sets one field. The error says what the value should have been.
fn set_property(
    declaration: &mut Declaration,
    property: Property,
    value: &str,
    origin: Origin,
) -> Result<(), &'static str> {
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("UTF-8; save the file as UTF-8");
    }
    if origin == Origin::Table && value.parse::<CellErrorType>().is_ok() {
        return Err("a value, but a spreadsheet's error");
    }
    match property {
        Property::Identity(_) => {}
        Property::Kind => {
            declaration.kind = normalize_name(value).parse().or(Err("state or event"))?
        }
        Property::Cadence(bare_number) => {
            declaration.expected_cadence_ms =
                parse_duration_ms(value, bare_number)?.try_into().or(Err("under 49 days"))?;
        }
        Property::StaleAfter(bare_number) => {
            declaration.stale_after_ms = parse_duration_ms(value, bare_number)?
        }
        Property::IsActive => declaration.is_active = parse_bool(value)?,
        Property::Deleted => declaration.deleted = parse_bool(value)?,
        Property::BindingId => {
            declaration.binding_id = Some(BindingId::new(value).or(Err("short enough for a name"))?)
        }
        Property::Calendar => {
            declaration.calendar =
                Some(CalendarName::new(value).or(Err("short enough for a name"))?)
        }
        Property::UpdatedAt => declaration.updated_at = Some(parse_updated_at(value, origin)?),
        Property::Stream => {
            let stream = serde_json::from_str(value).ok().or_else(|| value.parse().ok());
            declaration.stream = Some(stream.ok_or("of the form NAMESPACE/NAME")?);
        }
    }
    Ok(())
}

fn parse_bool(value: &str) -> Result<bool, &'static str> {
    match value.to_lowercase().as_str() {
        "1" | "1.0" | "true" | "t" | "yes" | "y" | "on" => Ok(true),
        "0" | "0.0" | "false" | "f" | "no" | "n" | "off" => Ok(false),
        _ => Err("yes or no, true or false, or 1 or 0"),
    }
}

fn parse_duration_ms(value: &str, bare_number: BareNumber) -> Result<u64, &'static str> {
    // "60,000" is sixty thousand, since nobody gives milliseconds to three decimal places. "60.000"
    // could be either, so it is refused.
    let (whole, group) = value.split_once(['.', ',']).unwrap_or((value, ""));
    let has_one_group = whole.len() <= 3
        && !whole.starts_with('0')
        && group.len() == 3
        && group.parse::<u16>().is_ok();
    let number = if !has_one_group {
        Number::parse(value.as_bytes())
    } else if value.contains(',') {
        Number::parse([whole, group].concat().as_bytes())
    } else {
        return Err("clear: write it without the point");
    };
    match (number, bare_number) {
        (Some(Number { whole, thousandths: 0, .. }), BareNumber::Milliseconds) => Ok(whole),
        (Some(Number { whole: 0, thousandths: 0, .. }), _) => Ok(0),
        (_, BareNumber::Milliseconds) => {
            parse_duration(value).map(whole_ms).or(Err("a whole number of milliseconds"))
        }
        (_, BareNumber::Refused) => {
            parse_duration(value).map(whole_ms).or(Err("a duration with a unit, such as 90s or 5m"))
        }
    }
}

fn parse_updated_at(value: &str, origin: Origin) -> Result<UnixMs, &'static str> {
    let number = Number::parse(value.as_bytes());
    let parsed = TimeReader::permissive().read(value.as_bytes());
    let ms = match (number, parsed) {
        (_, Ok(ParsedTime::Instant(ms) | ParsedTime::Numeric(ms, _))) => ms,
        (_, Err(TimeError::SpreadsheetDay)) if origin == Origin::Table => {
            return Err("clear: it may be a spreadsheet's day number, so write it as a date such \
                        as 2024-03-15T10:00:00Z");
        }
        // A small whole number is taken as milliseconds, since it only has to order declarations.
        (
            Some(Number { whole, thousandths: 0, .. }),
            Err(TimeError::NoUnitFits | TimeError::SpreadsheetDay),
        ) => whole,
        (
            _,
            Ok(ParsedTime::Ambiguous(
                [Ok(ms), Err(TimeError::NoSuchDate)] | [Err(TimeError::NoSuchDate), Ok(ms)],
            )),
        ) => ms,
        (_, Ok(ParsedTime::Ambiguous([Ok(ms), Ok(other)]))) if ms == other => ms,
        (_, Ok(ParsedTime::Ambiguous(_))) => {
            return Err("clear about day and month; write it year first, as YYYY-MM-DD");
        }
        _ => return Err("epoch milliseconds in full, or a date such as 2024-03-15T10:00:00Z"),
    };
    Ok(UnixMs::new(ms))
}
