//! One error type for every layer, with a stable code for each kind.

mod cause;
mod code;

use std::{fmt, path::PathBuf};

pub use self::{cause::Cause, code::ErrorCode};
use crate::{
    applier::BoxError,
    format::Format,
    ids::{
        CalendarName, ConsumerId, FenceToken, IdempotencyKey, LogId, LogIndex, MetadataVersion,
        Owner, ProjectionName, TenantName, UnixMs,
    },
    offsets::{Epoch, Offset},
    secrets::redact_text,
    types::{FeedKey, Follower, StreamIdentifier},
};

/// A result whose error is Streambook's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal, which wrote nothing, or a fault. [`ErrorCode::is_refusal`] tells them apart.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// The name is taken.
    #[error("{kind} {name:?} already exists")]
    AlreadyExists { kind: ObjectKind, name: String },
    /// The tenant was never created.
    #[error("there is no tenant {:?}", .0.as_str())]
    NoSuchTenant(TenantName),
    /// The namespace has no record.
    #[error("there is no namespace {0:?}")]
    NoSuchNamespace(String),
    /// The namespace still holds a stream.
    #[error("namespace {0:?} still holds a stream")]
    NamespaceNotEmpty(String),
    /// The stream is not active. See [`Error::is_no_such_stream`].
    #[error("there is no active stream {:?}", .0.to_string())]
    NoSuchStream(StreamIdentifier),
    /// The identifier has a tombstone, and can never be used again.
    #[error("stream {:?} was permanently deleted; a replacement needs a new name", .0.to_string())]
    StreamPermanentlyDeleted(StreamIdentifier),
    /// No lease was ever taken under this id.
    #[error("there is no consumer {:?}", .0.as_str())]
    NoSuchConsumer(ConsumerId),
    /// No projection of this name is built in or registered.
    #[error("there is no projection {:?}", .0.as_str())]
    NoSuchProjection(ProjectionName),
    /// A bad value.
    #[error("{0}")]
    InvalidArgument(String),
    /// Something is larger than its stated limit.
    #[error("too many {what}: {actual}, and the limit is {limit}")]
    LimitExceeded { what: String, actual: u64, limit: u64 },
    /// The storage lacks an ability that the operation needs.
    #[error("{0}")]
    Unsupported(String),
    /// The log accepts no more writes.
    #[error("log {0} is fenced and accepts no more writes")]
    LogFenced(LogId),
    /// The stream changed since the caller read it.
    #[error("stream {:?} {}, but version {expected} was expected", .id.to_string(), describe_version(*.actual))]
    #[non_exhaustive]
    VersionConflict {
        id: StreamIdentifier,
        expected: MetadataVersion,
        actual: Option<MetadataVersion>,
    },
    /// The idempotency key was used for another command.
    #[error("idempotency key {:?} was used for another command, at index {first_at}", .key.as_str())]
    #[non_exhaustive]
    IdempotencyConflict { key: IdempotencyKey, first_at: LogIndex },
    /// A read required an index that was not applied in time.
    #[error("{projection} has applied index {applied}, but the read requires {required}")]
    Lagging { projection: ProjectionName, applied: LogIndex, required: LogIndex },
    /// A cursor cannot be resumed here.
    #[error("the cursor {0}; list again, and watch from the index of that listing")]
    InvalidCursor(CursorFault),
    /// The fence token is not that of the current lease.
    #[error("fence token {presented} does not hold the lease of consumer {:?}", .consumer.as_str())]
    StaleFence { consumer: ConsumerId, presented: FenceToken },
    /// Another owner's lease has not expired.
    #[error("{:?} holds the lease of consumer {:?} until {expires_at} (epoch ms)", .owner.as_str(), .consumer.as_str())]
    #[non_exhaustive]
    LeaseHeld { consumer: ConsumerId, owner: Owner, expires_at: UnixMs },
    /// History forked, and nobody has yet decided what that means for this consumer.
    #[error("consumer {:?} is held because history forked: resume or rebuild it", .0.as_str())]
    ConsumerHeld(ConsumerId),
    /// A consumer or a projection cannot get past an entry.
    #[error("{follower} stopped at index {index}: {}", redact_text(.cause))]
    Poisoned {
        follower: Follower,
        index: LogIndex,
        #[debug("{:?}", redact_text(cause))]
        cause: String,
    },
    /// The handle or the store is closing or closed.
    #[error("{0} is closed")]
    Closed(String),
    /// A bounded wait ran out.
    #[error("timed out waiting for {0}")]
    TimedOut(String),
    /// The store was opened only for reading.
    #[error("the store is open only for reading")]
    ReadOnly,
    /// The directory holds no store.
    #[error("there is no store at {}", .0.display())]
    NoSuchStore(PathBuf),
    /// Another process has the store open.
    #[error("the store at {} is in use by {holder}", .path.display())]
    Locked { path: PathBuf, holder: String },
    /// Stored bytes are not what was written. Never reported as "not found".
    #[error("{place} is damaged: {cause}")]
    #[non_exhaustive]
    Damaged { place: Place, cause: String },
    /// Stored bytes use a format that this version does not know.
    #[error("{place} was written by a newer version of Streambook: {cause}")]
    NewerFormat { place: Place, cause: String },
    /// The write may or may not be durable.
    #[error(
        "the outcome is unknown: {0}; once the store takes writes, retry with the same \
         idempotency key, or an append with the same expected offset"
    )]
    OutcomeUnknown(String),
    /// A member could not reach a majority of its cluster in time. Nothing was written.
    #[error("the cluster is unavailable, and nothing was written: {0}")]
    Unavailable(String),
    /// An earlier fault stopped all writes. This one was not attempted.
    #[error("writes are stopped until the store is reopened: {0}")]
    WritesStopped(String),
    /// The operating system or the storage failed.
    #[error("could not {action}: {}", redact_text(.cause))]
    #[non_exhaustive]
    Io {
        action: String,
        #[debug("{:?}", redact_text(cause))]
        cause: String,
        /// What [`std::error::Error::source`] returns.
        #[source]
        source: Option<Cause>,
    },
    /// The key changed since the caller read it. Its code is `version_conflict`.
    #[error("key {key:?} {}, but {}", describe_version(*.actual), describe_expected(*.expected))]
    #[non_exhaustive]
    KeyVersionConflict { key: String, expected: LogIndex, actual: Option<LogIndex> },
    /// The lease on keys has lapsed, was revoked, or was never granted in this tenant.
    #[error("there is no lease with the fence token {0}: it has ended, or was never granted")]
    NoSuchLease(FenceToken),
    /// New properties would give the stream another logical name. Its code is `already_exists`.
    #[error("stream {:?} has the exclusive logical name {name:?}, which its properties must keep", .id.to_string())]
    #[non_exhaustive]
    LogicalNameIsExclusive { id: StreamIdentifier, name: String },
    /// The store's format has no place for this.
    #[error(
        "this needs format {required}, and the store has format {current}: run `streambook upgrade`"
    )]
    #[non_exhaustive]
    UpgradeRequired { required: Format, current: Format },
    /// No calendar has this name.
    #[error("there is no calendar {:?}", .0.as_str())]
    NoSuchCalendar(CalendarName),
    /// A declaration that is not released names the calendar.
    #[error("calendar {:?} is in use, such as by feed {:?}", .name.as_str(), .feed.to_string())]
    #[non_exhaustive]
    CalendarInUse { name: CalendarName, feed: Box<FeedKey> },
    /// The stream is protected from being dropped.
    #[error("stream {:?} is protected, and cannot be dropped until it is unprotected", .0.to_string())]
    StreamProtected(StreamIdentifier),
    /// No table catalog of this name is registered.
    #[error("there is no table catalog {0:?}")]
    NoSuchTableCatalog(String),
    /// The catalog changed since the caller read it. Its code is `version_conflict`.
    #[error("the catalog changed at index {actual}, after revision {expected} was read")]
    #[non_exhaustive]
    RevisionConflict { expected: LogIndex, actual: LogIndex },
    /// A signature or a proof does not hold, or a log contradicts a head that was signed.
    #[error("{0}")]
    ProofFailed(String),
    /// The write would log a new secret, in a store that refuses those. Its code is `invalid_argument`.
    #[error(
        "{field:?} seems to hold a secret, and this store refuses inline secrets: \
         leave it out, or make the whole value a reference such as env:NAME or file:/PATH"
    )]
    #[non_exhaustive]
    InlineSecretRefused { field: String },
    /// The log does not end where an append expected. Its code is `version_conflict`.
    #[error("log {log} ends at offset {actual}, but offset {expected} was expected")]
    #[non_exhaustive]
    OffsetConflict { log: LogId, expected: Offset, actual: Offset },
    /// The log has had an append from a later writer. Its code is `log_fenced`.
    #[error("log {log} is fenced against epoch {presented}, since it has had epoch {highest}")]
    #[non_exhaustive]
    StaleEpoch { log: LogId, presented: Epoch, highest: Epoch },
    /// The log storage could not be reached in time. Its code is `unavailable`.
    #[error("the log storage is unavailable, and nothing was written: {0}")]
    StorageUnavailable(String),
}

