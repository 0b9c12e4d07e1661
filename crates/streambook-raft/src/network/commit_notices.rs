//! Saving the appends that have no entries, and only tell a member what has been committed.
//!
//! Raft sends such a notice after each commit, which doubles the messages of a busy cluster. The
//! next append says the same, so a notice that is about to be followed by one is left out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use openraft::raft::AppendEntriesRequest;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{config::NodeId, types::Types};

/// A notice waits this long for the next append, and Tokio's timer adds up to as long again.
const DELAY: Duration = Duration::from_millis(1);
/// More entries are expected only if the last two appends with entries were this close together.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);
/// A member gets its notices at once for this long after it last had callers that wait for them.
const URGENT_PERIOD: Duration = Duration::from_secs(1);

type Append = AppendEntriesRequest<Types>;

/// Clones share what they know of the members.
#[derive(Clone, Default)]
pub(crate) struct CommitNotices {
    urgent_until: Arc<Mutex<BTreeMap<NodeId, Instant>>>,
}

impl CommitNotices {
    /// Notes that `member` has a caller who waits for entries to be applied there.
    pub(crate) fn mark_urgent(&self, member: NodeId) {
        self.urgent_until.lock().insert(member, Instant::now() + URGENT_PERIOD);
    }

    /// Returns the appends for `member`, without the notices that a later append replaces in time. A
    /// heartbeat is never delayed, since it comes in a stream of its own.
    pub(super) fn merge(
        self,
        member: NodeId,
        appends: impl Stream<Item = Append> + Unpin,
    ) -> impl Stream<Item = Append> {
        let start = (self, appends.fuse(), Pace::default());
        stream::unfold(start, move |(notices, mut appends, mut pace)| async move {
            let mut append = appends.next().await?;
            if append.entries.is_empty()
                && pace.is_busy
                && !notices.is_urgent(member)
                && let Ok(Some(next)) = timeout(DELAY, appends.next()).await
            {
                append = next;
            }
            if !append.entries.is_empty() {
                pace.record_entries();
            }
            Some((append, (notices, appends, pace)))
        })
    }

    fn is_urgent(&self, member: NodeId) -> bool {
        self.urgent_until.lock().get(&member).is_some_and(|&until| Instant::now() < until)
    }
}

/// How closely the appends with entries follow each other.
#[derive(Default)]
struct Pace {
    last_entries_at: Option<Instant>,
    is_busy: bool,
}

impl Pace {
    fn record_entries(&mut self) {
        self.is_busy = self.last_entries_at.is_some_and(|at| at.elapsed() < BUSY_INTERVAL);
        self.last_entries_at = Some(Instant::now());
    }
}
