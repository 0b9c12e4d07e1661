//! Reads the time in a cell under a run's options, and checks that it is plausible.

use jiff::{
    Timestamp,
    civil::DateTime,
    tz::{self, Offset},
};
use streambook_model::{UnixMs, limits::CLOCK_AHEAD_MAX};
use streambook_text::{DateNotation, WrittenTime, quoted};

use super::number::Number;
use crate::options::{
    observe::ObserveOptions,
    values::{DateOrder, TimeUnit},
};

const DATE_ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// The years 1970 to 2100, as a spreadsheet numbers its days.
const SPREADSHEET_DAYS: std::ops::Range<u64> = 25_569..73_051;

/// The time in one cell, in milliseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ParsedTime {
    /// A time that does not depend on the rest of its file.
    Instant(u64),
    /// A number whose unit was inferred. The rest of its file must have the same unit.
    Numeric(u64, TimeUnit),
    /// A date such as 01/02/2024, read day first and month first. The rest of its file decides.
    Ambiguous([Result<u64, TimeError>; 2]),
}

/// Why a cell is not a usable time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeError {
    Empty,
    NotATime,
    NoSuchDate,
    NoUnitFits,
    WrongUnit { given: TimeUnit, likely: TimeUnit },
    Rounded,
    SpreadsheetDay,
    Before1970,
    Future(u64),
}

impl TimeError {
    pub fn future_ms(self) -> Option<u64> {
        if let Self::Future(ms) = self { Some(ms) } else { None }
    }

    pub fn describe(self, cell: &[u8]) -> String {
        let cell = quoted(cell);
        match self {
            Self::Empty => "the time is empty".to_owned(),
            Self::NotATime => {
                format!("{cell} is not a time (if the column is wrong, pass --column time=SOURCE)")
            }
            Self::NoSuchDate => format!("{cell} is not a date that exists (see --date-order)"),
            Self::NoUnitFits => format!(
                "the time {cell} gives an implausible year in every unit \
                 (pass --time-unit s|ms|us|ns, or --column time=SOURCE if the column is wrong)"
            ),
            Self::WrongUnit { given, likely } => format!(
                "the time {cell} gives an implausible year with --time-unit {given}; \
                 it looks like {} (--time-unit {likely})",
                likely.name()
            ),
            Self::Rounded => format!(
                "a spreadsheet has rounded the time {cell} to a few digits \
                 (export it in full, or accept it with --time-unit)"
            ),
            Self::SpreadsheetDay => format!(
                "the time {cell} gives an implausible year, unless it is a spreadsheet's day number \
                 (pass --time-unit excel, or --column time=SOURCE if the column is wrong)"
            ),
            Self::Before1970 => format!("the time {cell} has an implausible year, before 1970"),
            Self::Future(ms) => {
                let instant =
                    i64::try_from(ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
                format!(
                    "the time {cell} is implausible: {} is more than a day in the future \
                     (check the clock, --time-unit and --date-order)",
                    instant.map_or("it".to_owned(), |instant| instant.to_string())
                )
            }
        }
    }
}

/// Reads cells under one set of options.
#[derive(Debug)]
pub(crate) struct TimeReader {
    unit: Option<TimeUnit>,
    order: Option<DateOrder>,
    zone: Option<tz::TimeZone>,
    /// A time after this is refused as being in the future.
    latest_ms: u64,
}

impl TimeReader {
    pub fn new(options: &ObserveOptions, now: UnixMs) -> Self {
        Self {
            unit: options.time_unit,
            order: options.date_order,
            zone: options.time_zone.as_ref().map(|zone| zone.rules.clone()),
            latest_ms: now.plus(CLOCK_AHEAD_MAX).get(),
        }
    }

    /// Returns a reader with the default options that accepts any future time.
    pub fn permissive() -> Self {
        Self { unit: None, order: None, zone: None, latest_ms: u64::MAX }
    }

    /// Returns the rough time in `cell`, if it could be a time at all. This serves to find time
    /// columns and headers.
    pub fn approximate_ms(cell: &[u8]) -> Option<u64> {
        match Self::permissive().read(cell) {
            Ok(ParsedTime::Instant(ms) | ParsedTime::Numeric(ms, _)) => Some(ms),
            Ok(ParsedTime::Ambiguous([first, second])) => first.or(second).ok(),
            Err(TimeError::Before1970 | TimeError::Rounded) => Some(0),
            Err(_) => None,
        }
    }

