//! Reads times: as numbers since 1970, and as people write them.

mod number;
mod text;

use std::time::Duration;

use jiff::{
    SignedDuration, Span, SpanRelativeTo, Timestamp,
    civil::DateTime,
    tz::{self, Offset},
};
use streambook_model::{Error, Result, UnixMs, limits::CLOCK_AHEAD_MAX};

use self::text::Written;
pub(crate) use self::{
    number::{Number, UNITS},
    text::{is_time_of_day, parse_offset},
};
use crate::{DateOrder, ObserveOptions, TimeUnit, fault::quoted};

pub(crate) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// 1970 to 2100, as a spreadsheet numbers its days.
const SERIAL_DAYS: std::ops::Range<u64> = 25_569..73_051;

/// Parses the value of a flag: RFC 3339, epoch milliseconds or `now`. Without a zone it is UTC.
///
/// # Errors
/// The text is none of these, or lies before 1970.
pub fn parse_time(text: &str, now: UnixMs) -> Result<UnixMs> {
    Ok(parse_when(text)?.fixed().unwrap_or(now))
}

/// A time as it was written. A write leaves `now` to the store, so that its retry is the same command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// Whenever it is used.
    Now,
    /// This time.
    At(UnixMs),
}

impl When {
    /// The time, unless it is `now`.
    pub fn fixed(self) -> Option<UnixMs> {
        if let Self::At(time) = self { Some(time) } else { None }
    }
}

/// As [`parse_time`], with no clock.
///
/// # Errors
/// As [`parse_time`].
pub fn parse_when(text: &str) -> Result<When> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(When::Now);
    }
    let written = || match TimeReader::any_time().read_text(text.as_bytes()) {
        Ok(Reading::Instant(ms)) => Some(ms),
        _ => None,
    };
    text.parse().ok().or_else(written).map(|ms| When::At(UnixMs::new(ms))).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a time: give RFC 3339 (2024-03-15T10:00:00Z), epoch milliseconds or now",
            quoted(text)
        ))
    })
}

/// Parses a duration such as `90s`, `5m`, `1h 30m`, `2 days` or `PT5M`.
///
/// # Errors
/// The text has no unit, is negative, or counts months or years.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let parse = || match text.trim() {
        "0" => Some(Duration::ZERO),
        text => {
            let span: Span = text.to_ascii_lowercase().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }
    };
    parse().ok_or_else(|| {
        Error::invalid(format!("{} is not a duration such as 500ms, 90s, 5m or 2h", quoted(text)))
    })
}

/// What one cell says, in milliseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reading {
    Instant(u64),
    /// A number, whose unit the rest of its file must share.
    Counted(u64, TimeUnit),
    /// A date such as 01/02/2024, read in each of [`ORDERS`]. The rest of its file decides.
    Either([Result<u64, TimeFault>; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeFault {
    Empty,
    NotATime,
    NoSuchDate,
    NoUnitFits,
    WrongUnit { given: TimeUnit, likely: TimeUnit },
    Rounded,
    Serial,
    Before1970,
    Future(u64),
}

impl TimeFault {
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
            Self::Serial => format!(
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

    /// Recognises every spelling, and has no clock.
    pub fn any_time() -> Self {
        Self { unit: None, order: None, zone: None, latest_ms: u64::MAX }
    }

    /// Roughly when `cell` is, if it could be a time at all. For finding columns and headers.
    pub fn glance(cell: &[u8]) -> Option<u64> {
        match Self::any_time().read(cell) {
            Ok(Reading::Instant(ms) | Reading::Counted(ms, _)) => Some(ms),
            Ok(Reading::Either([first, second])) => first.or(second).ok(),
            Err(TimeFault::Before1970 | TimeFault::Rounded) => Some(0),
            Err(_) => None,
        }
    }

    #[inline]
    pub fn read(&self, cell: &[u8]) -> Result<Reading, TimeFault> {
        let Some(number) = Number::parse(cell) else { return self.read_text(cell) };
        if number.looks_rounded && self.unit.is_none() && number.likely_unit().is_some() {
            return Err(TimeFault::Rounded);
        } else if self.unit == Some(TimeUnit::Excel) && number.likely_unit().is_none() {
            return self.read_serial(cell);
        }
        match self.read_number(number) {
            Err(TimeFault::NoUnitFits) if SERIAL_DAYS.contains(&number.whole) => {
                Err(TimeFault::Serial)
            }
            // 20240315 is a date.
            Err(TimeFault::NoUnitFits) => self.read_text(cell).or(Err(TimeFault::NoUnitFits)),
            reading => reading,
        }
    }

    #[inline]
    pub fn read_number(&self, number: Number) -> Result<Reading, TimeFault> {
        match (self.unit, number.likely_unit()) {
            (None, Some(likely)) => Ok(Reading::Counted(self.past(number.ms(likely))?, likely)),
            (Some(given), Some(likely)) if given == likely || given == TimeUnit::Mixed => {
                self.past(number.ms(likely)).map(Reading::Instant)
            }
            (Some(given), Some(likely)) => Err(TimeFault::WrongUnit { given, likely }),
            (None | Some(TimeUnit::Mixed | TimeUnit::Excel), None) => Err(TimeFault::NoUnitFits),
            (Some(given), None) => self.past(number.ms(given)).map(Reading::Instant),
        }
    }

    /// Checks a time whose unit its file states. One that is not in UTC is a wall-clock time.
    pub fn read_typed(&self, ms: i64, is_utc: bool) -> Result<Reading, TimeFault> {
        if is_utc || self.zone.is_none() {
            return self.past(ms.try_into().or(Err(TimeFault::Before1970))?).map(Reading::Instant);
        }
        let instant = Timestamp::from_millisecond(ms).or(Err(TimeFault::NotATime))?;
        self.locate(Offset::UTC.to_datetime(instant), None).map(Reading::Instant)
    }

    #[cold]
    fn read_serial(&self, cell: &[u8]) -> Result<Reading, TimeFault> {
        let days = String::from_utf8_lossy(cell)
            .replace(',', ".")
            .parse::<f64>()
            .or(Err(TimeFault::NotATime))?;
        self.read_typed(((days - SERIAL_DAYS.start as f64) * 86_400_000.0).round() as i64, false)
    }

    fn read_text(&self, cell: &[u8]) -> Result<Reading, TimeFault> {
        if cell.is_empty() {
            return Err(TimeFault::Empty);
        }
        let written = Written::parse(cell).ok_or(TimeFault::NotATime)?;
        let read = |order| self.locate(written.in_order(order)?, written.offset);
        match written.order(self.order) {
            Some(order) => read(order).map(Reading::Instant),
            None => match ORDERS.map(read) {
                [Err(TimeFault::NoSuchDate), Err(fault)] | [Err(fault), Err(_)] => Err(fault),
                readings => Ok(Reading::Either(readings)),
            },
        }
    }

    fn locate(&self, wall: DateTime, offset: Option<Offset>) -> Result<u64, TimeFault> {
        let instant = match (offset, &self.zone) {
            (None, Some(zone)) => zone.to_timestamp(wall),
            (offset, _) => offset.unwrap_or(Offset::UTC).to_timestamp(wall),
        };
        let since_1970: SignedDuration = instant.or(Err(TimeFault::NotATime))?.as_duration();
        self.past(since_1970.as_millis().try_into().or(Err(TimeFault::Before1970))?)
    }

    #[inline]
    fn past(&self, ms: u64) -> Result<u64, TimeFault> {
        if ms <= self.latest_ms { Ok(ms) } else { Err(TimeFault::Future(ms)) }
    }
}
