//! The thread that gives the space of deleted logs back, so that appends never wait for that.

use crossbeam_channel::Receiver;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, ErrorKind, LiveFile};
use streambook_model::{Error, Place, Result};

use super::{
    keys,
    queue::{Reply, Tip},
};
use crate::LogKey;

pub(super) const BACKLOG_MAX: usize = 16 * 1024;
const SMALL_FILE_BYTES: usize = 256 * 1024;
const SMALL_FILES_IN_A_ROW_MAX: usize = 32;
/// Merging small files rewrites all that overlaps them, which must not hold up an open for long.
const MERGED_BYTES_MAX: usize = 256 * 1024 * 1024;

/// A log whose deletion is durable, and the caller who waits for its space.
pub(super) struct Deleted {
    pub log: LogKey,
    pub tip: Tip,
    pub reply: Reply,
}

pub(super) fn run(db: &DB, deleted: &Receiver<Deleted>) {
    while let Ok(first) = deleted.recv() {
        let mut round = vec![first];
        // The first flush takes long enough for the other partitions of a stream to arrive.
        let flushed = flush(db);
        round.extend(deleted.try_iter().take(BACKLOG_MAX));
        round.sort_unstable_by_key(|deleted| deleted.log);
        let outcome = flushed.and_then(|()| compact(db, &round));
        for Deleted { tip, reply, .. } in round {
            let _ = reply.send(outcome.clone().map(|()| tip));
        }
    }
}

/// Flushing retires the WAL, which holds payloads too.
pub(super) fn flush(db: &DB) -> Result<()> {
    let flushed = db.flush_cf(&keys::contents(db)?).and_then(|()| db.flush());
    flushed.map_err(|error| match error.kind() {
        ErrorKind::Corruption => Error::damaged(Place::File(db.path().to_owned()), error),
        _ => Error::io("flush the partition logs", error),
    })
}

fn compact(db: &DB, round: &[Deleted]) -> Result<()> {
    let contents = keys::contents(db)?;
    let errors =
        || db.property_int_value_cf(&contents, "rocksdb.background-errors").map_err(failed);
    let errors_before = errors()?;
    flush(db)?;
    let mut options = CompactOptions::default();
    options.set_exclusive_manual_compaction(false);
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    let neighbours =
        |a: &Deleted, b: &Deleted| a.log.store == b.log.store && b.log.log <= a.log.log.next();
    for run in round.chunk_by(neighbours) {
        let from = run.first().map(|first| keys::state(first.log));
        db.compact_range_cf_opt(
            &contents,
            from,
            run.last().map(|last| keys::end(last.log)),
            &options,
        );
    }
    // The binding drops the status of a compaction. A failed one is counted, and mostly fails the
    // next flush too, which tells the cause.
    flush(db)?;
    if errors()? > errors_before { Err(failed("the compaction failed")) } else { Ok(()) }
}

/// Each short-lived writer of a log leaves one tiny file. Their keys do not overlap, so RocksDB
/// would move them between levels and never merge them.
pub(super) fn merge_small_files(db: &DB) -> Result<()> {
    let mut files = db.live_files().map_err(|cause| Error::io("list the log files", cause))?;
    files.retain(|file| file.column_family_name == keys::CONTENTS);
    files.sort_by(|a, b| a.start_key.cmp(&b.start_key));
    let mut options = CompactOptions::default();
    options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
    let runs = files.split(|file| file.size >= SMALL_FILE_BYTES);
    for run in runs.filter(|run| run.len() > SMALL_FILES_IN_A_ROW_MAX) {
        let from = run[0].start_key.as_ref();
        let to = run.iter().filter_map(|file| file.end_key.as_ref()).max();
        let overlaps = |it: &&LiveFile| it.start_key.as_ref() <= to && it.end_key.as_ref() >= from;
        if files.iter().filter(overlaps).map(|file| file.size).sum::<usize>() <= MERGED_BYTES_MAX {
            db.compact_range_cf_opt(&keys::contents(db)?, from, to, &options);
        }
    }
    Ok(())
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::io("free the space of a deleted log", cause)
}
