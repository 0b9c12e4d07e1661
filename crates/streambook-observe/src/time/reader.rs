//! Reads the time in a cell under a run's options, and checks that it is plausible.

use jiff::{
    Timestamp,
    civil::{DateTime, Time},
    fmt::strtime,
    tz::{self, Offset},
};
use streambook_model::{UnixMs, limits::CLOCK_AHEAD_MAX};
use streambook_text::{DateNotation, WrittenTime, quoted};

use super::number::Number;
use crate::options::{
    observe::ObserveOptions,
    values::{DateOrder, TimeFormat, TimeUnit},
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
    NotInFormat,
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
            Self::NotATime => format!(
                "{cell} is not a time \
                 (pass --time-format FORMAT, or --column time=SOURCE if the column is wrong)"
            ),
            Self::NotInFormat => format!("the time {cell} does not match --time-format"),
            Self::NoSuchDate => format!("{cell} is not a date that exists (see --date-order)"),
            Self::NoUnitFits => format!(
                "the time {cell} gives an implausible year in every unit \
                 (pass --time-unit s|ms|us|ns or --time-format FORMAT, --column time=SOURCE if the \
                 column is wrong, or --column time=DATE+TIME if it is a time of day)"
            ),
            Self::WrongUnit { given, likely } => format!(
                "the time {cell} gives an implausible year with --time-unit {given}; \
                 it looks like {} (--time-unit {likely})",
                likely.name()
            ),
            Self::Rounded => format!(
                "a spreadsheet or a 32-bit float has rounded the time {cell} to a few digits \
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

/// Returns the text of a time whose date and time of day are in two cells.
pub(crate) fn join_date_and_time(date: &[u8], time: &[u8]) -> Vec<u8> {
    // Many tools store a date as a time at midnight.
    let zeros = date.iter().rev().take_while(|byte| b"0:.+Z".contains(byte)).count();
    let date = match date.split_at(date.len() - zeros) {
        ([day @ .., b' ' | b'T'], midnight) if midnight.contains(&b':') => day,
        _ => date,
    };
    // A tool that takes 20240315 and 093000 for numbers writes them as 20240315.0 and 93000.
    let date = date.strip_suffix(b".0").unwrap_or(date);
    let has_lost_zero = time.iter().take_while(|byte| byte.is_ascii_digit()).count() == 5;
    [date, if has_lost_zero { b" 0" } else { b" " }, time].concat()
}

/// Reads cells under one set of options.
#[derive(Debug)]
pub(crate) struct TimeReader {
    unit: Option<TimeUnit>,
    format: Option<TimeFormat>,
    order: Option<DateOrder>,
    zone: Option<tz::TimeZone>,
    /// A time after this is refused as being in the future.
    latest_ms: u64,
}

impl TimeReader {
    pub fn new(options: &ObserveOptions, now: UnixMs) -> Self {
        Self {
            unit: options.time_unit,
            format: options.time_format.clone(),
            order: options.date_order,
            zone: options.time_zone.as_ref().map(|zone| zone.rules.clone()),
            latest_ms: now.plus(CLOCK_AHEAD_MAX).get(),
        }
    }

    /// Returns a reader with the default options that accepts any future time.
    pub fn permissive() -> Self {
        Self { unit: None, format: None, order: None, zone: None, latest_ms: u64::MAX }
    }

    /// Returns the rough time in `cell`, if it could be a time at all. This serves to find time
    /// columns and headers.
    pub fn approximate_ms(cell: &[u8], options: &ObserveOptions) -> Option<u64> {
        let reader = Self::permissive();
        let formatted =
            options.time_format.as_ref().and_then(|it| reader.read_formatted(it, cell).ok());
        match formatted.map_or_else(|| reader.read(cell), Ok) {
            Ok(ParsedTime::Instant(ms) | ParsedTime::Numeric(ms, _)) => Some(ms),
            Ok(ParsedTime::Ambiguous([first, second])) => first.or(second).ok(),
            Err(TimeError::Before1970 | TimeError::Rounded) => Some(0),
            Err(_) => None,
        }
    }

    #[inline(always)]
    pub fn read(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        if let Some(format) = &self.format {
            return self.read_formatted(format, cell);
        }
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

    /// Reads a whole number without spelling it, if it counts from 1970. Any other, such as the
    /// date 20240315, must be read as text.
    #[inline]
    pub fn read_integer(&self, number: i64) -> Option<ParsedTime> {
        let number = u64::try_from(number).ok().filter(|_| self.format.is_none())?;
        self.read_number(number.into()).ok()
    }

    /// Reads a number that has lost digits, which takes `--time-unit`.
    pub fn read_rounded(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        if self.unit.is_some() { self.read(cell) } else { Err(TimeError::Rounded) }
    }

    #[inline]
    fn read_number(&self, number: Number) -> Result<ParsedTime, TimeError> {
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

    #[inline(never)]
    fn read_formatted(&self, format: &TimeFormat, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        if cell.is_empty() {
            return Err(TimeError::Empty);
        }
        let parsed = strtime::parse(&format.0, cell).or(Err(TimeError::NotInFormat))?;
        if parsed.timestamp().is_some() || parsed.iana_time_zone().is_some() {
            let zoned = parsed.to_zoned_datetime().or(Err(TimeError::NotInFormat))?;
            return self.check_instant(zoned.timestamp()).map(ParsedTime::Instant);
        }
        let time = if parsed.hour().is_some() { parsed.to_time() } else { Ok(Time::MIN) };
        let wall_clock = parsed.to_date().and_then(|date| Ok(date.to_datetime(time?)));
        let wall_clock = wall_clock.or(Err(TimeError::NotInFormat))?;
        self.to_unix_ms(wall_clock, parsed.offset()).map(ParsedTime::Instant)
    }

    /// Reads a time that ends in the name of its zone, such as `20240315 06:00 US/Eastern`. An
    /// abbreviation such as `CST` has several meanings, so the name must have a slash.
    #[cold]
    fn read_with_zone_name(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        let parts = str::from_utf8(cell).ok().and_then(|text| text.rsplit_once(' '));
        let (time, name) = parts
            .filter(|(time, name)| {
                name.contains('/') && WrittenTime::parse(time.as_bytes()).is_some()
            })
            .ok_or(TimeError::NotATime)?;
        let zone = tz::TimeZone::get(name).or(Err(TimeError::NotATime))?;
        Self { zone: Some(zone), format: None, ..*self }.read_text(time.as_bytes())
    }

    fn read_text(&self, cell: &[u8]) -> Result<ParsedTime, TimeError> {
        if cell.is_empty() {
            return Err(TimeError::Empty);
        }
        let Some(written) = WrittenTime::parse(cell) else { return self.read_with_zone_name(cell) };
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
        self.check_instant(instant.or(Err(TimeError::NotATime))?)
    }

    fn check_instant(&self, instant: Timestamp) -> Result<u64, TimeError> {
        let since_1970 = instant.as_duration();
        self.check_not_future(since_1970.as_millis().try_into().or(Err(TimeError::Before1970))?)
    }

    #[inline]
    pub fn check_not_future(&self, ms: u64) -> Result<u64, TimeError> {
        if ms <= self.latest_ms { Ok(ms) } else { Err(TimeError::Future(ms)) }
    }
}
