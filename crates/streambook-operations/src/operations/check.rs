//! Says whether any feed needs attention.

use std::collections::BTreeSet;

use streambook::{Actor, LogIndex, Presence, PresenceFilter, PresenceRow, UnixMs};

use super::prelude::*;

const LOST_OBSERVERS_MAX: usize = 20;

/// The feeds that fail `presence --check`. Each is counted once, under the first reason that fits.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PresenceCheck {
    /// The active declarations. Without any, `presence --check` fails too.
    pub feeds: u64,
    /// The feeds whose time is ahead of the clock.
    pub ahead: u64,
    pub absent: u64,
    pub stale: u64,
    /// The present feeds whose observation is too old.
    pub unobserved: u64,
    /// The feeds that would be counted above, if no silence covered them.
    pub silenced: u64,
    /// The first 20, by name, of the actors whose observation of a failing feed is too old.
    pub lost_observers: BTreeSet<Actor>,
    /// The store's clock, which the ages were measured by.
    pub now: UnixMs,
    /// The log index that was read.
    pub index: LogIndex,
}

impl PresenceCheck {
    fn add(&mut self, row: PresenceRow) {
        self.feeds += 1;
        if row.is_healthy() {
            return;
        }
        let count = match row.presence {
            _ if !row.needs_attention() => &mut self.silenced,
            _ if row.ahead => &mut self.ahead,
            Presence::Absent => &mut self.absent,
            Presence::Stale => &mut self.stale,
            _ => &mut self.unobserved,
        };
        *count += 1;
        if row.observation_stale && row.needs_attention() {
            self.lost_observers.extend(row.observer);
            if self.lost_observers.len() > LOST_OBSERVERS_MAX {
                self.lost_observers.pop_last();
            }
        }
    }
}

/// Count the feeds that need attention, as `presence --check` judges them. It reads every feed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckPresence {}

impl Routed for CheckPresence {
    const ROUTE: Route = Route::read("presence/check");
}

impl Operation for CheckPresence {
    type Output = PresenceCheck;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let store = catalog.store();
        let filter =
            PresenceFilter::default().with_observation_stale_after(store.observation_stale_after());
        let rows = catalog.presence(filter)?;
        let mut check =
            PresenceCheck { now: store.now(), index: rows.index(), ..PresenceCheck::default() };
        for row in rows {
            check.add(row?);
        }
        Ok(check)
    }
}
