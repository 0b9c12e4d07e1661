//! Runs Streambook's appliers over its log: generations, cursors, catch-up and replay.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.
//!
//! Everything here is disposable. It has no write-ahead log of its own, because the source log is
//! one: after a crash each projection stands at some earlier cursor, and catches up.

mod database;
mod mark;
mod pace;
mod projector;
mod recover;
mod rows;
mod tuning;
mod write;

pub use self::{
    database::{Derived, Table},
    mark::Mark,
    projector::{Projector, replay},
    recover::{Plan, Recovered, Repair, RepairCause, recover},
    rows::{Snapshot, TableRows, digests},
};
