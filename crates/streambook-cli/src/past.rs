//! Warns of a time for which a log cannot say what the store held.

use streambook::{Entry, Event, LogIndex, UnixMs};
use streambook_client::Client;
use streambook_operations::{DumpLog, GetHead, problem::Result};

use crate::output::{Output, human};

/// Warns if `time` lies just before a fork of history, or past the end of a copy.
pub fn check_time(out: &Output, log: &Client, time: UnixMs, is_copy: bool) {
    // If the log cannot be read at that time, the command itself reports why.
    let Ok((index, entries)) = entries_around(log, time) else { return };
    let is_fork = |it: &Event| matches!(it, Event::HistoryForked { .. });
    match entries.last() {
        Some(next) if next.index > index && next.events.iter().any(is_fork) => out.warn(format!(
            "history forked at index {}, at {}, so this shows entry {index}, and nothing that the \
             original wrote after it; `verify` says which such entries a bucket has",
            next.index,
            human::time(next.committed_at)
        )),
        Some(last) if is_copy && last.index == index && last.committed_at < time => {
            warn_of_end(out, index, last.committed_at);
        }
        _ => {}
    }
}

pub fn warn_of_end(out: &Output, last: LogIndex, committed_at: UnixMs) {
    let time = human::time(committed_at);
    out.warn(format!("this copy ends at entry {last}, at {time}, and shows nothing later"));
}

/// Returns the last index at `time`, with that entry and the next, as far as the caller may see them.
fn entries_around(log: &Client, time: UnixMs) -> Result<(LogIndex, Vec<Entry>)> {
    let at = |time| log.with(|common| (common.at_index, common.at_time) = (None, time));
    let index = at(Some(time)).run(GetHead {})?.index;
    let (from, to) = (Some(index), Some(index.next()));
    let entries =
        at(None).iterate(DumpLog { all_tenants: true, from, to, ..DumpLog::default() })?;
    Ok((index, entries.map(|it| Ok(it?.entry)).collect::<Result<_>>()?))
}
