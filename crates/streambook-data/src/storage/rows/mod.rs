//! Logs as the rows of an ordered key-value database, which RocksDB and SlateDB have in common.

pub mod keys;
mod stage;

pub use self::stage::{Edit, Staged, Stager, StoredRows};
