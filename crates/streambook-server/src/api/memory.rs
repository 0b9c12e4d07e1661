//! The memory that requests in hand share.
//!
//! Each request has an [`Account`], and adds an estimate to it before it builds anything large. The
//! account keeps enough of the [`MemoryBudget`] to cover its total.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::Bytes;
use futures_lite::future::block_on;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use streambook::internal::Meter;
use tokio::{runtime::Handle, time::Instant};

use super::{
    Result,
    pool::{Permit, Pool},
};
use crate::{Code, Problem, Scope};

const KIB: usize = 1024;
const BYTES_DEFAULT: usize = 96 * KIB * KIB;
/// What each request may hold outside the budget, so that large ones cannot crowd out small ones.
const FREE_BYTES: usize = 64 * KIB;
/// How long a request waits for memory before it is refused. This absorbs a burst.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(2);

/// The memory for requests in hand: their bodies, parsed forms and answers. 96 MiB by default.
///
/// Half is for reads and half for writes, and one tenant's tokens get at most half of either. One
/// read and one write that are larger than such a share may also run at a time.
///
/// Clones share one budget, so several routers in a process can have a common bound.
#[derive(Clone)]
pub struct MemoryBudget {
    bytes: usize,
    reads: Arc<Half>,
    writes: Arc<Half>,
}

// A panic cannot leave a semaphore half changed, and `Limits` has always had these traits.
impl UnwindSafe for MemoryBudget {}
impl RefUnwindSafe for MemoryBudget {}

#[derive(Debug)]
struct Half {
    kib: Pool,
    oversized: Pool,
}

impl MemoryBudget {
    /// A budget of this size, which is shared with nothing yet.
    pub fn new(bytes: usize) -> Self {
        let kib = (bytes / 2 / KIB).min(u32::MAX as usize);
        let half = || {
            let oversized = Pool::new("very large requests", 1);
            Arc::new(Half { kib: Pool::new("large requests", kib), oversized })
        };
        Self { bytes, reads: half(), writes: half() }
    }

    /// An empty account for a read. It must be called within a runtime.
    pub(crate) fn for_read(&self, scope: &Scope) -> Account {
        Account::of(&self.reads, scope)
    }

