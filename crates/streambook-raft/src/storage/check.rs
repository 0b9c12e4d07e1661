//! Checking that `raft/` has lost nothing, before it is opened for writing.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use openraft::LogIdOptionExt;
use streambook::{Error, Place, Result};

use super::db::{READ_BYTES, RaftDb};
use crate::types::LogId;

/// Refuses a Raft log that is damaged, or that has purged entries after `applied`, the last one
/// that the source log holds. It writes nothing. A missing or empty Raft log passes, since it gets
/// a new incarnation.
pub(crate) fn check_raft_dir(path: &Path, applied: Option<LogId>) -> Result<()> {
    let witness = witness_path(path);
    if is_vacant(path)? {
        if witness.exists() || applied.is_some() {
            tracing::warn!(
                "{} is missing or empty, so this member has forgotten its votes; it rejoins \
                 without a vote, and replaces its former self once a majority of the others agrees",
                path.display()
            );
        }
        return Ok(());
    }
    let db = RaftDb::open_checked(path, &witness)?;
    if let Some(cause) = db.halted()? {
        return Err(db.damaged(cause));
    }
    // A process that died while it created the database left no incarnation, but also no vote and
    // no entry.
    if db.incarnation()?.is_none() && (db.vote()?.is_some() || db.last()?.is_some()) {
        return Err(db.damaged("it has lost its incarnation"));
    }
    require_every_entry(&db)?;
    if db.purged()?.index() > applied.index() {
        let place = Place::File(path.with_file_name("log"));
        return Err(Error::damaged(place, "it has lost entries that Raft's log no longer has"));
    }
    Ok(())
}

/// Returns the same path as `Directory::raft_witness_path`.
pub(super) fn witness_path(raft_dir: &Path) -> PathBuf {
    raft_dir.with_extension("witness")
}

/// Whether `path` has no file that could hold a row.
pub(super) fn is_vacant(path: &Path) -> Result<bool> {
    let failed = |cause| Error::io_from(format_args!("list {}", path.display()), cause);
    let files = match std::fs::read_dir(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(true),
        files => files.map_err(failed)?,
    };
    // An interrupted creation leaves an empty write-ahead log, and no witness.
    let was_finished = witness_path(path).try_exists().map_err(failed)?;
    for file in files {
        let file = file.map_err(failed)?.path();
        let may_hold_rows = match file.extension().and_then(|it| it.to_str()) {
            Some("sst") => true,
            Some("log") => was_finished || file.metadata().map_err(failed)?.len() > 0,
            _ => false,
        };
        if may_hold_rows {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Checks that the entries have no gap. Reading them also has RocksDB verify their checksums.
fn require_every_entry(db: &RaftDb) -> Result<()> {
    let mut next = db.purged()?.next_index();
    let end = db.last()?.next_index();
    while next < end {
        let entries = db.read(next..end, READ_BYTES)?;
        let indexes = next..next + entries.len() as u64;
        if entries.is_empty() || !entries.iter().map(|it| it.log_id.index).eq(indexes.clone()) {
            return Err(db.damaged(format_args!("it has lost entries between {next} and {end}")));
        }
        next = indexes.end;
    }
    Ok(())
}
