//! Finds the column that holds the time. Where that is in doubt, it asks or warns.

use streambook_text::{WrittenTime, is_date, is_time_of_day, normalize_name, parse_offset};

use super::columns::Columns;
use crate::{
    error::FileError,
    options::{
        observe::ObserveOptions,
        values::{Column, Field, TimeUnit},
    },
    time::{number::Number, reader::TimeReader},
    warning::{Warning, WarningKind},
};

/// The conventional names of the time column, normalized. The first that a file has is used.
const TIME_NAMES: [&str; 15] = [
    "timestamp",
    "ts",
    "time",
    "eventtime",
    "eventtimestamp",
    "eventts",
    "tsevent",
    "datetime",
    "timestampms",
    "timestampus",
    "timestampns",
    "tsms",
    "timems",
    "opentime",
    "transacttime",
];

/// The words with which headings say that their times are not in UTC.
const ZONE_WORDS: &str = "local et est edt ct cst cdt mst mdt pt pst pdt bst wet cet cest eet eest \
                          msk ist sgt hkt jst kst aest aedt";

const DAY_MS: u64 = 86_400_000;
/// The start and the end of a monthly bar are this close.
const SAME_EVENT_MS: u64 = 32 * DAY_MS;

/// Returns whether a header cell names the time column.
pub(crate) fn is_time_column_name(name: &str, options: &ObserveOptions) -> bool {
    let name = normalize_name(name);
    match options.column(Field::Time) {
        Some(given) if given.names().any(|given| given.contains(char::is_alphabetic)) => {
            given.names().any(|given| normalize_name(&given) == name)
        }
        _ => name == "date" || TIME_NAMES.contains(&name.as_str()),
    }
}

/// The columns that give a row's time.
pub(super) struct TimeColumns {
    pub time: usize,
    /// The date column, if `time` holds only the time of day.
    pub date: Option<usize>,
}

