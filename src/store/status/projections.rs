//! The health of projections.

use serde::{Deserialize, Serialize};
use streambook_model::{
    Applier, BuiltIn, Digest, Follower, Generation, LogIndex, ProjectionName, Result, RowSource,
    TenantName, UnixMs, internal::digest,
};
use streambook_projector::{Mark, Table};

use super::lag::{Lag, unresolved_diagnostic};
use crate::{state::image::Image, store::Store};

/// One projection's health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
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

/// Reads the status of each projection against one image and one head.
pub(super) struct ProjectionStatusReader<'a> {
    pub(super) store: &'a Store,
    pub(super) image: &'a Image,
    pub(super) head: LogIndex,
    pub(super) with_digests: bool,
}

impl ProjectionStatusReader<'_> {
    pub(super) fn status(
        &self,
        table: &Table,
        rows: &dyn RowSource,
        mark: Option<Mark>,
    ) -> Result<ProjectionStatus> {
        let engine = self.store.engine();
        let name = table.name();
        let built_in = BuiltIn::named(name.as_str());
        let custom = self.store.projections().get(name).ok().map(|custom| custom.health());
        let empty =
            || Mark::at_base(built_in.map_or(0, |it| it.version()), self.image.log().base());
        let Mark { version, cursor, committed_at, skipped, .. } = mark.unwrap_or_else(empty);
        let lag = Lag::measure(
            self.image,
            cursor.index,
            cursor.index.next(),
            self.head,
            self.store.now(),
        )?;

        // No projection can pass an entry that a built-in projection has failed on.
        let is_blocked = lag.entries > 0 && cursor.index >= self.image.head().index;
        let blocked_by = engine.state.write_fault().filter(|_| is_blocked);
        let stopped = match (built_in, &custom) {
            (Some(_), _) => blocked_by.map(ToString::to_string),
            (None, Some(health)) => health.failure.as_ref().or(blocked_by).map(ToString::to_string),
            (None, None) => {
                let follower = Follower::Projection(name.clone());
                let diagnostic = unresolved_diagnostic(
                    self.image,
                    &TenantName::default(),
                    &follower,
                    cursor.index,
                )?;
                diagnostic.map(|it| it.message)
            }
        };
        let is_rebuilding = self.store.handle.rebuilding.lock().contains(name)
            || custom.as_ref().is_some_and(|health| health.is_rebuilding);
        let state = if built_in.is_none() && custom.is_none() {
            ProjectionState::Unregistered
        } else if is_rebuilding {
            ProjectionState::Rebuilding
        } else if stopped.is_some() {
            ProjectionState::Stopped
        } else if lag.entries > 0 {
            ProjectionState::CatchingUp
        } else {
            ProjectionState::Current
        };
        let committed_at = (cursor.index > LogIndex::ZERO).then_some(committed_at);
        Ok(ProjectionStatus {
            name: name.clone(),
            state,
            built_in: built_in.is_some(),
            version,
            generation: table.generation(),
            lag,
            last_applied_at: custom.and_then(|health| health.last_applied_at).or(committed_at),
            digest: if self.with_digests { Some(digest(rows)?) } else { None },
            skipped,
            stopped,
        })
    }
}
