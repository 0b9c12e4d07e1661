//! The memory that requests in flight share.
//!
//! Each request has an [`Account`], and charges an estimate to it before it builds anything large.
//! The account holds enough permits of the [`MemoryBudget`] to cover its total.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_lite::future::block_on;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use streambook::internal::Meter;
use tokio::{runtime::Handle, time::Instant};

use crate::{
    caller::Scope,
    pool::{Permit, Pool},
    problem::{Code, Problem, Result},
    threads::Blocking,
};

const KIB: usize = 1024;
const BYTES_DEFAULT: usize = 96 * KIB * KIB;
/// Each request may hold this much outside the budget, so large ones cannot crowd out small ones.
const FREE_BYTES: usize = 64 * KIB;
/// How long a request waits for memory before it is refused. The wait absorbs a burst.
pub const WAIT_MAX: Duration = Duration::from_secs(2);

/// The memory for requests in flight: their bodies, parsed forms and answers. 96 MiB by default.
///
/// Half is for reads and half for writes, and one tenant's tokens get at most half of either. One
/// read and one write that are larger than such a share may also run at a time.
///
/// Clones share one budget, so several routers in a process can have a common bound.
#[derive(Clone)]
pub struct MemoryBudget {
    bytes: usize,
    reads: Arc<Pools>,
    writes: Arc<Pools>,
}

// A panic cannot leave a semaphore half changed. The public `Limits` must have these traits.
impl UnwindSafe for MemoryBudget {}
impl RefUnwindSafe for MemoryBudget {}

/// The part of a budget that is for reads, or the part that is for writes.
#[derive(Debug)]
struct Pools {
    kib: Pool,
    /// This pool has one unit, for a request that is larger than a tenant's share of `kib`.
    oversized: Pool,
}

