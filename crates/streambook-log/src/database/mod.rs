//! Checking and repairing the files of any RocksDB database of a store.
//!
//! RocksDB mistakes some damage for the torn end of a file, and opens without an error. A writable
//! open then deletes the write-ahead logs and every table that the MANIFEST does not list, and with
//! them the evidence. So a writer first opens its database read-only, through [`open_checked`].

mod check;
mod edits;
mod files;
mod in_place;
mod records;
mod repair;
mod scan;
mod witness;

pub(crate) use self::check::find_loss;
pub use self::{
    check::{Writes, check, open_checked, require_openable, require_table_files},
    files::fault,
    in_place::OpenDirectory,
    repair::{repair_tables, replay_logs, table_names, witnessed_sequence},
    scan::read_all,
    witness::Witness,
};
