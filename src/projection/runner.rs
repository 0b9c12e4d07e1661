//! The loop that keeps one custom projection up with the log.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use event_listener::Listener;
use streambook_model::{Command, Error, Follower, LogIndex, Result, Severity, TenantName};
use streambook_projector::{Projector, replay};

use super::{Custom, quarantined};
use crate::{
    engine::Engine,
    failpoint::failpoint,
    mutation::{Mutation, reply},
    state::{closed, image::Image},
};

/// A step grows while it takes less than this, so that a slow applier still shows its progress,
/// and notices that the store is closing.
const STEP_TIME: Duration = Duration::from_millis(50);
const STEP_ENTRIES_MAX: u64 = 4096;
/// The pause before a fault of the storage is tried again. It doubles while the fault lasts.
const RETRY_AFTER_MIN: Duration = Duration::from_millis(50);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(30);

impl Custom {
    pub(super) fn run(&self, engine: &Arc<Engine>) {
        let mut stride = 1;
        let mut retry_after = RETRY_AFTER_MIN;
        loop {
            let changed = engine.state.changed().listen();
            if engine.workers.is_stopping() {
                return;
            }
            let started = Instant::now();
            if !self.step(engine, stride) {
                match self.health().failure {
                    // An applier is pure, so only a quarantine, which is an entry, can get it past this.
                    None | Some(Error::Poisoned { .. }) => {
                        changed.wait();
                        retry_after = RETRY_AFTER_MIN;
                    }
                    Some(_) => {
                        changed.wait_timeout(retry_after);
                        retry_after = (retry_after * 2).min(RETRY_AFTER_MAX);
                    }
                }
                stride = 1;
            } else if started.elapsed() < STEP_TIME {
                stride = (stride * 2).min(STEP_ENTRIES_MAX);
            } else {
                stride = (stride / 2).max(1);
            }
        }
    }

    /// Applies up to `stride` entries. False means that it has caught up, or has failed.
    fn step(&self, engine: &Arc<Engine>, stride: u64) -> bool {
        let mut guard = self.projector.lock();
        let (Some(projector), Ok(image)) = (guard.as_mut(), engine.state.image()) else {
            return false;
        };
        let head = image.head().index;
        let before = self.health();
        let failure =
            self.advance(engine, &image, projector, stride, before.failure.as_ref()).err();
        // Logging a diagnostic wakes this thread for another attempt, so only a new failure is logged.
        let applied = projector.mark().cursor.index;
        let known = before.failure.filter(|_| applied == before.applied).map(|it| it.code());
        if let Some(failure) = failure.as_ref().filter(|it| Some(it.code()) != known) {
            self.diagnose(engine, applied.next(), failure);
        }
        failpoint("projection.applied");
        let has_more = failure.is_none() && applied < head;
        self.report(engine, projector, head, failure);
        has_more
    }

    fn advance(
        &self,
        engine: &Engine,
        image: &Image,
        projector: &mut Projector,
        stride: u64,
        earlier_failure: Option<&Error>,
    ) -> Result<()> {
        let skips = quarantined(image, &self.name)?;
        let is_unchanged = skips == projector.quarantined;
        projector.quarantined = skips;
        // An applier is pure, so it would only fail again.
        if let Some(failure @ Error::Poisoned { .. }) = earlier_failure.filter(|_| is_unchanged) {
            return Err(failure.clone());
        }
        if !projector.mark().honours(&projector.quarantined) {
            self.health.lock().is_starting_over = true;
            return start_over(engine, image, projector);
        }
        let cursor = projector.mark().cursor;
        let through =
            image.head().index.min(LogIndex::new(cursor.index.get().saturating_add(stride)));
        if through <= cursor.index {
            return Ok(());
        }
        replay(slice::from_mut(projector), image.log().records(cursor, through))
    }

    fn diagnose(&self, engine: &Arc<Engine>, index: LogIndex, failure: &Error) {
        let message = match failure {
            Error::Closed(_) => return,
            Error::Poisoned { cause, .. } => cause.clone(),
            other => other.to_string(),
        };
        tracing::error!(projection = %self.name, %index, "a custom projection has stopped");
        let follower = Follower::Projection(self.name.clone());
        let command =
            Command::RecordDiagnostic { follower, severity: Severity::Error, index, message };
        // Where it cannot be logged, as in a read-only store, the status still has it.
        let _ = Mutation::by_store(engine, &TenantName::default(), command, reply::done).run();
    }
}

/// The quarantined set is an input of the replay, so when it changes for the past, the rows are
/// wrong. The old generation serves until the new one has got as far, or as far as it can.
fn start_over(engine: &Engine, image: &Image, current: &mut Projector) -> Result<()> {
    let derived = image.derived();
    let log = image.log();
    let mut fresh = Projector::start(derived, Arc::clone(current.applier()), log.base())?;
    fresh.quarantined.clone_from(&current.quarantined);
    let records = log.records(log.base(), current.mark().cursor.index);
    let records =
        records.map(|record| if engine.workers.is_stopping() { Err(closed()) } else { record });
    let outcome = replay(slice::from_mut(&mut fresh), records);
    if matches!(outcome, Ok(()) | Err(Error::Poisoned { .. })) {
        fresh.serve()?;
        std::mem::swap(current, &mut fresh);
        derived.flush(current.table())?;
    }
    derived.drop_table(fresh.table())?;
    outcome
}
