//! Finds the entries that earlier forks of history have left in the bucket, and that this log lacks.

use streambook_log::{bucket::Buckets, offload::OffloadedLog};
use streambook_model::Result;

use super::report::{AbandonedEntries, LoggedFork, Verification};
use crate::audit::source::Source;

/// `report` must already list the log's forks.
pub(super) fn list_abandoned(source: &Source, buckets: &Buckets, report: &mut Verification) {
    match find(source, buckets, &report.forks) {
        Ok(abandoned) => report.abandoned = abandoned,
        // They are no part of this log, so the verdict does not depend on them.
        Err(fault) => report.add_unchecked("earlier forks", fault),
    }
}

fn find(source: &Source, buckets: &Buckets, forks: &[LoggedFork]) -> Result<Vec<AbandonedEntries>> {
    let mut abandoned = Vec::new();
    let Some((last, url)) = forks.last().zip(source.bucket_url()) else { return Ok(abandoned) };
    let own_start = (source.record(last.index)?.header()?.committed_at, last.index);
    for (record, other) in OffloadedLog::list(buckets, &url)? {
        let start = other.fork().0;
        if record.store_id != source.store_id || (record.started_at, start.index) >= own_start {
            continue;
        }
        // This log shares an ancestor's entries up to its own next fork, and none of any other fork.
        let is_ancestor =
            start.index <= source.head.index && source.position_at(start.index)? == start;
        let mut later_forks = forks.iter().map(|it| it.index).filter(|&it| it > start.index);
        let from = if is_ancestor { later_forks.next() } else { Some(start.index) };
        let through = other.head()?.index;
        if let Some(from) = from.filter(|&it| it <= through) {
            abandoned.push(AbandonedEntries { from, through, url: other.url_with_fork() });
        }
    }
    Ok(abandoned)
}
