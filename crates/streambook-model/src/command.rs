//! Commands, requests, and the replies and warnings that they get.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    codec,
    format::Format,
    ids::{
        Actor, BindingId, CalendarName, ConsumerId, Digest, FenceToken, Generation, IdempotencyKey,
        LogId, LogIndex, Owner, ProjectionName, SilenceId, TenantName, TokenHash, UnixMs,
    },
    secrets::{redact, redact_text},
    step::Step,
    types::{
        Amendment, Calendar, Cursor, Declaration, FeedFilter, FeedKey, Follower, ForkCause, Grant,
        KvLease, Lease, Namespace, NewStream, Observation, Policy, Properties, Severity, Silence,
        StreamIdentifier, StreamMetadata, Subject, TableCatalog, TableCatalogUpdate, TokenRecord,
        WorkKind,
    },
};

/// One change that a caller asks for. It becomes events, or a refusal that writes nothing.
///
/// A later release may add variants, but never a field to one.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's line explains its fields")]
pub enum Command {
    /// Creates the request's tenant.
    CreateTenant,
    /// Registers a table catalog.
    RegisterTableCatalog(TableCatalog),
    /// Removes a table catalog. Replies whether there was one.
    UnregisterTableCatalog { name: String },
    /// Sets the tenant's default policy, or clears it.
    SetDefaultPolicy(Option<Box<Policy>>),

    /// Creates a namespace's record.
    CreateNamespace(Box<Namespace>),
    /// Removes the record of an empty namespace. Replies whether there was one.
    DropNamespace { name: String },
    /// Adds or overwrites some of a namespace's properties.
    SetNamespaceProperties { name: String, properties: Properties },
    /// Removes some of a namespace's properties.
    RemoveNamespaceProperties { name: String, keys: Vec<String> },
    /// Sets a namespace's policy, or clears it.
    SetNamespacePolicy { name: String, policy: Option<Box<Policy>> },

    /// Creates a stream. Replies with its record.
    CreateStream(Box<NewStream>),
    /// Grows a stream to at least `target` partitions. Replies with its record.
    IncreasePartitions { id: StreamIdentifier, target: u32 },
    /// Replaces the properties, if the revision is above the last. Replies with the record.
    ReplaceStreamProperties { id: StreamIdentifier, properties: Properties, source_revision: u64 },
    /// Sets a stream's own policy, or clears it.
    SetStreamPolicy { id: StreamIdentifier, policy: Option<Box<Policy>> },
    /// Permanently deletes an identifier. Replies whether it had a record.
    DropStream { id: StreamIdentifier, purge: bool },

    /// Declares feeds. With `sync`, also releases that binding's other feeds. Replies with a tally.
    Declare { declarations: Vec<Declaration>, sync: Option<BindingId> },
    /// Releases these feeds; with a binding, only those that it still owns. Replies with a tally.
    Release { keys: Vec<FeedKey>, binding: Option<BindingId> },
    /// Releases every feed that a binding still owns. Replies with a tally.
    ReleaseBinding(BindingId),
    /// Records observations. Replies with a tally.
    Observe(Vec<Observation>),
    /// Unstable: only Streambook may send this. It records one observation, with the store's time
    /// for the marked event times. Had the sender read a clock instead, a retry would be another command.
    ObserveNow { observation: Box<Observation>, first_is_now: bool, last_is_now: bool },

    /// Takes a consumer's lease, unless another owner's is still running. Replies with the lease.
    AcquireLease { consumer: ConsumerId, subject: Subject, owner: Owner, duration_ms: u64 },
    /// Extends a lease. Replies with the lease.
    RenewLease { consumer: ConsumerId, fence: FenceToken, duration_ms: u64 },
    /// Releases a lease.
    ReleaseLease { consumer: ConsumerId, fence: FenceToken },
    /// Says that all work through the cursor is durable.
    Checkpoint { consumer: ConsumerId, fence: FenceToken, cursor: Cursor, software_version: String },
    /// Starts a consumer again from the beginning. The request needs a reason.
    RebuildConsumer(ConsumerId),
    /// Resumes a consumer that is held because history forked. The request needs a reason.
    ResumeConsumer(ConsumerId),
    /// Removes a consumer that has no running lease. Replies whether there was one.
    RemoveConsumer(ConsumerId),
    /// Records that a follower failed to handle an entry.
    RecordDiagnostic {
        follower: Follower,
        severity: Severity,
        index: LogIndex,
        #[debug("{:?}", redact_text(message))]
        message: String,
    },
    /// Makes a follower skip an entry. The request needs a reason.
    Quarantine { follower: Follower, index: LogIndex },
    /// Lifts a quarantine. Replies whether the entry was quarantined.
    LiftQuarantine { follower: Follower, index: LogIndex },

