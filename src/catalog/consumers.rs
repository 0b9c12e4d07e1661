//! Operations on leases, checkpoints, diagnostics and quarantines.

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
/// [`Catalog::consumer`] runs the whole loop safely. These are its steps, and an operator's
/// commands.
impl Catalog {
    /// Takes a consumer's lease, and creates the consumer if it is new. It never moves the
    /// checkpoint.
    ///
    /// Refused with `lease_held` while another owner's lease runs, with `consumer_held` after a
    /// fork of history, and with `invalid_cursor` if the consumer follows another subject. A
    /// `duration` under 1 ms is an `invalid_argument`, and one over
    /// [a day](crate::limits::WAIT_MAX) is `limit_exceeded`.
    pub fn acquire_lease(
        &self,
        consumer: &ConsumerId,
        subject: impl Into<Subject>,
        owner: Owner,
        duration: Duration,
    ) -> Mutation<Lease> {
        let command = Command::AcquireLease {
            consumer: consumer.clone(),
            subject: subject.into(),
            owner,
            duration_ms: whole_ms(duration),
        };
        self.mutate(command, reply::lease)
    }

    /// Renews a lease for `duration` from now, even if it has expired, unless it was taken over.
    ///
    /// Refused with `no_such_consumer`, with `stale_fence` unless `fence` is that of the current
    /// lease, and for a `duration` as [`acquire_lease`](Self::acquire_lease) is.
    pub fn renew_lease(
        &self,
        consumer: &ConsumerId,
        fence: FenceToken,
        duration: Duration,
    ) -> Mutation<Lease> {
        let command = Command::RenewLease {
            consumer: consumer.clone(),
            fence,
            duration_ms: whole_ms(duration),
        };
        self.mutate(command, reply::lease)
    }

    /// Releases a lease, so that another owner need not wait. Refused with `no_such_consumer` or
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
        let command = Command::Checkpoint {
            consumer: consumer.clone(),
            fence,
            cursor,
            software_version: software_version.to_owned(),
        };
        self.mutate(command, reply::done)
    }

    /// Like [`checkpoint`](Self::checkpoint), with a receipt that names what was published, such as
    /// a manifest's hash. The consumer's status shows it until another replaces it.
    ///
    /// A receipt has 1 to [`NAME_BYTES_MAX`](crate::limits::NAME_BYTES_MAX) bytes, and is refused
    /// with `upgrade_required` in a store of format 1.
    pub fn checkpoint_with_receipt(
        &self,
        consumer: &ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: &str,
        receipt: &str,
    ) -> Mutation<()> {
        let command = Command::CheckpointWithReceipt {
            consumer: consumer.clone(),
            fence,
            cursor,
            software_version: software_version.to_owned(),
            receipt: receipt.to_owned(),
        };
        self.mutate(command, reply::done)
    }

    /// Starts a consumer again from the beginning, in a new generation, and voids its lease.
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` if the reason is blank.
    pub fn rebuild_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::RebuildConsumer(consumer.clone()), reply::done).required_reason(reason)
    }

    /// Lets a consumer that is held after a fork of history continue from its checkpoint. A
    /// consumer that is not held stays as it is.
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` if the reason is blank.
    pub fn resume_consumer(&self, consumer: &ConsumerId, reason: &str) -> Mutation<()> {
        self.mutate(Command::ResumeConsumer(consumer.clone()), reply::done).required_reason(reason)
    }

    /// Removes a consumer, and returns whether there was one. Refused with `lease_held`. Removing
    /// one that is held after a fork of history requires a [reason](Mutation::reason).
    pub fn remove_consumer(&self, consumer: &ConsumerId) -> Mutation<bool> {
        self.mutate(Command::RemoveConsumer(consumer.clone()), reply::found)
    }

    /// Makes a consumer, or a custom projection, skip the entry at `index`.
    ///
    /// Projections span all tenants, so their quarantines are kept in the tenant `default`.
    ///
    /// Refused with `no_such_consumer`, and with `invalid_argument` for a blank reason, an index
    /// that the log lacks, a built-in projection, or a projection in another tenant.
    ///
    /// ```
    /// use streambook::{Error, Family, Follower, Store, StreamIdentifier};
    ///
    /// let catalog = Store::temporary()?.catalog();
    /// catalog.create_stream(StreamIdentifier::new("web", "clicks")).run()?;
    /// let runner = catalog.consumer(&"mirror".parse()?, Family::Streams);
    /// let runner = runner.with_follow(false).with_attempts_max(1);
    /// let run = || runner.run(|_| Err("the name is reserved".into()));
    ///
    /// let Err(Error::Poisoned { index, .. }) = run() else { unreachable!() };
    /// catalog.quarantine(Follower::Consumer("mirror".parse()?), index, "cannot be mirrored").run()?;
    /// assert_eq!(run(), Ok(()));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn quarantine(&self, follower: Follower, index: LogIndex, reason: &str) -> Mutation<()> {
        self.mutate(Command::Quarantine { follower, index }, reply::done).required_reason(reason)
    }

    /// Undoes a quarantine, and returns whether there was one. A projection that skipped the entry
    /// is rebuilt. A consumer that has passed the entry receives it only if the consumer is
    /// rebuilt.
    pub fn lift_quarantine(&self, follower: Follower, index: LogIndex) -> Mutation<bool> {
        self.mutate(Command::LiftQuarantine { follower, index }, reply::found)
    }

    /// Returns a consumer's checkpoint and lease.
    pub fn get_consumer(&self, consumer: &ConsumerId) -> Result<Option<Consumer>> {
        self.lookup(|view| view.consumer(consumer))
    }

    /// Lists the tenant's consumers.
    pub fn list_consumers(&self) -> Result<Listing<Consumer>> {
        self.list(|view, page| view.consumers(page))
    }

    /// Lists the diagnostics of the tenant's followers, oldest first.
    pub fn list_diagnostics(&self) -> Result<Listing<Diagnostic>> {
        self.list(|view, page| view.diagnostics(page))
    }

    /// Lists the entries that the tenant's followers skip.
    pub fn list_quarantines(&self) -> Result<Listing<Quarantine>> {
        self.list(|view, page| view.quarantines(page))
    }
}
