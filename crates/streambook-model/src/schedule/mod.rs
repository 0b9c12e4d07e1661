//! Turns a calendar into the instants at which it is open.
//!
//! This is the only code that reads the time-zone database, and no applier may call it.

mod parse;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
    time::Duration,
};

use itertools::Itertools;
use jiff::{
    Timestamp, ToSpan,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use crate::{
    check::{check_limit, check_name, whole_ms},
    error::{Error, Result},
    ids::{CalendarName, UnixMs},
    limits::{CALENDAR_CLOSURES_MAX, CALENDAR_SESSIONS_MAX},
    types::{Calendar, Declaration, Observation, OpenTime},
    view::View,
};

/// A longer silence counts as open time beyond this, which bounds the work for one observation.
const LOOK_BACK_MAX: Duration = Duration::from_hours(366 * 24);
/// This is enough for observations that each look back that far.
const WEEKS_KEPT_MAX: usize = 64;
/// The database may have these names, but they differ between machines, name no zone, or lack the
/// summer time that people mean by them.
const MISLEADING_ZONES: [&str; 5] = ["localtime", "posixrules", "Factory", "EST", "MST"];

/// A calendar that has been read.
#[derive(Debug)]
pub(crate) struct Schedule {
    zone: TimeZone,
    /// The open minutes of the week, counted from Monday's midnight.
    sessions: Vec<Range<i64>>,
    closures: Vec<Range<UnixMs>>,
    /// The open times of the weeks that were lately asked about, by their Mondays.
    weeks: BTreeMap<Date, Vec<Range<UnixMs>>>,
}

impl Schedule {
    pub(crate) fn new(calendar: &Calendar) -> Result<Self> {
        let Calendar { zone, hours, closed, .. } = calendar;
        check_limit("hours in a calendar", hours.len(), CALENDAR_SESSIONS_MAX)?;
        check_limit("closures in a calendar", closed.len(), CALENDAR_CLOSURES_MAX)?;
        check_name("time zone", zone)?;
        hours.iter().chain(closed).try_for_each(|it| check_name("text of a calendar", it))?;
        let is_misleading = MISLEADING_ZONES.iter().any(|it| it.eq_ignore_ascii_case(zone));
        let found = TimeZone::get(zone).ok().filter(|it| !it.is_unknown() && !is_misleading);
        let zone = found.ok_or_else(|| {
            Error::invalid(format!(
                "{zone:?} is no time zone of a place: give an IANA name, such as America/New_York or UTC"
            ))
        })?;
        let sessions = merged(hours.iter().map(|it| parse::hours(it)).flatten_ok().try_collect()?);
        if sessions.is_empty() {
            return Err(Error::invalid("a calendar needs hours, such as 'Mo-Fr 09:30-16:00'"));
        }
        check_limit("sessions in a calendar's week", sessions.len(), CALENDAR_SESSIONS_MAX)?;
        let closures = closed.iter().map(|it| Ok(instants(&zone, parse::closure(it)?)));
        let closures = merged(closures.collect::<Result<_>>()?);
        Ok(Self { zone, sessions, closures, weeks: BTreeMap::new() })
    }

    /// Returns the open parts of `window`, in order.
    pub(crate) fn open_within(&mut self, window: Range<UnixMs>) -> Result<Vec<Range<UnixMs>>> {
        let out_of_range = |_| Error::invalid(format!("no calendar reaches {}", window.end));
        let monday_of = |time: UnixMs| {
            let time = Timestamp::from_millisecond(time.get().try_into().unwrap_or(i64::MAX))?;
            let date = self.zone.to_datetime(time).date();
            date.checked_sub(i64::from(date.weekday().to_monday_zero_offset()).days())
        };
        let first = monday_of(window.start).map_err(out_of_range)?;
        let last = monday_of(window.end).map_err(out_of_range)?;
        let mut open = Vec::new();
        for monday in first.series(1.week()).take_while(|&it| it <= last) {
            let clipped = |it: &Range<UnixMs>| it.start.max(window.start)..it.end.min(window.end);
            open.extend(self.week(monday).iter().map(clipped));
        }
        if self.weeks.len() > WEEKS_KEPT_MAX {
            self.weeks.clear();
        }
        Ok(merged(open))
    }

    pub(crate) fn is_open_at(&mut self, time: UnixMs) -> Result<bool> {
        Ok(!self.open_within(time..time.next())?.is_empty())
    }

    fn open_time(&mut self, observation: &Observation) -> Result<OpenTime> {
        let at = observation.observed_at.unwrap_or_default();
        let silent_ms =
            if observation.row_count > 0 { at.since(observation.last_seen_ms) } else { 0 };
        let recent_ms = silent_ms.min(whole_ms(LOOK_BACK_MAX));
        let open = self.open_within(UnixMs::new(at.get() - recent_ms)..at)?;
        Ok(OpenTime {
            age_ms: total_ms(&open) + (silent_ms - recent_ms),
            open: self.is_open_at(at)?,
        })
    }

    fn week(&mut self, monday: Date) -> &[Range<UnixMs>] {
        self.weeks.entry(monday).or_insert_with(|| {
            let local = |minute: i64| DateTime::from(monday).saturating_add(minute.minutes());
            let sessions = self.sessions.iter();
            let sessions = sessions.map(|it| instants(&self.zone, local(it.start)..local(it.end)));
            sessions.flat_map(|it| without(it, &self.closures)).collect()
        })
    }
}

/// The calendars that one decision or query has needed, so that each is read once.
#[derive(Debug, Default)]
pub struct Schedules(BTreeMap<CalendarName, Schedule>);

impl Schedules {
    /// Sets the open time of `observation` as the feed's calendar gives it, or clears it.
    ///
    /// # Errors
    /// The calendar cannot be read, or its zone is no longer known.
    pub fn measure(
        &mut self,
        view: &View<'_>,
        declaration: Option<&Declaration>,
        observation: &mut Observation,
    ) -> Result<()> {
        observation.open_time = match declaration.and_then(Declaration::calendar_in_use) {
            Some(name) => Some(self.get(view, name)?.open_time(observation)?),
            None => None,
        };
        Ok(())
    }

    pub(crate) fn get(&mut self, view: &View<'_>, name: &CalendarName) -> Result<&mut Schedule> {
        Ok(match self.0.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Schedule::new(&view.load_calendar(name)?)?),
        })
    }

    /// Uses `calendar` in place of the stored one.
    pub(crate) fn insert(&mut self, calendar: &Calendar) -> Result<()> {
        self.0.insert(calendar.name.clone(), Schedule::new(calendar)?);
        Ok(())
    }
}

