//! Keeps the log's history affordable: takes snapshots, uploads entries, snapshots and signed heads to
//! a bucket, and trims `log/`.
//!
//! No write waits for any of this. It has threads of its own, which a closing store leaves behind if
//! they are stuck in a request. So they hold the store's files only while they use them.

mod heads;
mod merge;
mod snapshots;
pub(crate) mod target;
mod trim;
mod upload;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use streambook_model::{Error, Format, LogIndex, Position, Result, internal::require_format};

use self::{
    snapshots::SnapshotKeeper,
    upload::{Round, Uploaded, Uploader},
};
use crate::{
    engine::Engine,
    options::Offload,
    state::closed,
    workers::{Workers, note_outcome},
};

/// How often the store looks whether a snapshot is due.
const SNAPSHOT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a closing store waits for the upload of its last entries.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(5);

/// What [`Store::offload`](crate::Store::offload) did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Offloaded {
    /// The last entry that the bucket has.
    pub through: LogIndex,
    /// How many entries this call uploaded.
    pub entries: u64,
    /// The entries through this one are only in the bucket.
    pub trimmed: LogIndex,
    /// The first uploaded entry that spells out a secret. Whoever reads the bucket can read that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_secret: Option<LogIndex>,
}

pub(crate) struct Offloader {
    engine: Arc<Engine>,
    workers: Arc<Workers>,
    /// This lock is held through a round of uploads.
    uploader: Mutex<Option<Uploader>>,
    /// This lock is held while a snapshot is taken or uploaded.
    keeper: Mutex<SnapshotKeeper>,
    /// What the last round left in the bucket, unless it failed.
    uploaded: Mutex<Option<Uploaded>>,
    errors: Arc<Mutex<Errors>>,
}

/// Why the background threads last failed. A success clears its own.
#[derive(Default)]
struct Errors {
    of_entries: Option<Error>,
    of_snapshots: Option<Error>,
}

impl Offloader {
    pub(crate) fn new(engine: &Arc<Engine>) -> Arc<Self> {
        let errors = Arc::<Mutex<Errors>>::default();
        let of_panic = Arc::clone(&errors);
        let on_panic = move |_| {
            of_panic.lock().of_entries = Some(Error::io("offload", "a thread panicked"));
        };
        Arc::new(Self {
            engine: Arc::clone(engine),
            workers: Arc::new(Workers::new(on_panic)),
            uploader: Mutex::default(),
            keeper: Mutex::default(),
            uploaded: Mutex::default(),
            errors,
        })
    }

    /// Starts the threads of a writable store.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        if let Some(settings) = self.engine.options.offload.clone() {
            let offloader = Arc::clone(self);
            self.workers.spawn("offload", move || offloader.run_uploads(&settings))?;
        } else if let Some(state) = self.engine.state.image()?.log().offload_state() {
            tracing::warn!(url = %state.url, "the store has offloaded before, but does not now");
        }
        if self.takes_snapshots_in_background() || self.engine.options.offload.is_some() {
            let offloader = Arc::clone(self);
            self.workers.spawn("snapshots", move || offloader.run_snapshots())?;
        }
        Ok(())
    }

    /// Ends the threads, after a last upload. Every write must have finished.
    pub(crate) fn stop(&self) {
        self.workers.request_stop();
        if self.workers.join(self.engine.options.close_wait.min(CLOSE_WAIT_MAX)).is_err() {
            tracing::warn!("the store closes before all of its entries are offloaded");
        }
    }

    /// Returns why background offloading is failing, if it is.
    pub(crate) fn error(&self) -> Option<Error> {
        let errors = self.errors.lock();
        errors.of_entries.as_ref().or(errors.of_snapshots.as_ref()).cloned()
    }

    /// Takes a snapshot now, if one is due.
    pub(crate) fn snapshot_if_due(&self) -> Result<()> {
        self.keeper.lock().take_if_due(&self.engine, &self.workers)
    }

    /// Uploads all that the store has now, and trims.
    pub(crate) fn offload_once(&self, settings: &Offload) -> Result<Offloaded> {
        let options = &self.engine.options;
        if options.is_read_only() {
            return Err(Error::ReadOnly);
        }
        if let Some(running) = options.offload.as_ref().filter(|it| it.url != settings.url) {
            return Err(Error::invalid(format!("the store is offloading to {}", running.url)));
        }
        settings.validate()?;
        if settings.keep_local_bytes.is_some() {
            require_format(Format::V2, self.engine.state.format()?)?;
        }
        let head = self.engine.state.image()?.head();
        self.uploader.lock().iter_mut().for_each(Uploader::start_over);
        let mut entries = 0;
        let mut first_secret = None;
        let through = loop {
            let round = self.run_round(settings, head)?;
            entries += round.entries;
            first_secret = first_secret.or(round.first_secret);
            if !round.has_more {
                break round.through;
            }
        };
        self.snapshot_if_due()?;
        self.upload_snapshots()?;
        let trimmed = self.engine.state.image()?.log().trimmed().index;
        Ok(Offloaded { through, entries, trimmed, first_secret })
    }

    fn run_uploads(&self, settings: &Offload) {
        let mut has_warned_of_secret = false;
        loop {
            let is_last = self.workers.is_stopping();
            let started = Instant::now();
            let head = self.engine.state.image().map(|image| image.head());
            let round = head.and_then(|head| self.run_round(settings, head));
            if let Ok(Round { first_secret: Some(index), .. }) = round
                && !has_warned_of_secret
            {
                has_warned_of_secret = true;
                tracing::warn!(%index, "an offloaded entry holds a secret, which is not encrypted");
            }
            let has_more = round.as_ref().is_ok_and(|it| it.has_more);
            note_outcome("offloading", &mut self.errors.lock().of_entries, round.map(drop));
            if is_last {
                return;
            }
            if !has_more {
                self.workers.sleep(settings.interval.saturating_sub(started.elapsed()));
            }
        }
    }

    /// Uploads toward `head`, and then tidies up unless the store is closing.
    fn run_round(&self, settings: &Offload, head: Position) -> Result<Round> {
        let mut slot = self.uploader.lock();
        let round = Uploader::current(&mut slot, &self.engine, &settings.url)
            .and_then(|uploader| uploader.run(&self.engine, &self.workers, settings, head.index));
        let uploaded = slot.as_ref().filter(|_| round.is_ok()).and_then(Uploader::uploaded);
        *self.uploaded.lock() = uploaded;
        round
    }

    fn takes_snapshots_in_background(&self) -> bool {
        let options = &self.engine.options;
        options.snapshot_entries.is_some() && options.upkeep_interval.is_some()
    }

    fn run_snapshots(&self) {
        let mut next_upload = Instant::now();
        while self.workers.sleep(SNAPSHOT_POLL_INTERVAL) {
            if self.takes_snapshots_in_background()
                && let Err(error) = self.snapshot_if_due()
                && error != closed()
            {
                tracing::warn!(%error, "a snapshot could not be taken");
            }
            if let Some(settings) = &self.engine.options.offload
                && Instant::now() >= next_upload
            {
                let outcome = self.upload_snapshots();
                note_outcome("offloading", &mut self.errors.lock().of_snapshots, outcome);
                next_upload = Instant::now() + settings.interval;
            }
        }
    }

    fn upload_snapshots(&self) -> Result<()> {
        let Some(uploaded) = self.uploaded.lock().clone() else { return Ok(()) };
        self.keeper.lock().upload(&self.engine, &self.workers, &uploaded)
    }
}
