//! The one thread that writes: it checks a group of jobs in order, makes one PUT, and then replies.
//!
//! Only one group is ever in flight. So while the bucket is away, the outcome of that group is unknown,
//! and every later write is refused for certain.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use slatedb::WriteBatch;
use streambook::{Error, Result};
use streambook_data::{
    Bytes, Change, LogKey, LogState,
    queue::{CloseOnExit, Job, Queue, Reply, fail_all},
    rows::{Edit, Staged, Stager, StoredRows},
};
use streambook_sync::Capacity;
use tokio::{runtime::Runtime, time::timeout};

use super::{database::Database, holder::Holder, reclaim};
use crate::providers::ANSWER_TIMEOUT;

/// A PUT costs more than a sync, so a group is larger than on a disk.
const GROUP_MAX: Capacity = Capacity { items: usize::MAX, bytes: 32 * 1024 * 1024 };
/// Beyond the usual timeout, a group's bytes get as much time as they need at this rate.
const BYTES_PER_SECOND_MIN: usize = 4 * 1024 * 1024;
const READS_AT_ONCE: usize = 64;
/// How often the writes that arrive during a stall are refused.
const REFUSAL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Committer {
    holder: Arc<Holder>,
    queue: Arc<Queue>,
    flush_interval: Duration,
}

/// The rows that a group needs and that the stager lacks.
struct Fetched {
    states: HashMap<LogKey, Result<LogState>>,
    cursors: HashMap<(LogKey, String), Result<Option<Bytes>>>,
}

impl Committer {
    pub(super) fn new(holder: &Arc<Holder>, queue: &Arc<Queue>, flush_interval: Duration) -> Self {
        Self { holder: Arc::clone(holder), queue: Arc::clone(queue), flush_interval }
    }

    pub(super) fn run(self, runtime: Runtime) {
        let queue = &self.queue;
        let _close_on_exit = CloseOnExit(queue);
        let mut due = Instant::now();
        while queue.wait(Duration::from_hours(1)) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let jobs = Vec::from(queue.take(GROUP_MAX));
            if jobs.is_empty() {
                continue;
            }
            let bytes: usize = jobs.iter().map(|((_, change), _)| change.bytes()).sum();
            // After a full group more is waiting, so the next starts at once.
            if bytes < GROUP_MAX.bytes {
                due = Instant::now() + self.flush_interval;
            }
            let extra = Duration::from_secs((bytes / BYTES_PER_SECOND_MIN) as u64);
            runtime.block_on(self.commit(jobs, ANSWER_TIMEOUT + extra));
        }
        runtime.shutdown_background();
    }

    /// Commits one group and replies to all of it, within `limit` of the start of its PUT.
    async fn commit(&self, jobs: Vec<Job>, limit: Duration) {
        let (changes, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let database = match self.holder.database().await {
            Ok(database) => database,
            Err(error) => return self.refuse_all(replies, &error),
        };
        let mut state = database.writing.lock().await;
        let staged = match stage(&database, &mut state.stager, changes).await {
            Ok(staged) => staged,
            Err(error) => return self.refuse_all(replies, &error),
        };
        let mut batch = to_batch(&database, staged.edits, staged.states);
        // This row makes even a group of refusals need a PUT. Only a PUT shows that this process is
        // still the writer, and so has refused them on the latest states.
        state.group_count.add(&mut batch);
        let mut writing = pin!(database.write(batch));
        database.groups_since_table.fetch_add(1, Relaxed);
        match timeout(limit, &mut writing).await {
            Ok(Ok(())) => {
                for (reply, outcome) in replies.into_iter().zip(staged.outcomes) {
                    let _ = reply.send(outcome);
                }
                return;
            }
            Ok(Err(cause)) => fail_all(replies, &Error::OutcomeUnknown(cause)),
            Err(_elapsed) => {
                let cause = database.location.no_answer(limit);
                self.holder.set_stall(Some(Error::StorageUnavailable(cause.clone())));
                fail_all(replies, &Error::OutcomeUnknown(cause.clone()));
                if self.refuse_until(writing, Error::StorageUnavailable(cause)).await {
                    return;
                }
            }
        }
        database.failed.set();
    }

    /// Refuses every write until a stalled one ends, and returns whether that has landed.
    async fn refuse_until(
        &self,
        mut writing: impl Future<Output = Result<(), String>> + Unpin,
        outage: Error,
    ) -> bool {
        tracing::warn!(error = %outage, "the partition logs are out of reach");
        // The wait on the queue fails only once the storage has been dropped.
        while self.queue.wait(Duration::ZERO) {
            self.refuse_all(Vec::new(), &outage);
            if let Ok(outcome) = timeout(REFUSAL_INTERVAL, &mut writing).await {
                tracing::info!("the partition logs are in reach again");
                self.holder.set_stall(None);
                return outcome.is_ok();
            }
        }
        false
    }

    /// Also refuses the writes that are waiting, which would otherwise each wait as long again.
    fn refuse_all(&self, replies: Vec<Reply>, error: &Error) {
        let waiting = self.queue.take_all().into_iter().map(|(_, reply)| reply);
        fail_all(replies.into_iter().chain(waiting), error);
    }
}

