//! What a watch follows, and the token that resumes it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::keyword_enum;
use crate::{
    check::check_name,
    codec,
    error::{CursorFault, Error, Result},
    event::{Event, EventInternals, Object},
    ids::{LogIndex, Position, StoreId, TenantName, serde_as_text},
    types::StreamIdentifier,
};

keyword_enum! {
    /// A group of events that can be watched. One event may belong to several.
    #[derive(Default)]
    pub enum Family {
        /// Everything but the bookkeeping of consumers and idempotency keys.
        #[default]
        All,
        /// Changes to namespace records.
        Namespaces,
        /// Changes to stream records.
        Streams,
        /// Permanent deletions and purges.
        Tombstones,
        /// Table catalogs, and policies at every layer.
        Policies,
        /// Declarations and releases, calendars, and new silences.
        Declarations,
        /// Observations.
        Observations,
        /// A feed's change of verdict or its turning `ahead`, an observer's loss or return, and the end of a
        /// silence.
        Presence,
        /// Requested rebuilds of projections.
        Generations,
        /// Puts and deletions of the node's own keys.
        Kv,
    }
}

/// A set of families. An entry stores its own, so that a reader can skip its events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Families(pub(crate) u32);

impl Families {
    /// The families that an entry's header records. Which events they hold never changes, so a later
    /// family that holds an older kind of event must be computed from the events.
    const STORED: u32 = 0x3ff;

    /// Returns false only if an entry with this header surely has no event of `family`.
    pub fn may_hold(self, family: Family) -> bool {
        Self::bit(family) & Self::STORED == 0 || self.contains(family)
    }

    /// Whether `family` is in the set.
    pub fn contains(self, family: Family) -> bool {
        self.0 & Self::bit(family) != 0
    }

    pub(crate) fn of(events: &[Event]) -> Self {
        Self(events.iter().fold(0, |bits, event| bits | event.families().0) & Self::STORED)
    }

    pub(crate) fn with(self, family: Family) -> Self {
        Self(self.0 | Self::bit(family))
    }

    /// Returns a family's bit. The bits are stored, so they never change.
    fn bit(family: Family) -> u32 {
        match family {
            Family::All => 0x01,
            Family::Namespaces => 0x02,
            Family::Streams => 0x04,
            Family::Tombstones => 0x08,
            Family::Policies => 0x10,
            Family::Declarations => 0x20,
            Family::Observations => 0x40,
            Family::Presence => 0x80,
            Family::Generations => 0x100,
            Family::Kv => 0x200,
        }
    }
}

/// Narrows a family to some namespaces, streams or keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The whole tenant.
    #[default]
    Tenant,
    /// Exactly this namespace, and its streams.
    Namespace(String),
    /// The namespaces, the streams as `NAMESPACE/NAME`, and the keys that start with this.
    Prefix(String),
}

/// What a watch or a consumer follows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Subject {
    /// The family of events.
    pub family: Family,
    /// The namespaces, streams or keys whose events count.
    pub scope: Scope,
}

impl Subject {
    /// The events of `family` within `scope`.
    pub fn new(family: Family, scope: Scope) -> Self {
        Self { family, scope }
    }

    /// Whether a watch of this subject delivers `event`.
    pub fn matches(&self, event: &Event) -> bool {
        let (namespace, stream) = Scope::names_in(event);
        if !event.families().contains(self.family) {
            return false;
        }
        match (&self.scope, stream) {
            (Scope::Tenant, _) => true,
            (Scope::Namespace(wanted), _) => namespace == Some(wanted),
            (Scope::Prefix(prefix), Some(id)) => match prefix.strip_prefix(id.namespace.as_str()) {
                // This compares with `NAMESPACE/NAME` without building that text.
                Some("") => true,
                Some(rest) => rest.strip_prefix('/').is_some_and(|it| id.name.starts_with(it)),
                None => id.namespace.starts_with(prefix),
            },
            (Scope::Prefix(prefix), None) => {
                namespace.or(Scope::key_in(event)).is_some_and(|it| it.starts_with(prefix))
            }
        }
    }

    /// Refuses a subject that could never match.
    ///
    /// # Errors
    /// The scope's name is empty or too long, or the family has no namespaces.
    pub fn validate(&self) -> Result<()> {
        use Family::{Declarations, Generations, Observations, Presence};
        let (Scope::Namespace(name) | Scope::Prefix(name)) = &self.scope else { return Ok(()) };
        if let family @ (Declarations | Observations | Presence | Generations) = self.family {
            return Err(Error::invalid(format!("the family {family} has no namespaces")));
        }
        if let (Family::Kv, Scope::Namespace(_)) = (self.family, &self.scope) {
            return Err(Error::invalid("keys have no namespaces: give a prefix"));
        }
        check_name("scope of the watch", name)
    }
}

