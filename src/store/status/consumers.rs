//! The health of consumers.

use serde::{Deserialize, Serialize};
use streambook_model::{
    Consumer, Cursor, Diagnostic, Follower, LogIndex, Result, Severity, TenantName,
};

use super::Lag;
use crate::{Catalog, Start};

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
    /// The health of this tenant's consumers.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn consumer_status(&self) -> Result<Vec<ConsumerStatus>> {
        self.list_consumers()?.map(|consumer| self.status_of(consumer?)).collect()
    }

    /// The health of one of this tenant's consumers.
    ///
    /// # Errors
    /// As [`consumer_status`](Self::consumer_status).
    pub fn status_of(&self, consumer: Consumer) -> Result<ConsumerStatus> {
        let (published, now) = (self.engine().published()?, self.store().now());
        let cursor = consumer.checkpoint.as_ref().map(|checkpoint| checkpoint.cursor.clone());
        let done = |it: &Cursor| it.partial.map_or(it.index(), |_| it.index().previous());
        let applied = cursor.as_ref().map_or(LogIndex::ZERO, done);
        let subject = consumer.subject.clone().unwrap_or_default();
        let start = cursor.map_or(Start::Beginning, Start::After);
        let first_owed = self.reading(crate::Reads::Local).watch(subject, start)?.first_unseen()?;

        let diagnostic =
            published.trouble(self.name(), &Follower::Consumer(consumer.id.clone()), applied)?;
        let is_running = consumer.lease.as_ref().map(|lease| now < lease.expires_at);
        let state = match (is_running, diagnostic.as_ref().map(|it| it.severity)) {
            _ if consumer.held => ConsumerState::Held,
            (Some(true), Some(_)) => ConsumerState::Retrying,
            (Some(true), None) => ConsumerState::Running,
            (_, Some(Severity::Error)) => ConsumerState::Stopped,
            (Some(false), _) => ConsumerState::OwnerStale,
            (None, _) => ConsumerState::Unowned,
        };
        let lag = published.lag(applied, first_owed, published.head().index, now)?;
        Ok(ConsumerStatus { tenant: self.name().clone(), state, consumer, lag, diagnostic })
    }
}
