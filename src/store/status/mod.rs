//! How far each follower of the log has got, and why one has stopped.

pub(crate) mod consumers;
pub(crate) mod disk;
pub(crate) mod faults;
pub(crate) mod projections;

use serde::{Deserialize, Serialize};
use streambook_model::{
    BuiltIn, Diagnostic, Error, Follower, LogIndex, Position, Result, StoreId, TenantName, UnixMs,
};

use self::{
    consumers::ConsumerStatus,
    disk::DiskUsage,
    faults::Faults,
    projections::{ProjectionStatus, Survey},
};
use super::StoreInternals;
use crate::{audit::LoggedFork, catalog::Catalog, state::image::Image, store::Store};

/// A store's health at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The store, whose log is the source of everything below.
    pub store_id: StoreId,
    /// The version of the stored format.
    #[serde(default)]
    pub format: u32,
    /// The last durable entry.
    pub head: Position,
    /// How far that entry's commit time is ahead of the clock. It is 0 unless the clock was or is
    /// wrong.
    #[serde(default)]
    pub clock_skew_ms: u64,
    /// Why writes have stopped, if they have: all of them, or only those to the partition logs.
    pub writes_stopped: Option<String>,
    /// Why the partition logs take no appends, if they have stopped or cannot be opened.
    pub data_stopped: Option<String>,
    /// Damage that the partition logs have met, and that has not stopped them.
    pub data_damage: Option<String>,
    /// What a read-only open found wrong with the log.
    pub log_damage: Option<String>,
    /// The forks of history that the log records, oldest first.
    #[serde(default)]
    pub forks: Vec<LoggedFork>,
    /// The fork that the first writer will log, if this is a copy that has had none yet.
    #[serde(default)]
    pub pending_fork: Option<LoggedFork>,
    /// The bytes of each part of the store.
    #[serde(default)]
    pub disk: DiskUsage,
    /// Every projection. Each spans all tenants, and so is for the operator's eyes.
    pub projections: Vec<ProjectionStatus>,
    /// The consumers of every tenant. [`Catalog::consumer_status`] gives a tenant's own.
    pub consumers: Vec<ConsumerStatus>,
}

/// How far a follower is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Lag {
    /// The last entry that it has done.
    pub applied: LogIndex,
    /// The entries from the first that it has yet to do, through the head.
    #[serde(rename = "lag")]
    pub entries: u64,
    /// How long ago the first of them was committed, or 0 if that entry is damaged.
    #[serde(rename = "lag_ms")]
    pub age_ms: u64,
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
        // These are read in this order so that each table has its mark in the snapshot, and none is past the head.
        let derived = engine.state.image()?.derived().clone();
        let mut customs = derived.serving()?;
        customs.retain(|(table, _)| BuiltIn::named(table.name().as_str()).is_none());
        let snapshot = derived.snapshot();
        // A member that has lost its cluster must still tell how it is.
        let own = self.for_diagnostics();
        let mut consumers = own.catalog().consumer_status()?;
        for tenant in own.list_tenants()? {
            consumers.extend(Catalog::new(own.clone(), tenant?.name).consumer_status()?);
        }
        let image = engine.state.image()?;
        let Faults { writes_stopped, data_stopped, log_damage, data_damage } = self.faults()?;
        let is_stopped = engine.state.write_fault().is_some();
        let head = if is_stopped { image.log().head() } else { image.head() };

        let forks = image.view(&TenantName::default(), |view| view.forks())?;
        // A view of the past may stop just before a fork that is logged by now.
        let pending_fork = if self.is_past() { None } else { self.audit().pending_fork()? };
        let survey = Survey { store: self, image: &image, head: head.index, with_digests };
        let built_in = (image.tables.iter())
            .map(|(it, table)| survey.projection(table, &image.rows(it), image.mark_of(it)?));
        let projections = built_in.chain(customs.iter().map(|(table, _)| {
            let rows = snapshot.rows(table);
            survey.projection(table, &rows, rows.mark()?)
        }));
        Ok(Status {
            store_id: self.id(),
            format: image.files.directory.manifest().format,
            head,
            clock_skew_ms: image.committed_at().since(self.now()),
            writes_stopped,
            data_stopped,
            data_damage,
            log_damage,
            forks: forks.into_iter().map(|(index, cause)| LoggedFork { index, cause }).collect(),
            pending_fork,
            disk: DiskUsage::of(&image.files.directory),
            projections: projections.collect::<Result<_>>()?,
            consumers,
        })
    }
}

impl Image {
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
        let age_ms = match self.log().record(first_owed) {
            // Status must still answer, since it is what shows who has stopped there.
            Err(Error::Damaged { .. }) => 0,
            record => self.age_ms(&record?, now)?,
        };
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
