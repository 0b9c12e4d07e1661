//! Reads the tokens in the store's log, and brings a member of a cluster up to date first.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use streambook::{
    Error, Reads, Result, Store, UnixMs,
    internal::{LoggedTokens, StoreInternals, TokenInternals},
};

use crate::{api::freshness::Freshness, dedicated::DedicatedThread};

/// How long a member that has not caught up since its start waits before it tries again.
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) struct TokenLog {
    /// Its reads are local, and even a member that has halted answers them.
    local: Store,
    linearizable: Store,
    has_local_reads: bool,
    /// Until this is set, the cluster may have tokens although this member has seen none.
    has_caught_up: AtomicBool,
    /// The thread reads the tokens again after each change.
    thread: DedicatedThread,
}

impl TokenLog {
    pub(super) fn new(store: &Store) -> Arc<Self> {
        let log = Arc::new(Self {
            local: store.for_diagnostics(),
            linearizable: store.reading(Reads::Linearizable),
            has_local_reads: store.has_local_reads(),
            has_caught_up: AtomicBool::new(!store.is_member() || !store.may_have_logged_tokens()),
            thread: DedicatedThread::start("streambook-logged-tokens"),
        });
        if !log.has_caught_up() {
            // The first request may come only after the majority is lost, to ask about just that.
            let log = Arc::downgrade(&log);
            let thread = thread::Builder::new().name("streambook-catch-up".to_owned());
            if let Err(cause) = thread.spawn(move || catch_up_once(&log)) {
                tracing::error!(%cause, "could not start a thread");
            }
        }
        log
    }

    pub(super) fn is_member(&self) -> bool {
        self.local.is_member()
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.has_caught_up.load(SeqCst)
    }

    /// Returns why the store has stopped taking writes, if it has.
    pub(super) fn writes_stopped(&self) -> Option<String> {
        self.local.faults().ok()?.writes_stopped
    }

    pub(super) fn now(&self) -> UnixMs {
        self.local.now()
    }

    /// Returns whether a route must see every change to a token that was acknowledged before.
    pub(super) fn needs_barrier(&self, freshness: Freshness) -> bool {
        match freshness {
            Freshness::Local => false,
            Freshness::Read => !self.has_local_reads,
            Freshness::Write | Freshness::Stream => true,
        }
    }

    /// Waits until this store has applied every entry that was acknowledged before the call.
    pub(super) async fn pass_barrier(&self) -> Result<()> {
        if let Some(barrier) = self.linearizable.read_barrier_async() {
            barrier.await?;
            self.has_caught_up.store(true, SeqCst);
        }
        Ok(())
    }

    /// Returns the tokens that this store has applied. It blocks no thread of the runtime.
    pub(super) async fn current(&self) -> Result<Arc<LoggedTokens>> {
        if let Some(tokens) = self.local.cached_tokens() {
            return Ok(tokens);
        }
        let store = self.local.clone();
        let read = self.thread.run(move || store.logged_tokens()).await;
        read.unwrap_or_else(|| Err(Error::Closed("the server".into())))
    }
}

/// Passes one barrier, unless the router is dropped first.
fn catch_up_once(log: &Weak<TokenLog>) {
    // The wait holds no handle on the store, which closes when the last one is dropped.
    while let Some(barrier) = log.upgrade().and_then(|it| it.linearizable.read_barrier_async()) {
        if barrier.wait().is_ok() {
            if let Some(log) = log.upgrade() {
                log.has_caught_up.store(true, SeqCst);
            }
            return;
        }
        thread::sleep(RETRY_DELAY);
    }
}
