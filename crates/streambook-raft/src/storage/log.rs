//! Raft's log. A change shows in memory at once, and one thread then syncs the changes in order.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use futures_util::{Stream, TryStreamExt, stream};
use openraft::{
    LogIdOptionExt, RaftLogReader,
    storage::{IOFlushed, LogState, RaftLogStorage},
};
use parking_lot::Mutex;
use streambook::{Error, Result};
use tokio::sync::oneshot;

use super::{
    db::{Change, READ_BYTES, RaftDb},
    writer::DbWriter,
};
use crate::{
    budget::Budget,
    types::{Acknowledged, Entry, LogId, Membership, RaftNodeId, Types, Vote, entry_bytes},
};

/// How much of the log's end stays in memory once it is synced.
const TAIL_BYTES: usize = 8 * 1024 * 1024;

/// Appends wait while this much is unsynced. A leader can commit on its followers' syncs alone, so
/// nothing else would hold it back for its own slow disk.
const UNSYNCED_BYTES_MAX: u32 = 32 * 1024 * 1024;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

/// Clones share the log. The database closes with the last of them.
#[derive(Clone)]
pub(crate) struct RaftLog {
    shared: Arc<Shared>,
    writer: Arc<WriterThread>,
}

struct Shared {
    db: Arc<RaftDb>,
    incarnation: u64,
    state: Mutex<State>,
    unsynced: Budget,
}

#[derive(Default)]
struct State {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The highest value that `last` had before a truncation.
    highest: Option<LogId>,
    acknowledged: Acknowledged,
    /// The last entries. All before them are on disk.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

struct WriterThread {
    changes: Option<Sender<(Change, OnSynced)>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl RaftLog {
    /// Opens a log that has been [checked](super::check_raft_dir), or creates one.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let writer = DbWriter::open(path)?;
        let db = writer.db();
        let incarnation = db.incarnation()?.ok_or_else(|| db.damaged("it has no incarnation"))?;
        let state = State {
            vote: db.vote()?,
            last: db.last()?,
            purged: db.purged()?,
            acknowledged: db.acknowledged()?,
            ..State::default()
        };
        let shared = Arc::new(Shared {
            db,
            incarnation,
            state: Mutex::new(state),
            unsynced: Budget::new(UNSYNCED_BYTES_MAX),
        });
        let (changes, queue) = crossbeam_channel::unbounded();
        let for_thread = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("streambook-raft-log".to_owned())
            .spawn(move || for_thread.run_writer(writer, &queue))
            .map_err(|cause| Error::io_from("start a thread", cause))?;
        let writer = WriterThread { changes: Some(changes), thread: Some(thread) };
        Ok(Self { shared, writer: Arc::new(writer) })
    }

    pub(crate) fn incarnation(&self) -> u64 {
        self.shared.incarnation
    }

    pub(crate) fn vote(&self) -> Option<Vote> {
        self.shared.state.lock().vote
    }

    /// The highest entry that the log has had since it was opened.
    pub(crate) fn highest(&self) -> Option<LogId> {
        let state = self.shared.state.lock();
        state.highest.max(state.last)
    }

    pub(crate) fn acknowledged(&self) -> Acknowledged {
        self.shared.state.lock().acknowledged.clone()
    }

    /// Raises the entries that these members are known to have acknowledged. The record reaches the
    /// disk within a second.
    pub(crate) fn record_acknowledged(
        &self,
        members: impl IntoIterator<Item = (RaftNodeId, LogId)>,
    ) {
        let mut state = self.shared.state.lock();
        for (raft_id, id) in members {
            let known = state.acknowledged.entry(raft_id).or_insert(id);
            *known = id.max(*known);
        }
    }

    /// Forgets what was acknowledged by those that are no longer members.
    pub(crate) fn retain_acknowledged(&self, members: &Membership) {
        self.shared
            .state
            .lock()
            .acknowledged
            .retain(|raft_id, _| members.get_node(raft_id).is_some());
    }

    /// Makes every later start of this member fail with `cause`.
    pub(crate) async fn mark_halted(&self, cause: String) -> io::Result<()> {
        self.write(Change::Halt(cause)).await
    }

    /// Queues a change for the writer thread, which calls `on_synced` with the outcome.
    fn submit(&self, change: Change, on_synced: OnSynced) -> io::Result<()> {
        let changes = self.writer.changes.as_ref().ok_or_else(writer_stopped)?;
        changes.send((change, on_synced)).map_err(|_| writer_stopped())
    }

    /// Returns once `change`, and so every change before it, is synced.
    async fn write(&self, change: Change) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        self.submit(change, Box::new(|outcome| drop(sender.send(outcome))))?;
        synced.await.map_err(|_| writer_stopped())?
    }
}

