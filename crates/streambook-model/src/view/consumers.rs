//! Queries on consumers, diagnostics, quarantines, counters and idempotency keys.

use super::{Page, PageRequest, View};
use crate::{
    draft::Accepted,
    entry::Entry,
    error::{Error, Result},
    ids::{ConsumerId, Digest, FenceToken, IdempotencyKey, LogId, LogIndex, UnixMs},
    projections::{
        BuiltIn::Bookkeeping,
        bookkeeping as keys,
        receipts::{self, LogTime, StoredReceipt},
    },
    rows::{KeyRange, decode_row},
    types::{Consumer, Diagnostic, Follower, ForkCause, Quarantine, StreamIdentifier},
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
        let row_key = keys::lease_granted_at(self.tenant, &consumer.id);
        Ok(self.rows[Bookkeeping].read(&row_key)?.is_none_or(|at| !at.is_ahead_of(now)))
    }

    /// The tenant's consumers.
    pub fn consumers(&self, page: &PageRequest) -> Result<Page<Consumer>> {
        self.page(Bookkeeping, keys::consumers(self.tenant), page)
    }

    /// The tenant's diagnostics, oldest first.
    pub fn diagnostics(&self, page: &PageRequest) -> Result<Page<Diagnostic>> {
        self.page(Bookkeeping, keys::diagnostics(self.tenant), page)
    }

    /// A follower's latest diagnostic. The follower may have recovered since.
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

    /// A lower bound on an entry's age at `now`, which holds even if its commit time is ahead of
    /// the clock.
    pub fn age_ms(&self, entry: &Entry, now: UnixMs) -> Result<u64> {
        LogTime::of(entry).age_ms(self.rows[Bookkeeping], now)
    }

    /// The replies to an earlier request with this key, unless they have expired. It is an error if
    /// that request had other commands.
    pub(crate) fn remembered_reply(
        &self,
        key: &IdempotencyKey,
        fingerprint: Digest,
        now: UnixMs,
    ) -> Result<Option<Accepted>> {
        let rows = self.rows[Bookkeeping];
        let stored_receipt = rows.read(&receipts::stored_receipt(self.tenant, key))?;
        let Some(StoredReceipt { logged_at, receipt }) = stored_receipt else { return Ok(None) };
        if logged_at.is_expired(rows, now)? {
            return Ok(None);
        }
        if receipt.fingerprint != fingerprint {
            return Err(Error::IdempotencyConflict { key: key.clone(), first_at: logged_at.index });
        }
        Ok(Some(Accepted {
            index: logged_at.index,
            replies: receipt.replies,
            warnings: Vec::new(),
            repeated: true,
        }))
    }
}
