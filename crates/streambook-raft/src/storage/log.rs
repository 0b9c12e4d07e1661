//! Raft's log. A change shows in memory at once, and one thread then syncs the changes in order.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    path::Path,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::{
    LogIdOptionExt, RaftLogReader,
    storage::{IOFlushed, LogState, RaftLogStorage},
};
use parking_lot::Mutex;
use streambook::{Error, Result};
use tokio::sync::oneshot;

use super::{
    disk::{Change, Disk},
    writer::DiskWriter,
};
use crate::{
    budget::Budget,
    types::{Acknowledged, Entry, LogId, Membership, Seat, Types, Vote, weight},
};

/// How much of the log's end stays in memory once it is synced.
const TAIL_BYTES: usize = 8 * 1024 * 1024;
/// Entries are read, sent and applied in pieces of about this size.
pub(super) const READ_BYTES: usize = 1024 * 1024;
/// A leader commits on its followers' syncs alone, so its own slow disk would not hold it back.
const UNSYNCED_BYTES_MAX: u32 = 32 * 1024 * 1024;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

/// Clones share the log. The database closes with the last of them.
#[derive(Clone)]
pub(crate) struct RaftLog {
    shared: Arc<Shared>,
    writer: Arc<Writer>,
}

struct Shared {
    disk: Arc<Disk>,
    incarnation: u64,
    state: Mutex<State>,
    unsynced: Budget,
}

#[derive(Default)]
struct State {
    vote: Option<Vote>,
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The highest that `last` was before a truncation.
    highest: Option<LogId>,
    acknowledged: Acknowledged,
    /// The last entries. All before them are on disk.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

struct Writer {
    changes: Option<mpsc::Sender<(Change, Done)>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl RaftLog {
    /// Opens a log that has been [checked](super::check_raft_dir), or creates one.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let writer = DiskWriter::open(path)?;
        let disk = writer.disk();
        let incarnation =
            disk.incarnation()?.ok_or_else(|| disk.damaged("it has no incarnation"))?;
        let (vote, last) = (disk.vote()?, disk.last()?);
        let (purged, acknowledged) = (disk.purged()?, disk.acknowledged()?);
        let state = State { vote, purged, last, acknowledged, ..State::default() };
        let (state, unsynced) = (Mutex::new(state), Budget::new(UNSYNCED_BYTES_MAX));
        let shared = Arc::new(Shared { disk, incarnation, state, unsynced });
        let (writing, (changes, queued)) = (Arc::clone(&shared), mpsc::channel());
        let thread = thread::Builder::new().name("streambook-raft-log".to_owned());
        let thread = thread.spawn(move || writing.write_all(writer, &queued));
        let thread = Some(thread.map_err(|cause| Error::io("start a thread", cause))?);
        Ok(Self { shared, writer: Arc::new(Writer { changes: Some(changes), thread }) })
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

    /// Raises what is known of these members. It reaches the disk within a second.
    pub(crate) fn note_acknowledged(&self, members: impl IntoIterator<Item = (Seat, LogId)>) {
        let mut state = self.shared.state.lock();
        for (seat, id) in members {
            let known = state.acknowledged.entry(seat).or_insert(id);
            *known = id.max(*known);
        }
    }

    /// Forgets what was acknowledged by those that are no longer members.
    pub(crate) fn retain_acknowledged(&self, members: &Membership) {
        self.shared.state.lock().acknowledged.retain(|seat, _| members.get_node(seat).is_some());
    }

    /// Makes every later start of this member fail with `cause`.
    pub(crate) async fn mark_halted(&self, cause: String) -> io::Result<()> {
        self.write(Change::Halt(cause)).await
    }

    fn submit(&self, change: Change, done: Done) -> io::Result<()> {
        let sent = self.writer.changes.as_ref().and_then(|it| it.send((change, done)).ok());
        sent.ok_or_else(writer_stopped)
    }

    /// Returns once `change`, and so every change before it, is synced.
    async fn write(&self, change: Change) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.submit(change, Box::new(|outcome| drop(done.send(outcome))))?;
        synced.await.map_err(|_| writer_stopped())?
    }
}

impl Shared {
    fn write_all(&self, mut writer: DiskWriter, queued: &mpsc::Receiver<(Change, Done)>) {
        // After a failure nothing more is written, or the log could have a hole.
        let mut outcome = Ok(());
        let mut upkeep_due = Instant::now() + UPKEEP_INTERVAL;
        loop {
            let first = queued.recv_timeout(upkeep_due.saturating_duration_since(Instant::now()));
            let is_closing = matches!(first, Err(RecvTimeoutError::Disconnected));
            let batch: Vec<_> = first.into_iter().chain(queued.try_iter()).collect();
            if !batch.is_empty() {
                outcome = outcome.and_then(|()| writer.write(batch.iter().map(|it| &it.0)));
            }
            for (change, done) in batch {
                if let (Ok(()), Change::Append(entries)) = (&outcome, change) {
                    self.state.lock().trim(entries.last().map(|it| it.log_id.index));
                }
                done(outcome.clone().map_err(io::Error::other));
            }
            if is_closing || Instant::now() >= upkeep_due {
                let acknowledged = self.state.lock().acknowledged.clone();
                outcome = outcome.and_then(|()| writer.upkeep(acknowledged));
                upkeep_due = Instant::now() + UPKEEP_INTERVAL;
            }
            if is_closing {
                return;
            }
        }
    }

