//! Custom projections: an embedder's appliers, each on a thread of its own, off the write path.

pub(crate) mod reader;
mod runner;

use std::{sync::Arc, time::Duration};

use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{Error, Follower, LogIndex, ProjectionName, Result, TenantName, UnixMs};
use streambook_projector::{Projector, Table};
use streambook_sync::wait_until;

use crate::{
    engine::Engine,
    state::{closed, image::Image},
};

/// The custom projections of one open store.
pub(crate) struct CustomProjections(Vec<Arc<Custom>>);

pub(crate) struct Custom {
    name: ProjectionName,
    /// The head when the store opened. A read waits for this much, so it never sees a half-filled list.
    opened_at: LogIndex,
    /// This lock is held while entries are applied, which may take long. Closing empties it.
    projector: Mutex<Option<Projector>>,
    /// Readers take only this lock, which is never held for long.
    health: Mutex<Health>,
    /// Fires whenever `health` changes.
    moved: Event,
}

#[derive(Clone)]
pub(crate) struct Health {
    table: Option<Table>,
    applied: LogIndex,
    /// The last index whose quarantine decisions the rows, and `failure`, take into account.
    quarantines_read_at: LogIndex,
    pub(crate) moved_at: Option<UnixMs>,
    pub(crate) failure: Option<Error>,
    /// Whether a change of its quarantines is making it fill a new generation.
    pub(crate) is_starting_over: bool,
}

/// The entries that a projection is to skip.
pub(crate) fn quarantined(image: &Image, name: &ProjectionName) -> Result<Vec<LogIndex>> {
    image.view(&TenantName::default(), |view| {
        view.quarantined_for(&Follower::Projection(name.clone()))
    })
}

impl CustomProjections {
    pub(crate) fn new(projectors: Vec<Projector>, opened_at: LogIndex) -> Self {
        Self(projectors.into_iter().map(|it| Arc::new(Custom::new(it, opened_at))).collect())
    }

    /// Starts a thread for each projection.
    pub(crate) fn start(&self, engine: &Arc<Engine>) -> Result<()> {
        for custom in &self.0 {
            let custom = Arc::clone(custom);
            engine.spawn("projection", move |engine| custom.run(engine))?;
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Custom>> {
        self.0.iter()
    }

    pub(crate) fn get(&self, name: &ProjectionName) -> Result<&Arc<Custom>> {
        let custom = self.iter().find(|custom| custom.name == *name);
        custom.ok_or_else(|| Error::NoSuchProjection(name.clone()))
    }

    /// Releases the derived database. Every later read fails.
    pub(crate) fn close(&self) {
        for custom in &self.0 {
            *custom.projector.lock() = None;
            custom.health.lock().table = None;
            custom.moved.notify(usize::MAX);
        }
    }
}

impl Custom {
    fn new(projector: Projector, opened_at: LogIndex) -> Self {
        let table = projector.table().clone();
        let applied = projector.mark().cursor.index;
        let name = table.name().clone();
        let health = Health {
            table: Some(table),
            applied,
            quarantines_read_at: LogIndex::ZERO,
            moved_at: None,
            failure: None,
            is_starting_over: false,
        };
        Self {
            name,
            opened_at,
            projector: Mutex::new(Some(projector)),
            health: Mutex::new(health),
            moved: Event::new(),
        }
    }

    pub(crate) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Waits until the entry at `head` is applied, or it is clear that it will not be.
    pub(crate) fn wait_for(&self, head: LogIndex, timeout: Duration) -> Result<()> {
        wait_until(&self.moved, timeout, || self.is_wait_over(head, head)).map(drop)
    }

    /// Returns whether waiting for `required` is over. A failure ends it only once the quarantines logged
    /// through `head` are taken into account, since one of them may get it going again.
    fn is_wait_over(&self, required: LogIndex, head: LogIndex) -> Result<bool> {
        let health = self.health.lock();
        health.table.as_ref().ok_or_else(closed)?;
        Ok(health.applied >= required
            || (health.failure.is_some() && health.quarantines_read_at >= head))
    }

    /// Serves a generation that was rebuilt on request, and returns the one that it replaces.
    pub(crate) fn adopt(&self, engine: &Engine, rebuilt: &mut Projector) -> Result<Table> {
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
        self.report(engine, current, image.head().index, None);
        engine.state.wake_waiters();
        Ok(rebuilt.table().clone())
    }

    fn report(
        &self,
        engine: &Engine,
        projector: &Projector,
        quarantines_read_at: LogIndex,
        failure: Option<Error>,
    ) {
        let applied = projector.mark().cursor.index;
        let mut health = self.health.lock();
        let moved_at = if applied == health.applied {
            health.moved_at
        } else {
            Some(engine.options.clock.now())
        };
        let table = Some(projector.table().clone());
        *health = Health {
            table,
            applied,
            quarantines_read_at,
            moved_at,
            failure,
            is_starting_over: false,
        };
        drop(health);
        self.moved.notify(usize::MAX);
    }
}
