//! The simple values that flags take.

use std::{fmt, num::NonZeroUsize, str::FromStr};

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
    /// A header's name, or a dotted path into JSON or Parquet.
    Name(String),
    /// A position, from 1.
    Position(NonZeroUsize),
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
