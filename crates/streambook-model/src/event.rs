//! The facts that the log records.
//!
//! An event about a record carries that whole record as it then stands. So an applier rarely reads
//! before it writes, and a mirror needs no state of its own.

// A new kind of event must not compile until it has an object, a family and a rule for its secrets.
#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    command::{Reply, Tally},
    error::Result,
    format::Format,
    ids::{
        Actor, CalendarName, ConsumerId, Digest, FenceToken, Generation, IdempotencyKey, LogId,
        LogIndex, ProjectionName, SilenceId, TokenHash, UnixMs,
    },
    secrets::{is_secret, redact_logical_name, redact_text},
    types::{
        Calendar, Checkpoint, Declaration, Evidence, Families, Family, FeedKey, Follower,
        ForkCause, KvLease, KvRecord, Lease, LeaseEnd, Namespace, Observation, ObserverChange,
        Policy, Presence, Properties, Severity, Silence, SilenceEnd, StreamIdentifier,
        StreamMetadata, Subject, TableCatalog, TokenRecord,
    },
};

/// One fact. Its JSON form names the variant under `kind`.
///
/// A later release may add variants, but never a field to one, and never replaces one with another.
/// New data goes into a `non_exhaustive` record, or into a further event of the same entry.
#[derive(
    Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumDiscriminants,
)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum_discriminants(
    name(EventKind),
    doc = "An [`Event`] without its fields.",
    derive(Hash, Serialize, Deserialize, strum::Display, strum::EnumString, strum::VariantArray),
    derive(strum::VariantNames),
    cfg_attr(feature = "utoipa", derive(utoipa::ToSchema)),
    serde(rename_all = "snake_case"),
    strum(serialize_all = "snake_case"),
    strum(parse_err_ty = crate::Error, parse_err_fn = crate::types::unknown_keyword::<Self>),
    non_exhaustive
)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's line explains its fields")]
pub enum Event {
    /// The entry's tenant was created.
    TenantCreated,
    /// A table catalog was registered, or its settings were updated.
    TableCatalogRegistered { catalog: TableCatalog },
    /// A table catalog was removed. Policies that name it stay.
    TableCatalogUnregistered { name: String },
    /// The tenant's default policy was set or cleared.
    DefaultPolicyChanged { policy: Option<Arc<Policy>> },

    /// A namespace's record was created.
    NamespaceCreated { namespace: Arc<Namespace> },
    /// Some of a namespace's properties were set or removed.
    NamespacePropertiesChanged { namespace: Arc<Namespace> },
    /// A namespace's policy was set or cleared.
    NamespacePolicyChanged { namespace: Arc<Namespace> },
    /// A namespace's record was removed.
    NamespaceDropped { namespace: Arc<Namespace> },

    /// A stream is `creating` until its logs are provisioned. A resumed create repeats this.
    StreamCreateStarted { stream: Arc<StreamMetadata> },
    /// A stream became active.
    StreamCreated { stream: Arc<StreamMetadata> },
    /// These logs will join the stream's layout once they are provisioned.
    StreamGrowthStarted { stream: Arc<StreamMetadata>, added_log_ids: Vec<LogId> },
    /// A stream has a larger layout.
    StreamGrown { stream: Arc<StreamMetadata> },
    /// A stream's properties were replaced. The old logical name is given if that changed it.
    StreamPropertiesReplaced {
        stream: Arc<StreamMetadata>,
        #[debug("{:?}", previous_logical_name.as_deref().map(redact_logical_name))]
        previous_logical_name: Option<String>,
    },
    /// A stream's own policy was set or cleared.
    StreamPolicyChanged { stream: Arc<StreamMetadata> },
    /// A stream is `deleting` until these logs, which include a pending growth's, are fenced.
    StreamDropStarted { stream: Arc<StreamMetadata>, log_ids: Vec<LogId>, purge: bool },
    /// A stream's record was removed. Its tombstone is in the same entry.
    StreamDropped { stream: Arc<StreamMetadata> },

    /// An identifier was permanently deleted, whether or not it ever named a stream.
    TombstoneWritten { identifier: StreamIdentifier, retired_log_ids: Vec<LogId> },
    /// The data of a dropped stream is to be deleted.
    PurgeRequested { identifier: StreamIdentifier },
    /// The data of a dropped stream has been deleted.
    PurgeFinished { identifier: StreamIdentifier },