    /// Unstable: a step that the store takes by itself, and refuses from callers.
    Upkeep(UpkeepCommand),

    /// Like `Checkpoint`, with a receipt that names what was published.
    CheckpointWithReceipt {
        consumer: ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: String,
        #[debug("{:?}", redact_text(receipt))]
        receipt: String,
    },

    /// Puts a key, under a lease or under none. The version 0 means that the key must not exist.
    /// Replies with its new version.
    KvPut {
        key: String,
        #[debug("{:?}", redact(key, &String::from_utf8_lossy(value)))]
        value: Vec<u8>,
        if_version: Option<LogIndex>,
        lease: Option<FenceToken>,
    },
    /// Deletes a key. Replies whether there was one.
    KvDelete { key: String, if_version: Option<LogIndex> },
    /// Refuses the whole request unless a key is at this version.
    KvCheck { key: String, if_version: LogIndex },
    /// Grants a lease on keys. Replies with the lease.
    KvGrantLease { ttl_ms: u64 },
    /// Puts a key that does not exist under a new lease. Replies with the lease.
    KvAcquire {
        key: String,
        #[debug("{:?}", redact(key, &String::from_utf8_lossy(value)))]
        value: Vec<u8>,
        ttl_ms: u64,
    },
    /// Starts a new term of a lease, and logs nothing. Replies with the lease.
    KvKeepAlive(FenceToken),
    /// Refuses the whole request if a lease has ended.
    KvCheckLease(FenceToken),
    /// Ends a lease, and deletes its keys. Replies whether there was one.
    KvRevokeLease(FenceToken),

    /// Changes some fields of the unreleased declarations that match. Replies with a tally.
    Amend { feeds: FeedFilter, amendment: Box<Amendment> },
    /// Creates or replaces a calendar, and judges the feeds that name it again.
    SetCalendar(Box<Calendar>),
    /// Removes a calendar that no feed uses. Replies whether there was one.
    RemoveCalendar(CalendarName),
    /// Adds a silence, by default from now. The request needs a reason. Replies with the silence.
    AddSilence { feeds: FeedFilter, from: Option<UnixMs>, until: UnixMs },
    /// Ends a silence. Replies whether there was one.
    EndSilence(SilenceId),
    /// Adds the closures that a calendar lacks, and judges the feeds that name it again.
    AddClosures { name: CalendarName, closed: Vec<String> },

    /// Sets and removes some settings of a registered table catalog.
    UpdateTableCatalog(Box<TableCatalogUpdate>),
    /// Forbids dropping an active stream, or allows it again. Replies with its record.
    SetStreamProtection { id: StreamIdentifier, protected: bool },
    /// Refuses the whole request if the catalog's revision is above this index.
    CheckRevision(LogIndex),
    /// Replaces a stream's properties and keeps its source revision, so that the source's next
    /// revision still applies. Replies with the record.
    OverrideStreamProperties { id: StreamIdentifier, properties: Properties },
}

