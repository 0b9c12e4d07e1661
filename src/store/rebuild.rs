//! Rebuilds a projection on request, while its old generation goes on serving.

use std::{slice, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Activity, Actor, Applier, BuiltIn, Command, Digest, Error, Generation, LogIndex,
    ProjectionName, Result, TenantName,
    internal::{Task, UpkeepCommand},
};
use streambook_projector::{Projector, Table, digests, replay};

use crate::{
    engine::Engine,
    failpoint::failpoint,
    mutation::{Mutation, reply},
    projection::custom::quarantined,
    state::{closed, image::Files},
    store::Store,
};

/// A rebuild that has not started yet.
#[derive(Debug)]
#[must_use = "a rebuild does nothing until you `run` it"]
pub struct Rebuild {
    store: Store,
    projection: Option<String>,
    actor: Actor,
    reason: Option<String>,
}

/// What a rebuild arrived at, as the log records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rebuilt {
    /// The projection.
    pub projection: ProjectionName,
    /// The version of its applier. Only digests of one version can be compared.
    pub version: u32,
    /// The generation that now serves.
    pub generation: Generation,
    /// The index at which the digest was taken.
    pub through: LogIndex,
    /// The hash of all its rows there.
    pub digest: Digest,
}

impl Store {
    /// Rebuilds projections from the log: all that this program knows, unless one is named.
    ///
    /// ```
    /// use streambook::{BuiltIn, Store};
    ///
    /// let store = Store::temporary()?;
    /// let rebuilt = store.rebuild().only(BuiltIn::Catalog).reason("disk replaced").run()?;
    /// assert_eq!(rebuilt[0].generation.get(), 2);
    /// # Ok::<(), streambook::Error>(())
    /// ```
    pub fn rebuild(&self) -> Rebuild {
        Rebuild {
            store: self.clone(),
            projection: None,
            actor: self.engine().options.actor.clone(),
            reason: None,
        }
    }
}

impl Rebuild {
    /// Rebuilds only this projection: a name, or a [`BuiltIn`].
    pub fn only(self, projection: impl AsRef<str>) -> Self {
        Self { projection: Some(projection.as_ref().to_owned()), ..self }
    }

    /// Sets the actor that the log records for the rebuild.
    pub fn actor(self, actor: Actor) -> Self {
        Self { actor, ..self }
    }

    /// Sets the reason that the log records for the rebuild.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Fills new generations on this thread while reads and writes go on, switches to each
    /// atomically, and logs the result.
    ///
    /// # Errors
    /// `no_such_projection`, `read_only`, a damaged log, or `poisoned` if an applier fails. A
    /// generation that was not switched to is dropped, and the old one keeps serving. A custom
    /// projection that fails does not keep the others from being rebuilt.
    pub fn run(self) -> Result<Vec<Rebuilt>> {
        if self.store.engine().options.is_read_only() {
            return Err(Error::ReadOnly);
        }
        // A dry run finds a reason that is too long, or stopped writes, before any work is done.
        self.mutation(Command::Observe(Vec::new())).dry_run().run()?;

        let (built_in, custom): (Vec<_>, Vec<_>) =
            self.appliers()?.into_iter().partition(|it| BuiltIn::named(it.name()).is_some());
        let mut rebuilt =
            if built_in.is_empty() { Vec::new() } else { self.rebuild_in_one_pass(built_in)? };
        // Every custom projection is rebuilt before the first failure is returned.
        let mut outcomes = Vec::new();
        for applier in custom {
            outcomes.push(self.rebuild_in_one_pass(vec![applier]));
        }
        for outcome in outcomes {
            rebuilt.extend(outcome?);
        }
        Ok(rebuilt)
    }

    fn rebuild_in_one_pass(&self, appliers: Vec<Arc<dyn Applier>>) -> Result<Vec<Rebuilt>> {
        let names: Vec<&str> = appliers.iter().map(|it| it.name()).collect();
        let _span = tracing::debug_span!("rebuild", projections = ?names).entered();
        let mut generations = NewGenerations::start(&self.store, appliers)?;
        failpoint("rebuild.started");
        generations.fill()?;
        failpoint("rebuild.filled");
        let rebuilt = generations.switch()?;
        for Rebuilt { projection, version, generation, through, digest } in rebuilt.clone() {
            let command =
                UpkeepCommand::RecordRebuild { projection, version, generation, through, digest };
            self.mutation(Command::Upkeep(command)).run()?;
        }
        Ok(rebuilt)
    }

    /// Returns a write of `command` with this rebuild's actor and reason.
    fn mutation(&self, command: Command) -> Mutation<()> {
        let tenant = TenantName::default();
        let mutation = Mutation::by_store(self.store.engine(), &tenant, command, reply::done)
            .actor(self.actor.clone());
        match &self.reason {
            Some(reason) => mutation.reason(reason),
            None => mutation,
        }
    }