fn describe_expected(version: LogIndex) -> String {
    match version {
        LogIndex::ZERO => "it was expected to have none".to_owned(),
        _ => format!("version {version} was expected"),
    }
}

fn describe_version(version: Option<impl fmt::Display>) -> String {
    version.map_or("has no record".to_owned(), |version| format!("is at version {version}"))
}

impl Error {
    /// An [`Error::InvalidArgument`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::InvalidArgument(message.into())
    }

    /// An [`Error::Io`]. `action` completes "could not ...".
    pub fn io(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Io { action: action.to_string(), cause: cause.to_string(), source: None }
    }

    /// Like [`io`](Self::io), but keeps `source` for [`std::error::Error::source`], so that a caller
    /// can downcast it. A source is never redacted, and stays within its process.
    pub fn io_from(action: impl fmt::Display, source: impl Into<BoxError>) -> Self {
        let source = Cause::new(source.into());
        Self::Io { action: action.to_string(), cause: source.to_string(), source: Some(source) }
    }

    /// An [`Error::Damaged`].
    pub fn damaged(place: Place, cause: impl fmt::Display) -> Self {
        Self::Damaged { place, cause: cause.to_string() }
    }

    /// An [`Error::OffsetConflict`].
    pub fn offset_conflict(log: LogId, expected: Offset, actual: Offset) -> Self {
        Self::OffsetConflict { log, expected, actual }
    }

    /// An [`Error::StaleEpoch`].
    pub fn stale_epoch(log: LogId, presented: Epoch, highest: Epoch) -> Self {
        Self::StaleEpoch { log, presented, highest }
    }

    /// The stable code of this error.
    pub fn code(&self) -> ErrorCode {
        self.into()
    }

    /// Whether the stream is not active, be it unknown, unfinished or permanently deleted.
    pub fn is_no_such_stream(&self) -> bool {
        matches!(self, Self::NoSuchStream(_) | Self::StreamPermanentlyDeleted(_))
    }
}

