//! Custom projections: an embedder's appliers, each on a thread of its own, off the write path.

mod reader;
mod runner;

use std::{sync::Arc, time::Duration};

use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{Error, Follower, LogIndex, ProjectionName, Result, TenantName, UnixMs};
use streambook_projector::{Projector, Table};

pub use self::reader::Projection;
use crate::engine::{Engine, Published, closed, wait_until};

pub(crate) struct Custom {
    name: ProjectionName,
    /// The head when the store opened. A read waits for this much, so it never sees a half-filled list.
    opened_at: LogIndex,
    /// Held while entries are applied, which may take long. `None` once the store is closed.
    projector: Mutex<Option<Projector>>,
    /// What readers need, under a lock that is never held for long.
    health: Mutex<Health>,
    moved: Event,
}

#[derive(Clone)]
pub(crate) struct Health {
    table: Option<Table>,
    applied: LogIndex,
    /// The last index whose quarantine decisions the rows, and `failure`, take into account.
    heeded: LogIndex,
    pub(crate) moved_at: Option<UnixMs>,
    pub(crate) failure: Option<Error>,
    /// Whether a change of its quarantines is making it fill a new generation.
    pub(crate) is_starting_over: bool,
}

pub(crate) fn start(engine: &Arc<Engine>) -> Result<()> {
    (0..engine.customs.len())
        .try_for_each(|at| engine.spawn("projection", move |it| it.customs[at].run(it)))
}

/// The entries that a projection is to skip.
pub(crate) fn quarantined(published: &Published, name: &ProjectionName) -> Result<Vec<LogIndex>> {
    published.view(&TenantName::default(), |view| {
        view.quarantined_for(&Follower::Projection(name.clone()))
    })
}

impl Engine {
    pub(crate) fn custom(&self, name: &ProjectionName) -> Result<&Custom> {
        let custom = self.customs.iter().find(|custom| custom.name == *name);
        custom.ok_or_else(|| Error::NoSuchProjection(name.clone()))
    }
}

impl Custom {
    pub(crate) fn new(projector: Projector, opened_at: LogIndex) -> Self {
        let (table, applied) = (projector.table().clone(), projector.mark().cursor.index);
        let name = table.name().clone();
        let health = Health {
            table: Some(table),
            applied,
            heeded: LogIndex::ZERO,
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
        wait_until(&self.moved, timeout, || self.is_settled(head, head)).map(drop)
    }

    /// Whether waiting for `required` is over. A failure ends it only once the quarantines logged
    /// through `head` are taken into account, since one of them may get it going again.
    fn is_settled(&self, required: LogIndex, head: LogIndex) -> Result<bool> {
        let health = self.health.lock();
        health.table.as_ref().ok_or_else(closed)?;
        Ok(health.applied >= required || (health.failure.is_some() && health.heeded >= head))
    }

    /// Serves a generation that was rebuilt on request, and gives the one that it replaces.
    pub(crate) fn adopt(&self, engine: &Engine, rebuilt: &mut Projector) -> Result<Table> {
        let mut guard = self.projector.lock();
        let current = guard.as_mut().ok_or_else(closed)?;
        let published = engine.published()?;
        rebuilt.quarantined = quarantined(&published, &self.name)?;
        if !rebuilt.mark().honours(&rebuilt.quarantined)
            || rebuilt.table().generation() < current.table().generation()
        {
            return Err(Error::invalid(format!(
                "the quarantines of the projection {} changed during its rebuild; run it again",
                self.name
            )));
        }
        // Readers must not see it go back.
        let rest = published.log().records(rebuilt.mark().cursor, current.mark().cursor.index);
        streambook_projector::replay(std::slice::from_mut(rebuilt), rest)?;
        rebuilt.serve()?;
        std::mem::swap(current, rebuilt);
        self.report(engine, current, published.head().index, None);
        engine.changed.notify(usize::MAX);
        Ok(rebuilt.table().clone())
    }

    /// Lets go of the derived database.
    pub(crate) fn release(&self) {
        self.projector.lock().take();
        self.health.lock().table = None;
        self.moved.notify(usize::MAX);
    }

    fn report(
        &self,
        engine: &Engine,
        projector: &Projector,
        heeded: LogIndex,
        failure: Option<Error>,
    ) {
        let (applied, mut health) = (projector.mark().cursor.index, self.health.lock());
        let moved_at = if applied == health.applied {
            health.moved_at
        } else {
            Some(engine.options.clock.now())
        };
        let table = Some(projector.table().clone());
        *health = Health { table, applied, heeded, moved_at, failure, is_starting_over: false };
        drop(health);
        self.moved.notify(usize::MAX);
    }
}
