//! What every handle has in common: it accepts calls until it is closed, and then drains them.

use std::{fmt, sync::Arc};

use event_listener::{Event, EventListener};
use parking_lot::Mutex;
use streambook_model::{Error, LogId, Result};
use streambook_sync::{Latch, timeout};

use crate::{
    Call, Entry, EntryHeader, LogKey, LogState, LogStorage, NewEntry, Offset, ReadRequest,
    limits::HANDLE_CLOSE_TIMEOUT,
    plane::{Hub, Lease},
};

/// Closes itself when dropped, without waiting.
pub(super) struct Handle {
    pub door: Arc<Door>,
    release: Arc<Latch>,
}

/// Admits calls while its handle is open. Holding it keeps nothing open.
pub(super) struct Door {
    what: &'static str,
    hold: Mutex<Option<Arc<Hold>>>,
    closed: Event,
}

/// Shared by a handle, its calls in flight and its cursors. The last of them gives up the lease.
struct Hold {
    owner: Owner,
    /// After `owner`, so that a close completes only when the lease is gone.
    _releases: ReleaseOnDrop,
}

enum Owner {
    Plane(Lease),
    /// A cursor keeps its log's handle open.
    Handle(Access),
}

struct ReleaseOnDrop(Arc<Latch>);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl Handle {
    pub fn new(what: &'static str, lease: Lease) -> Self {
        Self::owned_by(what, Owner::Plane(lease))
    }

    pub fn within(what: &'static str, parent: Access) -> Self {
        Self::owned_by(what, Owner::Handle(parent))
    }

    fn owned_by(what: &'static str, owner: Owner) -> Self {
        let release = Arc::<Latch>::default();
        let hold = Arc::new(Hold { owner, _releases: ReleaseOnDrop(Arc::clone(&release)) });
        Self {
            door: Arc::new(Door { what, hold: Some(hold).into(), closed: Event::new() }),
            release,
        }
    }

    pub fn close(&self) -> Call<()> {
        self.door.shut();
        let released = Arc::clone(&self.release);
        let what = self.door.what;
        let waiting = timeout(HANDLE_CLOSE_TIMEOUT, async move { released.wait().await });
        let timed_out =
            move || Error::TimedOut(format!("the calls and cursors of {what} to finish"));
        Call::new(async move { waiting.await.ok_or_else(timed_out) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.door.shut();
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.door.hold.lock().is_some() { "open" } else { "closed" })
    }
}

impl Door {
    pub fn enter(&self, log: LogId) -> Result<Access> {
        let hold = self.hold.lock().clone().ok_or_else(|| Error::Closed(self.what.into()))?;
        Ok(Access { hold, log })
    }

    /// Starts a call on `log`, which finishes even if nobody polls it.
    pub fn call<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        log: LogId,
        work: impl FnOnce(Access) -> Work,
    ) -> Call<T> {
        match self.enter(log) {
            Ok(access) => access.start(0, work),
            Err(error) => Call::ready(Err(error)),
        }
    }

    pub fn on_close(&self) -> EventListener {
        self.closed.listen()
    }

    fn shut(&self) {
        let hold = self.hold.lock().take();
        drop(hold);
        self.closed.notify(usize::MAX);
    }
}

/// One log, as an accepted call sees it.
#[derive(Clone)]
pub(super) struct Access {
    hold: Arc<Hold>,
    pub log: LogId,
}

impl Access {
    pub fn hub(&self) -> &Arc<Hub> {
        match &self.hold.owner {
            Owner::Plane(lease) => &lease.hub,
            Owner::Handle(parent) => parent.hub(),
        }
    }

    pub fn storage(&self) -> &dyn LogStorage {
        &*self.hub().storage
    }

    pub fn key(&self) -> LogKey {
        self.hub().key(self.log)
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

    /// The storage is called before this returns, which is what keeps appends in order.
    pub fn append(self, entry: NewEntry) -> Call<EntryHeader> {
        self.start(entry.bytes(), |access| async move {
            let (hub, now) = (access.hub(), access.hub().clock.now());
            entry.validate(now)?;
            hub.check_unfenced(access.log)?;
            let outcome = hub.storage.append(access.key(), entry, now).await;
            // Even an append that reports a failure may have landed.
            hub.wake(access.log);
            outcome
        })
    }

    fn start<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        self,
        bytes: usize,
        work: impl FnOnce(Self) -> Work,
    ) -> Call<T> {
        let work = work(self.clone());
        let held = self.clone();
        let call = Call::new(async move {
            let _held = held;
            work.await
        });
        self.hub().driver.start(bytes, call)
    }
}
