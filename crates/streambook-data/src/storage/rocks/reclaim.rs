//! The thread that gives the space of deleted logs back, so that appends never wait for that.

use std::collections::HashMap;

use crossbeam_channel::Receiver;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, ErrorKind, LiveFile};
use streambook_model::{BoxError, Error, Place, Result};

use super::{database::Database, keys};
use crate::storage::{Changed, LogKey, queue::Reply};

pub(super) const BACKLOG_MAX: usize = 16 * 1024;
const SMALL_FILE_BYTES: usize = 256 * 1024;
const SMALL_FILES_IN_A_ROW_MAX: usize = 32;
/// Merging small files rewrites all that overlaps them, which must not hold up an open for long.
const MERGED_BYTES_MAX: usize = 256 * 1024 * 1024;

/// A log whose deletion is durable, and the caller who waits for its space.
pub(super) struct Deleted {
    pub log: LogKey,
    pub reply: Reply,
}

pub(super) fn run(database: &Database, deleted: &Receiver<Deleted>) {
    // Callers retry a purge that failed, and each failure would cost a reopen, so the error is
    // remembered.
    let mut failed_on_damage = HashMap::<LogKey, Error>::new();
    while let Ok(first) = deleted.recv() {
        let mut round = vec![first];
        // This flush takes long enough for the other partitions of a stream to arrive. If it fails,
        // so does the flush in `free_space`, which reports it.
        let _ = database.with(flush);
        round.extend(deleted.try_iter().take(BACKLOG_MAX));
        let mut logs: Vec<LogKey> = round.iter().map(|it| it.log).collect();
        logs.retain(|log| !failed_on_damage.contains_key(log));
        logs.sort_unstable();
        let outcome = free_space(database, &logs, &mut failed_on_damage);
        for Deleted { log, reply } in round {
            let _ = reply.send(match failed_on_damage.get(&log) {
                Some(damage) => Err(damage.clone()),
                None => outcome.clone().map(|()| Changed::Emptied),
            });
        }
    }
}

/// Compacts `logs`, which are in order. Those that share a table with damage fail by themselves.
fn free_space(
    database: &Database,
    logs: &[LogKey],
    failed_on_damage: &mut HashMap<LogKey, Error>,
) -> Result<()> {
    if let Some(stopped) = database.stopped() {
        return Err(stopped);
    }
    // Damage that this flush reports was met by an earlier compaction, so it is not blamed on these
    // logs.
    match database.with(flush) {
        Err(damage @ Error::Damaged { .. }) => database.reopen_without_compactions(&damage)?,
        flushed => flushed?,
    }
    for adjacent_logs in logs.chunk_by(|a, b| a.store == b.store && b.log <= a.log.next()) {
        match database.with(|db| compact(db, adjacent_logs)) {
            Err(damage @ Error::Damaged { .. }) => {
                database.reopen_without_compactions(&damage)?;
                failed_on_damage.extend(adjacent_logs.iter().map(|&log| (log, damage.clone())));
            }
            compacted => compacted?,
        }
    }
    Ok(())
}

/// Flushes both column families. That retires the WAL, which holds payloads too.
pub(super) fn flush(db: &DB) -> Result<()> {
    let flushed = db.flush_cf(&keys::contents(db)?).and_then(|()| db.flush());
    flushed.map_err(|error| match error.kind() {
        ErrorKind::Corruption => Error::damaged(Place::File(db.path().to_owned()), error),
        _ => Error::io_from("flush the partition logs", error),
    })
}

fn compact(db: &DB, adjacent_logs: &[LogKey]) -> Result<()> {
    let contents = keys::contents(db)?;
    let errors = || db.property_int_value("rocksdb.background-errors").map_err(failed);
    let errors_before = errors()?;
    let mut options = CompactOptions::default();
    options.set_exclusive_manual_compaction(false);
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    let from = adjacent_logs.first().copied().map(keys::state);
    let to = adjacent_logs.last().copied().map(keys::end);
    db.compact_range_cf_opt(&contents, from, to, &options);
    // The binding drops the status of a compaction. A failed one is counted, and mostly fails the
    // next flush too, which tells the cause.
    flush(db)?;
    if errors()? > errors_before { Err(failed("the compaction failed")) } else { Ok(()) }
}

/// Compacts long runs of tiny tables.
///
/// Each short-lived writer of a log leaves one tiny file. Their keys do not overlap, so RocksDB
/// would move them between levels and never merge them.
pub(super) fn merge_small_files(db: &DB) -> Result<()> {
    let mut files = db.live_files().map_err(|cause| Error::io_from("list the log files", cause))?;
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

fn failed(cause: impl Into<BoxError>) -> Error {
    Error::io_from("free the space of a deleted log", cause)
}
