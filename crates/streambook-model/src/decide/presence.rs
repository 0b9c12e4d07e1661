//! Commands that declare, amend, release and observe feeds.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{Decision, observers::ObserverChanges};
use crate::{
    check::check_limit,
    codec,
    command::{Reply, Tally, Warning},
    error::{Error, Result},
    event::Event,
    format::Format,
    ids::{BindingId, UnixMs},
    limits::{CLOCK_AHEAD_MAX, ENTRY_BYTES_MAX, ROWS_PER_COMMAND_MAX},
    schedule::Schedules,
    types::{
        Amendment, Declaration, Evidence, Feed, FeedFilter, FeedKey, Observation, Presence,
        STALE_AFTER_MS_DEFAULT,
    },
    view::{FeedSelection, Silences},
};

/// What one command has read and done so far.
pub(super) struct FeedChanges {
    /// Each feed with its verdict before the command, and its current row.
    feeds: BTreeMap<FeedKey, (Option<Presence>, Feed)>,
    tally: Tally,
    pub(super) schedules: Schedules,
    silences: Silences,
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

    pub(super) fn declare(
        &mut self,
        declarations: Vec<Declaration>,
        sync: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("declarations in one command", declarations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = self.feed_changes()?;
        for mut declaration in declarations {
            self.check_declaration(&mut changes, &declaration)?;
            if declaration.binding_id.is_none() {
                declaration.binding_id = sync.cloned();
            }
            let current = &mut self.feed(&mut changes.feeds, &declaration.key)?.declaration;
            match self.put_declaration(current, declaration)? {
                true => changes.tally.applied += 1,
                false => changes.tally.superseded += 1,
            }
        }
        if let Some(binding) = sync {
            self.release_unlisted(&mut changes, binding)?;
        }
        self.finish_declarations(changes)
    }

    /// No limit bounds the number of feeds that match, so they are not kept in `changes`.
    pub(super) fn amend(&mut self, feeds: &FeedFilter, amendment: &Amendment) -> Result<Reply> {
        feeds.validate()?;
        let mut changes = self.feed_changes()?;
        let view = self.view;
        view.for_each_feed(FeedSelection::Matching(feeds), |mut feed| {
            let from = feed.presence();
            let Some(row) = feed.declaration.clone() else { return Ok(()) };
            let mut row = amendment.applied_to(row);
            self.check_declaration(&mut changes, &row)?;
            if !self.is_redeclared(feed.declaration.as_ref(), &row) {
                row.updated_at = self.winning_time(feed.declaration.as_ref());
            }
            self.put_declaration(&mut feed.declaration, row)?;
            changes.tally.applied += 1;
            self.judge(&mut changes, from, feed)
        })?;
        if changes.tally.applied == 0 {
            return Err(Error::invalid(format!(
                "no declared feed matches {:?}",
                feeds.to_string()
            )));
        }
        Ok(Reply::Tally(changes.tally))
    }

    pub(super) fn release(
        &mut self,
        keys: Vec<FeedKey>,
        binding: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("releases in one command", keys.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = self.feed_changes()?;
        for key in keys {
            key.validate()?;
            self.release_one(&mut changes, &key, binding)?;
        }
        self.finish_declarations(changes)
    }

    pub(super) fn observe(&mut self, observations: Vec<Observation>) -> Result<Reply> {
        check_limit("observations in one command", observations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = self.feed_changes()?;
        let mut returned = ObserverChanges::default();
        for mut observation in observations {
            self.check_observation(&observation)?;
            let feed = self.feed(&mut changes.feeds, &observation.key)?;
            let stored_at = feed.observation.as_ref().and_then(|it| it.observed_at);
            let observed_at = observation.observed_at.get_or_insert(self.default_time(stored_at));
            if self.supersedes(stored_at, *observed_at) {
                changes.tally.superseded += 1;
                continue;
            }
            if feed.observer_lost && !feed.is_observed_at(observation.observed_at) {
                returned.add(feed, &changes.silences);
                feed.observer_lost = false;
            }
            changes.schedules.measure(&self.view, feed.declaration.as_ref(), &mut observation)?;
            if feed.observation.as_ref() != Some(&observation) {
                feed.observation = Some(observation.clone());
                self.events.push(Event::Observed { observation });
            }
            changes.tally.applied += 1;
        }
        self.events
            .extend(returned.into_changes().map(|change| Event::ObserverReturned { change }));
        self.warn_about_feeds_ahead(&changes);
        for (from, feed) in changes.feeds.into_values() {
            self.emit_verdict_change(&changes.silences, from, feed)?;
        }
        Ok(Reply::Tally(changes.tally))
    }

    pub(super) fn observe_now(
        &mut self,
        mut observation: Observation,
        first_is_now: bool,
        last_is_now: bool,
    ) -> Result<Reply> {
        if first_is_now {
            observation.first_seen_ms = self.now;
        }
        if last_is_now {
            observation.last_seen_ms = self.now;
        }
        self.observe(vec![observation])
    }

    fn check_declaration(&self, changes: &mut FeedChanges, row: &Declaration) -> Result<()> {
        row.key.validate()?;
        if let Some(stream) = &row.stream {
            stream.validate()?;
        }
        if let Some(calendar) = &row.calendar {
            changes.schedules.get(&self.view, calendar)?;
        }
        self.refuse_future(&row.key, "updated_at", row.updated_at)
    }

    fn check_observation(&self, observation: &Observation) -> Result<()> {
        let Observation { key, first_seen_ms: first, last_seen_ms: last, .. } = observation;
        key.validate()?;
        self.refuse_future(key, "observed_at", observation.observed_at)?;
        self.refuse_future(key, "last_seen_ms", Some(*last))?;
        if first > last {
            let cause = format!("first_seen_ms {first} is after last_seen_ms {last}");
            return Err(Error::invalid(format!("feed {:?}: {cause}", key.to_string())));
        }
        Ok(())
    }

    /// Returns whether `time` is further ahead than any time zone could explain.
    fn is_too_far_ahead(&self, time: UnixMs) -> bool {
        time > self.now.plus(CLOCK_AHEAD_MAX)
    }

    fn refuse_future(&self, key: &FeedKey, field: &str, time: Option<UnixMs>) -> Result<()> {
        let Some(time) = time.filter(|&time| self.is_too_far_ahead(time)) else { return Ok(()) };
        Err(Error::invalid(format!(
            "feed {:?}: {field} {time} is more than a day ahead of the store's time {}; \
             check the clock, and that the unit is milliseconds",
            key.to_string(),
            self.now
        )))
    }

    fn warn_about_feeds_ahead(&mut self, changes: &FeedChanges) {
        let mut ahead = changes.feeds.iter().filter(|(_, (_, feed))| {
            let limit_ms = feed.declaration.as_ref().map(|it| it.stale_after_ms);
            let limit_ms = limit_ms.unwrap_or(STALE_AFTER_MS_DEFAULT);
            feed.observation.as_ref().is_some_and(|it| it.is_ahead_of(self.now, limit_ms))
        });
        if let Some((first, _)) = ahead.next() {
            let first = Box::new(first.clone());
            let count = 1 + ahead.count() as u64;
            self.warnings.push(Warning::FeedsAhead { first, count });
        }
    }

    /// Returns the time for a row that gives none. That is the clock reading, unless the stored row
    /// is slightly later: the store may have stamped that row itself before its clock stepped back,
    /// and the new row must not lose to it.
    fn default_time(&self, stored: Option<UnixMs>) -> UnixMs {
        let recent = stored.filter(|&it| it <= self.committed_at && !it.is_ahead_of(self.now));
        recent.map_or(self.now, |it| it.max(self.now))
    }

    /// Returns whether the stored row wins over a new one. A time that is ahead of the clock wins
    /// only over another such time, so that a producer whose clock is steadily wrong keeps its own
    /// order.
    fn supersedes(&self, stored: Option<UnixMs>, new: UnixMs) -> bool {
        stored.is_some_and(|stored| {
            stored > new
                && stored.is_ahead_of(self.now) == new.is_ahead_of(self.now)
                && !self.is_too_far_ahead(stored)
        })
    }

    fn release_one(
        &mut self,
        changes: &mut FeedChanges,
        key: &FeedKey,
        binding: Option<&BindingId>,
    ) -> Result<()> {
        let current = &mut self.feed(&mut changes.feeds, key)?.declaration;
        let was_declared = current.as_ref().is_some_and(|it| !it.deleted);
        // The row is written even with nothing to release, so that it supersedes an older
        // declaration that arrives late.
        let row = current.clone().unwrap_or_else(|| Declaration::new(key.clone()));
        if binding.is_none() || row.binding_id.as_ref() == binding {
            self.put_declaration(current, self.released(row))?;
            changes.tally.released += u64::from(was_declared);
        }
        Ok(())
    }

    /// Releases the feeds of a binding that the command did not list. No limit bounds their number,
    /// so they are not kept in `changes`.
    fn release_unlisted(&mut self, changes: &mut FeedChanges, binding: &BindingId) -> Result<()> {
        let view = self.view;
        view.for_each_feed(FeedSelection::Binding(binding), |mut feed| {
            let from = feed.presence();
            let Some(row) =
                feed.declaration.clone().filter(|it| !changes.feeds.contains_key(&it.key))
            else {
                return Ok(());
            };
            changes.tally.released += 1;
            self.put_declaration(&mut feed.declaration, self.released(row))?;
            self.emit_verdict_change(&changes.silences, from, feed)
        })
    }

    fn released(&self, row: Declaration) -> Declaration {
        Declaration { deleted: true, updated_at: self.winning_time(Some(&row)), ..row }
    }

    /// Returns a time that wins over `stored`, even if its producer's clock runs a little ahead.
    fn winning_time(&self, stored: Option<&Declaration>) -> Option<UnixMs> {
        let plausible = stored.and_then(|it| it.updated_at).filter(|at| !at.is_ahead_of(self.now));
        plausible.max(Some(self.now))
    }

    /// Replaces `stored` with `row`. Returns false if the stored one supersedes it.
    fn put_declaration(
        &mut self,
        stored: &mut Option<Declaration>,
        mut row: Declaration,
    ) -> Result<bool> {
        if self.is_redeclared(stored.as_ref(), &row) {
            return Ok(true);
        }
        let stored_at = stored.as_ref().and_then(|it| it.updated_at);
        let updated_at = row.updated_at.get_or_insert(self.default_time(stored_at));
        if self.supersedes(stored_at, *updated_at) {
            return Ok(false);
        }
        if stored.as_ref() != Some(&row) {
            *stored = Some(row.clone());
            self.push_within_limit(Event::Declared { declaration: row })?;
        }
        Ok(true)
    }

    /// Returns whether `row` gives no time and says nothing new. A stored time that is ahead of the
    /// clock is worth replacing, though.
    fn is_redeclared(&self, stored: Option<&Declaration>, row: &Declaration) -> bool {
        stored.is_some_and(|stored| {
            row.updated_at.is_none()
                && !stored.updated_at.is_some_and(|at| at.is_ahead_of(self.now))
                && Declaration { updated_at: None, ..stored.clone() } == *row
        })
    }

    fn feed<'t>(
        &self,
        feeds: &'t mut BTreeMap<FeedKey, (Option<Presence>, Feed)>,
        key: &FeedKey,
    ) -> Result<&'t mut Feed> {
        let (_, feed) = match feeds.entry(key.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let feed = self.view.feed(key)?.unwrap_or_default();
                unknown.insert((feed.presence(), feed))
            }
        };
        Ok(feed)
    }