/// The kind of thing whose name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ObjectKind {
    /// A tenant.
    Tenant,
    /// A namespace.
    Namespace,
    /// A stream.
    Stream,
    /// A table catalog.
    #[strum(serialize = "table catalog")]
    TableCatalog,
    /// A store, an archive or another file that is never overwritten.
    Path,
    /// A logical name that one stream has, or is to have, exclusively.
    #[strum(serialize = "logical name")]
    LogicalName,
}

/// Why a cursor was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CursorFault {
    /// It is not a token that Streambook made.
    #[error("is malformed")]
    Malformed,
    /// Another store made it.
    #[error("belongs to another store")]
    OtherStore,
    /// A watch of another tenant, family or scope made it.
    #[error("belongs to another tenant, family or scope")]
    OtherScope,
    /// It lies past the head of the log.
    #[error("is from the future: it lies past the head of the log")]
    Future,
    /// The log holds another entry at its index.
    #[error("is from a history that a restore, import or salvage replaced")]
    Diverged,
}

/// Where stored bytes lie.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// An entry of the source log.
    Entry(LogIndex),
    /// A row of derived state, by its printable key.
    Row(String),
    /// The derived state of a projection, where no one row can be named.
    Projection(ProjectionName),
    /// An entry of a partition's log, by log and record offset.
    Payload(LogId, u64),
    /// A file or a directory.
    File(PathBuf),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(index) => write!(f, "the log at index {index}"),
            Self::Row(key) => write!(f, "the derived row \"{key}\""),
            Self::Projection(name) => write!(f, "the projection {:?}", name.as_str()),
            Self::Payload(log, offset) => write!(f, "log {log} at offset {offset}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