impl TimeColumns {
    pub fn find(
        columns: &Columns,
        options: &ObserveOptions,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, FileError> {
        let found = match options.column(Field::Time) {
            Some(source) => Self::mapped(columns, source)?,
            None => {
                let time = match by_name(columns)? {
                    Some(time) => time,
                    None => by_value(columns, options, warnings)?,
                };
                Self::with_date_column(columns, time)?.with_time_of_day(columns, warnings)
            }
        };
        let column = &columns.0[found.time];
        let has_no_zone = is_time_of_day(&column.sample)
            || WrittenTime::parse(&column.sample).is_some_and(|time| time.offset().is_none());
        if options.time_zone.is_none()
            && has_no_zone
            && column.name.as_deref().is_some_and(names_zone)
        {
            let label = columns.label(found.time);
            let message = format!("read {label} as UTC; give its zone with --time-zone");
            warnings.push(Warning::new(WarningKind::AssumedUtc, message));
        }
        Ok(found)
    }

    fn mapped(columns: &Columns, source: &Column) -> Result<Self, FileError> {
        let name = source.to_string();
        if columns.0.iter().all(|column| column.name.as_ref() != Some(&name))
            && let Some(pair) = source.pair()
            && let [Ok(date), Ok(time)] = pair.map(|part| columns.find_mapped(Field::Time, &part))
        {
            return Ok(Self { time, date: Some(date) });
        }
        Self::with_date_column(columns, columns.find_mapped(Field::Time, source)?)
    }

    /// Joins a time of day with the column named `date`.
    fn with_date_column(columns: &Columns, time: usize) -> Result<Self, FileError> {
        let date = columns.find_by_name("date")?;
        Ok(Self { time, date: date.filter(|_| is_time_of_day(&columns.0[time].sample)) })
    }

    /// Warns if the time is only a date, and another column has a time of day. Without a header,
    /// a time of day that directly follows the date is joined with it.
    fn with_time_of_day(self, columns: &Columns, warnings: &mut Vec<Warning>) -> Self {
        let date = self.time;
        let Some(&time) = times_of_day(columns).first() else { return self };
        if !is_date(&columns.0[date].sample) {
            return self;
        }
        let is_joined = columns.0[date].name.is_none() && time == date + 1;
        let message = format!(
            "took the date in {} {} the time of day in {}; join them with --column \
             time={date}+{time}, or take the date alone with --column time={date}",
            columns.label(date),
            if is_joined { "with" } else { "without" },
            columns.label(time),
            date = date + 1,
            time = time + 1,
        );
        warnings.push(Warning::new(WarningKind::GuessedTimeColumn, message));
        if is_joined { Self { time, date: Some(date) } } else { self }
    }
}

fn times_of_day(columns: &Columns) -> Vec<usize> {
    (0..columns.0.len()).filter(|index| is_time_of_day(&columns.0[*index].sample)).collect()
}

fn by_name(columns: &Columns) -> Result<Option<usize>, FileError> {
    TIME_NAMES.iter().find_map(|name| columns.find_by_name(name).transpose()).transpose()
}

/// Finds the time column among those whose first value looks like a time.
fn by_value(
    columns: &Columns,
    options: &ObserveOptions,
    warnings: &mut Vec<Warning>,
) -> Result<usize, FileError> {
    let mut candidates = Vec::new();
    for (index, column) in columns.0.iter().enumerate() {
        if let Some(ms) = TimeReader::approximate_ms(&column.sample, options) {
            candidates.push((index, ms));
        }
    }
    if let Some(date) = columns.find_by_name("date")? {
        // A date alone would put every event at midnight, so it is the last resort.
        let is_midnight = |ms: u64| ms.is_multiple_of(DAY_MS);
        match &times_of_day(columns)[..] {
            [column] => return Ok(*column),
            [] if candidates.iter().all(|(index, ms)| *index == date || is_midnight(*ms)) => {
                return Ok(date);
            }
            several => candidates.extend(several.iter().map(|column| (*column, 0))),
        }
    }
    let Some((&(first, first_ms), others)) = candidates.split_first() else {
        return Err(FileError::new(format!(
            "no column looks like a time; name it with --column time=SOURCE, or give its spelling \
             with --time-format FORMAT; {}",
            columns.describe()
        )));
    };
    let column = &columns.0[first];
    // Without names, the convention is that the time comes first.
    let is_conventional = first == 0 && column.name.is_none();
    let unit = |index: usize| Number::parse(&columns.0[index].sample)?.likely_unit();
    let mut is_confirmed = is_conventional && unit(first).is_some();
    for &(other, ms) in others {
        let distance_ms = ms.abs_diff(first_ms);
        // An id of ten digits looks like seconds, so a time in a finer unit is a likelier one.
        let is_likelier = unit(first) == Some(TimeUnit::Seconds)
            && unit(other).is_some_and(|unit| unit != TimeUnit::Seconds);
        let distance_ms_max = if is_likelier { DAY_MS } else { SAME_EVENT_MS };
        if !is_conventional || distance_ms > distance_ms_max {
            return Err(FileError::new(format!(
                "several columns look like times ({}); choose one with --column time=SOURCE",
                columns.labels(candidates.iter().map(|(index, _)| *index))
            )));
        }
        is_confirmed &= distance_ms <= DAY_MS;
    }
    let is_sure = match &column.name {
        Some(name) => words(name).any(|word| is_time_word(&word)),
        None => is_confirmed || Number::parse(&column.sample).is_none(),
    };
    if !is_sure {
        let label = columns.label(first);
        let message = format!("took the time from {label}; confirm it with --column time=SOURCE");
        warnings.push(Warning::new(WarningKind::GuessedTimeColumn, message));
    }
    Ok(first)
}

fn words(heading: &str) -> impl Iterator<Item = String> {
    heading.split(|it: char| !it.is_alphabetic()).map(str::to_lowercase)
}

fn is_time_word(word: &str) -> bool {
    word.contains("time")
        || (word.contains("date") && word != "update")
        || word == "ts"
        || word == "at"
}

/// Returns whether a heading has a zone other than UTC, such as `Time (EET)` or `Time UTC+2`.
fn names_zone(heading: &str) -> bool {
    let is_zone = |part: &str| match parse_offset(part.as_bytes()) {
        Some(offset) => offset.seconds() != 0,
        None => part.contains('/') && jiff::tz::TimeZone::get(part).is_ok(),
    };
    heading.split([' ', '(', ')', '[', ']']).any(is_zone)
        || words(heading).any(|word| ZONE_WORDS.split(' ').any(|zone| zone == word))
}
