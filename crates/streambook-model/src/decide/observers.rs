//! Notices that an observer has stopped, and that its feeds are observed again.

use std::collections::BTreeMap;

use super::Decision;
use crate::{
    command::Reply,
    error::Result,
    event::Event,
    ids::{Actor, UnixMs},
    types::{Feed, FeedKey, ObserverChange},
    view::Silences,
};

/// Gathers feeds into one change for each observer. Silenced feeds get a change of their own.
#[derive(Default)]
pub(super) struct ObserverChanges(BTreeMap<(Actor, bool), ObserverChange>);

impl ObserverChanges {
    /// Adds a feed, as it was before the gap.
    pub(super) fn add(&mut self, feed: &Feed, silences: &Silences) {
        let (Some(observer), Some(observation)) = (&feed.observer, &feed.observation) else {
            return;
        };
        let silenced = silences.cover(&observation.key);
        let change = self.0.entry((observer.clone(), silenced)).or_insert_with(|| ObserverChange {
            observer: observer.clone(),
            silenced,
            ..ObserverChange::default()
        });
        change.last_observed_at =
            change.last_observed_at.max(observation.observed_at.unwrap_or_default());
        change.feeds.push(observation.key.clone());
    }

    pub(super) fn into_changes(self) -> impl Iterator<Item = ObserverChange> {
        self.0.into_values()
    }
}

impl Decision<'_> {
    /// Logs the loss of those of `keys` that still have no observation since `observed_before`.
    pub(super) fn notice_lost_observers(
        &mut self,
        keys: &[FeedKey],
        observed_before: UnixMs,
    ) -> Result<Reply> {
        let silences = self.view.silences_at(self.now)?;
        let mut lost = ObserverChanges::default();
        for key in keys {
            let feed = self.view.feed(key)?.unwrap_or_default();
            if feed.watched_since().is_some_and(|at| at < observed_before) {
                lost.add(&feed, &silences);
            }
        }
        self.events.extend(lost.into_changes().map(|change| Event::ObserverLost { change }));
        Ok(Reply::Done)
    }
}
