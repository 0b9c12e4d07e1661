//! Commands that record observations.

use super::{Decision, feeds::FeedChanges, observers::ObserverChanges};
use crate::{
    check::check_limit,
    command::{Reply, Warning},
    error::{Error, Result},
    event::Event,
    limits::ROWS_PER_COMMAND_MAX,
    types::{Observation, STALE_AFTER_MS_DEFAULT},
};

impl Decision<'_> {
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
            self.emit_transitions(&changes.silences, from, feed)?;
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
}
