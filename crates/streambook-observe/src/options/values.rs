//! The simple values that flags take.

use std::{fmt, num::NonZeroUsize, str::FromStr};

use jiff::{Timestamp, fmt::strtime};
use streambook_model::{Error, Result};
use streambook_text::{normalize_name, parse_offset};

/// A value for each identity field that has one, in the order of [`Field::IDENTITY`].
pub(crate) type Identity = [Option<String>; 4];

/// Defines an enum that prints as each variant's first keyword, and parses from any of them.
macro_rules! keyword_enum {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                $(if [$word $(, $alias)*].iter().any(|word| normalize_name(word) == normalize_name(text)) {
                    return Ok(Self::$variant);
                })*
                Err(Error::invalid(format!("{text:?} is not one of {}", [$($word),*].join(", "))))
            }
        }
    };
}

keyword_enum! {
    /// What a column can hold.
    Field {
        /// The venue.
        Exchange = "exchange",
        /// The market type, such as `spot`.
        MarketType = "market_type",
        /// The instrument.
        Symbol = "symbol",
        /// The kind of data, such as `trades`.
        Datatype = "datatype",
        /// When the event happened.
        Time = "time" | "timestamp",
    }
}

impl Field {
    /// The fields of a feed's key, in its order.
    pub(crate) const IDENTITY: [Self; 4] =
        [Self::Exchange, Self::MarketType, Self::Symbol, Self::Datatype];

    /// Returns the flag that gives this identity field a constant value.
    pub(crate) fn flag(self) -> String {
        format!("--{}", self.to_string().replace('_', "-"))
    }
}

keyword_enum! {
    /// What a numeric time counts.
    TimeUnit {
        /// Seconds, whole or fractional.
        Seconds = "s" | "sec" | "seconds",
        /// Milliseconds.
        Milliseconds = "ms" | "milliseconds",
        /// Microseconds.
        Microseconds = "us" | "µs" | "microseconds",
        /// Nanoseconds.
        Nanoseconds = "ns" | "nanoseconds",
        /// Recognised for each row, for a file whose unit changes part way.
        Mixed = "mixed",
        /// Days since the end of 1899, as a spreadsheet keeps a date: 45366.5.
        Excel = "excel",
    }
}

impl TimeUnit {
    /// Returns the unit's name in messages.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
            Self::Microseconds => "microseconds",
            Self::Nanoseconds => "nanoseconds",
            Self::Mixed => "mixed units",
            Self::Excel => "days",
        }
    }
}

keyword_enum! {
    /// How to read a date such as 01/02/2024.
    DateOrder {
        /// The first of February.
        DayFirst = "day-first" | "dmy",
        /// The second of January.
        MonthFirst = "month-first" | "mdy",
    }
}

keyword_enum! {
    /// Whether a delimited file names its columns.
    Header {
        /// The file has a header row.
        Present = "yes" | "true",
        /// The file starts with data.
        Absent = "no" | "false" | "none",
    }
}

/// Where a value is in a record. Parses from a number or a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// A header's name, or a dotted path into JSON or Parquet. For the time, `A+B` joins the date
    /// in one column with the time of day in another, unless a column has that very name.
    Name(String),
    /// A position, from 1.
    Position(NonZeroUsize),
}

impl Column {
    /// Returns the two columns of a name that reads `A+B`.
    pub(crate) fn pair(&self) -> Option<[Self; 2]> {
        let Self::Name(name) = self else { return None };
        let (date, time) = name.split_once('+')?;
        Some([date.trim().parse().ok()?, time.trim().parse().ok()?])
    }

    /// Returns every name that this may refer to.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let columns = [self.clone()].into_iter().chain(self.pair().into_iter().flatten());
        columns.filter_map(|column| if let Self::Name(name) = column { Some(name) } else { None })
    }
}

/// Splits a JSON path such as `data.0.s` or `data[0].s` into its keys and indexes.
pub(crate) fn json_path_steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::Name(text.to_owned()));
        }
        let invalid = |_| Error::invalid(format!("{text:?} is not a name, or a position from 1"));
        text.parse().map(Self::Position).map_err(invalid)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Position(position) => position.fmt(f),
        }
    }
}

/// Says which column holds a field. Parses from `FIELD=SOURCE`, such as `symbol=data.s`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ColumnMapping {
    /// The field.
    pub field: Field,
    /// Its column.
    pub source: Column,
}

impl ColumnMapping {
    /// Maps a field to a column.
    pub fn new(field: Field, source: Column) -> Self {
        Self { field, source }
    }
}

impl FromStr for ColumnMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::invalid(format!("{text:?} is not FIELD=SOURCE, such as time=1"));
        let (field, source) = text.split_once('=').ok_or_else(invalid)?;
        Ok(Self::new(field.parse()?, source.trim().parse()?))
    }
}

impl fmt::Display for ColumnMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.field, self.source)
    }
}

/// What separates fields. Parses from one punctuation character, `tab` or `space`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter(pub(crate) u8);

impl FromStr for Delimiter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"tab" | b"\\t" | b"\t" => Ok(Self(b'\t')),
            b"space" | b" " => Ok(Self(b' ')),
            &[byte] if byte.is_ascii_punctuation() && byte != b'"' => Ok(Self(byte)),
            _ => Err(Error::invalid(format!("{text:?} is not a punctuation mark, tab or space"))),
        }
    }
}

impl fmt::Display for Delimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            b'\t' => f.pad("tab"),
            b' ' => f.pad("space"),
            mark => char::from(mark).fmt(f),
        }
    }
}

/// A time zone. Parses from a name such as `Asia/Tokyo`, or from an offset such as `+09:00`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeZone {
    name: String,
    pub(crate) rules: jiff::tz::TimeZone,
}

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fixed = parse_offset(text.as_bytes()).map(jiff::tz::TimeZone::fixed);
        let rules = fixed.or_else(|| jiff::tz::TimeZone::get(text).ok()).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a time zone such as Asia/Tokyo or +09:00"))
        })?;
        Ok(Self { name: text.to_owned(), rules })
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// How times are spelled. Parses from a `strftime` format such as `%d.%m.%Y %Hh%M`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeFormat(pub(crate) String);

impl FromStr for TimeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `jiff` reads the name of a zone with `%Q`, where other libraries use `%Z`.
        let parts: Vec<_> = text.split("%%").map(|part| part.replace("%Z", "%Q")).collect();
        let format = parts.join("%%");
        // A format is usable if a time that is written in it gives a date back.
        let example = Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let parsed = strtime::format(&format, &example).and_then(|it| strtime::parse(&format, it));
        let checked = match parsed {
            Ok(parsed) if parsed.timestamp().is_some() => Ok(()),
            parsed => parsed.and_then(|parsed| parsed.to_date()).map(drop),
        };
        match checked {
            Ok(()) => Ok(Self(format)),
            Err(cause) => Err(Error::invalid(format!(
                "{text:?} is not a time format such as \"%Y-%m-%d %H:%M:%S\": {cause}"
            ))),
        }
    }
}

impl fmt::Display for TimeFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where the list of rows lies in a JSON document. Parses from a path such as `result.list`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowsPath(pub(crate) String);

impl FromStr for RowsPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match json_path_steps(text).next() {
            Some(_) => Ok(Self(text.to_owned())),
            None => Err(Error::invalid(format!("{text:?} is not a path such as result.list"))),
        }
    }
}

impl fmt::Display for RowsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
