//! Reads a calendar's hours and closures, which are in its local time.

use std::ops::Range;

use jiff::{
    ToSpan,
    civil::{Date, DateTime},
};

use crate::error::{Error, Result};

const DAY: i64 = 24 * 60;
const WEEK: i64 = 7 * DAY;
const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Returns the minutes of the week, counted from Monday's midnight, that `text` says are open.
pub(super) fn hours(text: &str) -> Result<Vec<Range<i64>>> {
    let plain = normalised(text);
    let spans = across_days(&plain).or_else(|| on_each_day(&plain)).ok_or_else(|| {
        Error::invalid(format!(
            "the hours {text:?} cannot be read: give days and 24-hour times, such as \
             'Mo-Fr 09:30-16:00', 'Mo,We 09:00-12:00,13:00-16:00' or 'Su 17:00-Fr 17:00'"
        ))
    })?;
    // What runs past Sunday's end belongs to the start of the week.
    let wrapped = spans.into_iter().flat_map(|it| [it.start..it.end.min(WEEK), 0..it.end - WEEK]);
    Ok(wrapped.filter(|it| !it.is_empty()).collect())
}

/// Returns the local times that `text` says are closed.
pub(super) fn closure(text: &str) -> Result<Range<DateTime>> {
    closed_times(&normalised(text)).ok_or_else(|| {
        Error::invalid(format!(
            "the closure {text:?} cannot be read: give a day (2024-11-28), days \
             (2024-12-24..2024-12-26), an early close ('2024-11-29 13:00') or a part of a day \
             ('2024-11-28 13:00-18:00')"
        ))
    })
}

/// Returns `text` in lower case, with plain dashes, and with single spaces only between words.
fn normalised(text: &str) -> String {
    let text = text.to_lowercase().replace(['\u{2013}', '\u{2014}'], "-");
    let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
    ["-", ",", ".."]
        .into_iter()
        .fold(spaced, |text, mark| text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark))
}

/// Reads `su 17:00-fr 17:00`.
fn across_days(text: &str) -> Option<Vec<Range<i64>>> {
    let minute_of_week = |text: &str| {
        let (name, time) = text.split_once(' ')?;
        Some((day(name)? * DAY + minute(time)?) % WEEK)
    };
    let (start, end) = text.split_once('-')?;
    Some(Vec::from([forward(minute_of_week(start)?, minute_of_week(end)?, WEEK)]))
}

/// Reads `mo-we,fr 09:00-12:00,13:00-16:00`.
fn on_each_day(text: &str) -> Option<Vec<Range<i64>>> {
    let (days, times) = text.split_once(' ')?;
    let times = times.split(',').map(time_range).collect::<Option<Vec<_>>>()?;
    let mut is_listed = [false; 7];
    for days in days.split(',') {
        let (first, last) = days.split_once('-').unwrap_or((days, days));
        for day in forward(day(first)?, day(last)? + 1, 7) {
            is_listed[day as usize % 7] = true;
        }
    }
    let midnights = (0..).zip(is_listed).filter(|it| it.1).map(|(day, _)| day * DAY);
    Some(midnights.flat_map(|at| times.iter().map(move |it| at + it.start..at + it.end)).collect())
}

fn closed_times(text: &str) -> Option<Range<DateTime>> {
    let (days, minutes) = match text.split_once(' ') {
        None => (text, 0..DAY),
        Some((day, _)) if day.contains("..") => return None,
        Some((day, times)) if times.contains('-') => (day, time_range(times)?),
        Some((day, time)) => (day, minute(time).filter(|_| is_unmistakable(time))?..DAY),
    };
    let (first, last) = days.split_once("..").unwrap_or((days, days));
    let at = |day: &str, minute: i64| {
        let date = Date::strptime("%Y-%m-%d", day).ok().filter(|it| it.year() >= 1970)?;
        DateTime::from(date).checked_add(minute.minutes()).ok()
    };
    Some(at(first, minutes.start)?..at(last, minutes.end)?).filter(|it| !it.is_empty())
}

/// Reads `09:30-16:00`. An end that is not after the start is on the next day.
fn time_range(text: &str) -> Option<Range<i64>> {
    let (start, end) = text.split_once('-')?;
    let range = forward(minute(start).filter(|&it| it < DAY)?, minute(end)?, DAY);
    (range.end <= DAY || is_unmistakable(end)).then_some(range)
}

/// An hour of one digit may be meant as one of the afternoon, as in `9:30-4:00`.
fn is_unmistakable(time: &str) -> bool {
    time.len() == "00:00".len()
}

/// Returns the range from `start` to the first `end` after it, in a cycle of this length.
fn forward(start: i64, end: i64, cycle: i64) -> Range<i64> {
    start..if end > start { end } else { end + cycle }
}

fn day(name: &str) -> Option<i64> {
    (0..).zip(DAY_NAMES).find(|(_, it)| name.len() >= 2 && it.starts_with(name)).map(|it| it.0)
}

/// Reads a time of day from `00:00` to `24:00`.
fn minute(text: &str) -> Option<i64> {
    let (hours, minutes) =
        text.split_once(':').filter(|it| it.1.len() == 2 && !text.contains('+'))?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    Some(i64::from(hours) * 60 + i64::from(minutes)).filter(|&it| minutes < 60 && it <= DAY)
}
