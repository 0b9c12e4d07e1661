//! The work that the storage of partition logs still has to do for a stream.

use serde::Serialize;

use super::keyword_enum;
use crate::{ids::LogId, types::StreamIdentifier};

keyword_enum! {
    /// A step that the storage of partition logs must take for a stream.
    pub enum WorkKind {
        /// Provision the logs of a `creating` stream, which then becomes active.
        Create,
        /// Provision added logs, which then join the layout.
        Grow,
        /// Fence the logs of a `deleting` stream, which then gets its tombstone.
        Drop,
        /// Delete the data of a stream that has its tombstone.
        Purge,
    }
}

/// Work that the log records as started, and that the storage has not yet confirmed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnfinishedWork {
    /// The stream.
    pub identifier: StreamIdentifier,
    /// What is to be done.
    pub kind: WorkKind,
    /// The logs that the work applies to.
    pub log_ids: Vec<LogId>,
    /// For a drop, whether the data goes too.
    pub purge: bool,
}
