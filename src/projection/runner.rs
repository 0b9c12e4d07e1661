//! The loop that keeps one custom projection up to date with the log.

use std::{
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use event_listener::Listener;
use streambook_model::{Command, Error, Follower, LogIndex, Result, Severity, TenantName};
use streambook_projector::{Projector, replay};

use super::custom::{CustomProjection, quarantined};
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
/// The pause before a step is retried after a fault of the storage. It doubles while the fault
/// lasts.
const RETRY_AFTER_MIN: Duration = Duration::from_millis(50);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(30);

impl CustomProjection {
    pub(super) fn run(&self, engine: &Arc<Engine>) {
        let mut step_entries = 1;
        let mut retry_after = RETRY_AFTER_MIN;
        loop {
            let changed = engine.state.changed().listen();
            if engine.workers.is_stopping() {
                return;
            }
            let started = Instant::now();
            if !self.step(engine, step_entries) {
                match self.health().failure {
                    // An applier is pure, so a poisoned projection moves only after a quarantine,
                    // which is a new entry too.
                    None | Some(Error::Poisoned { .. }) => {
                        changed.wait();
                        retry_after = RETRY_AFTER_MIN;
                    }
                    Some(_) => {
                        changed.wait_timeout(retry_after);
                        retry_after = (retry_after * 2).min(RETRY_AFTER_MAX);
                    }
                }
                step_entries = 1;
            } else if started.elapsed() < STEP_TIME {
                step_entries = (step_entries * 2).min(STEP_ENTRIES_MAX);
            } else {
                step_entries = (step_entries / 2).max(1);
            }
        }
    }

    /// Applies up to `step_entries` entries, and returns whether there are more to apply. After a
    /// failure it returns false.
    fn step(&self, engine: &Arc<Engine>, step_entries: u64) -> bool {
        let mut guard = self.projector.lock();
        let (Some(projector), Ok(image)) = (guard.as_mut(), engine.state.image()) else {
            return false;
        };
        let head = image.head().index;
        let before = self.health();
        let failure =
            self.advance(engine, &image, projector, step_entries, before.failure.as_ref()).err();
        // Logging a diagnostic wakes this thread for another attempt, so only a new failure is
        // logged.
        let applied = projector.mark().cursor.index;
        if let Some(failure) = &failure {
            let is_repeat = applied == before.applied
                && before.failure.is_some_and(|earlier| earlier.code() == failure.code());
            if !is_repeat {
                self.report_failure(engine, applied.next(), failure);
            }
        }
        failpoint("projection.applied");
        let has_more = failure.is_none() && applied < head;
        self.publish_health(engine, projector, head, failure);
        has_more
    }

    fn advance(
        &self,
        engine: &Engine,
        image: &Image,
        projector: &mut Projector,
        step_entries: u64,
        earlier_failure: Option<&Error>,
    ) -> Result<()> {
        let skips = quarantined(image, &self.name)?;
        let is_unchanged = skips == projector.quarantined;
        projector.quarantined = skips;
        // An applier is pure, so it would only fail again.
        if is_unchanged && let Some(failure @ Error::Poisoned { .. }) = earlier_failure {
            return Err(failure.clone());
        }
        if !projector.mark().honours(&projector.quarantined) {
            self.health.lock().is_rebuilding = true;
            return rebuild(engine, image, projector);
        }
        let cursor = projector.mark().cursor;
        let through =
            image.head().index.min(LogIndex::new(cursor.index.get().saturating_add(step_entries)));
        if through <= cursor.index {
            return Ok(());
        }
        replay(slice::from_mut(projector), image.log().records(cursor, through))
    }

    fn report_failure(&self, engine: &Arc<Engine>, index: LogIndex, failure: &Error) {
        let message = match failure {
            Error::Closed(_) => return,
            Error::Poisoned { cause, .. } => cause.clone(),
            other => other.to_string(),
        };
        tracing::error!(projection = %self.name, %index, "a custom projection has stopped");
        let follower = Follower::Projection(self.name.clone());
        let command =
            Command::RecordDiagnostic { follower, severity: Severity::Error, index, message };
        // If the diagnostic cannot be logged, as in a read-only store, the status still shows it.
        let _ = Mutation::by_store(engine, &TenantName::default(), command, reply::done).run();
    }
}

/// Replays into a new generation, because the quarantines of entries that were already applied have
/// changed. The old generation serves until the new one has reached its cursor or is poisoned.
fn rebuild(engine: &Engine, image: &Image, current: &mut Projector) -> Result<()> {
    let derived = image.derived();
    let log = image.log();
    let mut rebuilt = Projector::start(derived, Arc::clone(current.applier()), log.base())?;
    rebuilt.quarantined.clone_from(&current.quarantined);
    let records = log.records(log.base(), current.mark().cursor.index);
    let records =
        records.map(|record| if engine.workers.is_stopping() { Err(closed()) } else { record });
    let outcome = replay(slice::from_mut(&mut rebuilt), records);
    if matches!(outcome, Ok(()) | Err(Error::Poisoned { .. })) {
        rebuilt.serve()?;
        std::mem::swap(current, &mut rebuilt);
        derived.flush(current.table())?;
    }
    derived.drop_table(rebuilt.table())?;
    outcome
}
