//! The thread that gives the space of deleted logs back, so that appends never wait for that.

use crossbeam_channel::Receiver;
use rocksdb::{BottommostLevelCompaction, CompactOptions, DB};
use streambook_model::{Error, Result};

use super::{
    keys,
    queue::{Reply, Tip},
};
use crate::LogKey;

pub(super) const BACKLOG_MAX: usize = 16 * 1024;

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
fn flush(db: &DB) -> Result<()> {
    db.flush().map_err(failed)
}

fn compact(db: &DB, round: &[Deleted]) -> Result<()> {
    let errors = || db.property_int_value("rocksdb.background-errors").map_err(failed);
    let errors_before = errors()?;
    flush(db)?;
    let mut options = CompactOptions::default();
    options.set_exclusive_manual_compaction(false);
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    let neighbours =
        |a: &Deleted, b: &Deleted| a.log.store == b.log.store && b.log.log <= a.log.log.next();
    for run in round.chunk_by(neighbours) {
        let from = run.first().map(|first| keys::start(first.log));
        db.compact_range_opt(from, run.last().map(|last| keys::end(last.log)), &options);
    }
    // The binding drops the status of a compaction, but a failed one is counted and stops flushes.
    if errors()? > errors_before {
        return Err(failed("the compaction failed"));
    }
    flush(db)
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::io("free the space of a deleted log", cause)
}