impl From<Family> for Subject {
    fn from(family: Family) -> Self {
        Self::new(family, Scope::Tenant)
    }
}

/// Where a watch has got to. Its text form is an opaque token, safe in URLs and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cursor {
    /// The store whose log it points into.
    pub(crate) store: StoreId,
    /// The tenant that was watched.
    pub(crate) tenant: TenantName,
    /// What was watched.
    pub(crate) subject: Subject,
    /// The last entry that was delivered, wholly or in part.
    pub(crate) position: Position,
    /// How many of that entry's envelopes were delivered, when more of them follow.
    pub(crate) partial: Option<u32>,
}

impl Cursor {
    /// The index of the entry that it points at.
    pub fn index(&self) -> LogIndex {
        self.position.index
    }

    /// Whether this has got at least as far as `other`, a cursor of the same watch.
    pub fn covers(&self, other: &Self) -> bool {
        let progress = |cursor: &Self| (cursor.index(), cursor.partial.unwrap_or(u32::MAX));
        progress(self) >= progress(other)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&codec::to_token(self))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        codec::from_token(token).ok_or(Error::InvalidCursor(CursorFault::Malformed))
    }
}

serde_as_text!(Cursor);

#[cfg(feature = "utoipa")]
impl utoipa::PartialSchema for Cursor {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        String::schema()
    }
}

#[cfg(feature = "utoipa")]
impl utoipa::ToSchema for Cursor {}

/// The methods of [`Scope`] that only Streambook's own crates may call.
pub trait ScopeInternals {
    /// The namespace and the stream of an event, as far as it has them.
    fn names_in(event: &Event) -> (Option<&str>, Option<&StreamIdentifier>);

    /// The key that an event puts or deletes.
    fn key_in(event: &Event) -> Option<&str> {
        if let Object::Kv(key) = event.object() { Some(key) } else { None }
    }
}

impl ScopeInternals for Scope {
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of record may lie in a namespace")]
    fn names_in(event: &Event) -> (Option<&str>, Option<&StreamIdentifier>) {
        match event.object() {
            Object::Namespace(name) => (Some(name), None),
            Object::Stream(id) | Object::Tombstone(id) => (Some(id.namespace.as_str()), Some(id)),
            Object::Tenant
            | Object::DefaultPolicy
            | Object::TableCatalog(_)
            | Object::Feed(_)
            | Object::Consumer(_)
            | Object::Projection(_)
            | Object::Kv(_)
            | Object::KvLease(_)
            | Object::Calendar(_)
            | Object::Silence(_)
            | Object::Observer(_)
            | Object::Token(_) => (None, None),
        }
    }
}

/// The methods of [`Cursor`] that only Streambook's own crates may call.
pub trait CursorInternals {
    /// A cursor just after the whole entry at `position`.
    fn new(store: StoreId, tenant: TenantName, subject: Subject, position: Position) -> Self;

    /// The same cursor, after `partial` envelopes of its entry, or after all of them with `None`.
    #[must_use]
    fn with_partial(self, partial: Option<u32>) -> Self;

    /// Moves the cursor to just after the whole entry at `position`.
    fn move_to(&mut self, position: Position);

    /// The store whose log the cursor points into.
    fn store(&self) -> StoreId;

    /// The tenant that was watched.
    fn tenant(&self) -> &TenantName;

    /// What was watched.
    fn subject(&self) -> &Subject;

    /// The last entry that was delivered, wholly or in part.
    fn position(&self) -> Position;

    /// How many of that entry's envelopes were delivered, when more of them follow.
    fn partial(&self) -> Option<u32>;
}

impl CursorInternals for Cursor {
    fn new(store: StoreId, tenant: TenantName, subject: Subject, position: Position) -> Self {
        Self { store, tenant, subject, position, partial: None }
    }

    fn with_partial(self, partial: Option<u32>) -> Self {
        Self { partial, ..self }
    }

    fn move_to(&mut self, position: Position) {
        self.position = position;
        self.partial = None;
    }

    fn store(&self) -> StoreId {
        self.store
    }

    fn tenant(&self) -> &TenantName {
        &self.tenant
    }

    fn subject(&self) -> &Subject {
        &self.subject
    }

    fn position(&self) -> Position {
        self.position
    }

    fn partial(&self) -> Option<u32> {
        self.partial
    }
}
