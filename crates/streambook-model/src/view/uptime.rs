//! Works out how feeds spent a window of time, from their rows in the `history` projection.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::{ControlFlow, Range},
    time::Duration,
};

use derive_setters::Setters;

use super::{Page, PageRequest, PageToken, View};
use crate::{
    check::whole_ms,
    codec::Stored,
    error::{Error, Result},
    ids::{CalendarName, LogIndex, UnixMs},
    limits::{CLOCK_SKEW_MAX, OUTAGES_MAX},
    projections::{
        BuiltIn,
        history::{self, Sample, Terms, Version},
        presence,
    },
    rows::{Key, KeyRange, decode_row},
    schedule::{Schedule, total_ms},
    types::{Calendar, FeedFilter, FeedKey, OBSERVATION_STALE_AFTER_DEFAULT, Outage, Uptime},
};

/// Which feeds and which window of time to report on.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct UptimeQuery {
    /// The feeds: all by default.
    pub feeds: FeedFilter,
    /// The start of the window.
    #[setters(skip)]
    pub since: UnixMs,
    /// The end of the window, which it does not include.
    #[setters(skip)]
    pub until: UnixMs,
    /// How long an observation vouches for a feed, unless another follows sooner.
    pub observation_stale_after: Duration,
}

impl UptimeQuery {
    /// Asks about every feed.
    pub fn new(since: UnixMs, until: UnixMs) -> Self {
        let observation_stale_after = OBSERVATION_STALE_AFTER_DEFAULT;
        Self { feeds: FeedFilter::default(), since, until, observation_stale_after }
    }
}

