//! Reports a store's health: how far each follower of the log is behind, and why any has stopped.

mod backlog;
pub(crate) mod consumers;
pub(crate) mod disk;
pub(crate) mod faults;
pub(crate) mod lag;
pub(crate) mod offload;
pub(crate) mod projections;
pub(crate) mod signing;

use serde::{Deserialize, Serialize};
use streambook_model::{BuiltIn, Format, Position, Result, StoreId, TenantName};

use self::{
    consumers::ConsumerStatus,
    disk::DiskUsage,
    faults::Faults,
    offload::OffloadStatus,
    projections::{ProjectionStatus, ProjectionStatusReader},
    signing::SigningStatus,
};
use super::StoreInternals;
use crate::{audit::LoggedFork, catalog::Catalog, store::Store};

/// A store's health at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The store, whose log is the source of everything below.
    pub store_id: StoreId,
    /// The version of the stored format.
    #[serde(default)]
    pub format: Format,
    /// Whether a write that would log a new secret is refused, instead of warned about.
    #[serde(default)]
    pub refuses_inline_secrets: bool,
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
    /// Why the storage of the partition logs is out of reach for now. In a cluster, only the leader may
    /// know that.
    pub data_outage: Option<String>,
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
    /// How far offloading has got, if the store offloads or ever has.
    #[serde(default)]
    pub offload: Option<OffloadStatus>,
    /// How far signing has got, if the store has a signer or a signed head.
    #[serde(default)]
    pub signing: Option<SigningStatus>,
    /// Every projection. Each spans all tenants, and so is for the operator's eyes.
    pub projections: Vec<ProjectionStatus>,
    /// The consumers of every tenant. [`Catalog::consumer_status`] gives a tenant's own.
    pub consumers: Vec<ConsumerStatus>,
}

impl Store {
    /// Returns the health of the log, of each projection and of each consumer.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn status(&self) -> Result<Status> {
        self.gather_status(false)
    }

    /// Returns [`status`](Self::status) with each projection's digest, which costs a read of every
    /// row.
    ///
    /// # Errors
    /// As `status`.
    pub fn status_with_digests(&self) -> Result<Status> {
        self.with_history()?.gather_status(true)
    }

    fn gather_status(&self, with_digests: bool) -> Result<Status> {
        let engine = self.engine();
        // The tables are listed first, then the snapshot is taken, and the head is read last. So
        // each table has its mark in the snapshot, and no mark is past the head.
        let derived = engine.state.image()?.derived().clone();
        let mut customs = derived.serving()?;
        customs.retain(|(table, _)| BuiltIn::named(table.name().as_str()).is_none());
        let snapshot = derived.snapshot();
        // A member that has lost its cluster must still report its status, so these reads are
        // local.
        let local = self.for_diagnostics();
        let mut consumers = local.catalog().consumer_status()?;
        for tenant in local.list_tenants()? {
            consumers.extend(Catalog::new(local.clone(), tenant?.name).consumer_status()?);
        }
        let image = engine.state.image()?;
        let Faults { writes_stopped, data_stopped, log_damage, data_damage, data_outage } =
            self.faults()?;
        let is_stopped = engine.state.write_fault().is_some();
        let head = if is_stopped { image.log().head() } else { image.head() };

        let forks = image.view(&TenantName::default(), |view| view.forks())?;
        // A view of the past may stop just before a fork that is logged by now.
        let pending_fork = if self.is_past() { None } else { self.audit().pending_fork()? };
        let reader =
            ProjectionStatusReader { store: self, image: &image, head: head.index, with_digests };
        let mut projections = Vec::new();
        for (built_in, table) in image.tables.iter() {
            projections.push(reader.status(
                table,
                &image.rows(built_in),
                image.mark_of(built_in)?,
            )?);
        }
        for (table, _) in &customs {
            let rows = snapshot.rows(table);
            projections.push(reader.status(table, &rows, rows.mark()?)?);
        }
        Ok(Status {
            store_id: self.id(),
            format: self.format()?,
            refuses_inline_secrets: image
                .view(&TenantName::default(), |it| it.refuses_inline_secrets())?,
            head,
            clock_skew_ms: image.committed_at().since(self.now()),
            writes_stopped,
            data_stopped,
            data_damage,
            data_outage,
            log_damage,
            forks: forks.into_iter().map(|(index, cause)| LoggedFork { index, cause }).collect(),
            pending_fork,
            disk: DiskUsage::of(&image.files.directory),
            offload: OffloadStatus::of(self, &image)?,
            signing: SigningStatus::of(self, &image)?,
            projections,
            consumers,
        })
    }
}