    fn appliers(&self) -> Result<Vec<Arc<dyn Applier>>> {
        let mut appliers: Vec<_> = self.store.engine().options.plan().appliers().collect();
        if let Some(name) = &self.projection {
            appliers.retain(|applier| applier.name() == name.as_str());
            if appliers.is_empty() {
                return Err(Error::NoSuchProjection(ProjectionName::new(name.as_str())?));
            }
        }
        Ok(appliers)
    }
}

/// Generations that are being filled. Dropping this deletes those that were not switched to.
struct NewGenerations<'a> {
    store: &'a Store,
    names: Vec<ProjectionName>,
    projectors: Vec<Projector>,
    /// This field is dropped last, so that a store that closes meanwhile stays locked while the
    /// generations are open.
    files: Arc<Files>,
}

impl<'a> NewGenerations<'a> {
    fn start(store: &'a Store, appliers: Vec<Arc<dyn Applier>>) -> Result<Self> {
        let names =
            appliers.iter().map(|it| ProjectionName::new(it.name())).collect::<Result<Vec<_>>>()?;
        let image = store.engine().state.image()?;
        let mut rebuilding = store.handle.rebuilding.lock();
        if let Some(name) = names.iter().find(|name| rebuilding.contains(name)) {
            return Err(Error::invalid(format!("the projection {name} is already being rebuilt")));
        }
        rebuilding.extend(names.iter().cloned());
        drop(rebuilding);

        let files = Arc::clone(&image.files);
        let mut generations = Self { store, names, projectors: Vec::new(), files };
        for (applier, name) in appliers.into_iter().zip(&generations.names) {
            // A built-in never skips, and its rebuild must not depend on the rows that it repairs.
            let is_custom = BuiltIn::named(name.as_str()).is_none();
            let skips = if is_custom { quarantined(&image, name)? } else { Vec::new() };
            let mut projector = Projector::start(image.derived(), applier, image.log().base())?;
            projector.quarantined = skips;
            generations.projectors.push(projector);
        }
        Ok(generations)
    }

    /// Replays to the head that the log has now.
    fn fill(&mut self) -> Result<()> {
        let Some(cursor) = self.projectors.first().map(|it| it.mark().cursor) else {
            return Ok(());
        };
        let head = self.store.head()?;
        let records = self.files.log.records(cursor, head.index);
        let Engine { workers, options, .. } = &**self.store.engine();
        let task =
            Task::start(&options.progress, Activity::Rebuild, head.index.since(cursor.index));
        let records = task.count(records);
        replay(
            &mut self.projectors,
            records.map(|it| if workers.is_stopping() { Err(closed()) } else { it }),
        )
    }

    fn switch(mut self) -> Result<Vec<Rebuilt>> {
        let digests = digests(self.projectors.iter().map(|it| it.table().rows()));
        let mut rebuilt = Vec::new();
        for (projector, digest) in self.projectors.iter().zip(digests) {
            rebuilt.push(describe(projector, digest?));
        }
        // The log may have grown while the rows were hashed.
        self.fill()?;
        while let Some(projector) = self.projectors.last_mut() {
            let new = projector.table().clone();
            let old = serve(self.store, projector)?;
            self.projectors.pop();
            failpoint("rebuild.switched");
            new.derived().flush(&new)?;
            failpoint("rebuild.flushed");
            new.derived().drop_table(&old)?;
        }
        Ok(rebuilt)
    }
}

impl Drop for NewGenerations<'_> {
    fn drop(&mut self) {
        for table in self.projectors.iter().map(Projector::table) {
            // If this fails, the table is never read, and the next open deletes it.
            let _ = table.derived().drop_table(table);
        }
        self.store.handle.rebuilding.lock().retain(|name| !self.names.contains(name));
    }
}

fn describe(projector: &Projector, digest: Digest) -> Rebuilt {
    let table = projector.table();
    let mark = projector.mark();
    Rebuilt {
        projection: table.name().clone(),
        version: mark.version,
        generation: table.generation(),
        through: mark.cursor.index,
        digest,
    }
}

/// Switches readers to a new generation, and returns the one that it replaces.
fn serve(store: &Store, projector: &mut Projector) -> Result<Table> {
    let engine = store.engine();
    let name = projector.table().name().clone();
    let Some(built_in) = BuiltIn::named(name.as_str()) else {
        return store.projections().get(&name)?.switch_to(engine, projector);
    };
    // Writers must wait during the switch, so as much as possible is replayed before it.
    let image = engine.state.image()?;
    let rest = image.log().records(projector.mark().cursor, image.head().index);
    replay(slice::from_mut(projector), rest)?;
    let paused = engine.pipeline.pause();
    paused.require_open()?;
    engine.flusher.switch_table(built_in, projector)
}