    #[inline]
    pub fn read(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        let Some(number) = Number::parse(cell) else { return self.read_text(cell) };
        if number.looks_rounded && self.unit.is_none() && number.likely_unit().is_some() {
            return Err(TimeError::Rounded);
        }
        if self.unit == Some(TimeUnit::Excel) && number.likely_unit().is_none() {
            return self.read_spreadsheet_day(cell);
        }
        match self.read_number(number) {
            Err(TimeError::NoUnitFits) if SPREADSHEET_DAYS.contains(&number.whole) => {
                Err(TimeError::SpreadsheetDay)
            }
            // A number such as 20240315 may be a date.
            Err(TimeError::NoUnitFits) => self.read_text(cell).or(Err(TimeError::NoUnitFits)),
            parsed => parsed,
        }
    }

    #[inline]
    pub fn read_number(&self, number: Number) -> Result<ParsedTime, TimeError> {
        match (self.unit, number.likely_unit()) {
            (None, Some(likely)) => {
                Ok(ParsedTime::Numeric(self.check_not_future(number.ms(likely))?, likely))
            }
            (Some(given), Some(likely)) if given == likely || given == TimeUnit::Mixed => {
                self.check_not_future(number.ms(likely)).map(ParsedTime::Instant)
            }
            (Some(given), Some(likely)) => Err(TimeError::WrongUnit { given, likely }),
            (None | Some(TimeUnit::Mixed | TimeUnit::Excel), None) => Err(TimeError::NoUnitFits),
            (Some(given), None) => self.check_not_future(number.ms(given)).map(ParsedTime::Instant),
        }
    }

    /// Checks a time whose unit its file states. One that is not in UTC is a wall-clock time.
    pub fn read_typed(&self, ms: i64, is_utc: bool) -> Result<ParsedTime, TimeError> {
        if is_utc || self.zone.is_none() {
            return self
                .check_not_future(ms.try_into().or(Err(TimeError::Before1970))?)
                .map(ParsedTime::Instant);
        }
        let instant = Timestamp::from_millisecond(ms).or(Err(TimeError::NotATime))?;
        self.to_unix_ms(Offset::UTC.to_datetime(instant), None).map(ParsedTime::Instant)
    }

    #[cold]
    fn read_spreadsheet_day(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        let days = String::from_utf8_lossy(cell)
            .replace(',', ".")
            .parse::<f64>()
            .or(Err(TimeError::NotATime))?;
        self.read_typed(
            ((days - SPREADSHEET_DAYS.start as f64) * 86_400_000.0).round() as i64,
            false,
        )
    }

    fn read_text(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        if cell.is_empty() {
            return Err(TimeError::Empty);
        }
        let written = WrittenTime::parse(cell).ok_or(TimeError::NotATime)?;
        let read = |order| {
            let wall_clock = match order {
                DateOrder::DayFirst => written.day_first(),
                DateOrder::MonthFirst => written.month_first(),
            };
            self.to_unix_ms(wall_clock.ok_or(TimeError::NoSuchDate)?, written.offset())
        };
        let order = match written.notation() {
            DateNotation::Unambiguous => Some(DateOrder::DayFirst),
            DateNotation::Dotted => self.order.or(Some(DateOrder::DayFirst)),
            DateNotation::Ambiguous => self.order,
        };
        if let Some(order) = order {
            return read(order).map(ParsedTime::Instant);
        }
        match DATE_ORDERS.map(read) {
            [Err(TimeError::NoSuchDate), Err(error)] | [Err(error), Err(_)] => Err(error),
            parsed => Ok(ParsedTime::Ambiguous(parsed)),
        }
    }

    fn to_unix_ms(&self, wall_clock: DateTime, offset: Option<Offset>) -> Result<u64, TimeError> {
        let instant = match (offset, &self.zone) {
            (None, Some(zone)) => zone.to_timestamp(wall_clock),
            (offset, _) => offset.unwrap_or(Offset::UTC).to_timestamp(wall_clock),
        };
        let since_1970 = instant.or(Err(TimeError::NotATime))?.as_duration();
        self.check_not_future(since_1970.as_millis().try_into().or(Err(TimeError::Before1970))?)
    }

    #[inline]
    pub fn check_not_future(&self, ms: u64) -> Result<u64, TimeError> {
        if ms <= self.latest_ms { Ok(ms) } else { Err(TimeError::Future(ms)) }
    }
}
