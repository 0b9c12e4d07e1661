//! Leases, checkpoints, diagnostics and quarantines, one step at a time.

use std::time::Duration;

use streambook_model::{
    Command, Consumer, ConsumerId, Cursor, Diagnostic, FenceToken, Follower, Lease, LogIndex,
    Owner, Quarantine, Result, Subject, internal::whole_ms,
};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Consumers
///
/// [`Catalog::consumer`] runs the whole loop safely. These are its steps, and an operator's commands.
impl Catalog {
    /// Takes a consumer's lease, and makes the consumer if it is new. It never moves the checkpoint.
    ///
    /// Refused with `lease_held` while another owner's lease runs, with `consumer_held` after a
    /// fork of history, and with `invalid_cursor` if the consumer follows another subject. A
    /// `duration` under 1 ms is an `invalid_argument`, and one over [a day](crate::limits::WAIT_MAX)
    /// is `limit_exceeded`.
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

    /// Makes a lease last for `duration` from now, even one that has run out, unless it was taken over.
    ///
    /// Refused with `no_such_consumer`, with `stale_fence` unless `fence` is that of the current
    /// lease, and for a `duration` as [`acquire_lease`](Self::acquire_lease) is.
    pub fn renew_lease(
        &self,
        consumer: &ConsumerId,
        fence: FenceToken,
        duration: Duration,
    ) -> Mutation<Lease> {
        let (consumer, duration_ms) = (consumer.clone(), whole_ms(duration));
        self.mutate(Command::RenewLease { consumer, fence, duration_ms }, reply::lease)
    }

    /// Gives a lease up, so that another owner need not wait. Refused with `no_such_consumer` or
    /// `stale_fence`.
    pub fn release_lease(&self, consumer: &ConsumerId, fence: FenceToken) -> Mutation<()> {
        self.mutate(Command::ReleaseLease { consumer: consumer.clone(), fence }, reply::done)
    }

    /// Records that all of a consumer's work through `cursor` is durable.
    ///
    /// Refused with `no_such_consumer`, with `stale_fence`, and with `invalid_cursor` if the cursor
    /// is of another store, tenant, subject or history, or from the future. A checkpoint only moves
    /// forward: an earlier cursor is an `invalid_argument`, and the same one changes nothing.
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
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` if the reason is blank.
    pub fn rebuild_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::RebuildConsumer(consumer.clone()), reply::done).required_reason(reason)
    }

    /// Lets a consumer that a fork of history held go on from its checkpoint. Any other stays as
    /// it is.
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` if the reason is blank.
    pub fn resume_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::ResumeConsumer(consumer.clone()), reply::done).required_reason(reason)
    }

    /// Forgets a consumer, and tells whether there was one. Refused with `lease_held`. One that a
    /// fork of history holds takes a [reason](Mutation::reason).
    pub fn remove_consumer(&self, consumer: &ConsumerId) -> Mutation<bool> {
        self.mutate(Command::RemoveConsumer(consumer.clone()), reply::found)
    }

    /// Makes a consumer, or a custom projection, skip the entry at `index`.
    ///
    /// Projections span all tenants, so theirs are kept in the tenant `default`.
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` for a blank reason, an index that
    /// the log lacks, a built-in projection, or a projection in another tenant.
    pub fn quarantine(&self, follower: Follower, index: LogIndex, reason: &str) -> Mutation<()> {
        self.mutate(Command::Quarantine { follower, index }, reply::done).required_reason(reason)
    }

    /// Undoes a quarantine, and tells whether there was one. A projection that skipped the entry is
    /// rebuilt. A consumer that has passed it meets it again only if it is rebuilt.
    pub fn lift_quarantine(&self, follower: Follower, index: LogIndex) -> Mutation<bool> {
        self.mutate(Command::LiftQuarantine { follower, index }, reply::found)
    }

    /// A consumer's checkpoint and lease.
    pub fn get_consumer(&self, consumer: &ConsumerId) -> Result<Option<Consumer>> {
        self.lookup(|view| view.consumer(consumer))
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
