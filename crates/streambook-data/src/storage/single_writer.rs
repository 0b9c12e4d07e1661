//! Storage that only one process at a time may use.

use streambook_model::{Error, Position, Result, StoreId, internal::PositionInternals};

use super::{LogKey, LogState};
use crate::{call::Call, entry::Entry};

/// Passes a [`LogStorage`](crate::LogStorage) from one process to the next.
///
/// A single store takes over when it opens. In a cluster each new leader does, and the other members
/// forward their calls to it. They forward one group of writes at a time, so a slow write delays the
/// member's later ones, whatever their logs.
///
/// An instance that has not taken over refuses every call. One that has been fenced may answer
/// reads with what it knew, since a leader has a majority confirm it before each.
pub trait SingleWriter: Send + Sync {
    /// The store whose logs this storage holds, or `None` if none has ever taken over. A new store and
    /// each member ask this as they open, so it is also the place to refuse a storage that cannot fence.
    fn owner(&self) -> Call<Option<StoreId>>;

    /// Fences every earlier writer, so that none acknowledges another write, and loads what they wrote.
    /// It must refuse a claim that a later one has replaced, and one that fails [`Claim::check`].
    ///
    /// It starts when it is called, and later calls to the storage wait for it. If the storage cannot
    /// be reached, this call gives [`Error::StorageUnavailable`] but goes on trying, and a store that
    /// has entries opens all the same.
    fn take_over(&self, claim: Claim) -> Call<()>;

    /// Stops serving, until the next [`take_over`](Self::take_over). It starts when it is called.
    fn release(&self) -> Call<()>;

    /// Stores the state of a log and some of its entries as they are, in order with the other writes.
    /// Only a store that moves its logs here calls this. By default it gives [`Error::Unsupported`].
    fn import(&self, log: LogKey, state: LogState, entries: Vec<Entry>) -> Call<()> {
        let _ = (log, state, entries);
        Call::ready(Err(Error::Unsupported("the log storage cannot import logs".to_owned())))
    }
}

/// Who takes over a storage.
///
/// Within one fork, a claim replaces those of a lower term. A claim of a fork that the storage has not
/// seen comes from a restored store, and replaces all claims of the other forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The store.
    pub store: StoreId,
    /// Where its source log last forked, or else where that log starts.
    pub fork: Position,
    /// The term in which a member leads, or 0 for a single store.
    pub term: u64,
    /// Whether the store has never had a log. Otherwise a storage that holds nothing is the wrong one,
    /// or has lost its data, and must be refused.
    pub is_new: bool,
}

impl Claim {
    /// The claim of a single store that has never forked, and never had a log.
    pub fn new(store: StoreId) -> Self {
        Self { store, fork: Position::genesis(store), term: 0, is_new: true }
    }

    /// Checks the [owner](SingleWriter::owner) of a storage.
    ///
    /// # Errors
    /// `invalid_argument`: it is another store, or there is none although this store has had logs.
    pub fn check(&self, owner: Option<StoreId>) -> Result<()> {
        match owner {
            Some(other) if other != self.store => Err(Error::invalid(format!(
                "the log storage holds the partition logs of another store, {other}"
            ))),
            None if !self.is_new => Err(Error::invalid(
                "the log storage holds no partition logs, so it is not the one that this store has \
                 used: check its URL",
            )),
            _ => Ok(()),
        }
    }
}