    fn finish_declarations(&mut self, mut changes: FeedChanges) -> Result<Reply> {
        for (from, feed) in std::mem::take(&mut changes.feeds).into_values() {
            self.judge(&mut changes, from, feed)?;
        }
        Ok(Reply::Tally(changes.tally))
    }

    /// Logs what follows for a feed whose declaration or calendar has changed: its observation, if
    /// that now has another open time, and its verdict.
    pub(super) fn judge(
        &mut self,
        changes: &mut FeedChanges,
        from: Option<Presence>,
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
        self.emit_verdict_change(&changes.silences, from, feed)
    }

    /// Logs a change of verdict beside its cause, so that no watcher has to recompute it.
    fn emit_verdict_change(
        &mut self,
        silences: &Silences,
        from: Option<Presence>,
        feed: Feed,
    ) -> Result<()> {
        let to = feed.presence();
        let Some(declaration) = feed.declaration.filter(|_| from != to) else { return Ok(()) };
        let observation = feed.observation.filter(|it| it.row_count > 0);
        let evidence = Evidence {
            age_ms: observation.as_ref().and_then(Observation::age_ms),
            stale_after_ms: declaration.stale_after_ms,
            last_seen_ms: observation.map(|it| it.last_seen_ms),
            silenced: silences.cover(&declaration.key),
        };
        self.push_within_limit(Event::PresenceChanged { key: declaration.key, from, to })?;
        if to.is_some() && self.format > Format::V1 {
            self.push_within_limit(Event::PresenceExplained { evidence })?;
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