/// The commands that a store sends itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's line explains its fields")]
pub enum UpkeepCommand {
    /// The storage has done this `kind` of work on these logs. Replies whether that completed the
    /// work.
    Finish { id: StreamIdentifier, kind: WorkKind, log_ids: Vec<LogId> },
    /// A requested rebuild has switched to its new generation.
    RecordRebuild {
        projection: ProjectionName,
        version: u32,
        generation: Generation,
        through: LogIndex,
        digest: Digest,
    },
    /// Later entries may have been lost.
    Fork(ForkCause),
    /// The store is to have this format. Replies whether it had an older one.
    RaiseFormat(Format),
    /// A lease on keys has lapsed. Replies whether there was one.
    EndLapsedLease(FenceToken),
    /// These feeds were last observed before this time.
    NoticeLostObservers { keys: Vec<FeedKey>, observed_before: UnixMs },
    /// The store is to refuse inline secrets, or to allow them. Replies whether that is a change.
    SetInlineSecrets { refused: bool },
    /// Logs a new bearer token. Replies with it.
    CreateToken { name: Actor, tenant: Option<TenantName>, grant: Grant, hash: TokenHash },
    /// Gives a token a new secret, and replies with it. A token that is `in_file` on the member
    /// that asks moves into the log.
    RotateToken { name: Actor, hash: TokenHash, overlap_ms: u64, in_file: Option<Arc<TokenRecord>> },
    /// Revokes the logged token of this name, and the one that is `in_file` on the member that asks.
    RevokeToken { name: Actor, in_file: Option<Arc<TokenRecord>> },
}

impl Command {
    /// The stream that this is about, if any.
    pub fn stream(&self) -> Option<&StreamIdentifier> {
        match self {
            Self::CreateStream(stream) => Some(&stream.id),
            Self::IncreasePartitions { id, .. }
            | Self::ReplaceStreamProperties { id, .. }
            | Self::OverrideStreamProperties { id, .. }
            | Self::SetStreamPolicy { id, .. }
            | Self::SetStreamProtection { id, .. }
            | Self::DropStream { id, .. }
            | Self::Upkeep(UpkeepCommand::Finish { id, .. }) => Some(id),
            _ => None,
        }
    }

    /// Returns whether this never changes anything, so that nobody need be warned of that.
    pub(crate) fn is_guard(&self) -> bool {
        matches!(
            self,
            Self::KvCheck { .. }
                | Self::KvCheckLease(_)
                | Self::KvKeepAlive(_)
                | Self::CheckRevision(_)
        )
    }

    /// Counts the declarations, observations, keys and columns that the command lists.
    fn list_items(&self) -> usize {
        let in_policy = |policy: Option<&Policy>| policy.map_or(0, Policy::list_items);
        match self {
            Self::Declare { declarations, .. } => declarations.len(),
            Self::Release { keys, .. }
            | Self::Upkeep(UpkeepCommand::NoticeLostObservers { keys, .. }) => keys.len(),
            Self::AddClosures { closed, .. } => closed.len(),
            Self::SetCalendar(calendar) => calendar.hours.len() + calendar.closed.len(),
            Self::Observe(observations) => observations.len(),
            Self::RemoveNamespaceProperties { keys, .. } => keys.len(),
            Self::UpdateTableCatalog(update) => {
                update.remove_connection.len() + update.remove_properties.len()
            }
            Self::CreateNamespace(namespace) => in_policy(namespace.materialization.as_ref()),
            Self::CreateStream(stream) => in_policy(stream.materialization.as_ref()),
            Self::SetDefaultPolicy(policy)
            | Self::SetNamespacePolicy { policy, .. }
            | Self::SetStreamPolicy { policy, .. } => in_policy(policy.as_deref()),
            _ => 0,
        }
    }
}

/// The methods of [`Command`] that only Streambook's own crates may call.
pub trait CommandInternals {
    /// The command for a checkpoint, with or without a receipt.
    fn checkpoint(
        consumer: ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: String,
        receipt: Option<String>,
    ) -> Self;

    /// The cursor of a checkpoint, which only a store can check against its log.
    fn cursor(&self) -> Option<&Cursor>;
}

impl CommandInternals for Command {
    fn checkpoint(
        consumer: ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: String,
        receipt: Option<String>,
    ) -> Self {
        match receipt {
            Some(receipt) => {
                Self::CheckpointWithReceipt { consumer, fence, cursor, software_version, receipt }
            }
            None => Self::Checkpoint { consumer, fence, cursor, software_version },
        }
    }

