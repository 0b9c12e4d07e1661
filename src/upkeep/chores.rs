//! The thread on which lifecycle work waits for the storage, many streams at once, so that slow
//! storage stalls neither the sequencer nor another stream.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use event_listener::Event;
use futures_channel::mpsc;
use futures_lite::{FutureExt, future};
use futures_util::StreamExt;
use parking_lot::Mutex;
use streambook_model::{Actor, Entry, LogIndex, Result, StreamIdentifier, TenantName};

use crate::engine::{Engine, closed, wait_until};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
type Stream = (TenantName, StreamIdentifier);

#[derive(Default)]
pub(crate) struct Chores {
    tasks: Mutex<Option<mpsc::UnboundedSender<Task>>>,
    /// How many tasks are at work on each stream. Recovery leaves these streams alone.
    claims: Mutex<HashMap<Stream, usize>>,
    stirred: Arc<Stirred>,
    /// Kept because one large entry may have asked for work on thousands of streams.
    last_requester: Mutex<Option<Requester>>,
}

/// Who asked for the entry at `index`, and why.
#[derive(Clone)]
pub(super) struct Requester {
    index: LogIndex,
    pub(super) actor: Actor,
    pub(super) reason: Option<String>,
}

impl Engine {
    pub(super) fn requester_of(&self, index: LogIndex) -> Result<Requester> {
        let mut last = self.chores.last_requester.lock();
        if let Some(known) = last.as_ref().filter(|it| it.index == index) {
            return Ok(known.clone());
        }
        let Entry { actor, reason, .. } = self.published()?.log().record(index)?.entry()?;
        Ok(last.insert(Requester { index, actor, reason }).clone())
    }
}

/// Fires when the last claim is given up, when the thread is to stop, and as a waker.
#[derive(Default)]
struct Stirred(Event);

impl Wake for Stirred {
    fn wake(self: Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}

/// Says that someone is at work on a stream, until it is dropped.
pub(super) struct Claim {
    pub(super) engine: Arc<Engine>,
    stream: Stream,
}

pub(super) fn start(engine: &Arc<Engine>) -> Result<()> {
    let (sender, tasks) = mpsc::unbounded::<Task>();
    *engine.chores.tasks.lock() = Some(sender);
    engine.spawn("chores", |engine| {
        // A storage that panics fails one task, whose caller is told, and not the thread.
        let work = tasks.for_each_concurrent(None, |task| async {
            drop(AssertUnwindSafe(task).catch_unwind().await)
        });
        let stop = async {
            loop {
                let stirred = engine.chores.stirred.0.listen();
                if engine.chores.tasks.lock().is_none() {
                    break;
                }
                stirred.await;
            }
        };
        future::block_on(work.or(stop));
    })
}

impl Chores {
    /// Runs `task`, or drops it if the store is closing.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let sender = self.tasks.lock().clone();
        drop(sender.map(|sender| sender.unbounded_send(Box::pin(task))));
    }

    /// Waits for the storage on the caller's own thread, but only for `patience`, and not once the
    /// store is closing.
    pub(super) fn wait<T>(
        &self,
        patience: Duration,
        mut call: impl Future<Output = T> + Unpin,
    ) -> Result<Option<T>> {
        let (waker, mut answer) = (Waker::from(Arc::clone(&self.stirred)), None);
        wait_until(&self.stirred.0, patience, || {
            self.tasks.lock().as_ref().ok_or_else(closed)?;
            if let Poll::Ready(ready) = call.poll(&mut Context::from_waker(&waker)) {
                answer = Some(ready);
            }
            Ok(answer.is_some())
        })?;
        Ok(answer)
    }

    /// How many streams are being worked on.
    pub(super) fn load(&self) -> usize {
        self.claims.lock().len()
    }

    /// Gives the running tasks time to finish, and then stops the thread.
    pub(crate) fn drain(&self, timeout: Duration) {
        let _ = wait_until(&self.stirred.0, timeout, || Ok(self.load() == 0));
        self.tasks.lock().take();
        self.stirred.0.notify(usize::MAX);
    }
}

impl Claim {
    pub(super) fn new(engine: &Arc<Engine>, tenant: &TenantName, id: &StreamIdentifier) -> Self {
        let stream = (tenant.clone(), id.clone());
        *engine.chores.claims.lock().entry(stream.clone()).or_default() += 1;
        Self { engine: Arc::clone(engine), stream }
    }

    pub(super) fn is_sole(&self) -> bool {
        self.engine.chores.claims.lock().get(&self.stream) == Some(&1)
    }

    pub(super) fn tenant(&self) -> &TenantName {
        &self.stream.0
    }

    pub(super) fn id(&self) -> &StreamIdentifier {
        &self.stream.1
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let chores = &self.engine.chores;
        let mut claims = chores.claims.lock();
        match claims.get_mut(&self.stream) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(claims.remove(&self.stream)),
        }
        if claims.is_empty() {
            chores.stirred.0.notify(usize::MAX);
        }
    }
}
