//! How far each follower of the log has got, and why one has stopped.

use serde::Serialize;
use streambook_derive::{Mark, Snapshot, Table};
use streambook_model::{
    Applier, BuiltIn, Consumer, Diagnostic, Digest, Follower, Generation, LogIndex, Position,
    ProjectionName, Result, Severity, StoreId, TenantName, UnixMs, digest,
};

use crate::{Catalog, Start, Store, engine::Published};

/// A store's health at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The store, whose log is the source of everything below.
    pub store_id: StoreId,
    /// The last durable entry.
    pub head: Position,
    /// Why writes have stopped, if they have.
    pub writes_stopped: Option<String>,
    /// What a read-only open found wrong with the log.
    pub log_damage: Option<String>,
    /// Every projection. Each spans all tenants, and so is for the operator's eyes.
    pub projections: Vec<ProjectionStatus>,
    /// The consumers of every tenant. [`Catalog::consumer_status`] gives a tenant's own.
    pub consumers: Vec<ConsumerStatus>,
}

/// How far a follower is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lag {
    /// The last entry that it has done.
    pub applied: LogIndex,
    /// The entries from the first that it has yet to do, through the head.
    #[serde(rename = "lag")]
    pub entries: u64,
    /// How long ago the first of them was committed.
    #[serde(rename = "lag_ms")]
    pub age_ms: u64,
}

/// One projection's health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProjectionStatus {
    /// Its name.
    pub name: ProjectionName,
    /// What it is doing.
    pub state: ProjectionState,
    /// Whether every store has it.
    pub built_in: bool,
    /// The version of the applier that made its rows.
    pub version: u32,
    /// The generation that serves.
    pub generation: Generation,
    /// How far behind it is.
    #[serde(flatten)]
    pub lag: Lag,
    /// When it last moved, as far as this process knows; otherwise when its last entry was committed.
    pub last_applied_at: Option<UnixMs>,
    /// The hash of its rows, if that was asked for.
    pub digest: Option<Digest>,
    /// The quarantined entries that those rows leave out.
    pub skipped: Vec<LogIndex>,
    /// Why it has stopped.
    pub stopped: Option<String>,
}

/// What a projection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ProjectionState {
    /// It has applied the head.
    Current,
    /// It is behind, and working.
    CatchingUp,
    /// It serves while a new generation is being filled.
    Rebuilding,
    /// It cannot get past an entry.
    Stopped,
    /// This program does not have its applier. Its rows are kept as they are.
    Unregistered,
}

/// One consumer's health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The only tenant that may see it.
    pub tenant: TenantName,
    /// What it is doing.
    pub state: ConsumerState,
    /// Its subject, generation, checkpoint and lease.
    #[serde(flatten)]
    pub consumer: Consumer,
    /// How far its durable checkpoint is behind. Entries that it does not follow start no lag.
    #[serde(flatten)]
    pub lag: Lag,
    /// The trouble that it has not got past.
    pub diagnostic: Option<Diagnostic>,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ConsumerState {
    /// An owner holds its lease.
    Running,
    /// Its owner failed on an entry, and is trying again.
    Retrying,
    /// It gave up on an entry.
    Stopped,
    /// Its owner neither renewed nor released the lease, and nobody has taken over.
    OwnerStale,
    /// It has no owner.
    Unowned,
    /// History forked, and it waits to be resumed or rebuilt.
    Held,
}

impl Store {
    /// The health of the log, of each projection and of each consumer.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn status(&self) -> Result<Status> {
        self.gather_status(false)
    }

    /// [`status`](Self::status) with each projection's digest, which takes a read of every row.
    ///
    /// # Errors
    /// As `status`.
    pub fn status_with_digests(&self) -> Result<Status> {
        self.gather_status(true)
    }

    fn gather_status(&self, with_digests: bool) -> Result<Status> {
        let engine = self.engine();
        let published = engine.published()?;
        let mut tables: Vec<Table> =
            published.tables.iter().map(|(_, table)| table.clone()).collect();
        let others = published.derived().serving()?.into_iter().map(|(table, _)| table);
        tables.extend(others.filter(|table| BuiltIn::named(table.name().as_str()).is_none()));
        // Taken after the tables were chosen, so that each has its mark in it.
        let later = published.derived().snapshot();
        let writes_stopped = engine.stopped.get().map(ToString::to_string);
        let head = if writes_stopped.is_some() { published.log().head() } else { published.head() };

        let survey = Survey { store: self, published: &published, head: head.index, with_digests };
        let projections = tables.iter().enumerate().map(|(at, table)| {
            survey.projection(
                table,
                if at < BuiltIn::ALL.len() { &published.snapshot } else { &later },
            )
        });
        let mut consumers = self.catalog().consumer_status()?;
        for tenant in self.list_tenants()? {
            consumers.extend(Catalog::new(self.clone(), tenant?.name).consumer_status()?);
        }
        Ok(Status {
            store_id: self.id(),
            head,
            writes_stopped,
            log_damage: published.log().damage().map(ToString::to_string),
            projections: projections.collect::<Result<_>>()?,
            consumers,
        })
    }
}