    fn cursor(&self) -> Option<&Cursor> {
        match self {
            Self::Checkpoint { cursor, .. } | Self::CheckpointWithReceipt { cursor, .. } => {
                Some(cursor)
            }
            _ => None,
        }
    }
}

/// Commands that commit as one entry or not at all.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The catalog to change.
    pub tenant: TenantName,
    /// Who asks.
    pub actor: Actor,
    /// Why the change is made.
    #[debug("{:?}", reason.as_deref().map(redact_text))]
    pub reason: Option<String>,
    /// Makes a retry safe.
    pub idempotency_key: Option<IdempotencyKey>,
    /// Checks the commands and replies as usual, but writes nothing.
    pub dry_run: bool,
    /// The commands. Each sees those before it.
    pub steps: Vec<Step>,
}

impl Request {
    /// A request to `tenant`, by the default actor.
    pub fn new(tenant: TenantName, steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        Self { tenant, steps: steps.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Unstable: estimates the memory that the request holds.
    pub fn bytes(&self) -> usize {
        // Beyond its text, a step or a list item takes a struct and a few allocations.
        const ITEM_BYTES: usize = 320;
        let of_step =
            |it: &Step| codec::encode(it).len() + (1 + it.command.list_items()) * ITEM_BYTES;
        self.reason.as_ref().map_or(0, String::len) + self.steps.iter().map(of_step).sum::<usize>()
    }
}

/// The answer to one command. Its JSON form is that of its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Reply {
    /// The command succeeded, and has no result.
    Done,
    /// Whether the command's target existed.
    Found(bool),
    /// The stream's record afterwards.
    Stream(Arc<StreamMetadata>),
    /// How many rows were applied, superseded and released.
    Tally(Tally),
    /// The lease afterwards.
    Lease(Lease),
    /// A key was put.
    Version {
        /// Its version afterwards.
        version: LogIndex,
    },
    /// The lease on keys that was granted or kept alive.
    KvLease(KvLease),
    /// The silence that was added.
    Silence(Box<Silence>),
    /// The bearer token afterwards.
    Token(Arc<TokenRecord>),
}

/// What became of the rows of a declaration, a release or an observation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Tally {
    /// The given rows that are now in effect.
    pub applied: u64,
    /// The given rows that were ignored, because the stored row has a later time.
    pub superseded: u64,
    /// Feeds that were released by key, by binding or by a sync.
    pub released: u64,
}

/// Something that was accepted, but is probably not what was meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Warning {
    /// A policy field has no effect at the layer where it was set.
    #[error("{field} is stored, but resolution ignores it in the {layer} policy")]
    IgnoredField { field: String, layer: crate::Layer },
    /// A template will fail whenever resolution reaches it.
    #[error("the table name template has the unknown variable {0:?}, so resolving it will fail")]
    UnknownVariable(String),
    /// A secret went into the log.
    #[error(
        "the value of {0:?} looks like a secret; in the log it can be rotated but never erased, \
         so prefer a reference such as env:NAME"
    )]
    InlineSecret(String),
    /// The store's partition logs live in an embedder's storage, which this program does not have.
    #[error(
        "the change to {0} is recorded, and will be finished by the program that has its log storage"
    )]
    AwaitsStorage(StreamIdentifier),
    /// New properties gave a stream another logical name. A name that embeds a secret is redacted.
    #[error("the logical name changed from {from:?} to {to:?}, and so perhaps the stream's table")]
    LogicalNameChanged { from: String, to: String },
    /// One of several steps had nothing to do, and the others were committed without it.
    #[error("{} changed nothing", crate::step::name(*step))]
    StepChangedNothing { step: usize },
    /// Some feeds have an observation that [is ahead of the clock](Observation::is_ahead_of).
    #[error(
        "{count} of the feeds, such as {:?}, had a last event or an observation time in the future; \
         if event times have no zone give --time-zone, and check --at and the clocks",
        first.to_string()
    )]
    FeedsAhead { first: Box<FeedKey>, count: u64 },
    /// A policy names a table catalog that is not registered.
    #[error("the table catalog {0:?} is not registered, so this policy gives no stream a table")]
    UnregisteredCatalog(String),
}
