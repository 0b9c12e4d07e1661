//! The state of one custom projection, which its thread and its readers share.

use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{Error, Follower, LogIndex, ProjectionName, Result, TenantName, UnixMs};
use streambook_projector::{Projector, Table};
use streambook_sync::wait_until;

use crate::{
    engine::Engine,
    state::{closed, image::Image},
};

pub(crate) struct CustomProjection {
    pub(super) name: ProjectionName,
    /// The head when the store opened. A read waits for this index by default, so that it never
    /// sees a projection that is still being filled.
    pub(super) opened_at: LogIndex,
    /// This lock is held while entries are applied, which may take long. Closing empties it.
    pub(super) projector: Mutex<Option<Projector>>,
    /// Readers take only this lock, which is never held for long.
    pub(super) health: Mutex<Health>,
    /// This event fires whenever `health` changes.
    pub(super) health_changed: Event,
}

/// The progress of a projection, as its thread last published it.
#[derive(Clone)]
pub(crate) struct Health {
    /// The generation that serves, or `None` once the store is closed.
    pub(super) table: Option<Table>,
    pub(super) applied: LogIndex,
    /// The last index whose quarantine decisions the rows, and `failure`, take into account.
    quarantines_read_at: LogIndex,
    pub(crate) last_applied_at: Option<UnixMs>,
    pub(crate) failure: Option<Error>,
    /// Whether a new generation is being filled because the quarantines have changed.
    pub(crate) is_rebuilding: bool,
}

/// Returns the entries that a projection must skip.
pub(crate) fn quarantined(image: &Image, name: &ProjectionName) -> Result<Vec<LogIndex>> {
    image.view(&TenantName::default(), |view| {
        view.quarantined_for(&Follower::Projection(name.clone()))
    })
}

impl CustomProjection {
    pub(super) fn new(projector: Projector, opened_at: LogIndex) -> Self {
        let table = projector.table().clone();
        let applied = projector.mark().cursor.index;
        let name = table.name().clone();
        let health = Health {
            table: Some(table),
            applied,
            quarantines_read_at: LogIndex::ZERO,
            last_applied_at: None,
            failure: None,
            is_rebuilding: false,
        };
        Self {
            name,
            opened_at,
            projector: Mutex::new(Some(projector)),
            health: Mutex::new(health),
            health_changed: Event::new(),
        }
    }

    /// Releases the derived database, and wakes the readers so that they fail.
    pub(super) fn close(&self) {
        *self.projector.lock() = None;
        self.health.lock().table = None;
        self.health_changed.notify(usize::MAX);
    }

    pub(crate) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Waits until the entry at `head` is applied, or it is clear that it will not be.
    pub(crate) fn wait_for(&self, head: LogIndex, timeout: Duration) -> Result<()> {
        wait_until(&self.health_changed, timeout, || self.is_wait_over(head, head)).map(drop)
    }

    /// Returns whether a wait for `required` is over. A failure ends the wait only once the
    /// quarantines through `head` have been read, since one of them may unblock the projection.
    pub(super) fn is_wait_over(&self, required: LogIndex, head: LogIndex) -> Result<bool> {
        let health = self.health.lock();
        if health.table.is_none() {
            return Err(closed());
        }
        Ok(health.applied >= required
            || (health.failure.is_some() && health.quarantines_read_at >= head))
    }

    /// Serves a generation that was rebuilt on request, and returns the one that it replaces.
    pub(crate) fn switch_to(&self, engine: &Engine, rebuilt: &mut Projector) -> Result<Table> {
        let mut guard = self.projector.lock();
        let current = guard.as_mut().ok_or_else(closed)?;
        let image = engine.state.image()?;
        rebuilt.quarantined = quarantined(&image, &self.name)?;
        if !rebuilt.mark().honours(&rebuilt.quarantined)
            || rebuilt.table().generation() < current.table().generation()
        {
            return Err(Error::invalid(format!(
                "the quarantines of the projection {} changed during its rebuild; run it again",
                self.name
            )));
        }
        // Readers must not see the projection go back to an earlier index.
        let rest = image.log().records(rebuilt.mark().cursor, current.mark().cursor.index);
        streambook_projector::replay(std::slice::from_mut(rebuilt), rest)?;
        rebuilt.serve()?;
        std::mem::swap(current, rebuilt);
        self.publish_health(engine, current, image.head().index, None);
        engine.state.wake_waiters();
        Ok(rebuilt.table().clone())
    }

    pub(super) fn publish_health(
        &self,
        engine: &Engine,
        projector: &Projector,
        quarantines_read_at: LogIndex,
        failure: Option<Error>,
    ) {
        let applied = projector.mark().cursor.index;
        let mut health = self.health.lock();
        let last_applied_at = if applied == health.applied {
            health.last_applied_at
        } else {
            Some(engine.options.clock.now())
        };
        let table = Some(projector.table().clone());
        *health = Health {
            table,
            applied,
            quarantines_read_at,
            last_applied_at,
            failure,
            is_rebuilding: false,
        };
        drop(health);
        self.health_changed.notify(usize::MAX);
    }
}
