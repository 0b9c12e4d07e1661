//! The default storage: every log in one RocksDB database.

mod checkpoint;
mod commit;
mod database;
mod inspect;
mod keys;
mod open;
mod read;
mod reclaim;
mod recover;
mod rewind;
mod salvage;
mod storage;
mod views;

pub use self::{
    inspect::IdleLogs,
    rewind::Inventory,
    salvage::{End, Salvaged},
    storage::{RocksLogStorage, RocksLogStorageInternals},
    views::Gap,
};
