//! Commands that declare, release and observe feeds.

use std::collections::{BTreeMap, btree_map::Entry};

use super::Decision;
use crate::{
    BindingId, Declaration, Error, Event, Feed, FeedKey, Observation, Presence, Reply, Result,
    Tally, UnixMs,
    limits::{self, CLOCK_AHEAD_MAX, ROWS_PER_COMMAND_MAX},
};

/// The feeds that one command has looked at: the verdict that each had, and how it stands now.
#[derive(Default)]
struct Touched {
    feeds: BTreeMap<FeedKey, (Option<Presence>, Feed)>,
    tally: Tally,
}

impl Decision<'_> {
    pub(super) fn declare(
        &mut self,
        declarations: Vec<Declaration>,
        sync: Option<&BindingId>,
    ) -> Result<Reply> {
        limits::check("declarations in one command", declarations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut touched = Touched::default();
        for mut declaration in declarations {
            declaration.key.validate()?;
            declaration.stream.as_ref().map_or(Ok(()), |id| id.validate())?;
            let updated_at = *declaration.updated_at.get_or_insert(self.now);
            self.refuse_future(&declaration.key, "updated_at", updated_at)?;
            if declaration.binding_id.is_none() {
                declaration.binding_id = sync.cloned();
            }
            if self.put_declaration(&mut touched, declaration)? {
                touched.tally.applied += 1;
            }
        }
        if let Some(binding) = sync {
            for key in self.view.feeds_of_binding(binding)? {
                if !touched.feeds.contains_key(&key) {
                    self.release_one(&mut touched, &key, sync)?;
                }
            }
        }
        Ok(self.conclude(touched))
    }

    pub(super) fn release(
        &mut self,
        keys: Vec<FeedKey>,
        binding: Option<&BindingId>,
    ) -> Result<Reply> {
        limits::check("releases in one command", keys.len(), ROWS_PER_COMMAND_MAX)?;
        let mut touched = Touched::default();
        for key in keys {
            key.validate()?;
            self.release_one(&mut touched, &key, binding)?;
        }
        Ok(self.conclude(touched))
    }

    pub(super) fn observe(&mut self, observations: Vec<Observation>) -> Result<Reply> {
        limits::check("observations in one command", observations.len(), ROWS_PER_COMMAND_MAX)?;
        let mut touched = Touched::default();
        for mut observation in observations {
            let observed_at = *observation.observed_at.get_or_insert(self.now);
            self.check_observation(&observation, observed_at)?;
            let current = &mut self.feed(&mut touched, &observation.key)?.observation;
            if current.as_ref().is_some_and(|it| it.observed_at > observation.observed_at) {
                touched.tally.superseded += 1;
                continue;
            }
            if current.as_ref() != Some(&observation) {
                *current = Some(observation.clone());
                self.events.push(Event::Observed { observation });
            }
            touched.tally.applied += 1;
        }
        Ok(self.conclude(touched))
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

    fn check_observation(&self, observation: &Observation, observed_at: UnixMs) -> Result<()> {
        let Observation { key, first_seen_ms: first, last_seen_ms: last, .. } = observation;
        key.validate()?;
        self.refuse_future(key, "observed_at", observed_at)?;
        self.refuse_future(key, "last_seen_ms", *last)?;
        if first > last {
            let cause = format!("first_seen_ms {first} is after last_seen_ms {last}");
            return Err(Error::invalid(format!("feed {:?}: {cause}", key.to_string())));
        }
        Ok(())
    }

    /// The greatest time wins, so one bad clock must not get to win for ever.
    fn refuse_future(&self, key: &FeedKey, field: &str, time: UnixMs) -> Result<()> {
        if time <= self.now.plus(CLOCK_AHEAD_MAX) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "feed {:?}: {field} {time} is more than a day ahead of the commit time {}; \
             check the clock, and that the unit is milliseconds",
            key.to_string(),
            self.now
        )))
    }

    fn release_one(
        &mut self,
        touched: &mut Touched,
        key: &FeedKey,
        binding: Option<&BindingId>,
    ) -> Result<()> {
        let current = self.feed(touched, key)?.declaration.clone();
        let was_declared = current.as_ref().is_some_and(|it| !it.deleted);
        // Even with nothing to release, the row keeps out an older declaration that is on its way.
        let row = current.unwrap_or_else(|| Declaration::new(key.clone()));
        if binding.is_none() || row.binding_id.as_ref() == binding {
            // A release means the row that stands, even if its producer's clock runs ahead.
            let updated_at = row.updated_at.max(Some(self.now));
            self.put_declaration(touched, Declaration { deleted: true, updated_at, ..row })?;
            touched.tally.released += u64::from(was_declared);
        }
        Ok(())
    }

    /// Whether the declaration now stands.
    fn put_declaration(&mut self, touched: &mut Touched, declaration: Declaration) -> Result<bool> {
        let current = &mut self.feed(touched, &declaration.key)?.declaration;
        if current.as_ref().is_some_and(|it| it.updated_at > declaration.updated_at) {
            touched.tally.superseded += 1;
            return Ok(false);
        }
        if current.as_ref() != Some(&declaration) {
            *current = Some(declaration.clone());
            self.events.push(Event::Declared { declaration });
        }
        Ok(true)
    }

    fn feed<'t>(&self, touched: &'t mut Touched, key: &FeedKey) -> Result<&'t mut Feed> {
        let (_, feed) = match touched.feeds.entry(key.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let feed = self.view.feed(key)?.unwrap_or_default();
                unknown.insert((feed.presence(), feed))
            }
        };
        Ok(feed)
    }

    /// Logs each change of verdict beside its cause, so that no watcher has to recompute it.
    fn conclude(&mut self, touched: Touched) -> Reply {
        for (key, (from, feed)) in touched.feeds {
            let to = feed.presence();
            if from != to {
                self.events.push(Event::PresenceChanged { key, from, to });
            }
        }
        Reply::Tally(touched.tally)
    }
}
