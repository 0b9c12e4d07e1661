//! The source log: one row for each entry, keyed by index, holding its chain hash and its bytes.
//! The first entries may have been trimmed, and are then read from a bucket.

mod damage;
mod log;
mod open;
mod records;
mod replica;
mod trim;
mod tuning;

pub use self::{log::SourceLog, records::Records};
