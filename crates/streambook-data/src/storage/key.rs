//! The key under which a storage keeps a log.

use std::fmt;

use streambook_model::{Error, LogId, Place, StoreId};

use crate::entry::Offset;

/// Names a log, in storage that several stores may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogKey {
    /// The store that allocated the log.
    pub store: StoreId,
    /// The log.
    pub log: LogId,
}

impl LogKey {
    /// Names a log of a store.
    pub const fn new(store: StoreId, log: LogId) -> Self {
        Self { store, log }
    }

    pub(crate) fn damaged(self, offset: Offset, cause: impl fmt::Display) -> Error {
        Error::damaged(Place::Payload(self.log, offset.get()), cause)
    }
}
