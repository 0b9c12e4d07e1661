//! Logs as the rows of an ordered key-value database, which RocksDB and SlateDB have in common.

mod format;
pub mod keys;
mod stage;

pub use self::{
    format::{FORMAT_MARKER, check_format_marker},
    stage::{Edit, Staged, Stager, StoredRows},
};
