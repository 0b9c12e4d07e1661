//! How much of the disk each part of a store takes.

use serde::{Deserialize, Serialize};
use streambook_log::{Directory, bytes_in};

/// The bytes in the files of each part of a store. A part that is missing has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DiskUsage {
    /// The source log.
    pub log: u64,
    /// The projections.
    pub derived: u64,
    /// The partition logs, unless they are in an embedder's storage.
    pub data: u64,
    /// A member's votes, and the entries that its cluster is agreeing on.
    pub raft: u64,
    /// The snapshots of the projections.
    #[serde(default)]
    pub snapshots: u64,
    /// The Merkle tree.
    #[serde(default)]
    pub tree: u64,
}

impl DiskUsage {
    pub(super) fn of(directory: &Directory) -> Self {
        Self {
            log: bytes_in(&directory.log_path()),
            derived: bytes_in(&directory.derived_path()),
            data: bytes_in(&directory.data_path()),
            raft: bytes_in(&directory.raft_path()),
            snapshots: bytes_in(&directory.snapshots_path()),
            tree: bytes_in(&directory.tree_path()),
        }
    }
}
