//! Rebuilding a projection on request, while its old generation goes on serving.

use std::{slice, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Actor, Applier, BuiltIn, Command, Digest, Error, Generation, LogIndex, ProjectionName, Result,
    TenantName, internal::UpkeepCommand,
};
use streambook_projector::{Projector, Table, digests, replay};

use crate::{
    Mutation, Store,
    engine::{Engine, Files, closed, reached},
    mutation::reply,
    projection::quarantined,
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

    /// Records who asks.
    pub fn actor(self, actor: Actor) -> Self {
        Self { actor, ..self }
    }

    /// Records why.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Fills new generations on this thread while reads and writes go on, switches to each
    /// atomically, and logs the result.
    ///
    /// # Errors
    /// `no_such_projection`, `read_only`, a damaged log, or `poisoned` if an applier fails. A
    /// generation that was not switched to is dropped, and the old one serves on. A custom
    /// projection that fails does not keep the others from being rebuilt.
    pub fn run(self) -> Result<Vec<Rebuilt>> {
        if self.store.engine().is_read_only() {
            return Err(Error::ReadOnly);
        }
        // Finds a reason that is too long, or writes that have stopped, before the work is done.
        self.record(Command::Observe(Vec::new())).dry_run().run()?;

        let (built_in, custom): (Vec<_>, Vec<_>) =
            self.appliers()?.into_iter().partition(|it| BuiltIn::named(it.name()).is_some());
        let mut rebuilt = if built_in.is_empty() { Vec::new() } else { self.together(built_in)? };
        let outcomes: Vec<_> = custom.into_iter().map(|it| self.together(vec![it])).collect();
        for outcome in outcomes {
            rebuilt.extend(outcome?);
        }
        Ok(rebuilt)
    }

    /// Rebuilds these with one pass over the log.
    fn together(&self, appliers: Vec<Arc<dyn Applier>>) -> Result<Vec<Rebuilt>> {
        let mut site = Site::claim(self.store.engine(), appliers)?;
        reached("rebuild.started");
        site.fill()?;
        reached("rebuild.filled");
        let rebuilt = site.switch()?;
        for Rebuilt { projection, version, generation, through, digest } in rebuilt.clone() {
            let command =
                UpkeepCommand::RecordRebuild { projection, version, generation, through, digest };
            self.record(Command::Upkeep(command)).run()?;
        }
        Ok(rebuilt)
    }

    fn record(&self, command: Command) -> Mutation<()> {
        let record = self.store.engine().mutate(&TenantName::default(), command, reply::done);
        self.reason.iter().fold(record.actor(self.actor.clone()), Mutation::reason)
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

/// New generations under construction. Dropping this drops those that never came to serve.
struct Site<'a> {
    engine: &'a Engine,
    names: Vec<ProjectionName>,
    projectors: Vec<Projector>,
    /// Last, so that a store that closes meanwhile stays locked while the generations are open.
    files: Arc<Files>,
}

impl<'a> Site<'a> {
    fn claim(engine: &'a Engine, appliers: Vec<Arc<dyn Applier>>) -> Result<Self> {
        let names =
            appliers.iter().map(|it| ProjectionName::new(it.name())).collect::<Result<Vec<_>>>()?;
        let published = engine.published()?;
        let mut rebuilding = engine.rebuilding.lock();
        if let Some(name) = names.iter().find(|name| rebuilding.contains(name)) {
            return Err(Error::invalid(format!("the projection {name} is already being rebuilt")));
        }
        rebuilding.extend(names.iter().cloned());
        drop(rebuilding);

        let files = Arc::clone(&published.files);
        let mut site = Self { engine, names, projectors: Vec::new(), files };
        for (applier, name) in appliers.into_iter().zip(&site.names) {
            // A built-in never skips, and its rebuild must not depend on the rows that it mends.
            let is_custom = BuiltIn::named(name.as_str()).is_none();
            let skips = if is_custom { quarantined(&published, name)? } else { Vec::new() };
            let mut projector =
                Projector::start(published.derived(), applier, published.log().base())?;
            projector.quarantined = skips;
            site.projectors.push(projector);
        }
        Ok(site)
    }

    /// Replays to the head that the log has now.
    fn fill(&mut self) -> Result<()> {
        let Some(cursor) = self.projectors.first().map(|it| it.mark().cursor) else {
            return Ok(());
        };
        let head = self.engine.published()?.head();
        let records = self.files.log.records(cursor, head.index);
        let workers = &self.engine.workers;
        replay(
            &mut self.projectors,
            records.map(|it| if workers.is_stopping() { Err(closed()) } else { it }),
        )
    }

    fn switch(mut self) -> Result<Vec<Rebuilt>> {
        let digests = digests(self.projectors.iter().map(|it| it.table().rows()));
        let rebuilt =
            self.projectors.iter().zip(digests).map(|(it, digest)| Ok(describe(it, digest?)));
        let rebuilt = rebuilt.collect::<Result<Vec<_>>>()?;
        self.fill()?;
        while let Some(projector) = self.projectors.last_mut() {
            let (new, old) = (projector.table().clone(), serve(self.engine, projector)?);
            self.projectors.pop();
            reached("rebuild.switched");
            new.derived().flush(&new)?;
            reached("rebuild.flushed");
            new.derived().drop_table(&old)?;
        }
        Ok(rebuilt)
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        for table in self.projectors.iter().map(Projector::table) {
            // One that stays is never read, and goes on the next open.
            let _ = table.derived().drop_table(table);
        }
        self.engine.rebuilding.lock().retain(|name| !self.names.contains(name));
    }
}

fn describe(projector: &Projector, digest: Digest) -> Rebuilt {
    let (table, mark) = (projector.table(), projector.mark());
    let (projection, generation) = (table.name().clone(), table.generation());
    Rebuilt { projection, version: mark.version, generation, through: mark.cursor.index, digest }
}

/// Switches readers to a new generation, and gives the one that they leave.
fn serve(engine: &Engine, projector: &mut Projector) -> Result<Table> {
    let name = projector.table().name().clone();
    let Some(built_in) = BuiltIn::named(name.as_str()) else {
        return engine.custom(&name)?.adopt(engine, projector);
    };
    // Writers wait for the last stretch, so come as close to the head as possible without them.
    let published = engine.published()?;
    let rest = published.log().records(projector.mark().cursor, published.head().index);
    replay(slice::from_mut(projector), rest)?;
    Ok(engine.switch(built_in, projector)?.tables[built_in].clone())
}
