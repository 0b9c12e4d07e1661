//! Questions about bookkeeping.

use super::{Page, PageRequest, View};
use crate::{
    Accepted,
    BuiltIn::Bookkeeping,
    Consumer, ConsumerId, Diagnostic, Digest, Entry, Error, FenceToken, Follower, ForkCause,
    IdempotencyKey, KeyRange, LogId, LogIndex, Quarantine, Result, StreamIdentifier, UnixMs,
    projections::{
        bookkeeping as keys,
        receipts::{self, Logged, Remembered},
    },
    rows::decode_row,
};

impl View<'_> {
    /// The consumer with this id.
    pub fn consumer(&self, id: &ConsumerId) -> Result<Option<Consumer>> {
        self.rows[Bookkeeping].read(&keys::consumer(self.tenant, id))
    }

    /// The consumer with this id, or [`Error::NoSuchConsumer`].
    pub fn load_consumer(&self, id: &ConsumerId) -> Result<Consumer> {
        self.consumer(id)?.ok_or_else(|| Error::NoSuchConsumer(id.clone()))
    }

    /// Whether the consumer has a lease that keeps other owners out at the time `now`.
    pub fn is_lease_running(&self, consumer: &Consumer, now: UnixMs) -> Result<bool> {
        if consumer.lease.as_ref().is_none_or(|lease| lease.expires_at <= now) {
            return Ok(false);
        }
        let slot = keys::lease_granted_at(self.tenant, &consumer.id);
        Ok(self.rows[Bookkeeping].read(&slot)?.is_none_or(|at| !at.is_ahead_of(now)))
    }

    /// The tenant's consumers.
    pub fn consumers(&self, page: &PageRequest) -> Result<Page<Consumer>> {
        self.page(Bookkeeping, keys::consumers(self.tenant), page)
    }

    /// The tenant's diagnostics, oldest first.
    pub fn diagnostics(&self, page: &PageRequest) -> Result<Page<Diagnostic>> {
        self.page(Bookkeeping, keys::diagnostics(self.tenant), page)
    }

    /// A follower's latest diagnostic, which it may have got past since.
    pub fn last_diagnostic(&self, follower: &Follower) -> Result<Option<Diagnostic>> {
        self.rows[Bookkeeping].read(&keys::last_diagnostic(self.tenant, follower))
    }

    /// The tenant's quarantines, by follower and index.
    pub fn quarantines(&self, page: &PageRequest) -> Result<Page<Quarantine>> {
        self.page(Bookkeeping, keys::quarantines(self.tenant, None), page)
    }

    /// The entries that one follower skips, in order.
    pub fn quarantined_for(&self, follower: &Follower) -> Result<Vec<LogIndex>> {
        let range = KeyRange::under(&keys::quarantines(self.tenant, Some(follower)));
        let index_of = |key: &[u8], bytes: &[u8]| Ok(decode_row::<Quarantine>(key, bytes)?.index);
        self.rows[Bookkeeping].collect(&range, usize::MAX, index_of)
    }

    /// Whether a follower skips this entry.
    pub fn is_quarantined(&self, follower: &Follower, index: LogIndex) -> Result<bool> {
        Ok(self.rows[Bookkeeping].read(&keys::quarantine(self.tenant, follower, index))?.is_some())
    }

    /// The first log id that the store has not issued.
    pub fn next_log_id(&self) -> Result<LogId> {
        Ok(self.rows[Bookkeeping].read(&keys::next_log_id())?.unwrap_or(LogId::new(1)))
    }

    /// The first fence token that the store has not issued.
    pub fn next_fence(&self) -> Result<FenceToken> {
        Ok(self.rows[Bookkeeping].read(&keys::next_fence())?.unwrap_or(FenceToken::new(1)))
    }

    /// The entries of the whole store that recorded a fork of history, oldest first.
    pub fn forks(&self) -> Result<Vec<(LogIndex, ForkCause)>> {
        self.rows[Bookkeeping].collect(
            &KeyRange::under(&keys::forks()),
            usize::MAX,
            |key, bytes| decode_row(key, bytes).map(|keys::Fork { index, cause }| (index, cause)),
        )
    }

    /// The last entry that asked the storage to create, grow, drop or purge this stream's logs.
    pub fn work_requested_at(&self, id: &StreamIdentifier) -> Result<Option<LogIndex>> {
        self.rows[Bookkeeping].read(&keys::work_requested_at(self.tenant, id))
    }

    /// How long before `now` an entry was logged, at least, even if its commit time is ahead.
    pub fn age_ms(&self, entry: &Entry, now: UnixMs) -> Result<u64> {
        Logged::of(entry).age_ms(self.rows[Bookkeeping], now)
    }

    /// What the first request with this key was told, if it is remembered and was the same.
    pub(crate) fn first_try(
        &self,
        key: &IdempotencyKey,
        fingerprint: Digest,
        now: UnixMs,
    ) -> Result<Option<Accepted>> {
        let rows = self.rows[Bookkeeping];
        let remembered = rows.read(&receipts::remembered(self.tenant, key))?;
        let Some(Remembered { logged, receipt }) = remembered else { return Ok(None) };
        if logged.is_expired(rows, now)? {
            return Ok(None);
        }
        if receipt.fingerprint != fingerprint {
            return Err(Error::IdempotencyConflict { key: key.clone(), first_at: logged.index });
        }
        let (index, replies) = (logged.index, receipt.replies);
        Ok(Some(Accepted { index, replies, warnings: Vec::new(), repeated: true }))
    }
}
