//! Log ids as runs, which spare an entry the ids of each partition of a large stream.
//!
//! An event with runs has its usual layout, but each of its lists of log ids holds only the first
//! and the last id of each run.

use std::{mem, sync::Arc};

use super::DecodeError;
use crate::{
    command::Reply,
    event::{Event, events_of},
    ids::LogId,
    limits::ENTRY_BYTES_MAX,
    types::StreamMetadata,
};

/// Toward every limit in bytes, an id in a run counts as much as a typical one in a list.
pub(super) const BYTES_PER_ID: usize = 4;
pub(super) const IDS_MAX: usize = ENTRY_BYTES_MAX / BYTES_PER_ID;

/// Replaces the event's lists with runs, and returns how many ids those stand for.
pub(super) fn pack(event: &mut Event) -> usize {
    let mut count = 0;
    for list in lists_of(event) {
        count += list.len();
        let runs = list.chunk_by(|a, b| a.get().checked_add(1) == Some(b.get()));
        *list = runs.flat_map(|run| [run[0], run[run.len() - 1]]).collect();
    }
    count
}

/// Undoes [`pack`], and subtracts the ids from `ids_left`.
pub(super) fn unpack(event: &mut Event, ids_left: &mut usize) -> Result<(), DecodeError> {
    const MALFORMED: DecodeError = DecodeError::Malformed("its runs do not fit its header");
    for list in lists_of(event) {
        let packed = mem::take(list);
        let (runs, []) = packed.as_chunks() else { return Err(MALFORMED) };
        for [first, last] in runs {
            let span = last.get().checked_sub(first.get()).ok_or(MALFORMED)?;
            let span = usize::try_from(span).ok().filter(|span| span < ids_left);
            *ids_left -= span.ok_or(MALFORMED)? + 1;
            list.extend((first.get()..=last.get()).map(LogId::new));
        }
    }
    Ok(())
}

#[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of event may hold log ids")]
fn lists_of(event: &mut Event) -> Vec<&mut Vec<LogId>> {
    fn layout(stream: &mut Arc<StreamMetadata>) -> &mut Vec<LogId> {
        &mut Arc::make_mut(stream).layout.log_ids
    }
    match event {
        Event::StreamGrowthStarted { stream, added_log_ids: log_ids }
        | Event::StreamDropStarted { stream, log_ids, .. } => vec![layout(stream), log_ids],
        Event::StreamCreateStarted { stream }
        | Event::StreamCreated { stream }
        | Event::StreamGrown { stream }
        | Event::StreamPropertiesReplaced { stream, .. }
        | Event::StreamPolicyChanged { stream }
        | Event::StreamProtectionChanged { stream }
        | Event::StreamDropped { stream } => vec![layout(stream)],
        Event::TombstoneWritten { retired_log_ids, .. } => vec![retired_log_ids],
        Event::ReplyRecorded { receipt, .. } => {
            let mut lists = Vec::new();
            for reply in &mut receipt.replies {
                if let Reply::Stream(stream) = reply {
                    lists.push(layout(stream));
                }
            }
            lists
        }
        Event::TenantCreated
        | Event::FormatRaised { .. }
        | Event::ClockRead { .. }
        | Event::InlineSecretsSet { .. }
        | Event::PurgeRequested { .. }
        | Event::PurgeFinished { .. }
        | Event::ProjectionRebuilt { .. }
        | Event::HistoryForked { .. }
        | events_of!(policies, namespaces, feeds, followers, kv, tokens) => Vec::new(),
    }
}
