//! Divides the blocking threads among kinds of work, so that work which hangs delays only its kind.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use strum::IntoEnumIterator;

use crate::{
    caller::Scope,
    pool::{Permit, Pool},
    problem::{Code, Problem, Result},
};

/// How long a request waits for a thread before it is refused.
const WAIT_MAX: Duration = Duration::from_secs(10);

/// What a request's thread spends its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Workload {
    /// Reading records and listings.
    Lookup,
    /// Reading entries of the log, each of which may be 64 MiB.
    LogRead,
    /// Reading payloads, each of which may be 16 MiB.
    PayloadRead,
    /// Waiting for a commit.
    Write,
    /// Waiting for a commit, and then for the log storage to provision, fence or delete.
    Lifecycle,
    /// Waiting for the log storage to change a partition.
    Append,
    /// Replays and other work that may take minutes.
    Maintenance,
}

impl Workload {
    /// Together the pools stay well below the 512 blocking threads of a default runtime. Reads get
    /// few threads, because each holds one record, entry or payload before its size is charged.
    fn new_pool(self) -> Pool {
        match self {
            Self::Lookup => Pool::new("reads", 16),
            Self::LogRead => Pool::new("reads of the log", 4),
            Self::PayloadRead => Pool::new("reads of partitions", 4),
            Self::Write => Pool::new("writes", 96),
            Self::Lifecycle => Pool::new("creates, growths and drops of streams", 96),
            Self::Append => Pool::new("appends and trims", 96),
            Self::Maintenance => Pool::new("long operations", 16),
        }
    }

    /// Returns whether the work is a short read.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Lookup | Self::LogRead | Self::PayloadRead)
    }
}

/// Whether a request's work may block the thread that it runs on. By default it may.
///
/// A server first tries some work on its runtime, where it may not. If the work asks to block, the
/// server runs it again on a blocking thread. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Blocking(Arc<BlockingState>);

#[derive(Debug, Default)]
struct BlockingState {
    is_forbidden: AtomicBool,
    was_refused: AtomicBool,
}

impl Blocking {
    /// Refuses work that is about to block, unless it may.
    pub fn require(&self) -> Result<()> {
        if !self.0.is_forbidden.load(Relaxed) {
            return Ok(());
        }
        self.0.was_refused.store(true, Relaxed);
        Err(Problem::new(Code::Internal, "this work needs a thread of its own"))
    }

    /// Returns what a cache had, or else asks to block and reads it.
    pub(crate) fn cached_or_read<T>(
        &self,
        cached: Option<T>,
        read: impl FnOnce() -> streambook::Result<T>,
    ) -> Result<T> {
        if let Some(value) = cached {
            return Ok(value);
        }
        self.require()?;
        Ok(read()?)
    }

    /// Awaits `work`, which may not block meanwhile. Also returns whether it asked to.
    pub async fn forbidden_in<T>(&self, work: impl Future<Output = T>) -> (T, bool) {
        self.0.is_forbidden.store(true, Relaxed);
        let outcome = work.await;
        self.0.is_forbidden.store(false, Relaxed);
        (outcome, self.0.was_refused.swap(false, Relaxed))
    }
}

/// A pool of slots for each workload. A slot allows the use of one blocking thread. A write that is
/// awaited on the runtime takes one too, so that writes which hang cannot use up the connections.
#[derive(Debug)]
pub struct SlotPools(Vec<Arc<Pool>>);

impl SlotPools {
    pub(crate) fn new() -> Self {
        Self(Workload::iter().map(Workload::new_pool).map(Arc::new).collect())
    }

    /// Returns the pool of one workload.
    pub fn pool(&self, workload: Workload) -> &Arc<Pool> {
        &self.0[workload as usize]
    }

    /// Waits for a slot, and refuses the request if that takes too long.
    pub async fn acquire(&self, workload: Workload, scope: &Scope) -> Result<Permit> {
        let pool = self.pool(workload);
        tokio::time::timeout(WAIT_MAX, pool.acquire(scope, 1)).await.map_err(|_| pool.refusal())
    }
}
