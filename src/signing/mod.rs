//! Signs a store's heads, on request and at an interval, on a thread that no write waits for.

pub(crate) mod prover;

use std::{
    cell::OnceCell,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use streambook_model::{Error, Result};

use self::prover::OwnProver;
use crate::{
    engine::Engine,
    proof::Prover,
    workers::{Workers, note_outcome},
};

/// How long a closing store goes on adding entries to the tree, to sign its last head.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(3);

/// The thread of a store that has a signer.
pub(crate) struct Signing {
    engine: Arc<Engine>,
    workers: Arc<Workers>,
    /// Why the last attempt failed. A success clears it.
    error: Arc<Mutex<Option<Error>>>,
}

impl Signing {
    pub(crate) fn new(engine: &Arc<Engine>) -> Arc<Self> {
        let error = Arc::<Mutex<_>>::default();
        let of_panic = Arc::clone(&error);
        let on_panic = move |_| *of_panic.lock() = Some(Error::io("sign", "a thread panicked"));
        Arc::new(Self { engine: Arc::clone(engine), workers: Workers::new(on_panic).into(), error })
    }

    /// Starts the thread of a writable store.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        if self.engine.options.signer.is_none() {
            if let Ok(Some(kept)) = self.engine.files()?.directory.signed_head() {
                let through = kept.unverified().size;
                tracing::warn!(%through, "the store has signed heads before, but has no signing key now");
            }
            return Ok(());
        }
        let signing = Arc::clone(self);
        self.workers.spawn("signer", move || signing.run())
    }

    /// Ends the thread. A single store first signs its last head, so every write must have finished.
    pub(crate) fn stop(&self) {
        self.workers.request_stop();
        if self.workers.join(self.engine.options.close_wait).is_err() {
            tracing::warn!("the store closes before its last head is signed");
        }
    }

    /// Returns why regular signing is failing, if it is.
    pub(crate) fn error(&self) -> Option<Error> {
        self.error.lock().clone()
    }

    fn run(&self) {
        let stopping_since = OnceCell::new();
        let is_cancelled = || {
            self.workers.is_stopping()
                && stopping_since.get_or_init(Instant::now).elapsed() >= CLOSE_WAIT_MAX
        };
        let prover = OwnProver { engine: &self.engine, is_cancelled: &is_cancelled };
        let mut signed_through = None;
        loop {
            let is_last = self.workers.is_stopping();
            // A member that is stopping may no longer reach the others, and one of them signs next.
            if is_last && self.engine.replication.is_some() {
                return;
            }
            let started = Instant::now();
            // Every member signs, so that whichever leads next has a recent head to go on from.
            let outcome = prover.catch_up().and_then(|size| {
                if signed_through != Some(size) {
                    signed_through = prover.signed_head()?.map(|it| it.unverified().size);
                }
                Ok(())
            });
            // A cluster without a majority reports that itself.
            let outcome = match outcome {
                Err(Error::Unavailable(_)) => Ok(()),
                other => other,
            };
            note_outcome("signing", &mut self.error.lock(), outcome);
            if is_last {
                return;
            }
            self.workers.sleep(self.engine.options.sign_interval.saturating_sub(started.elapsed()));
        }
    }
}
