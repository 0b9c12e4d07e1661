//! The source log: one row for each entry, keyed by index, holding its chain hash and its bytes.

mod damage;
mod log;
mod open;
mod records;
mod replica;
mod tuning;

pub use self::{log::SourceLog, records::Records};