impl View<'_> {
    /// A row for each feed that is in the presence view, or was up or down in the window.
    pub fn uptime(
        &self,
        query: &UptimeQuery,
        now: UnixMs,
        request: &PageRequest,
    ) -> Result<Page<Uptime>> {
        let UptimeQuery { since, until, .. } = *query;
        if until <= since {
            return Err(Error::invalid(format!(
                "the window ends at {}, which is not after its start at {}",
                until.describe(),
                since.describe()
            )));
        }
        let mut calendars = Calendars { view: self, read: BTreeMap::new() };
        let mut page = self.empty_page::<Uptime>();
        let mut page_bytes = 0;
        let mut request = request.clone();
        loop {
            let feeds =
                self.page_of_feeds(None, &query.feeds, &request, |it| Ok(it.declaration))?;
            for declaration in feeds.items {
                let row = self.uptime_of(&declaration.key, query, now, &mut calendars)?;
                if row.uptime.is_none() && !declaration.is_in_view() {
                    continue;
                }
                if let Some(last) = page.items.last()
                    && (page.items.len() == request.limit || page_bytes > request.bytes_max)
                {
                    let last = presence::feed(self.tenant, &last.key).key;
                    page.next_page_token = Some(PageToken::after(BuiltIn::Presence, last));
                    return Ok(page);
                }
                page_bytes += row.key.bytes() + size_of::<Uptime>() + size_of_val(&row.outages[..]);
                page.items.push(row);
            }
            let Some(token) = feeds.next_page_token else { return Ok(page) };
            request.token = Some(token);
        }
    }

    /// Goes back in time from the window's end, since that is the order of a feed's samples.
    fn uptime_of(
        &self,
        key: &FeedKey,
        query: &UptimeQuery,
        now: UnixMs,
        calendars: &mut Calendars<'_>,
    ) -> Result<Uptime> {
        let end = query.until.min(now).max(query.since);
        let mut walk = Walk {
            query,
            terms: self.versions(&history::terms(self.tenant, key))?,
            calendars,
            reached: end,
            earliest_sampled: LogIndex::ZERO,
            run: None,
            totals: Totals::new(key, query.until.since(end)),
        };
        let samples = history::samples(self.tenant, key);
        let range = KeyRange::under(&samples).from(history::samples_until(samples.clone(), end));
        self.rows[BuiltIn::History].scan(&range, &mut |key, bytes| {
            walk.go_back(Some(&decode_row(key, bytes)?))?;
            Ok(if walk.reached > query.since {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        if walk.earliest_sampled == LogIndex::ZERO && !walk.is_declared_before(query.since.next()) {
            // The window is before every sample, and goes by the first.
            self.rows[BuiltIn::History].scan(&KeyRange::under(&samples), &mut |key, bytes| {
                walk.earliest_sampled = decode_row::<Sample>(key, bytes)?.index;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        walk.go_back(None)?;
        walk.end_run()?;
        Ok(walk.totals.finish())
    }

    fn versions<T: Stored + PartialEq>(&self, table: &Key) -> Result<Versions<T>> {
        let mut versions: Vec<Version<T>> = Vec::new();
        self.rows[BuiltIn::History].scan(&KeyRange::under(table), &mut |key, bytes| {
            let version: Version<T> = decode_row(key, bytes)?;
            // A time under a wrong clock must not put a version after those that replaced it.
            for earlier in versions.iter_mut().rev().take_while(|it| it.at > version.at) {
                earlier.at = version.at;
            }
            if versions.last().is_none_or(|last| last.value != version.value) {
                versions.push(version);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Versions(versions))
    }
}

/// What a declaration or a calendar has been, oldest first.
struct Versions<T>(Vec<Version<T>>);

impl<T> Versions<T> {
    /// Returns the version in force just before `end`, and the time from which it is.
    ///
    /// `sampled` is the entry of the last sample before that. A version logged before it holds for the
    /// sample whatever their times, so that old observations can be loaded into a new store. The first
    /// version also holds for the time before it.
    fn before(&self, end: UnixMs, sampled: LogIndex) -> Option<(&Version<T>, UnixMs)> {
        let by_index = self.0.partition_point(|it| it.index <= sampled);
        let by_time = self.0.partition_point(|it| it.at < end);
        let version = self.0.get(by_index.max(by_time).saturating_sub(1))?;
        Some((version, if by_time > by_index { version.at } else { UnixMs::default() }))
    }
}

/// Identifies one version of a calendar.
type CalendarVersion = (CalendarName, LogIndex);

/// The calendars that one page has needed.
struct Calendars<'a> {
    view: &'a View<'a>,
    read: BTreeMap<CalendarName, (Versions<Calendar>, BTreeMap<LogIndex, Schedule>)>,
}

impl Calendars<'_> {
    /// As [`Versions::before`].
    fn before(
        &mut self,
        name: &CalendarName,
        end: UnixMs,
        sampled: LogIndex,
    ) -> Result<(LogIndex, UnixMs)> {
        if !self.read.contains_key(name) {
            let versions = self.view.versions(&history::calendars(self.view.tenant, name))?;
            self.read.insert(name.clone(), (versions, BTreeMap::new()));
        }
        let found = self.read[name].0.before(end, sampled);
        let (version, from) = found.ok_or_else(|| Error::NoSuchCalendar(name.clone()))?;
        Ok((version.index, from))
    }

    fn schedule(&mut self, (name, index): &CalendarVersion) -> Result<&mut Schedule> {
        let missing = || Error::NoSuchCalendar(name.clone());
        let (versions, schedules) = self.read.get_mut(name).ok_or_else(missing)?;
        Ok(match schedules.entry(*index) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let version =
                    versions.0.iter().find(|it| it.index == *index).ok_or_else(missing)?;
                unknown.insert(Schedule::new(&version.value)?)
            }
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Up,
    Down,
    Unobserved,
}

impl State {
    fn of(sample: &Sample, terms: &Terms) -> Self {
        let is_ahead = sample.lead_ms > terms.stale_after_ms.max(whole_ms(CLOCK_SKEW_MAX));
        match sample.age_ms {
            _ if is_ahead || !terms.is_in_view => Self::Unobserved,
            Some(age_ms) if age_ms <= terms.stale_after_ms => Self::Up,
            _ => Self::Down,
        }
    }
}

/// A time with one state and one calendar. Joining samples into runs spares most work on calendars.
struct Run {
    times: Range<UnixMs>,
    state: State,
    calendar: Option<CalendarVersion>,
}

/// One feed's window, which has been accounted for from `reached` on.
struct Walk<'a, 'view> {
    query: &'a UptimeQuery,
    terms: Versions<Terms>,
    calendars: &'a mut Calendars<'view>,
    reached: UnixMs,
    /// The entry of the earliest sample so far.
    earliest_sampled: LogIndex,
    /// The run that starts at `reached`, which is not in the totals yet.
    run: Option<Run>,
    totals: Totals,
}

impl Walk<'_, '_> {
    /// Accounts for the time back to `sample`, or back to the window's start if there is none.
    fn go_back(&mut self, sample: Option<&Sample>) -> Result<()> {
        let UptimeQuery { since, observation_stale_after, .. } = *self.query;
        let start = sample.map_or(since, |it| it.at.max(since));
        self.earliest_sampled = sample.map_or(self.earliest_sampled, |it| it.index);
        let vouched_until = sample.map_or(start, |it| it.at.plus(observation_stale_after));
        while self.reached > start {
            let end = self.reached;
            // The time before both the first sample and the first declaration goes by that sample.
            let goes_by_time = sample.is_none() && self.is_declared_before(end);
            let sampled = if goes_by_time { LogIndex::ZERO } else { self.earliest_sampled };
            let Some((terms, terms_from)) = self.terms.before(end, sampled) else {
                self.totals.row.unobserved_ms += end.since(start);
                self.reached = start;
                break;
            };
            let (state, state_from) = match sample {
                Some(sample) if end <= vouched_until => (State::of(sample, &terms.value), start),
                _ => (State::Unobserved, vouched_until),
            };
            let mut from = start.max(terms_from).max(state_from);
            let mut calendar = None;
            if let Some(name) = &terms.value.calendar {
                // The declaration was accepted under the calendar of its own entry, or a later one.
                let (index, calendar_from) =
                    self.calendars.before(name, end, sampled.max(terms.index))?;
                from = from.max(calendar_from);
                calendar = Some((name.clone(), index));
            }
            self.extend(Run { times: from..end, state, calendar })?;
            self.reached = from;
        }
        Ok(())
    }

    fn is_declared_before(&self, time: UnixMs) -> bool {
        self.terms.0.first().is_some_and(|it| it.at < time)
    }

    fn extend(&mut self, earlier: Run) -> Result<()> {
        match &mut self.run {
            Some(run) if run.state == earlier.state && run.calendar == earlier.calendar => {
                run.times.start = earlier.times.start;
            }
            _ => {
                self.end_run()?;
                self.run = Some(earlier);
            }
        }
        Ok(())
    }

    fn end_run(&mut self) -> Result<()> {
        let Some(Run { times, state, calendar }) = self.run.take() else { return Ok(()) };
        let open = match &calendar {
            Some(calendar) => self.calendars.schedule(calendar)?.open_within(times.clone())?,
            None => Vec::from([times.clone()]),
        };
        self.totals.add(state, times.end.since(times.start), open);
        Ok(())
    }
}

/// A row whose outages are still newest first.
struct Totals {
    row: Uptime,
    /// The start of the earliest outage so far, even if that is not listed.
    down_from: Option<UnixMs>,
}

impl Totals {
    fn new(key: &FeedKey, unobserved_ms: u64) -> Self {
        let row = Uptime {
            key: key.clone(),
            up_ms: 0,
            down_ms: 0,
            unobserved_ms,
            closed_ms: 0,
            uptime: None,
            outages: Vec::new(),
            outages_omitted: 0,
        };
        Self { row, down_from: None }
    }

    fn add(&mut self, state: State, whole_ms: u64, open: Vec<Range<UnixMs>>) {
        let open_ms = total_ms(&open);
        self.row.closed_ms += whole_ms - open_ms;
        match state {
            State::Up => self.row.up_ms += open_ms,
            State::Unobserved => self.row.unobserved_ms += open_ms,
            State::Down => {
                self.row.down_ms += open_ms;
                open.into_iter().rev().for_each(|it| self.add_outage(it));
            }
        }
    }

    fn add_outage(&mut self, Range { start: from, end: to }: Range<UnixMs>) {
        let Uptime { outages, outages_omitted, .. } = &mut self.row;
        let goes_on = self.down_from.replace(from) == Some(to);
        let has_room = outages.len() < OUTAGES_MAX;
        match outages.last_mut() {
            Some(later) if later.from == to => later.from = from,
            _ if goes_on => {}
            _ if has_room => outages.push(Outage { from, to }),
            _ => *outages_omitted += 1,
        }
    }

    fn finish(self) -> Uptime {
        let mut row = self.row;
        let observed_ms = row.up_ms + row.down_ms;
        row.uptime = (observed_ms > 0).then(|| row.up_ms as f64 / observed_ms as f64);
        row.outages.reverse();
        row
    }
}
