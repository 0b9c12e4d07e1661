//! Streambook's hash-chained source log on RocksDB, the small files beside it, and its archives.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.

mod archive;
pub mod database;
mod directory;
mod files;
mod lock;
mod manifest;
mod publish;
mod record;
pub mod scratch;
mod source;

pub use self::{
    archive::{ArchiveHeader, ArchiveReader, write_archive},
    directory::Directory,
    files::{copy_files, create_private_dir, remove_if_present, sync_dir},
    lock::Access,
    manifest::{DataLocation, Fork, Manifest, Membership},
    publish::{persist_new, rename_into_place, replace_file},
    record::Record,
    source::{Records, SourceLog},
};
