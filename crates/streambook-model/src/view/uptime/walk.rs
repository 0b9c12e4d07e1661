//! Accounts for one feed's window, sample by sample.

use std::ops::{ControlFlow, Range};

use super::{
    UptimeQuery,
    versions::{CalendarVersion, Calendars, Versions},
};
use crate::{
    check::whole_ms,
    error::Result,
    ids::{LogIndex, UnixMs},
    limits::{CLOCK_SKEW_MAX, OUTAGES_MAX},
    projections::{
        BuiltIn,
        history::{self, Sample, Terms},
    },
    rows::{KeyRange, decode_row},
    schedule::total_ms,
    types::{FeedKey, OBSERVATION_STALE_AFTER_DEFAULT, Outage, Uptime},
    view::View,
};

/// Goes back in time from the window's end, since that is the order of a feed's samples.
pub(super) fn uptime_of(
    view: &View<'_>,
    key: &FeedKey,
    query: &UptimeQuery,
    now: UnixMs,
    calendars: &mut Calendars<'_>,
) -> Result<Uptime> {
    let end = query.until.min(now).max(query.since);
    let mut walk = Walk {
        query,
        terms: Versions::read(view, &history::terms(view.tenant, key))?,
        calendars,
        reached: end,
        earliest_sampled: LogIndex::ZERO,
        run: None,
        totals: Totals::new(key, query.until.since(end)),
    };
    let samples = history::samples(view.tenant, key);
    let range = KeyRange::under(&samples).from(history::samples_until(samples.clone(), end));
    view.rows[BuiltIn::History].scan(&range, &mut |key, bytes| {
        walk.go_back(Some(&decode_row(key, bytes)?))?;
        Ok(if walk.reached > query.since {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        })
    })?;
    if walk.earliest_sampled == LogIndex::ZERO && !walk.terms.has_any_before(query.since.next()) {
        // The window is before every sample, and goes by the first.
        view.rows[BuiltIn::History].scan(&KeyRange::under(&samples), &mut |key, bytes| {
            walk.earliest_sampled = decode_row::<Sample>(key, bytes)?.index;
            Ok(ControlFlow::Continue(()))
        })?;
    }
    walk.go_back(None)?;
    walk.end_run()?;
    Ok(walk.totals.finish())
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
        let stale_after = observation_stale_after.unwrap_or(OBSERVATION_STALE_AFTER_DEFAULT);
        let start = sample.map_or(since, |it| it.at.max(since));
        self.earliest_sampled = sample.map_or(self.earliest_sampled, |it| it.index);
        let vouched_until = sample.map_or(start, |it| it.at.plus(stale_after));
        while self.reached > start {
            let end = self.reached;
            // The time before both the first sample and the first declaration goes by that sample.
            let goes_by_time = sample.is_none() && self.terms.has_any_before(end);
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
