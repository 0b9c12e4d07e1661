//! Commands that declare, release and observe feeds.

use std::collections::{BTreeMap, btree_map::Entry};

use super::Decision;
use crate::{
    check::check_limit,
    codec,
    command::{Reply, Tally, Warning},
    error::{Error, Result},
    event::Event,
    ids::{BindingId, UnixMs},
    limits::{CLOCK_AHEAD_MAX, ENTRY_BYTES_MAX, ROWS_PER_COMMAND_MAX},
    types::{Declaration, Feed, FeedKey, Observation, Presence, STALE_AFTER_MS_DEFAULT},
};

/// The feeds that one command has read, each with its verdict before the command and its current
/// row.
#[derive(Default)]
struct FeedChanges {
    feeds: BTreeMap<FeedKey, (Option<Presence>, Feed)>,
    tally: Tally,
}

impl Decision<'_> {
    pub(super) fn declare(
        &mut self,
        declarations: Vec<Declaration>,
        sync: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("declarations in one command", declarations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = FeedChanges::default();
        for mut declaration in declarations {
            declaration.key.validate()?;
            if let Some(stream) = &declaration.stream {
                stream.validate()?;
            }
            self.refuse_future(&declaration.key, "updated_at", declaration.updated_at)?;
            if declaration.binding_id.is_none() {
                declaration.binding_id = sync.cloned();
            }
            if self.put_declaration(&mut changes, declaration)? {
                changes.tally.applied += 1;
            }
        }
        if let Some(binding) = sync {
            self.release_unlisted(&mut changes, binding)?;
        }
        self.finish_feeds(changes)
    }

    pub(super) fn release(
        &mut self,
        keys: Vec<FeedKey>,
        binding: Option<&BindingId>,
    ) -> Result<Reply> {
        check_limit("releases in one command", keys.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = FeedChanges::default();
        for key in keys {
            key.validate()?;
            self.release_one(&mut changes, &key, binding)?;
        }
        self.finish_feeds(changes)
    }

    pub(super) fn observe(&mut self, observations: Vec<Observation>) -> Result<Reply> {
        check_limit("observations in one command", observations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut changes = FeedChanges::default();
        for mut observation in observations {
            self.check_observation(&observation)?;
            let current = &mut self.feed(&mut changes, &observation.key)?.observation;
            let stored_at = current.as_ref().and_then(|it| it.observed_at);
            let observed_at = observation.observed_at.get_or_insert(self.default_time(stored_at));
            if self.supersedes(stored_at, *observed_at) {
                changes.tally.superseded += 1;
                continue;
            }
            if current.as_ref() != Some(&observation) {
                *current = Some(observation.clone());
                self.events.push(Event::Observed { observation });
            }
            changes.tally.applied += 1;
        }
        self.warn_about_feeds_ahead(&changes);
        self.finish_feeds(changes)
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
        let current = self.feed(changes, key)?.declaration.clone();
        let was_declared = current.as_ref().is_some_and(|it| !it.deleted);
        // The row is written even with nothing to release, so that it supersedes an older
        // declaration that arrives late.
        let row = current.unwrap_or_else(|| Declaration::new(key.clone()));
        if binding.is_none() || row.binding_id.as_ref() == binding {
            self.put_declaration(changes, self.released(row))?;
            changes.tally.released += u64::from(was_declared);
        }
        Ok(())
    }

    /// Releases the feeds of a binding that the command did not list. No limit bounds their number,
    /// so they are not kept in `changes`.
    fn release_unlisted(&mut self, changes: &mut FeedChanges, binding: &BindingId) -> Result<()> {
        let view = self.view;
        view.for_each_feed_of(binding, |feed| {
            let from = feed.presence();
            let Some(row) = feed.declaration.filter(|it| !changes.feeds.contains_key(&it.key))
            else {
                return Ok(());
            };
            changes.tally.released += 1;
            let key = row.key.clone();
            self.push_within_limit(Event::Declared { declaration: self.released(row) })?;
            self.emit_verdict_change(key, from, None)
        })
    }

    /// Marks `row` as released, at a time that wins over the row even if its producer's clock runs
    /// a little ahead.
    fn released(&self, row: Declaration) -> Declaration {
        let plausible = row.updated_at.filter(|at| !at.is_ahead_of(self.now));
        Declaration { deleted: true, updated_at: plausible.max(Some(self.now)), ..row }
    }

    /// Stores a declaration. Returns false if the stored one supersedes it.
    fn put_declaration(&mut self, changes: &mut FeedChanges, mut row: Declaration) -> Result<bool> {
        let current = &mut self.feed(changes, &row.key)?.declaration;
        let stored_at = current.as_ref().and_then(|it| it.updated_at);
        let updated_at = row.updated_at.get_or_insert(self.default_time(stored_at));
        if self.supersedes(stored_at, *updated_at) {
            changes.tally.superseded += 1;
            return Ok(false);
        }
        if current.as_ref() != Some(&row) {
            *current = Some(row.clone());
            self.push_within_limit(Event::Declared { declaration: row })?;
        }
        Ok(true)
    }

    fn feed<'t>(&self, changes: &'t mut FeedChanges, key: &FeedKey) -> Result<&'t mut Feed> {
        let (_, feed) = match changes.feeds.entry(key.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let feed = self.view.feed(key)?.unwrap_or_default();
                unknown.insert((feed.presence(), feed))
            }
        };
        Ok(feed)
    }

    fn finish_feeds(&mut self, changes: FeedChanges) -> Result<Reply> {
        for (key, (from, feed)) in changes.feeds {
            self.emit_verdict_change(key, from, feed.presence())?;
        }
        Ok(Reply::Tally(changes.tally))
    }

    /// Logs a change of verdict beside its cause, so that no watcher has to recompute it.
    fn emit_verdict_change(
        &mut self,
        key: FeedKey,
        from: Option<Presence>,
        to: Option<Presence>,
    ) -> Result<()> {
        if from == to {
            return Ok(());
        }
        self.push_within_limit(Event::PresenceChanged { key, from, to })
    }

    /// Records an event and checks the entry's size. A short command can release very many feeds,
    /// and must be refused before it fills memory.
    fn push_within_limit(&mut self, event: Event) -> Result<()> {
        self.entry_bytes += codec::encode(&event).len();
        check_limit("bytes in one entry", self.entry_bytes, ENTRY_BYTES_MAX)?;
        self.events.push(event);
        Ok(())
    }
}
