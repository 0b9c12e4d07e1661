//! Streambook's hash-chained source log on RocksDB, the small files beside it, its Merkle tree, its
//! archives, and the buckets that it is offloaded to.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.

mod archive;
pub mod bucket;
pub mod database;
mod directory;
mod files;
mod lock;
mod manifest;
mod merge;
pub mod offload;
mod publish;
mod record;
pub mod scratch;
mod signed_head;
mod source;
pub mod tree;
mod versioned;

pub use self::{
    archive::{ArchiveHeader, ArchiveReader, write_archive},
    directory::Directory,
    files::{
        bytes_in, copy_files, create_private_dir, read_if_present, remove_dir_if_present,
        remove_if_present, require_outside, sync_dir,
    },
    lock::{Access, Lock},
    manifest::{DataLocation, Fork, Manifest, Membership},
    merge::merge_start,
    publish::{failed_to_create, persist_new, rename_into_place, replace_file},
    record::Record,
    signed_head::read_signed_head,
    source::{Records, SourceLog},
    versioned::from_versioned_json,
};