impl MemoryBudget {
    /// Returns a budget of this size, which is not yet shared with anything.
    pub fn new(bytes: usize) -> Self {
        let kib = (bytes / 2 / KIB).min(u32::MAX as usize);
        let pools = || {
            let oversized = Pool::new("very large requests", 1);
            Arc::new(Pools { kib: Pool::new("large requests", kib), oversized })
        };
        Self { bytes, reads: pools(), writes: pools() }
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(BYTES_DEFAULT)
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBudget").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

/// The memory of one request. It is released when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Account(Option<Arc<LimitedAccount>>);

#[derive(Debug)]
struct LimitedAccount {
    pools: Arc<Pools>,
    scope: Scope,
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    bytes: usize,
    /// The permits keep covering this much, even while `bytes` is lower.
    reserved_bytes: usize,
    /// The total that was last refused.
    refused_bytes: Option<usize>,
    kib: Option<Permit>,
    /// This permit covers any total.
    oversized: Option<Permit>,
}

/// How an account waits for permits.
#[derive(Clone, Copy)]
enum Wait {
    /// See [`Pool::acquire`].
    InQueue,
    /// See [`Pool::acquire_when_free`].
    UntilFree,
}

impl Account {
    /// Returns an account without a limit, for an operation that runs in the command's own process.
    pub fn unlimited() -> Self {
        Self(None)
    }

    /// Returns an empty account for a read. It must be called within a tokio runtime.
    pub fn for_read(budget: &MemoryBudget, scope: &Scope) -> Self {
        Self::limited(&budget.reads, scope)
    }

    /// Returns an empty account for a write. It must be called within a tokio runtime.
    pub fn for_write(budget: &MemoryBudget, scope: &Scope) -> Self {
        Self::limited(&budget.writes, scope)
    }

    fn limited(pools: &Arc<Pools>, scope: &Scope) -> Self {
        Self(Some(Arc::new(LimitedAccount {
            pools: Arc::clone(pools),
            scope: scope.clone(),
            runtime: Handle::current(),
            state: Mutex::default(),
        })))
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the total. That of an unlimited account is always zero.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |account| account.state.lock().bytes)
    }

    /// Adds to the total, or refuses at once.
    pub(crate) fn try_add(&self, bytes: usize) -> Result<()> {
        self.try_update(|total| total.saturating_add(bytes))
    }

    /// Raises the total to at least `bytes`, or refuses at once.
    pub fn try_raise_to(&self, bytes: usize) -> Result<()> {
        self.try_update(|total| total.max(bytes))
    }

    pub(crate) fn remove(&self, bytes: usize) {
        // Only an increase can be refused.
        let _ = self.try_update(|total| total.saturating_sub(bytes));
    }

    /// Adds to the total, and waits in a queue for the memory until `deadline`.
    pub async fn add_until(&self, bytes: usize, deadline: Instant) -> Result<()> {
        let added = self.update(|total| total.saturating_add(bytes), Wait::InQueue);
        let added = tokio::time::timeout_at(deadline, added).await;
        if let Some(account) = &self.0 {
            // A request that has already waited is not retried.
            account.state.lock().refused_bytes = None;
        }
        added.map_err(|_| self.refusal())
    }

    /// Like [`add_until`](Self::add_until), for a request that has a thread of its own.
    pub(crate) fn add_blocking(&self, bytes: usize, timeout: Duration) -> Result<()> {
        let Some(limited) = &self.0 else { return Ok(()) };
        if self.try_add(bytes).is_ok() {
            return Ok(());
        }
        // The wait runs as a task. On this thread, its timer would panic if the runtime shut down.
        let account = self.clone();
        let deadline = Instant::now() + timeout;
        let task = limited.runtime.spawn(async move { account.add_until(bytes, deadline).await });
        block_on(task).unwrap_or_else(|_| Err(self.refusal()))
    }

    /// Sets the total of a streamed answer, and waits for the memory without a deadline.
    ///
    /// The account is empty during the wait, so the caller must first drop what it has built.
    pub(crate) async fn wait_to_hold(&self, bytes: usize) {
        self.lower_to(0);
        self.update(|_| bytes, Wait::UntilFree).await;
    }

    /// Reserves the memory that the work was refused, and returns whether to run the work again.
    ///
    /// The work must have dropped what it built. The total goes back to `bytes`.
    pub async fn prepare_retry(&self, bytes: usize, deadline: Instant) -> bool {
        let Some(account) = &self.0 else { return false };
        let Some(wanted) = account.state.lock().refused_bytes.take() else { return false };
        self.lower_to(bytes);
        if self.add_until(wanted.saturating_sub(bytes), deadline).await.is_err() {
            return false;
        }
        let mut state = account.state.lock();
        state.reserved_bytes = state.bytes;
        state.bytes = bytes;
        state.refused_bytes = None;
        true
    }

    /// Releases all but the memory of `answer`, which stays charged until the result is dropped.
    pub fn hold_until_sent(&self, answer: String) -> Bytes {
        struct ChargedText {
            text: String,
            _account: Account,
        }

        impl AsRef<[u8]> for ChargedText {
            fn as_ref(&self) -> &[u8] {
                self.text.as_bytes()
            }
        }

        self.lower_to(answer.len());
        Bytes::from_owner(ChargedText { text: answer, _account: self.clone() })
    }

    /// Returns the meter through which a reader of the log or of a partition charges this account.
    ///
    /// A reader that has a thread of its own also takes one of `read_permits` for each read.
    pub(crate) fn meter(
        &self,
        read_permits: Option<Arc<Pool>>,
        blocking: Blocking,
    ) -> Option<Arc<dyn Meter>> {
        let scope = self.0.as_ref()?.scope.clone();
        let account = self.clone();
        Some(Arc::new(AccountMeter {
            account,
            scope,
            read_permits,
            blocking,
            wait: Mutex::default(),
        }))
    }

    /// Lowers the total to at most `bytes`, and ends any reservation.
    pub fn lower_to(&self, bytes: usize) {
        if let Some(account) = &self.0 {
            account.state.lock().reserved_bytes = 0;
        }
        // Only an increase can be refused.
        let _ = self.try_update(|total| total.min(bytes));
    }

    fn try_update(&self, new_total: impl FnOnce(usize) -> usize) -> Result<()> {
        let Some(account) = &self.0 else { return Ok(()) };
        let mut state = account.state.lock();
        let bytes = new_total(state.bytes);
        if account.try_cover(&mut state, bytes) {
            state.bytes = bytes;
            return Ok(());
        }
        state.refused_bytes = Some(bytes);
        drop(state);
        Err(self.refusal())
    }

    async fn update(&self, new_total: impl Fn(usize) -> usize, wait: Wait) {
        let Some(account) = &self.0 else { return };
        let Pools { kib: pool, oversized } = &*account.pools;
        while self.try_update(&new_total).is_err() {
            let (needed_kib, held_kib) = {
                let state = account.state.lock();
                (kib_for(new_total(state.bytes)), state.held_kib())
            };
            if needed_kib > pool.share_units() {
                let permit = oversized.acquire(&account.scope, 1).await;
                account.state.lock().oversized = Some(permit);
            } else {
                let missing = units(needed_kib.saturating_sub(held_kib));
                let permit = match wait {
                    Wait::InQueue => pool.acquire(&account.scope, missing).await,
                    Wait::UntilFree => pool.acquire_when_free(&account.scope, missing).await,
                };
                account.state.lock().add_kib(permit);
            }
        }
    }

    fn refusal(&self) -> Problem {
        let whose = match self.0.as_ref().map(|account| &account.scope) {
            Some(Scope::Tenant(_)) => "the server's memory for requests, or this tenant's share,",
            _ => "the server's memory for requests",
        };
        let detail = format!("{whose} is in use; try again shortly, or with a smaller request");
        Problem::new(Code::TooManyRequests, detail)
    }
}

/// Returns how much of the budget a total of `bytes` takes.
fn kib_for(bytes: usize) -> usize {
    bytes.saturating_sub(FREE_BYTES).div_ceil(KIB)
}

fn units(kib: usize) -> u32 {
    u32::try_from(kib).unwrap_or(u32::MAX)
}

impl LimitedAccount {
    /// Acquires or releases permits so that they cover `bytes`, and returns whether they do.
    fn try_cover(&self, state: &mut State, bytes: usize) -> bool {
        let needed_kib = kib_for(bytes.max(state.reserved_bytes));
        let held_kib = state.held_kib();
        if needed_kib <= held_kib {
            if let Some(permit) = &mut state.kib {
                permit.shrink_to(needed_kib);
            }
            state.oversized = None;
            return true;
        }
        let Pools { kib: pool, oversized } = &*self.pools;
        let is_oversized = needed_kib > pool.share_units();
        if !is_oversized
            && let Some(permit) = pool.try_acquire(&self.scope, units(needed_kib - held_kib))
        {
            state.add_kib(permit);
            state.oversized = None;
            return true;
        }
        if is_oversized && state.oversized.is_none() {
            state.oversized = oversized.try_acquire(&self.scope, 1);
        }
        if state.oversized.is_some() {
            state.kib = None;
        }
        state.oversized.is_some()
    }
}

impl State {
    fn held_kib(&self) -> usize {
        self.kib.as_ref().map_or(0, Permit::units)
    }