struct Survey<'a> {
    store: &'a Store,
    published: &'a Published,
    head: LogIndex,
    with_digests: bool,
}

impl Survey<'_> {
    fn projection(&self, table: &Table, snapshot: &Snapshot) -> Result<ProjectionStatus> {
        let (engine, name, rows) = (self.store.engine(), table.name(), snapshot.rows(table));
        let built_in = BuiltIn::named(name.as_str());
        let custom = engine.custom(name).ok().map(|custom| custom.health());
        let empty =
            || Mark::at_base(built_in.map_or(0, |it| it.version()), self.published.log().base());
        let Mark { version, cursor, committed_at, skipped, .. } =
            rows.mark()?.unwrap_or_else(empty);
        let lag =
            self.published.lag(cursor.index, cursor.index.next(), self.head, self.store.now())?;

        let stopped = match (built_in, &custom) {
            (Some(_), _) => {
                engine.stopped.get().filter(|_| lag.entries > 0).map(ToString::to_string)
            }
            (None, Some(health)) => health.failure.as_ref().map(ToString::to_string),
            (None, None) => {
                let follower = Follower::Projection(name.clone());
                self.published
                    .trouble(&TenantName::default(), &follower, cursor.index)?
                    .map(|it| it.message)
            }
        };
        let state = match () {
            () if built_in.is_none() && custom.is_none() => ProjectionState::Unregistered,
            () if engine.rebuilding.lock().contains(name) => ProjectionState::Rebuilding,
            () if stopped.is_some() => ProjectionState::Stopped,
            () if lag.entries > 0 => ProjectionState::CatchingUp,
            () => ProjectionState::Current,
        };
        let committed_at = (cursor.index > LogIndex::ZERO).then_some(committed_at);
        Ok(ProjectionStatus {
            name: name.clone(),
            state,
            built_in: built_in.is_some(),
            version,
            generation: table.generation(),
            lag,
            last_applied_at: custom.and_then(|health| health.moved_at).or(committed_at),
            digest: self.with_digests.then(|| digest(&rows)).transpose()?,
            skipped,
            stopped,
        })
    }
}

impl Catalog {
    /// The health of this tenant's consumers.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn consumer_status(&self) -> Result<Vec<ConsumerStatus>> {
        self.list_consumers()?.map(|consumer| self.status_of(consumer?)).collect()
    }

    fn status_of(&self, consumer: Consumer) -> Result<ConsumerStatus> {
        let (published, now) = (self.engine().published()?, self.store().now());
        let cursor = consumer.checkpoint.as_ref().map(|checkpoint| checkpoint.cursor.clone());
        let done = |it: &streambook_model::Cursor| {
            it.partial.map_or(it.index(), |_| it.index().previous())
        };
        let applied = cursor.as_ref().map_or(LogIndex::ZERO, done);
        let subject = consumer.subject.clone().unwrap_or_default();
        let first_owed =
            self.watch(subject, cursor.map_or(Start::Beginning, Start::After))?.first_unseen()?;

        let diagnostic =
            published.trouble(self.name(), &Follower::Consumer(consumer.id.clone()), applied)?;
        let is_running = consumer.lease.as_ref().map(|lease| now < lease.expires_at);
        let state = match (is_running, diagnostic.as_ref().map(|it| it.severity)) {
            _ if consumer.held => ConsumerState::Held,
            (Some(true), Some(_)) => ConsumerState::Retrying,
            (Some(true), None) => ConsumerState::Running,
            (_, Some(Severity::Error)) => ConsumerState::Stopped,
            (Some(false), _) => ConsumerState::OwnerStale,
            (None, _) => ConsumerState::Unowned,
        };
        let lag = published.lag(applied, first_owed, published.head().index, now)?;
        Ok(ConsumerStatus { tenant: self.name().clone(), state, consumer, lag, diagnostic })
    }
}

impl Published {
    fn lag(
        &self,
        applied: LogIndex,
        first_owed: LogIndex,
        head: LogIndex,
        now: UnixMs,
    ) -> Result<Lag> {
        if first_owed > head {
            return Ok(Lag { applied, entries: 0, age_ms: 0 });
        }
        let age_ms = now.since(self.log().record(first_owed)?.header()?.committed_at);
        Ok(Lag { applied, entries: head.since(first_owed) + 1, age_ms })
    }

    /// A follower's last diagnostic, unless it has got past that entry or may skip it.
    fn trouble(
        &self,
        tenant: &TenantName,
        follower: &Follower,
        applied: LogIndex,
    ) -> Result<Option<Diagnostic>> {
        self.view(tenant, |view| match view.last_diagnostic(follower)? {
            Some(last) if last.index > applied && !view.is_quarantined(follower, last.index)? => {
                Ok(Some(last))
            }
            _ => Ok(None),
        })
    }
}
