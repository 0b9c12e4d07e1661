//! Leases, checkpoints, diagnostics and quarantines, one step at a time.

use std::time::Duration;

use streambook_model::{
    Command, Consumer, ConsumerId, Cursor, Diagnostic, FenceToken, Follower, Lease, LogIndex,
    Owner, Quarantine, Result, Subject,
};

use crate::{Catalog, Listing, Mutation, mutation::reply};

/// # Consumers
///
/// [`Catalog::consumer`] runs the whole loop safely. These are its parts, and the operator's levers.
impl Catalog {
    /// Takes a consumer's lease, and makes the consumer if it is new. It never moves the checkpoint.
    ///
    /// Refused with `lease_held` while another owner's lease runs, with `consumer_held` after a
    /// fork of history, and with `invalid_cursor` if the consumer follows another subject.
    pub fn acquire_lease(
        &self,
        consumer: &ConsumerId,
        subject: impl Into<Subject>,
        owner: Owner,
        duration: Duration,
    ) -> Mutation<Lease> {
        let (consumer, subject, duration_ms) =
            (consumer.clone(), subject.into(), whole_ms(duration));
        self.mutate(Command::AcquireLease { consumer, subject, owner, duration_ms }, reply::lease)
    }

    /// Makes a lease last for `duration` from now. Refused with `stale_fence`.
    pub fn renew_lease(
        &self,
        consumer: &ConsumerId,
        fence: FenceToken,
        duration: Duration,
    ) -> Mutation<Lease> {
        let (consumer, duration_ms) = (consumer.clone(), whole_ms(duration));
        self.mutate(Command::RenewLease { consumer, fence, duration_ms }, reply::lease)
    }

    /// Gives a lease up, so that another owner need not wait. Refused with `stale_fence`.
    pub fn release_lease(&self, consumer: &ConsumerId, fence: FenceToken) -> Mutation<()> {
        self.mutate(Command::ReleaseLease { consumer: consumer.clone(), fence }, reply::done)
    }

    /// Records that all of a consumer's work through `cursor` is durable. It only moves forward.
    /// Refused with `stale_fence` or `invalid_cursor`.
    pub fn checkpoint(
        &self,
        consumer: &ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: &str,
    ) -> Mutation<()> {
        let (consumer, software_version) = (consumer.clone(), software_version.to_owned());
        self.mutate(Command::Checkpoint { consumer, fence, cursor, software_version }, reply::done)
    }

    /// Starts a consumer again from the beginning, in a new generation, and voids its lease.
    pub fn rebuild_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::RebuildConsumer(consumer.clone()), reply::done).reason(reason)
    }

    /// Lets a consumer that a fork of history held go on from its checkpoint.
    pub fn resume_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::ResumeConsumer(consumer.clone()), reply::done).reason(reason)
    }

    /// Forgets a consumer, and tells whether there was one. Refused with `lease_held`. One that a
    /// fork of history holds takes a [reason](Mutation::reason).
    pub fn remove_consumer(&self, consumer: &ConsumerId) -> Mutation<bool> {
        self.mutate(Command::RemoveConsumer(consumer.clone()), reply::found)
    }

    /// Makes a consumer, or a custom projection, skip the entry at `index`.
    ///
    /// Projections span all tenants, so theirs are kept in the tenant `default`.
    pub fn quarantine(&self, follower: Follower, index: LogIndex, reason: &str) -> Mutation<()> {
        self.mutate(Command::Quarantine { follower, index }, reply::done).reason(reason)
    }

    /// Undoes a quarantine, and tells whether there was one. A projection that skipped the entry is
    /// rebuilt. A consumer that has passed it meets it again only if it is rebuilt.
    pub fn lift_quarantine(&self, follower: Follower, index: LogIndex) -> Mutation<bool> {
        self.mutate(Command::LiftQuarantine { follower, index }, reply::found)
    }

    /// A consumer's checkpoint and lease.
    pub fn get_consumer(&self, consumer: &ConsumerId) -> Result<Option<Consumer>> {
        self.read(|view| view.consumer(consumer))
    }

    /// The tenant's consumers.
    pub fn list_consumers(&self) -> Result<Listing<Consumer>> {
        self.list(|view, page| view.consumers(page))
    }

    /// What has gone wrong for the tenant's followers, oldest first.
    pub fn list_diagnostics(&self) -> Result<Listing<Diagnostic>> {
        self.list(|view, page| view.diagnostics(page))
    }

    /// The entries that the tenant's followers skip.
    pub fn list_quarantines(&self) -> Result<Listing<Quarantine>> {
        self.list(|view, page| view.quarantines(page))
    }
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
