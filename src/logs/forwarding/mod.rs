//! A storage with a single writer, as a member of a cluster sees it.
//!
//! The leader takes the storage over and calls it, and the other members forward their calls to the
//! leader. Nothing here is logged: the storage itself fences a leader that has been replaced.

mod changes;
mod reads;
mod writes;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_lock::{RwLock, RwLockWriteGuardArc, Semaphore};
use futures_lite::FutureExt;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use streambook_data::{
    Bytes, Call, Capabilities, Change, Changed, Condition, Entry, EntryHeader, LogKey, LogState,
    LogStorage, NewEntry, Offset, ReadRequest, Trim,
    message::{self, Answer, Query, Request, SentError},
    picked,
    queue::{self, QUEUE_MAX, Queue},
    writes_as_changes,
};
use streambook_model::{Error, LogId, Result, UnixMs};
use streambook_sync::Latch;

use self::changes::ChangeFeed;
use crate::{engine::Engine, pipeline::leases::Term, replication::Replication};

/// How long the leader has to answer, which includes its own wait for the storage.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon a call is tried again that no leader was ready for.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// Each forwarded read takes a connection, and a member keeps this many open.
const FORWARDED_READS_MAX: usize = 8;

#[derive(Clone, derive_more::Debug)]
#[debug("Forwarding({:?})", _0.storage)]
pub(super) struct Forwarding(Arc<Member>);

/// While this lives, the leader starts no write to its storage, and none is in flight.
#[derive(Debug)]
pub struct PausedWrites {
    _in_flight: RwLockWriteGuardArc<()>,
}

struct Member {
    engine: Arc<Engine>,
    replication: Arc<Replication>,
    storage: Arc<dyn LogStorage>,
    /// The term for which this member has taken the storage over.
    held: Mutex<Option<Term>>,
    /// A write is answered with the call that gives its outcome.
    writes: Arc<Queue<Call<Changed>>>,
    /// The leader shares this while a write is in its storage, and a hand-over waits for all of it.
    in_flight: Arc<RwLock<()>>,
    forwarded_reads: Semaphore,
    changes: ChangeFeed,
    stopping: Latch,
}

impl Forwarding {
    pub(super) fn new(
        engine: &Arc<Engine>,
        replication: &Arc<Replication>,
        storage: Arc<dyn LogStorage>,
    ) -> Self {
        Self(Arc::new(Member {
            engine: Arc::clone(engine),
            replication: Arc::clone(replication),
            storage,
            held: Mutex::default(),
            writes: Arc::new(Queue::new(QUEUE_MAX)),
            in_flight: Arc::default(),
            forwarded_reads: Semaphore::new(FORWARDED_READS_MAX),
            changes: ChangeFeed::default(),
            stopping: Latch::default(),
        }))
    }

    pub(super) fn start(&self) -> Result<()> {
        let workers = &self.0.engine.workers;
        let (writer, listener) = (Arc::clone(&self.0), Arc::clone(&self.0));
        workers.spawn("appends", move || writer.run_writes())?;
        workers.spawn("tails", move || listener.follow_changes())
    }

    pub(super) fn stop(&self) {
        self.0.writes.close(queue::closed());
        self.0.stopping.set();
    }

    pub(super) async fn pause_writes(&self) -> PausedWrites {
        PausedWrites { _in_flight: self.0.in_flight.write_arc().await }
    }

    pub(super) fn own_storage(&self) -> &Arc<dyn LogStorage> {
        &self.0.storage
    }

    /// Starts another member's request. An error here means that it had no effect.
    pub(super) fn serve(&self, request: &[u8]) -> Result<Call<Vec<u8>>> {
        let member = Arc::clone(&self.0);
        let term = member.held_term().ok_or_else(not_ready)?;
        Ok(match message::decode(request)? {
            Request::Write(changes) => encoded(member.serve_writes(changes)?),
            Request::Read(log, query) => encoded(async move {
                member.read_as_leader(term, member.key(log), &query).await.map_err(SentError)
            }),
            Request::Listen(after) => encoded(async move { member.changes.after(after).await }),
        })
    }

    fn write(&self, log: LogKey, change: Change) -> impl Future<Output = Result<Changed>> + use<> {
        let dispatched = queue::submit(&self.0.writes, log, change);
        async { dispatched.await?.await }
    }

    fn query(&self, log: LogKey, query: Query) -> impl Future<Output = Result<Answer>> + use<> {
        let member = Arc::clone(&self.0);
        async move { member.read(log, query).await }
    }
}

impl Member {
    /// Returns the term in which this member leads, once it has taken the storage over for that term.
    fn held_term(&self) -> Option<Term> {
        let held = *self.held.lock();
        held.filter(|_| held == self.replication.leading_term())
    }

    fn key(&self, log: LogId) -> LogKey {
        LogKey::new(self.engine.state.store_id(), log)
    }

    /// Sends an encoded request to the leader. `unavailable` means that it had no effect.
    async fn forward<T: DeserializeOwned>(&self, request: &Bytes) -> Result<T> {
        let answer =
            self.replication.call_leaders_storage(request.clone(), Instant::now() + ANSWER_TIMEOUT);
        let stopped = async {
            self.stopping.wait().await;
            Err(Error::OutcomeUnknown("this member has closed".to_owned()))
        };
        let unreadable = |error: Error| Error::OutcomeUnknown(error.to_string());
        message::decode(&answer.or(stopped).await?).map_err(unreadable)
    }
}

fn encoded(answer: impl Future<Output: Serialize> + Send + 'static) -> Call<Vec<u8>> {
    Call::new(async { message::encode(&answer.await) })
}

fn not_ready() -> Error {
    Error::Unavailable("the log storage is passing from one leader to the next".to_owned())
}

impl LogStorage for Forwarding {
    fn capabilities(&self) -> Capabilities {
        self.0.storage.capabilities()
    }

    fn provision(&self, log: LogKey, label: &str) -> Call<()> {
        picked(self.write(log, Change::Provision(label.to_owned())), |_| Some(()))
    }

    writes_as_changes!();

    fn listen(&self, log: LogKey) -> Call<()> {
        self.0.changes.listen(log.log)
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        let state = |it| if let Answer::State(bytes) = it { Some(bytes) } else { None };
        let bytes = picked(self.query(log, Query::State), state);
        Call::new(async move { LogState::decode(log, &bytes.await?) })
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        picked(self.query(log, Query::Read(request)), |answer| match answer {
            Answer::Entries(entries) => Some(entries.into_iter().map(|it| it.0).collect()),
            _ => None,
        })
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        let cursor = |it| if let Answer::Cursor(bytes) = it { Some(bytes) } else { None };
        picked(self.query(log, Query::LoadCursor(name.to_owned())), cursor)
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        let names = |it| if let Answer::Names(names) = it { Some(names) } else { None };
        picked(self.query(log, Query::ListCursors), names)
    }
}
