//! The default storage: every log in one RocksDB database.

mod checkpoint;
mod commit;
mod database;
mod inspect;
mod keys;
mod open;
mod queue;
mod read;
mod reclaim;
mod recover;
mod salvage;
mod storage;
mod views;

pub use self::{
    inspect::IdleLogs,
    salvage::{End, Salvaged},
    storage::{RocksLogStorage, RocksLogStorageInternals},
    views::Gap,
};
