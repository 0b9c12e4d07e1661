//! Parses the times and durations that flags and request fields take.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, tz::Offset};
use streambook_model::{Error, Result, UnixMs};

use super::written::{DateNotation, WrittenTime};
use crate::quote::quoted;

/// A time argument in which `now` is not yet resolved.
///
/// A write leaves `now` for the store to resolve, so that a retry is the same command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// The time at which the argument is used.
    Now,
    /// A fixed time.
    At(UnixMs),
}

impl When {
    /// Returns the time, unless it is `now`.
    pub fn fixed(self) -> Option<UnixMs> {
        if let Self::At(time) = self { Some(time) } else { None }
    }
}

/// Parses RFC 3339, epoch milliseconds or `now`. A time without a zone is in UTC.
///
/// # Errors
/// The text is none of these, or lies before 1970.
pub fn parse_time(text: &str, now: UnixMs) -> Result<UnixMs> {
    Ok(parse_when(text)?.fixed().unwrap_or(now))
}

/// Parses the same text as [`parse_time`], but leaves `now` unresolved.
///
/// # Errors
/// The text is not a time, or lies before 1970.
pub fn parse_when(text: &str) -> Result<When> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(When::Now);
    }
    match text.parse().ok().or_else(|| written_time_ms(text)) {
        Some(ms) => Ok(When::At(UnixMs::new(ms))),
        None => Err(Error::invalid(format!(
            "{} is not a time: give RFC 3339 (2024-03-15T10:00:00Z), epoch milliseconds or now",
            quoted(text)
        ))),
    }
}

fn written_time_ms(text: &str) -> Option<u64> {
    let written = WrittenTime::parse(text.as_bytes())?;
    if written.notation() == DateNotation::Ambiguous {
        return None;
    }
    let offset = written.offset().unwrap_or(Offset::UTC);
    let timestamp = offset.to_timestamp(written.day_first()?).ok()?;
    timestamp.as_duration().as_millis().try_into().ok()
}

/// Parses a duration such as `90s`, `5m`, `1h 30m`, `2 days` or `PT5M`.
///
/// # Errors
/// The text has no unit, is negative, or counts months or years.
pub fn parse_duration(text: &str) -> Result<Duration> {
    span_duration(text.trim()).ok_or_else(|| {
        Error::invalid(format!("{} is not a duration such as 500ms, 90s, 5m or 2h", quoted(text)))
    })
}

fn span_duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let span: Span = text.to_ascii_lowercase().parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    duration.try_into().ok()
}
