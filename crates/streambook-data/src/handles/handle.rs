//! What every handle has in common: it accepts calls until it is closed, and then drains them.

use std::{fmt, sync::Arc};

use event_listener::{Event, EventListener};
use parking_lot::Mutex;
use streambook_model::{Error, LogId, Result};
use streambook_sync::{Latch, timeout};

use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    limits::HANDLE_CLOSE_TIMEOUT,
    plane_state::{HandleGuard, PlaneState},
    storage::{LogKey, LogState, LogStorage, ReadRequest, append_to},
};

/// The part that logs, writers, readers and cursors have in common. Dropping it closes it without
/// waiting.
pub(super) struct Handle {
    pub gate: Arc<Gate>,
    released: Arc<Latch>,
}

/// A gate admits calls while its handle is open. Holding the gate does not keep the handle open.
pub(super) struct Gate {
    what: &'static str,
    keep_alive: Mutex<Option<Arc<KeepAlive>>>,
    closed: Event,
}

/// A handle, its calls in flight and its cursors share this. The handle counts as open until the
/// last of them drops it.
struct KeepAlive {
    owner: Owner,
    /// This field follows `owner`, so that a close completes only once the handle has stopped being
    /// counted.
    _released: SetOnDrop,
}

enum Owner {
    Plane(HandleGuard),
    /// A cursor keeps its log's handle open.
    Handle(LogAccess),
}

struct SetOnDrop(Arc<Latch>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl Handle {
    pub fn new(what: &'static str, guard: HandleGuard) -> Self {
        Self::owned_by(what, Owner::Plane(guard))
    }

    /// Makes a handle that keeps its `parent` open.
    pub fn within(what: &'static str, parent: LogAccess) -> Self {
        Self::owned_by(what, Owner::Handle(parent))
    }

    fn owned_by(what: &'static str, owner: Owner) -> Self {
        let released = Arc::<Latch>::default();
        let keep_alive = Arc::new(KeepAlive { owner, _released: SetOnDrop(Arc::clone(&released)) });
        Self {
            gate: Arc::new(Gate {
                what,
                keep_alive: Some(keep_alive).into(),
                closed: Event::new(),
            }),
            released,
        }
    }

    pub fn close(&self) -> Call<()> {
        self.gate.close();
        let released = Arc::clone(&self.released);
        let what = self.gate.what;
        let waiting = timeout(HANDLE_CLOSE_TIMEOUT, async move { released.wait().await });
        let timed_out =
            move || Error::TimedOut(format!("the calls and cursors of {what} to finish"));
        Call::new(async move { waiting.await.ok_or_else(timed_out) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.gate.close();
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.gate.keep_alive.lock().is_some() { "open" } else { "closed" })
    }
}

impl Gate {
    pub fn enter(&self, log: LogId) -> Result<LogAccess> {
        let keep_alive =
            self.keep_alive.lock().clone().ok_or_else(|| Error::Closed(self.what.into()))?;
        Ok(LogAccess { keep_alive, log })
    }

    /// Starts a call on `log`, which finishes even if nobody polls it.
    pub fn call<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        log: LogId,
        work: impl FnOnce(LogAccess) -> Work,
    ) -> Call<T> {
        match self.enter(log) {
            Ok(access) => access.start(0, work),
            Err(error) => Call::ready(Err(error)),
        }
    }

    pub fn on_close(&self) -> EventListener {
        self.closed.listen()
    }

    fn close(&self) {
        let keep_alive = self.keep_alive.lock().take();
        drop(keep_alive);
        self.closed.notify(usize::MAX);
    }
}

/// Access to one log, for a call that the gate has admitted.
#[derive(Clone)]
pub(super) struct LogAccess {
    keep_alive: Arc<KeepAlive>,
    pub log: LogId,
}

impl LogAccess {
    pub fn plane(&self) -> &Arc<PlaneState> {
        match &self.keep_alive.owner {
            Owner::Plane(guard) => &guard.plane,
            Owner::Handle(parent) => parent.plane(),
        }
    }

    pub fn storage(&self) -> &dyn LogStorage {
        &*self.plane().storage
    }

    pub fn key(&self) -> LogKey {
        self.plane().key(self.log)
    }

    pub fn state(&self) -> Call<LogState> {
        self.storage().state(self.key())
    }

    pub fn read(&self, request: ReadRequest) -> Call<Vec<Entry>> {
        self.storage().read(self.key(), request)
    }

    pub fn header(&self, offset: Offset) -> Call<Option<EntryHeader>> {
        self.storage().header(self.key(), offset)
    }

    pub async fn entry(&self, offset: Offset) -> Result<Option<Entry>> {
        let first = self.read(ReadRequest::one(offset)).await?.pop();
        Ok(first.filter(|entry| entry.header.covers(offset)))
    }

    pub async fn last_visible(&self) -> Result<Option<EntryHeader>> {
        let state = self.state().await?;
        Ok(state.last.filter(|_| state.row_count() > 0))
    }

    /// Starts an append. The storage is called before this returns, which is what keeps appends in
    /// order.
    pub fn append(self, entry: NewEntry, condition: Condition) -> Call<EntryHeader> {
        self.start(entry.bytes(), |access| async move {
            let plane = access.plane();
            let now = plane.clock.now();
            entry.validate(now)?;
            plane.check_unfenced(access.log)?;
            if condition.epoch.is_some() {
                plane.require_epochs()?;
            }
            let outcome = append_to(access.storage(), access.key(), entry, condition, now).await;
            // Even an append that reports a failure may have landed.
            plane.wake(access.log);
            outcome
        })
    }

    /// Starts `work`, which holds about `bytes` of memory, on the driver.
    fn start<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self,
        bytes: usize,
        work: impl FnOnce(Self) -> Work,
    ) -> Call<T> {
        let work = work(self.clone());
        let access = self.clone();
        let call = Call::new(async move {
            // This keeps the handle from being released until the work is done.
            let _access = access;
            work.await
        });
        self.plane().driver.start(bytes, call)
    }
}