    /// A feed was declared or, with `deleted` set, released.
    Declared { declaration: Declaration },
    /// A feed was observed.
    Observed { observation: Observation },
    /// A feed's verdict changed. `None` is outside the view: undeclared, inactive or released.
    PresenceChanged { key: FeedKey, from: Option<Presence>, to: Option<Presence> },

    /// A consumer has a new owner.
    LeaseAcquired { consumer: ConsumerId, subject: Subject, lease: Lease },
    /// A consumer's lease was extended.
    LeaseRenewed { consumer: ConsumerId, expires_at: UnixMs },
    /// A consumer's lease was released.
    LeaseReleased { consumer: ConsumerId },
    /// A consumer moved its checkpoint forward.
    Checkpointed { consumer: ConsumerId, checkpoint: Checkpoint },
    /// A consumer starts a new generation, with no checkpoint and no lease.
    ConsumerRebuilt { consumer: ConsumerId },
    /// A consumer may continue from its checkpoint, although history forked.
    ConsumerResumed { consumer: ConsumerId },
    /// A consumer was removed, with its quarantines.
    ConsumerRemoved { consumer: ConsumerId },
    /// A follower failed to handle the entry at `index`.
    DiagnosticRecorded {
        follower: Follower,
        severity: Severity,
        index: LogIndex,
        #[debug("{:?}", redact_text(message))]
        message: String,
    },
    /// A follower is to skip the entry at `index`.
    EntryQuarantined {
        follower: Follower,
        index: LogIndex,
        #[debug("{:?}", redact_text(reason))]
        reason: String,
    },
    /// A follower's quarantine of the entry at `index` was lifted.
    QuarantineLifted { follower: Follower, index: LogIndex },

    /// Someone had a projection rebuilt, and this version of its applier gave this digest at the
    /// index `through`.
    ProjectionRebuilt {
        projection: ProjectionName,
        version: u32,
        generation: Generation,
        through: LogIndex,
        digest: Digest,
    },
    /// Entries after the one before this may have been lost, so both counters jump past them.
    HistoryForked { cause: ForkCause, next_log_id: LogId, next_fence: FenceToken },
    /// The replies that a retry with this key gets. Neither the replies nor the fingerprint is ever
    /// shown. In format 1, one with the key `streambook.clock` stands for
    /// [`ClockRead`](Self::ClockRead).
    ReplyRecorded {
        key: IdempotencyKey,
        #[serde(skip)]
        receipt: Receipt,
    },
    /// The store has this format from this entry on.
    FormatRaised { format: Format },
    /// The clock was far behind the entry's commit time. This is the time for
    /// [`Entry::decided_at`](crate::Entry::decided_at).
    ClockRead { now: UnixMs },

    /// A key was put. The lease that it was under until then is given too.
    KvPut { record: Arc<KvRecord>, previous_lease: Option<FenceToken> },
    /// A key was deleted, by a caller or by the end of the lease that it was under.
    KvDeleted { key: String, lease: Option<FenceToken> },
    /// A lease on keys was granted. If it was acquired with a key, it ends when that key leaves it.
    KvLeaseGranted { lease: KvLease, key: Option<String> },
    /// A lease on keys ended. The deletions of its keys precede this in the same entry.
    KvLeaseEnded { fence: FenceToken, cause: LeaseEnd },

    /// A feed was declared again as it was, at a later time. No watch delivers this.
    DeclarationConfirmed { key: FeedKey, updated_at: UnixMs },
    /// A feed's observation turned out [ahead of the clock](Observation::is_ahead_of), so that its
    /// verdict proves nothing.
    FeedAhead { key: FeedKey },
    /// Explains the transition or the `FeedAhead` just before it. A watch delivers it in that event's envelope.
    PresenceExplained { evidence: Evidence },
    /// A calendar was created or replaced.
    CalendarSet { calendar: Calendar },
    /// A calendar was removed.
    CalendarRemoved { name: CalendarName },
    /// A silence was added.
    SilenceAdded { silence: Silence },
    /// A silence ran out, or was ended early.
    SilenceEnded {
        #[serde(flatten)]
        end: SilenceEnd,
    },
    /// An observer has not observed these feeds for too long, so their verdicts are frozen.
    ObserverLost {
        #[serde(flatten)]
        change: ObserverChange,
    },
    /// Feeds whose observer was lost have been observed again, by it or by another.
    ObserverReturned {
        #[serde(flatten)]
        change: ObserverChange,
    },
    /// A stream was protected from being dropped, or its protection was lifted.
    StreamProtectionChanged { stream: Arc<StreamMetadata> },
    /// From the next entry on, the whole store refuses new inline secrets, or allows them again.
    InlineSecretsSet { refused: bool },

