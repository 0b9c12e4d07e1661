//! Applies and publishes the committed entries that another member decided.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use streambook_log::Record;
use streambook_model::{
    BuiltIn, Result,
    internal::{Changes, PerBuiltIn, apply_entry},
};
use streambook_sync::wait_until;

use super::Replication;
use crate::{
    pipeline::{IDLE_INTERVAL, Paused, group::GROUP_MAX},
    state::{ReadState, closed, delta::Delta, image::Image},
    workers::Workers,
};

/// Runs the follower's thread, until the sequencer ends or the workers stop.
pub(crate) fn run(replication: &Replication, workers: &Workers) {
    let has_ended = || replication.has_sequencer_ended.load(SeqCst) || workers.is_stopping();
    while !has_ended() {
        let has_work = || Ok(has_ended() || is_behind(&replication.state));
        if wait_until(&replication.wake_follower, IDLE_INTERVAL, has_work) == Ok(true) {
            // A failure has stopped writes, which is where the replicator finds it.
            let _ = apply_next(&replication.state, &replication.pipeline.pause());
            replication.flusher.merge_and_flush();
        }
    }
}

/// Returns whether the log has entries that can still be published.
pub(super) fn is_behind(state: &ReadState) -> bool {
    let is_behind = state.image().is_ok_and(|it| it.head().index < it.log().head().index);
    is_behind && state.write_fault().is_none()
}

/// Publishes up to one group's worth of entries. A failure stops writes, since no later entry can be
/// applied either.
pub(super) fn apply_next(state: &ReadState, _paused: &Paused<'_>) -> Result<()> {
    match next_delta(&*state.image()?) {
        Ok(Some((records, delta))) => state.publish(records, &Arc::new(delta)),
        Ok(None) => {}
        Err(fault) => {
            if fault != closed() {
                tracing::error!(%fault, "this member cannot apply its cluster's entries");
                state.stop_writes(fault.clone());
            }
            return Err(fault);
        }
    }
    Ok(())
}

fn next_delta(image: &Image) -> Result<Option<(Vec<Record>, Delta)>> {
    let mut head = image.head();
    let mut committed_at = image.committed_at();
    let mut changes = PerBuiltIn::<Changes>::default();
    let mut records = Vec::new();
    let mut record_bytes = 0;
    for record in image.log().records(head, image.log().head().index).take(GROUP_MAX.items) {
        let record = record?;
        let entry = record.entry()?;
        for &projection in BuiltIn::ALL {
            let rows = image.rows(projection);
            apply_entry(&projection, head.index, &entry, &rows, &mut changes[projection])?;
            changes[projection].set_savepoint();
        }
        head = record.position();
        committed_at = entry.committed_at;
        record_bytes += record.expanded_bytes();
        records.push(record);
        if record_bytes + changes.iter().map(|(_, it)| it.bytes()).sum::<usize>() >= GROUP_MAX.bytes
        {
            break;
        }
    }
    Ok((head != image.head()).then(|| (records, Delta::new(changes, head, committed_at))))
}
