//! Runs Streambook's appliers over its log: generations, cursors, catch-up, replay and snapshots.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.
//!
//! The database that this crate keeps, `derived/`, can be rebuilt from the log. It has no
//! write-ahead log of its own, because the source log is one: after a crash each projection stands
//! at some earlier cursor, and catches up.

mod database;
mod mark;
mod projector;
mod recover;
mod repair;
mod rows;
pub mod snapshot;
mod tuning;
mod write;

pub use self::{
    database::{Derived, Table},
    mark::Mark,
    projector::{Projector, replay},
    recover::{Plan, Recovered, recover},
    repair::{Repair, RepairCause},
    rows::{DbSnapshot, TableRows, digests},
};