    /// A bearer token was created.
    TokenCreated { token: Arc<TokenRecord> },
    /// A bearer token got a new secret.
    TokenRotated { token: Arc<TokenRecord> },
    /// A bearer token was revoked.
    TokenRevoked { name: Actor },
    /// No token file makes the secrets with these hashes valid any more, on any member.
    FileTokenRevoked { name: Actor, hashes: Vec<TokenHash> },
}

/// The replies to a mutation, and a fingerprint that recognises it when it is sent again.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) fingerprint: Digest,
    pub(crate) replies: Vec<Reply>,
}

/// The output is opaque, because a command's fingerprint would allow guessing a password in it.
impl std::fmt::Debug for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Receipt(..)")
    }
}

/// The record that an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Object<'a> {
    /// The tenant as a whole, or its store.
    Tenant,
    /// The tenant's default policy.
    DefaultPolicy,
    /// A table catalog, by name.
    TableCatalog(&'a str),
    /// A namespace, by name.
    Namespace(&'a str),
    /// A stream's record.
    Stream(&'a StreamIdentifier),
    /// A stream's tombstone.
    Tombstone(&'a StreamIdentifier),
    /// A feed.
    Feed(&'a FeedKey),
    /// A consumer.
    Consumer(&'a ConsumerId),
    /// A projection.
    Projection(&'a ProjectionName),
    /// One of the node's own keys.
    Kv(&'a str),
    /// A lease on keys.
    KvLease(FenceToken),
    /// A calendar.
    Calendar(&'a CalendarName),
    /// A silence.
    Silence(SilenceId),
    /// An observer, by its actor.
    Observer(&'a Actor),
    /// A bearer token, by name.
    Token(&'a Actor),
}

/// A pattern for all events of some groups, so that a `match` can pass over them without a wildcard.
macro_rules! events_of {
    (store) => {
        Event::TenantCreated
            | Event::ProjectionRebuilt { .. }
            | Event::HistoryForked { .. }
            | Event::ReplyRecorded { .. }
            | Event::FormatRaised { .. }
            | Event::InlineSecretsSet { .. }
            | Event::ClockRead { .. }
    };
    (kv) => {
        Event::KvPut { .. }
            | Event::KvDeleted { .. }
            | Event::KvLeaseGranted { .. }
            | Event::KvLeaseEnded { .. }
    };
    (tokens) => {
        Event::TokenCreated { .. }
            | Event::TokenRotated { .. }
            | Event::TokenRevoked { .. }
            | Event::FileTokenRevoked { .. }
    };
    (policies) => {
        Event::TableCatalogRegistered { .. }
            | Event::TableCatalogUnregistered { .. }
            | Event::DefaultPolicyChanged { .. }
    };
    (namespaces $(: $namespace:pat_param)?) => {
        Event::NamespaceCreated { $(namespace: $namespace,)? .. }
            | Event::NamespacePropertiesChanged { $(namespace: $namespace,)? .. }
            | Event::NamespacePolicyChanged { $(namespace: $namespace,)? .. }
            | Event::NamespaceDropped { $(namespace: $namespace,)? .. }
    };
    // These events carry a stream's whole record. Others may be about a stream too.
    (streams $(: $stream:pat_param)?) => {
        Event::StreamCreateStarted { $(stream: $stream,)? .. }
            | Event::StreamCreated { $(stream: $stream,)? .. }
            | Event::StreamGrowthStarted { $(stream: $stream,)? .. }
            | Event::StreamGrown { $(stream: $stream,)? .. }
            | Event::StreamPropertiesReplaced { $(stream: $stream,)? .. }
            | Event::StreamPolicyChanged { $(stream: $stream,)? .. }
            | Event::StreamProtectionChanged { $(stream: $stream,)? .. }
            | Event::StreamDropStarted { $(stream: $stream,)? .. }
            | Event::StreamDropped { $(stream: $stream,)? .. }
    };
    (tombstones) => {
        Event::TombstoneWritten { .. } | Event::PurgeRequested { .. } | Event::PurgeFinished { .. }
    };
    (feeds) => {
        Event::Declared { .. }
            | Event::Observed { .. }
            | Event::PresenceChanged { .. }
            | Event::DeclarationConfirmed { .. }
            | Event::FeedAhead { .. }
            | Event::PresenceExplained { .. }
            | Event::CalendarSet { .. }
            | Event::CalendarRemoved { .. }
            | Event::SilenceAdded { .. }
            | Event::SilenceEnded { .. }
            | Event::ObserverLost { .. }
            | Event::ObserverReturned { .. }
    };
    (consumers) => {
        Event::LeaseAcquired { .. }
            | Event::LeaseRenewed { .. }
            | Event::LeaseReleased { .. }
            | Event::Checkpointed { .. }
            | Event::ConsumerRebuilt { .. }
            | Event::ConsumerResumed { .. }
            | Event::ConsumerRemoved { .. }
    };
    (followers) => {
        events_of!(consumers)
            | Event::DiagnosticRecorded { .. }
            | Event::EntryQuarantined { .. }
            | Event::QuarantineLifted { .. }
    };
    ($first:ident, $($rest:ident),+) => {
        events_of!($first) | events_of!($($rest),+)
    };
}
pub(crate) use events_of;

impl Event {
    /// Which variant this is.
    pub fn kind(&self) -> EventKind {
        self.into()
    }

    /// The stream's record, for every event that carries one.
    pub fn stream(&self) -> Option<&Arc<StreamMetadata>> {
        match self {
            events_of!(streams: stream) => Some(stream),
            events_of!(store, policies, namespaces, tombstones, feeds, followers, kv, tokens) => {
                None
            }
        }
    }

    /// The namespace's record, for every event that carries one.
    pub fn namespace(&self) -> Option<&Arc<Namespace>> {
        match self {
            events_of!(namespaces: namespace) => Some(namespace),
            events_of!(store, policies, streams, tombstones, feeds, followers, kv, tokens) => None,
        }
    }

    /// The record that this is about.
    pub fn object(&self) -> Object<'_> {
        match self {
            events_of!(streams: stream) => Object::Stream(&stream.identifier),
            events_of!(namespaces: namespace) => Object::Namespace(&namespace.name),
            Self::TableCatalogRegistered { catalog: TableCatalog { name, .. } }
            | Self::TableCatalogUnregistered { name } => Object::TableCatalog(name),
            Self::DefaultPolicyChanged { .. } => Object::DefaultPolicy,
            Self::TombstoneWritten { identifier, .. }
            | Self::PurgeRequested { identifier }
            | Self::PurgeFinished { identifier } => Object::Tombstone(identifier),
            Self::Declared { declaration: Declaration { key, .. } }
            | Self::Observed { observation: Observation { key, .. } }
            | Self::DeclarationConfirmed { key, .. }
            | Self::FeedAhead { key }
            | Self::PresenceChanged { key, .. } => Object::Feed(key),
            Self::CalendarSet { calendar: Calendar { name, .. } }
            | Self::CalendarRemoved { name } => Object::Calendar(name),
            Self::SilenceAdded { silence }
            | Self::SilenceEnded { end: SilenceEnd { silence, .. } } => Object::Silence(silence.id),
            Self::ObserverLost { change } | Self::ObserverReturned { change } => {
                Object::Observer(&change.observer)
            }
            Self::LeaseAcquired { consumer, .. }
            | Self::LeaseRenewed { consumer, .. }
            | Self::LeaseReleased { consumer }
            | Self::Checkpointed { consumer, .. }
            | Self::ConsumerRebuilt { consumer }
            | Self::ConsumerResumed { consumer }
            | Self::ConsumerRemoved { consumer } => Object::Consumer(consumer),
            Self::DiagnosticRecorded { follower, .. }
            | Self::EntryQuarantined { follower, .. }
            | Self::QuarantineLifted { follower, .. } => match follower {
                Follower::Consumer(id) => Object::Consumer(id),
                Follower::Projection(name) => Object::Projection(name),
            },
            Self::ProjectionRebuilt { projection, .. } => Object::Projection(projection),
            Self::KvPut { record, .. } => Object::Kv(&record.key),
            Self::KvDeleted { key, .. } => Object::Kv(key),
            Self::KvLeaseGranted { lease: KvLease { fence, .. }, .. }
            | Self::KvLeaseEnded { fence, .. } => Object::KvLease(*fence),
            Self::TokenCreated { token } | Self::TokenRotated { token } => {
                Object::Token(&token.name)
            }
            Self::TokenRevoked { name } | Self::FileTokenRevoked { name, .. } => {
                Object::Token(name)
            }
            Self::TenantCreated
            | Self::HistoryForked { .. }
            | Self::ReplyRecorded { .. }
            | Self::FormatRaised { .. }
            | Self::InlineSecretsSet { .. }
            | Self::PresenceExplained { .. }
            | Self::ClockRead { .. } => Object::Tenant,
        }
    }

    /// Returns an event that records the clock, for an entry whose commit time is ahead of it.
    ///
    /// Format 1 has no event for that, so there it is a receipt whose fingerprint matches no request.
    /// No watch delivers it, and a release that does not know this use stores it harmlessly.
    pub(crate) fn clock_record(now: UnixMs, format: Format) -> Result<Self> {
        if format > Format::V1 {
            return Ok(Self::ClockRead { now });
        }
        let replies = vec![Reply::Tally(Tally { applied: now.get(), ..Tally::default() })];
        let receipt = Receipt { fingerprint: Digest::default(), replies };
        Ok(Self::ReplyRecorded { key: IdempotencyKey::new("streambook.clock")?, receipt })
    }

    /// The time that [`clock_record`](Self::clock_record) put in this event.
    pub(crate) fn clock_reading(&self) -> Option<UnixMs> {
        if let Self::ClockRead { now } = self {
            return Some(*now);
        }
        let Self::ReplyRecorded { receipt, .. } = self else { return None };
        let [Reply::Tally(tally)] = &receipt.replies[..] else { return None };
        (receipt.fingerprint == Digest::default()).then_some(UnixMs::new(tally.applied))
    }
}

/// The methods of [`Event`] that only Streambook's own crates may call.
pub trait EventInternals {
    /// The families whose watches deliver this. Bookkeeping has none, so it wakes no consumer.
    fn families(&self) -> Families;

    /// Whether any property map or free text in this event holds a secret.
    fn holds_secret(&self) -> bool;

    /// The oldest format that has a place for this event.
    fn format(&self) -> Format;
}

impl EventInternals for Event {
    fn families(&self) -> Families {
        let visible = Families::default().with(Family::All);
        let (own, changes_a_policy) = match self {
            Self::TenantCreated
            | Self::HistoryForked { .. }
            | Self::FormatRaised { .. }
            | Self::InlineSecretsSet { .. }
            | Self::KvLeaseGranted { .. }
            | Self::KvLeaseEnded { .. }
            | events_of!(tokens) => return visible,
            Self::ReplyRecorded { .. }
            | Self::ClockRead { .. }
            | Self::DeclarationConfirmed { .. }
            | Self::PresenceExplained { .. }
            | events_of!(followers) => {
                return Families::default();
            }
            Self::KvPut { .. } | Self::KvDeleted { .. } => (Family::Kv, false),
            Self::Declared { .. }
            | Self::CalendarSet { .. }
            | Self::CalendarRemoved { .. }
            | Self::SilenceAdded { .. } => (Family::Declarations, false),
            Self::Observed { .. } => (Family::Observations, false),
            Self::PresenceChanged { .. }
            | Self::FeedAhead { .. }
            | Self::SilenceEnded { .. }
            | Self::ObserverLost { .. }
            | Self::ObserverReturned { .. } => (Family::Presence, false),
            Self::ProjectionRebuilt { .. } => (Family::Generations, false),
            events_of!(policies) => (Family::Policies, true),
            events_of!(tombstones) => (Family::Tombstones, false),

            Self::NamespacePolicyChanged { .. } => (Family::Namespaces, true),
            Self::NamespaceCreated { namespace } | Self::NamespaceDropped { namespace } => {
                (Family::Namespaces, namespace.materialization.is_some())
            }
            Self::NamespacePropertiesChanged { .. } => (Family::Namespaces, false),

            Self::StreamPolicyChanged { .. } => (Family::Streams, true),
            Self::StreamCreated { stream } | Self::StreamDropped { stream } => {
                (Family::Streams, stream.materialization.is_some())
            }
            Self::StreamCreateStarted { .. }
            | Self::StreamGrowthStarted { .. }
            | Self::StreamGrown { .. }
            | Self::StreamPropertiesReplaced { .. }
            | Self::StreamProtectionChanged { .. }
            | Self::StreamDropStarted { .. } => (Family::Streams, false),
        };
        let families = visible.with(own);
        if changes_a_policy { families.with(Family::Policies) } else { families }
    }

    fn holds_secret(&self) -> bool {
        let secret = |map: &Properties| map.secret_keys().next().is_some();
        let in_policy = |policy: &Policy| secret(&policy.connection_overrides);
        match self {
            Self::TableCatalogRegistered { catalog } => {
                secret(&catalog.connection) || secret(&catalog.properties)
            }
            Self::DefaultPolicyChanged { policy } => policy.as_deref().is_some_and(in_policy),
            Self::StreamPropertiesReplaced { previous_logical_name: Some(name), .. }
                if is_secret("", name) =>
            {
                true
            }
            events_of!(streams: stream) => stream.property_maps().any(|(_, map)| secret(map)),
            events_of!(namespaces: namespace) => {
                secret(&namespace.properties)
                    || namespace.materialization.as_ref().is_some_and(in_policy)
            }
            Self::DiagnosticRecorded { message: text, .. }
            | Self::EntryQuarantined { reason: text, .. } => is_secret("", text),
            Self::Checkpointed { checkpoint: Checkpoint { receipt: Some(text), .. }, .. } => {
                is_secret("", text)
            }
            Self::KvPut { record, .. } => record.looks_secret(),
            Self::SilenceAdded { silence }
            | Self::SilenceEnded { end: SilenceEnd { silence, .. } } => {
                is_secret("", &silence.reason)
            }
            Self::TenantCreated
            | Self::ReplyRecorded { .. }
            | Self::KvDeleted { .. }
            | Self::KvLeaseGranted { .. }
            | Self::KvLeaseEnded { .. }
            | Self::FormatRaised { .. }
            | Self::InlineSecretsSet { .. }
            | Self::ClockRead { .. }
            | Self::QuarantineLifted { .. }
            | Self::TableCatalogUnregistered { .. }
            | Self::ProjectionRebuilt { .. }
            | Self::HistoryForked { .. }
            | Self::Declared { .. }
            | Self::Observed { .. }
            | Self::PresenceChanged { .. }
            | Self::DeclarationConfirmed { .. }
            | Self::FeedAhead { .. }
            | Self::PresenceExplained { .. }
            | Self::CalendarSet { .. }
            | Self::CalendarRemoved { .. }
            | Self::ObserverLost { .. }
            | Self::ObserverReturned { .. }
            | events_of!(tombstones, consumers, tokens) => false,
        }
    }

    fn format(&self) -> Format {
        let replaces =
            |policy: &Policy| policy.table_naming.as_ref().is_some_and(|it| it.replace.is_some());
        let needs_v2 = match self {
            Self::FormatRaised { .. }
            | Self::InlineSecretsSet { .. }
            | Self::ClockRead { .. }
            | Self::DeclarationConfirmed { .. }
            | Self::FeedAhead { .. }
            | Self::PresenceExplained { .. }
            | Self::CalendarSet { .. }
            | Self::CalendarRemoved { .. }
            | Self::SilenceAdded { .. }
            | Self::SilenceEnded { .. }
            | Self::ObserverLost { .. }
            | Self::ObserverReturned { .. }
            | events_of!(kv, tokens) => true,
            Self::Declared { declaration } => declaration.calendar.is_some(),
            Self::Observed { observation } => observation.open_time.is_some(),
            events_of!(streams: stream) => {
                matches!(self, Self::StreamProtectionChanged { .. })
                    || stream.exclusive_logical_name
                    || stream.protected
                    || stream.materialization.as_ref().is_some_and(replaces)
            }
            events_of!(namespaces: namespace) => {
                namespace.materialization.as_ref().is_some_and(replaces)
            }
            Self::DefaultPolicyChanged { policy } => policy.as_deref().is_some_and(replaces),
            Self::LeaseAcquired { subject, .. } => subject.family == Family::Kv,
            Self::Checkpointed { checkpoint, .. } => checkpoint.receipt.is_some(),
            // A reply or a cursor that needs a later format follows an event that does.
            Self::TenantCreated
            | Self::ProjectionRebuilt { .. }
            | Self::HistoryForked { .. }
            | Self::ReplyRecorded { .. }
            | Self::LeaseRenewed { .. }
            | Self::LeaseReleased { .. }
            | Self::ConsumerRebuilt { .. }
            | Self::ConsumerResumed { .. }
            | Self::ConsumerRemoved { .. }
            | Self::DiagnosticRecorded { .. }
            | Self::EntryQuarantined { .. }
            | Self::QuarantineLifted { .. }
            | Self::PresenceChanged { .. }
            | Self::TableCatalogRegistered { .. }
            | Self::TableCatalogUnregistered { .. }
            | events_of!(tombstones) => false,
        };
        if needs_v2 { Format::V2 } else { Format::V1 }
    }
}
