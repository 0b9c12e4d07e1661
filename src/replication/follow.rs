//! Applying the entries that another member decided, with the appliers that it ran itself.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use streambook_model::{
    BuiltIn, Result,
    internal::{Changes, PerBuiltIn, apply_entry},
};

use super::Replication;
use crate::engine::{
    Applied, Engine, GROUP_BYTES_MAX, GROUP_REQUESTS_MAX, IDLE_INTERVAL, closed, wait_until,
};

pub(super) fn start(engine: &Arc<Engine>, replication: Arc<Replication>) -> Result<()> {
    engine.spawn("follower", move |engine| {
        let has_ended = || replication.has_ended.load(SeqCst) || engine.workers.is_stopping();
        while !has_ended() {
            let has_work = || Ok(has_ended() || is_behind(engine));
            if wait_until(&replication.stirred, IDLE_INTERVAL, has_work) == Ok(true) {
                let turn = engine.pause_writes();
                // The fault is now in `stopped`, where the replicator finds it.
                let _ = advance(engine);
                drop(turn);
                engine.tidy_up();
            }
        }
    })
}

/// Whether the log has entries that can still be published.
pub(super) fn is_behind(engine: &Engine) -> bool {
    let is_behind = engine.published().is_ok_and(|it| it.head().index < it.log().head().index);
    is_behind && engine.stopped.get().is_none()
}

/// Publishes the next group's worth of entries. The caller has paused writes. A failure stops the
/// store, since no later entry can be applied either.
pub(super) fn advance(engine: &Engine) -> Result<()> {
    publish_next(engine).inspect_err(|fault| {
        if *fault != closed() {
            tracing::error!(%fault, "this member cannot apply its cluster's entries");
            engine.stopped.get_or_init(|| fault.clone());
        }
    })
}

fn publish_next(engine: &Engine) -> Result<()> {
    let current = engine.published()?;
    let (mut head, mut committed_at) = (current.head(), current.committed_at());
    let mut changes = PerBuiltIn::<Changes>::default();
    current.with_sources(|rows| {
        let records = current.log().records(head, current.log().head().index);
        for record in records.take(GROUP_REQUESTS_MAX) {
            let record = record?;
            let entry = record.entry()?;
            for &it in BuiltIn::ALL {
                apply_entry(&it, head.index, &entry, rows[it], &mut changes[it])?;
                changes[it].keep();
            }
            (head, committed_at) = (record.position(), entry.committed_at);
            if changes.iter().map(|(_, it)| it.bytes()).sum::<usize>() >= GROUP_BYTES_MAX {
                break;
            }
        }
        Result::<()>::Ok(())
    })?;
    if head != current.head() {
        engine.publish(&Arc::new(Applied::new(changes, head, committed_at)));
    }
    Ok(())
}
