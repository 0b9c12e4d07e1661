//! Questions about bookkeeping.

use super::{Page, PageRequest, View};
use crate::{
    Accepted, BuiltIn::Bookkeeping, Consumer, ConsumerId, Diagnostic, Digest, Error, FenceToken,
    Follower, IdempotencyKey, KeyRange, LogId, LogIndex, Quarantine, Result, UnixMs,
    projections::bookkeeping as keys, rows::decode_row,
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

    /// What the first request with this key was told, if it is remembered and was the same.
    pub(crate) fn first_try(
        &self,
        key: &IdempotencyKey,
        fingerprint: Digest,
        now: UnixMs,
    ) -> Result<Option<Accepted>> {
        let remembered = self.rows[Bookkeeping].read(&keys::remembered(self.tenant, key))?;
        let Some(first) = remembered.filter(|first| !first.is_expired(now)) else {
            return Ok(None);
        };
        if first.receipt.fingerprint != fingerprint {
            return Err(Error::IdempotencyConflict { key: key.clone(), first_at: first.index });
        }
        let (index, replies) = (first.index, first.receipt.replies);
        Ok(Some(Accepted { index, replies, warnings: Vec::new(), repeated: true }))
    }
}