async fn stage(
    database: &Database,
    stager: &mut Stager,
    changes: Vec<(LogKey, Change)>,
) -> Result<Staged> {
    database.location.in_time(database.require_volume()).await??;
    let fetched = fetch(database, stager, &changes).await?;
    if database.has_ended() {
        let cause = format!("this process has lost its hold on {}", database.location.url);
        return Err(Error::StorageUnavailable(cause));
    }
    Ok(stager.stage(changes, &fetched))
}

/// Damage to a row fails only the changes that need it, but an outage fails the group.
async fn fetch(
    database: &Database,
    stager: &Stager,
    changes: &[(LogKey, Change)],
) -> Result<Fetched> {
    let logs = changes.iter().map(|(log, _)| *log).filter(|log| !stager.has_state(*log));
    let cursors = changes.iter().filter_map(|(log, change)| match change {
        Change::ReplaceCursor { name, .. } => Some((*log, name.clone())),
        _ => None,
    });
    Ok(Fetched {
        states: fetch_each(logs.collect(), async |log| database.state(*log).await).await?,
        cursors: fetch_each(cursors.collect(), async |(log, name)| {
            database.cursor(*log, name).await
        })
        .await?,
    })
}

async fn fetch_each<Key: Eq + std::hash::Hash, Value>(
    keys: HashSet<Key>,
    fetch: impl AsyncFn(&Key) -> Result<Value>,
) -> Result<HashMap<Key, Result<Value>>> {
    let fetching = stream::iter(keys).map(async |key| (fetch(&key).await, key));
    let mut fetching = pin!(fetching.buffer_unordered(READS_AT_ONCE));
    let mut fetched = HashMap::new();
    while let Some((outcome, key)) = fetching.next().await {
        match outcome {
            Err(outage @ Error::StorageUnavailable(_)) => return Err(outage),
            outcome => fetched.insert(key, outcome),
        };
    }
    Ok(fetched)
}

fn to_batch(database: &Database, edits: Vec<Edit>, states: Vec<(Vec<u8>, Vec<u8>)>) -> WriteBatch {
    let mut batch = WriteBatch::new();
    for edit in edits {
        match edit {
            Edit::Put(key, value) => batch.put_bytes(key.into(), value),
            Edit::Delete(key) => batch.delete(key),
            // SlateDB cannot delete a range. Reads go by the state, and so do compactions.
            Edit::DeleteRange(..) => reclaim::note_garbage(database, &mut batch),
        }
    }
    for (key, state) in states {
        batch.put_bytes(key.into(), state.into());
    }
    batch
}

impl StoredRows for Fetched {
    fn state(&self, log: LogKey) -> Result<LogState> {
        self.states.get(&log).cloned().unwrap_or_else(not_fetched)
    }

    fn cursor(&self, log: LogKey, name: &str) -> Result<Option<Bytes>> {
        self.cursors.get(&(log, name.to_owned())).cloned().unwrap_or_else(not_fetched)
    }

    fn may_have_cursors(&self, _: LogKey) -> Result<bool> {
        Ok(true)
    }
}

fn not_fetched<T>() -> Result<T> {
    Err(Error::io("check a write", "a row that it needs was not fetched"))
}