pub(crate) fn total_ms(spans: &[Range<UnixMs>]) -> u64 {
    spans.iter().map(|it| it.end.since(it.start)).sum()
}

/// A local time that a change of the clocks skips moves later by that change. One that it repeats
/// means the first of the two.
fn instants(zone: &TimeZone, local: Range<DateTime>) -> Range<UnixMs> {
    let instant = |local| {
        // The conversion fails only in the last hours of the year 9999.
        let time = zone.to_timestamp(local).unwrap_or(Timestamp::MAX);
        UnixMs::new(time.as_millisecond().try_into().unwrap_or(0))
    };
    instant(local.start)..instant(local.end)
}

/// Sorts spans, drops the empty ones, and joins those that meet.
fn merged<T: Copy + Ord>(mut spans: Vec<Range<T>>) -> Vec<Range<T>> {
    spans.retain(|it| !it.is_empty());
    spans.sort_by_key(|it| it.start);
    let join = |a: Range<T>, b: Range<T>| {
        if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
    };
    spans.into_iter().coalesce(join).collect()
}

/// Returns the parts of `span` outside `closures`, which are merged. Some parts may be empty.
fn without(mut span: Range<UnixMs>, closures: &[Range<UnixMs>]) -> Vec<Range<UnixMs>> {
    let later = &closures[closures.partition_point(|it| it.end <= span.start)..];
    let mut parts = Vec::new();
    for closure in later.iter().take_while(|it| it.start < span.end) {
        parts.push(span.start..closure.start);
        span.start = closure.end;
    }
    parts.push(span);
    parts
}