    /// The entries that the log has in `range`, until they weigh `bytes`.
    fn read(&self, range: Range<u64>, bytes: usize) -> io::Result<Vec<Entry>> {
        // Held throughout, so that a truncation cannot fall in the middle.
        let state = self.state.lock();
        let start = range.start.max(state.purged.next_index());
        let end = range.end.min(state.last.next_index());
        let tail_start = state.tail.front().map_or(end, |it| it.log_id.index).min(end);
        let mut entries = match start < tail_start {
            true => self.disk.read(start..tail_start, bytes).map_err(io::Error::other)?,
            false => Vec::new(),
        };
        let mut taken: usize = entries.iter().map(weight).sum();
        let from = state.tail.partition_point(|it| it.log_id.index < start);
        for entry in state.tail.range(from..).take_while(|it| it.log_id.index < end) {
            if taken >= bytes {
                break;
            }
            taken += weight(entry);
            entries.push(entry.clone());
        }
        if !entries.is_sorted_by(|a, b| a.log_id.index + 1 == b.log_id.index) {
            let cause = format!("an entry between {start} and {end} is missing");
            return Err(io::Error::other(self.disk.damaged(cause)));
        }
        Ok(entries)
    }
}

impl State {
    fn trim(&mut self, synced: Option<u64>) {
        while self.tail_bytes > TAIL_BYTES
            && let Some(entry) = self.tail.pop_front_if(|it| Some(it.log_id.index) <= synced)
        {
            self.tail_bytes -= weight(&entry);
        }
    }

    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.tail.retain(|entry| keep(entry.log_id.index));
        self.tail_bytes = self.tail.iter().map(weight).sum();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        drop(self.changes.take());
        drop(self.thread.take().map(thread::JoinHandle::join));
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
        let (shared, Range { mut start, end }) = (Arc::clone(&self.shared), half_open(&range));
        let pieces = std::iter::from_fn(move || {
            let piece = (start < end).then(|| shared.read(start..end, READ_BYTES))?;
            let last = piece.as_ref().ok().and_then(|it| it.last());
            start = last.map_or(end, |it| it.log_id.index + 1);
            Some(piece.map(|entries| stream::iter(entries.into_iter().map(Ok))))
        });
        stream::iter(pieces).try_flatten()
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
        let bytes = entries.iter().map(weight).sum();
        let room = self.shared.unsynced.reserve(bytes).await?;
        let mut state = self.shared.state.lock();
        state.last = entries.last().map(|it| it.log_id).or(state.last);
        state.tail_bytes += bytes;
        state.tail.extend(entries.iter().cloned());
        drop(state);
        let done = |outcome| {
            drop(room);
            callback.io_completed(outcome);
        };
        self.submit(Change::Append(entries), Box::new(done))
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
