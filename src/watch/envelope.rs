//! What a watch delivers.

use serde::{Deserialize, Serialize};
use streambook_model::{
    Actor, Cursor, Digest, Event, EventKind, Evidence, Family, LogIndex, MutationId, Scope,
    TenantName, UnixMs, secrets,
};

/// One event, with where it stands in the log and who caused it.
///
/// Its JSON form holds secrets as they are: pass it through
/// [`redact_json`](crate::secrets::redact_json) before showing it.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Envelope {
    /// The entry that holds the event.
    pub index: LogIndex,
    /// Resumes just after this envelope, even in the middle of an entry.
    pub cursor: Cursor,
    /// The kind of event.
    pub kind: EventKind,
    /// The [path](crate::CatalogPaths) of the record that it is about.
    pub object: String,
    /// The tenant that is watched.
    pub tenant: TenantName,
    /// The family that is watched.
    pub family: Family,
    /// The scope that is watched.
    pub scope: Scope,
    /// Shared by the events of one entry, and by no other entry.
    pub mutation_id: MutationId,
    /// Who asked for the change.
    pub actor: Actor,
    /// Why.
    #[debug("{:?}", reason.as_deref().map(secrets::redact_text))]
    pub reason: Option<String>,
    /// The hash of the entry's stored bytes.
    pub payload_hash: Digest,
    /// When the entry was committed.
    pub emitted_at: UnixMs,
    /// What happened.
    pub event: Event,
    /// With a change to a verdict or a feed that is ahead, its age and its limit. Format 1 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

/// One step of a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// All the matching events of one entry, and at least one.
    Entry(Vec<Envelope>),
    /// Nothing else matches up to this cursor.
    Progress(Cursor),
}

impl Delivery {
    /// Returns the events of the delivery. A progress mark has none.
    pub fn envelopes(&self) -> &[Envelope] {
        match self {
            Self::Entry(envelopes) => envelopes,
            Self::Progress(_) => &[],
        }
    }
}
