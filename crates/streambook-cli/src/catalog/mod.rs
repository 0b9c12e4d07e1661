//! The commands on the catalog's records. Each file has those for one kind.

pub mod browse;
pub mod kv;
pub mod namespace;
pub mod partition;
pub mod policy;
pub mod search;
pub mod stream;
mod stream_name;
pub mod table;
pub mod table_catalog;
pub mod tenant;
pub mod tombstone;
