//! Streambook's hash-chained source log on RocksDB, and the small files beside it.

mod directory;
mod files;
mod lock;
mod record;
mod source;

pub use self::{
    directory::{Access, DataLocation, Directory, FORMAT, Fork, Manifest},
    files::{create_private_dir, replace_file, sync_dir},
    record::Record,
    source::{Records, SourceLog},
};
