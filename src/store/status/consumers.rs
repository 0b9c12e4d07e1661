//! The health of consumers.

use std::collections::{BTreeMap, btree_map::Entry};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Consumer, Diagnostic, Follower, LogIndex, Result, Severity, TenantName, UnixMs,
    internal::CursorInternals,
};

use super::{
    backlog::first_pending_entries,
    lag::{Lag, unresolved_diagnostic},
};
use crate::{catalog::Catalog, state::image::Image};

/// One consumer's health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The only tenant that may see it.
    pub tenant: TenantName,
    /// What it is doing.
    pub state: ConsumerState,
    /// Its subject, generation, checkpoint and lease.
    #[serde(flatten)]
    pub consumer: Consumer,
    /// How far its durable checkpoint is behind. Entries that it does not follow start no lag.
    #[serde(flatten)]
    pub lag: Lag,
    /// The trouble that it has not got past.
    pub diagnostic: Option<Diagnostic>,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ConsumerState {
    /// An owner holds its lease.
    Running,
    /// Its owner failed on an entry, and is trying again.
    Retrying,
    /// It gave up on an entry.
    Stopped,
    /// Its owner neither renewed nor released the lease, and nobody has taken over.
    OwnerStale,
    /// It has no owner.
    Unowned,
    /// History forked, and it waits to be resumed or rebuilt.
    Held,
}

impl Catalog {
    /// Returns the health of this tenant's consumers.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn consumer_status(&self) -> Result<Vec<ConsumerStatus>> {
        self.consumer_statuses(self.list_consumers()?.into_vec()?)
    }

    /// Returns the health of one of this tenant's consumers.
    ///
    /// # Errors
    /// As [`consumer_status`](Self::consumer_status).
    pub fn status_of(&self, consumer: Consumer) -> Result<ConsumerStatus> {
        Ok(self.consumer_statuses(vec![consumer])?.remove(0))
    }

    pub(crate) fn consumer_statuses(
        &self,
        consumers: Vec<Consumer>,
    ) -> Result<Vec<ConsumerStatus>> {
        let image = self.engine().state.image()?;
        let now = self.store().now();
        let head = image.head().index;
        let first_pending = first_pending_entries(&image, self.name(), &consumers)?;
        // The age of an entry costs a read of the log, and many consumers may wait at the same one.
        let mut lag_by_first_pending = BTreeMap::new();
        let mut statuses = Vec::new();
        for (consumer, first_pending) in consumers.into_iter().zip(first_pending) {
            let applied = last_completed_entry(&consumer);
            let lag = match lag_by_first_pending.entry(first_pending) {
                Entry::Occupied(known) => Lag { applied, ..*known.get() },
                Entry::Vacant(slot) => {
                    *slot.insert(Lag::measure(&image, applied, first_pending, head, now)?)
                }
            };
            statuses.push(self.status_with_lag(&image, consumer, lag, now)?);
        }
        Ok(statuses)
    }

    fn status_with_lag(
        &self,
        image: &Image,
        consumer: Consumer,
        lag: Lag,
        now: UnixMs,
    ) -> Result<ConsumerStatus> {
        let follower = Follower::Consumer(consumer.id.clone());
        let diagnostic = unresolved_diagnostic(image, self.name(), &follower, lag.applied)?;
        let is_lease_running =
            image.view(self.name(), |view| view.is_lease_running(&consumer, now))?;
        let has_lease = consumer.lease.is_some();
        let state = if consumer.held {
            ConsumerState::Held
        } else if has_lease && is_lease_running {
            if diagnostic.is_some() { ConsumerState::Retrying } else { ConsumerState::Running }
        } else if diagnostic.as_ref().is_some_and(|it| it.severity == Severity::Error) {
            ConsumerState::Stopped
        } else if has_lease {
            ConsumerState::OwnerStale
        } else {
            ConsumerState::Unowned
        };
        Ok(ConsumerStatus { tenant: self.name().clone(), state, consumer, lag, diagnostic })
    }
}

/// Returns the last entry that a consumer's checkpoint covers completely.
fn last_completed_entry(consumer: &Consumer) -> LogIndex {
    let Some(checkpoint) = &consumer.checkpoint else { return LogIndex::ZERO };
    let cursor = &checkpoint.cursor;
    if cursor.partial().is_some() { cursor.index().previous() } else { cursor.index() }
}
