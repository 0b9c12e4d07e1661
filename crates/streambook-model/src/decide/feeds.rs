//! What the commands on feeds share: which of two rows wins, and the transitions that a change causes.

use std::collections::{BTreeMap, btree_map::Entry};

use super::Decision;
use crate::{
    check::check_limit,
    codec,
    command::Tally,
    error::{Error, Result},
    event::Event,
    format::Format,
    ids::UnixMs,
    limits::{CLOCK_AHEAD_MAX, ENTRY_BYTES_MAX},
    schedule::Schedules,
    types::{Evidence, Feed, FeedKey, Observation, Presence},
    view::Silences,
};

/// What one command has read and done so far.
pub(super) struct FeedChanges {
    /// Each feed with its standing before the command, and its current row.
    pub(super) feeds: BTreeMap<FeedKey, (Standing, Feed)>,
    pub(super) tally: Tally,
    pub(super) schedules: Schedules,
    pub(super) silences: Silences,
}

/// The facts about a feed whose changes a watch of presence is told of.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    presence: Option<Presence>,
    is_ahead: bool,
}

impl Decision<'_> {
    pub(super) fn feed_changes(&self) -> Result<FeedChanges> {
        Ok(FeedChanges {
            feeds: BTreeMap::new(),
            tally: Tally::default(),
            schedules: Schedules::default(),
            silences: self.view.silences_at(self.now)?,
        })
    }

    pub(super) fn standing(&self, feed: &Feed) -> Standing {
        Standing { presence: feed.presence(), is_ahead: feed.is_ahead_of(self.now) }
    }

    pub(super) fn feed<'t>(
        &self,
        feeds: &'t mut BTreeMap<FeedKey, (Standing, Feed)>,
        key: &FeedKey,
    ) -> Result<&'t mut Feed> {
        let (_, feed) = match feeds.entry(key.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let feed = self.view.feed(key)?.unwrap_or_default();
                unknown.insert((self.standing(&feed), feed))
            }
        };
        Ok(feed)
    }

    /// Returns whether `time` is further ahead than any time zone could explain.
    fn is_too_far_ahead(&self, time: UnixMs) -> bool {
        time > self.now.plus(CLOCK_AHEAD_MAX)
    }

    pub(super) fn refuse_future(
        &self,
        key: &FeedKey,
        field: &str,
        time: Option<UnixMs>,
    ) -> Result<()> {
        let Some(time) = time.filter(|&time| self.is_too_far_ahead(time)) else { return Ok(()) };
        Err(Error::invalid(format!(
            "feed {:?}: {field} {time} is more than a day ahead of the store's time {}; \
             check the clock, and that the unit is milliseconds",
            key.to_string(),
            self.now
        )))
    }

    /// Returns the time for a row that gives none. That is the clock reading, unless the stored row
    /// is slightly later: the store may have stamped that row itself before its clock stepped back,
    /// and the new row must not lose to it.
    pub(super) fn default_time(&self, stored: Option<UnixMs>) -> UnixMs {
        let recent = stored.filter(|&it| it <= self.committed_at && !it.is_ahead_of(self.now));
        recent.map_or(self.now, |it| it.max(self.now))
    }

    /// Returns whether the stored row wins over a new one. A time that is ahead of the clock wins
    /// only over another such time, so that a producer whose clock is steadily wrong keeps its own
    /// order.
    pub(super) fn supersedes(&self, stored: Option<UnixMs>, new: UnixMs) -> bool {
        stored.is_some_and(|stored| {
            stored > new
                && stored.is_ahead_of(self.now) == new.is_ahead_of(self.now)
                && !self.is_too_far_ahead(stored)
        })
    }

    /// Logs what follows for a feed whose declaration or calendar has changed: its observation, if
    /// that now has another open time, and its transitions.
    pub(super) fn judge(
        &mut self,
        changes: &mut FeedChanges,
        from: Standing,
        mut feed: Feed,
    ) -> Result<()> {
        let declaration = feed.declaration.as_ref().filter(|it| !it.deleted);
        if let (Some(_), Some(observation)) = (declaration, &mut feed.observation) {
            let before = observation.open_time;
            changes.schedules.measure(&self.view, declaration, observation)?;
            if observation.open_time != before {
                self.push_within_limit(Event::Observed { observation: observation.clone() })?;
            }
        }
        self.emit_transitions(&changes.silences, from, feed)
    }

    /// Logs a change of standing beside its cause, so that no watcher has to recompute it.
    pub(super) fn emit_transitions(
        &mut self,
        silences: &Silences,
        from: Standing,
        feed: Feed,
    ) -> Result<()> {
        let to = self.standing(&feed);
        let Some(declaration) = &feed.declaration else { return Ok(()) };
        let key = &declaration.key;
        let can_explain = to.presence.is_some() && self.format > Format::V1;
        let observation = feed.observation.as_ref().filter(|it| it.row_count > 0);
        let explanation = || Event::PresenceExplained {
            evidence: Evidence {
                age_ms: observation.and_then(Observation::age_ms),
                stale_after_ms: declaration.stale_after_ms,
                last_seen_ms: observation.map(|it| it.last_seen_ms),
                silenced: silences.cover(key),
            },
        };
        if from.presence != to.presence {
            let (from, to) = (from.presence, to.presence);
            self.push_within_limit(Event::PresenceChanged { key: key.clone(), from, to })?;
            if can_explain {
                self.push_within_limit(explanation())?;
            }
        }
        if to.is_ahead && !from.is_ahead && can_explain {
            self.push_within_limit(Event::FeedAhead { key: key.clone() })?;
            self.push_within_limit(explanation())?;
        }
        Ok(())
    }

    /// Records an event and checks the entry's size. A short command can release very many feeds,
    /// and must be refused before it fills memory.
    pub(super) fn push_within_limit(&mut self, event: Event) -> Result<()> {
        self.entry_bytes += codec::encode(&event).len();
        check_limit("bytes in one entry", self.entry_bytes, ENTRY_BYTES_MAX)?;
        self.events.push(event);
        Ok(())
    }
}