impl Shared {
    /// The loop of the writer thread. All changes that are queued at one time share a sync.
    fn run_writer(&self, mut writer: DbWriter, queue: &Receiver<(Change, OnSynced)>) {
        // After a failure nothing more is written, or the log could have a hole.
        let mut outcome = Ok(());
        let mut upkeep_due = Instant::now() + UPKEEP_INTERVAL;
        loop {
            let first = queue.recv_deadline(upkeep_due);
            let is_closing = matches!(first, Err(RecvTimeoutError::Disconnected));
            let (changes, callbacks): (Vec<_>, Vec<_>) =
                first.into_iter().chain(queue.try_iter()).unzip();
            if outcome.is_ok() && !changes.is_empty() {
                outcome = writer.write(&changes);
            }
            for (change, on_synced) in changes.into_iter().zip(callbacks) {
                if let (Ok(()), Change::Append(entries)) = (&outcome, change) {
                    self.state.lock().evict_synced(entries.last().map(|it| it.log_id.index));
                }
                on_synced(outcome.clone().map_err(io::Error::other));
            }
            if is_closing || Instant::now() >= upkeep_due {
                if outcome.is_ok() {
                    let acknowledged = self.state.lock().acknowledged.clone();
                    outcome = writer.upkeep(acknowledged);
                }
                upkeep_due = Instant::now() + UPKEEP_INTERVAL;
            }
            if is_closing {
                return;
            }
        }
    }

    /// Reads the entries that the log has in `range`, and stops once they take up `bytes`.
    fn read(&self, range: Range<u64>, bytes: usize) -> io::Result<Vec<Entry>> {
        // The lock is held throughout, so that a truncation cannot fall in the middle.
        let state = self.state.lock();
        let start = range.start.max(state.purged.next_index());
        let end = range.end.min(state.last.next_index());
        let tail_start = state.tail.front().map_or(end, |it| it.log_id.index).min(end);
        let mut entries = if start < tail_start {
            self.db.read(start..tail_start, bytes).map_err(io::Error::other)?
        } else {
            Vec::new()
        };
        let mut taken: usize = entries.iter().map(entry_bytes).sum();
        let from = state.tail.partition_point(|it| it.log_id.index < start);
        for entry in state.tail.range(from..).take_while(|it| it.log_id.index < end) {
            if taken >= bytes {
                break;
            }
            taken += entry_bytes(entry);
            entries.push(entry.clone());
        }
        if !entries.is_sorted_by(|a, b| a.log_id.index + 1 == b.log_id.index) {
            let cause = format!("an entry between {start} and {end} is missing");
            return Err(io::Error::other(self.db.damaged(cause)));
        }
        Ok(entries)
    }
}

impl State {
    /// Shrinks the tail toward [`TAIL_BYTES`], dropping only entries through the index `synced`.
    fn evict_synced(&mut self, synced: Option<u64>) {
        while self.tail_bytes > TAIL_BYTES
            && let Some(entry) = self.tail.pop_front_if(|it| Some(it.log_id.index) <= synced)
        {
            self.tail_bytes -= entry_bytes(&entry);
        }
    }

    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.tail.retain(|entry| keep(entry.log_id.index));
        self.tail_bytes = self.tail.iter().map(entry_bytes).sum();
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        // The thread ends once its queue is disconnected and empty.
        self.changes = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.shared.read(half_open(&range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.shared.read(start..end, READ_BYTES)
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let shared = Arc::clone(&self.shared);
        let Range { mut start, end } = half_open(&range);
        let chunks = std::iter::from_fn(move || {
            if start >= end {
                return None;
            }
            let chunk = shared.read(start..end, READ_BYTES);
            // The stream ends after an error or an empty chunk.
            start = match chunk.as_deref() {
                Ok([.., last]) => last.log_id.index + 1,
                Ok([]) | Err(_) => end,
            };
            Some(chunk.map(|entries| stream::iter(entries.into_iter().map(Ok))))
        });
        stream::iter(chunks).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.shared.state.lock();
        Ok(LogState { last_purged_log_id: state.purged, last_log_id: state.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(Change::Vote(*vote)).await?;
        self.shared.state.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let bytes = entries.iter().map(entry_bytes).sum();
        let reservation = self.shared.unsynced.reserve(bytes).await?;
        let mut state = self.shared.state.lock();
        state.last = entries.last().map(|it| it.log_id).or(state.last);
        state.tail_bytes += bytes;
        state.tail.extend(entries.iter().cloned());
        drop(state);
        let on_synced = |outcome| {
            drop(reservation);
            callback.io_completed(outcome);
        };
        self.submit(Change::Append(entries), Box::new(on_synced))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        {
            let mut state = self.shared.state.lock();
            if last.index() < state.last.index() {
                state.highest = state.highest.max(state.last);
                state.last = last.or(state.purged);
            }
            state.retain(|index| index < last.next_index());
        }
        self.write(Change::Truncate(last.next_index())).await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        {
            let mut state = self.shared.state.lock();
            state.purged = Some(through);
            if state.last.index() <= Some(through.index) {
                state.last = Some(through);
            }
            state.retain(|index| index > through.index);
        }
        self.write(Change::Purge(through)).await
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

fn writer_stopped() -> io::Error {
    io::Error::other("the thread that writes Raft's log has stopped")
}