    fn add_kib(&mut self, permit: Permit) {
        match &mut self.kib {
            Some(held) => held.merge(permit),
            None => self.kib = Some(permit),
        }
    }
}

/// The meter of a streamed answer. It waits for memory, so that the answer does not fail halfway.
struct AccountMeter {
    account: Account,
    scope: Scope,
    read_permits: Option<Arc<Pool>>,
    blocking: Blocking,
    wait: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Meter for AccountMeter {
    fn try_hold(&self, bytes: usize) -> bool {
        self.account.try_update(|_| bytes).is_ok()
    }

    fn poll_hold(&self, bytes: usize, context: &mut Context<'_>) -> Poll<()> {
        let account = self.account.clone();
        let start_wait = || async move { account.wait_to_hold(bytes).await }.boxed();
        let mut wait = self.wait.lock();
        ready!(wait.get_or_insert_with(start_wait).poll_unpin(context));
        *wait = None;
        Poll::Ready(())
    }

    fn run_read(&self, read: &mut dyn FnMut()) {
        if self.blocking.require().is_err() {
            return;
        }
        let _permit = self.read_permits.as_ref().map(|pool| block_on(pool.acquire(&self.scope, 1)));
        read();
    }
}

impl fmt::Debug for AccountMeter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccountMeter").field("bytes", &self.account.bytes()).finish_non_exhaustive()
    }
}
