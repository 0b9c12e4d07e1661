//! Snapshots: the rows of each projection at one index, which save the replay up to there.
//!
//! A snapshot is a manifest and the RocksDB table files that it names. It is only a cache, so one
//! that does not fit is passed over. The same layout serves a store's `snapshots/` and a bucket.

mod directory;
mod files;
mod find;
mod manifest;
mod take;

pub use self::{
    directory::SnapshotDir,
    find::{HistoryRows, Snapshots},
    manifest::{Layer, Snapshot, SnapshotName, TableSnapshot},
    take::TableAt,
};