    /// The same for a write.
    pub(crate) fn for_write(&self, scope: &Scope) -> Account {
        Account::of(&self.writes, scope)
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

/// The memory of one request, which is given back when the last clone is dropped.
///
/// The default has no limit. It is for a command that runs an operation in its own process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Account(Option<Arc<Limited>>);

#[derive(Debug)]
struct Limited {
    half: Arc<Half>,
    scope: Scope,
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    bytes: usize,
    /// What stays covered even while `bytes` is lower.
    reserved_bytes: usize,
    /// The total that was last refused.
    refused_bytes: Option<usize>,
    kib: Option<Permit>,
    /// Covers any total.
    oversized: Option<Permit>,
}

#[derive(Clone, Copy)]
enum Wait {
    InLine,
    UntilFree,
}

impl Account {
    fn of(half: &Arc<Half>, scope: &Scope) -> Self {
        let (half, scope, runtime) = (Arc::clone(half), scope.clone(), Handle::current());
        Self(Some(Arc::new(Limited { half, scope, runtime, state: Mutex::default() })))
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |account| account.state.lock().bytes)
    }

    pub(crate) fn try_add(&self, bytes: usize) -> Result<()> {
        self.try_change(|held| held.saturating_add(bytes))
    }

    pub(crate) fn try_raise_to(&self, bytes: usize) -> Result<()> {
        self.try_change(|held| held.max(bytes))
    }

    pub(crate) fn remove(&self, bytes: usize) {
        // Only an increase can be refused.
        let _ = self.try_change(|held| held.saturating_sub(bytes));
    }

    /// Waits in line for room until `deadline`.
    pub(crate) async fn add_by(&self, bytes: usize, deadline: Instant) -> Result<()> {
        let added = self.change(|held| held.saturating_add(bytes), Wait::InLine);
        let added = tokio::time::timeout_at(deadline, added).await;
        // A request that has had its wait is not tried again.
        self.0.iter().for_each(|account| account.state.lock().refused_bytes = None);
        added.map_err(|_| self.refusal())
    }

    /// Sets the total of a streamed answer, which waits for room without a deadline. It must have
    /// dropped what it built, since it holds nothing meanwhile.
    pub(crate) async fn wait_to_hold(&self, bytes: usize) {
        self.lower_to(0);
        self.change(|_| bytes, Wait::UntilFree).await;
    }

    /// The same from a thread that the request has to itself.
    pub(crate) fn add_within(&self, bytes: usize, timeout: Duration) -> Result<()> {
        let Some(limited) = self.0.as_ref().filter(|_| self.try_add(bytes).is_err()) else {
            return Ok(());
        };
        // As a task, because a timer panics on another thread once its runtime has shut down.
        let (account, deadline) = (self.clone(), Instant::now() + timeout);
        let added = limited.runtime.spawn(async move { account.add_by(bytes, deadline).await });
        block_on(added).unwrap_or_else(|_| Err(self.refusal()))
    }

    /// After work was refused memory and has dropped what it built, goes back to `bytes` and waits
    /// for the room that the work lacked. False means that it is not worth another try.
    pub(crate) async fn prepare_retry(&self, bytes: usize, deadline: Instant) -> bool {
        let Some(account) = &self.0 else { return false };
        let Some(wanted) = account.state.lock().refused_bytes.take() else { return false };
        self.lower_to(bytes);
        if self.add_by(wanted.saturating_sub(bytes), deadline).await.is_err() {
            return false;
        }
        let mut state = account.state.lock();
        (state.reserved_bytes, state.bytes, state.refused_bytes) = (state.bytes, bytes, None);
        true
    }

    /// Ends the request's work. Only its answer stays in the account, until that has been sent.
    pub(crate) fn hold_until_sent(&self, answer: String) -> Bytes {
        struct Held(String, #[expect(dead_code, reason = "it is held, not read")] Account);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }
        self.lower_to(answer.len());
        Bytes::from_owner(Held(answer, self.clone()))
    }

    /// Lets a reader of the log or of a partition keep this account. A reader that has a thread of
    /// its own takes `turns` to read.
    pub(crate) fn meter(&self, turns: Option<Arc<Pool>>) -> Option<Arc<dyn Meter>> {
        let (account, scope) = (self.clone(), self.0.as_ref()?.scope.clone());
        Some(Arc::new(Reader { account, scope, turns, waiting: Mutex::default() }))
    }

    /// Lowers the total to at most `bytes`, and ends any reservation.
    fn lower_to(&self, bytes: usize) {
        self.0.iter().for_each(|account| account.state.lock().reserved_bytes = 0);
        let _ = self.try_change(|held| held.min(bytes));
    }

    fn try_change(&self, change: impl FnOnce(usize) -> usize) -> Result<()> {
        let Some(account) = &self.0 else { return Ok(()) };
        let mut state = account.state.lock();
        let bytes = change(state.bytes);
        if account.try_cover(&mut state, bytes) {
            state.bytes = bytes;
            return Ok(());
        }
        state.refused_bytes = Some(bytes);
        drop(state);
        Err(self.refusal())
    }

    async fn change(&self, change: impl Fn(usize) -> usize, wait: Wait) {
        while let (Some(account), Err(_)) = (&self.0, self.try_change(&change)) {
            let (kib, held_kib) = {
                let state = account.state.lock();
                (kib_for(change(state.bytes)), state.held_kib())
            };
            let Half { kib: pool, oversized } = &*account.half;
            if kib > pool.share() {
                let permit = oversized.take(&account.scope, 1).await;
                account.state.lock().oversized = Some(permit);
            } else {
                let more = units(kib.saturating_sub(held_kib));
                let permit = match wait {
                    Wait::InLine => pool.take(&account.scope, more).await,
                    Wait::UntilFree => pool.take_when_free(&account.scope, more).await,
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

fn kib_for(bytes: usize) -> usize {
    bytes.saturating_sub(FREE_BYTES).div_ceil(KIB)
}

fn units(kib: usize) -> u32 {
    u32::try_from(kib).unwrap_or(u32::MAX)
}

impl Limited {
    /// Takes or gives back permits so that they cover `bytes`, and tells whether they do.
    fn try_cover(&self, state: &mut State, bytes: usize) -> bool {
        let (kib, held_kib) = (kib_for(bytes.max(state.reserved_bytes)), state.held_kib());
        if kib <= held_kib {
            state.kib.iter_mut().for_each(|permit| permit.shrink_to(kib));
            state.oversized = None;
            return true;
        }
        let is_oversized = kib > self.half.kib.share();
        if !is_oversized
            && let Some(permit) = self.half.kib.try_take(&self.scope, units(kib - held_kib))
        {
            state.add_kib(permit);
            state.oversized = None;
            return true;
        }
        if is_oversized && state.oversized.is_none() {
            state.oversized = self.half.oversized.try_take(&self.scope, 1);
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

/// The account of a streamed answer. It waits for room rather than fail halfway.
struct Reader {
    account: Account,
    scope: Scope,
    turns: Option<Arc<Pool>>,
    waiting: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Meter for Reader {
    fn try_hold(&self, bytes: usize) -> bool {
        self.account.try_change(|_| bytes).is_ok()
    }

    fn poll_hold(&self, bytes: usize, context: &mut Context<'_>) -> Poll<()> {
        let account = self.account.clone();
        let mut waiting = self.waiting.lock();
        let wait = || async move { account.wait_to_hold(bytes).await }.boxed();
        ready!(waiting.get_or_insert_with(wait).poll_unpin(context));
        *waiting = None;
        Poll::Ready(())
    }

    fn run_read(&self, read: &mut dyn FnMut()) {
        let _turn = self.turns.as_ref().map(|turns| block_on(turns.take(&self.scope, 1)));
        read();
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("bytes", &self.account.bytes()).finish_non_exhaustive()
    }
}
