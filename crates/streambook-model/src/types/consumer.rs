//! The followers of the log, with their leases, checkpoints, diagnostics and quarantines.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    ids::{Actor, ConsumerId, FenceToken, Generation, LogIndex, Owner, ProjectionName, UnixMs},
    secrets::redact_text,
    types::{Cursor, Subject},
};

/// A follower of the log with a durable checkpoint and at most one owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Consumer {
    /// Its name.
    pub id: ConsumerId,
    /// Rises with each rebuild, which starts it again from the beginning.
    pub generation: Generation,
    /// What it follows. The first lease of a generation fixes this.
    pub subject: Option<Subject>,
    /// The point through which all its work is durable.
    pub checkpoint: Option<Checkpoint>,
    /// Who runs it. An expired lease stays until it is released or taken over.
    pub lease: Option<Lease>,
    /// Whether a fork of history stopped it until someone resumes or rebuilds it.
    pub held: bool,
}

/// The right to run a consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Lease {
    /// Who has it.
    pub owner: Owner,
    /// The token to send with each checkpoint, and with each write to an output that can check it.
    pub fence: FenceToken,
    /// When it was acquired.
    pub acquired_at: UnixMs,
    /// The time from which another owner may take it over. That is allowed at once if it was last
    /// acquired or renewed at a time that is [ahead of the clock](UnixMs::is_ahead_of).
    pub expires_at: UnixMs,
    /// The previous owner, if that one never released it.
    pub taken_from: Option<Owner>,
}

/// Says that all of a consumer's work through a cursor is durable.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Checkpoint {
    /// Where it resumes.
    pub cursor: Cursor,
    /// Who wrote this.
    pub owner: Owner,
    /// The fence token of the lease that it was written under.
    pub fence: FenceToken,
    /// The version of the consumer's own software.
    pub software_version: String,
    /// What the consumer last published, such as a manifest's hash. A checkpoint that brings no
    /// receipt keeps the one before.
    #[debug("{:?}", receipt.as_deref().map(redact_text))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// When it was written.
    pub at: UnixMs,
}

/// Something that follows the log, and can get stuck on an entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Follower {
    /// A consumer of one tenant.
    Consumer(ConsumerId),
    /// A projection, which spans all tenants. Its records are kept in the tenant `default`.
    Projection(ProjectionName),
}

impl fmt::Display for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Consumer(id) => write!(f, "consumer {:?}", id.as_str()),
            Self::Projection(name) => write!(f, "projection {:?}", name.as_str()),
        }
    }
}

keyword_enum! {
    /// How bad a diagnostic is.
    pub enum Severity {
        /// The follower failed, and is trying again.
        Warning,
        /// The follower has stopped.
        Error,
    }
}

/// A follower's durable report that it failed to handle an entry.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Diagnostic {
    /// The follower that failed.
    pub follower: Follower,
    /// Whether it stopped.
    pub severity: Severity,
    /// The entry that it could not handle.
    pub index: LogIndex,
    /// What went wrong.
    #[debug("{:?}", redact_text(message))]
    pub message: String,
    /// When this was recorded.
    pub at: UnixMs,
}

/// The decision that one follower skips one entry.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Quarantine {
    /// The follower that skips the entry.
    pub follower: Follower,
    /// The entry that is skipped.
    pub index: LogIndex,
    /// Why it is skipped.
    #[debug("{:?}", redact_text(reason))]
    pub reason: String,
    /// Who decided.
    pub actor: Actor,
    /// When this was decided.
    pub at: UnixMs,
}

keyword_enum! {
    /// Why a store may lack entries that were once acknowledged.
    pub enum ForkCause {
        /// It was restored from a backup.
        Restore,
        /// It was imported from an archive.
        Import,
        /// It was salvaged from a damaged log.
        Salvage,
    }
}
