//! Streambook's types, commands, events and appliers, with no storage and no I/O.
//!
//! A [`Command`] becomes an [`Entry`] of [`Event`]s, and an [`Applier`] turns entries into [`Rows`].
//! The `streambook` crate joins them to a durable log, and re-exports what embedders need. Depend on
//! this one to write or test an applier without RocksDB.
//!
//! Everything here is stable, except the [`internal`] module.

mod applier;
mod caching;
mod check;
mod clock;
mod codec;
mod command;
mod decide;
pub mod document;
mod draft;
mod entry;
mod error;
mod event;
mod field_change;
mod format;
mod ids;
pub mod internal;
pub mod limits;
mod memory;
mod offsets;
mod paths;
mod progress;
mod projections;
mod resolve;
mod rows;
mod schedule;
pub mod secrets;
mod step;
mod time;
mod types;
mod view;

pub use self::{
    applier::{Applier, BoxError},
    clock::{Clock, ManualClock, SystemClock},
    command::{Command, Reply, Request, Tally, Warning},
    draft::Accepted,
    entry::Entry,
    error::{Cause, CursorFault, Error, ErrorCode, ObjectKind, Place, Result},
    event::{Event, EventKind, Object},
    field_change::FieldChange,
    format::Format,
    ids::{
        Actor, BindingId, CalendarName, ChainHash, ConsumerId, Digest, FenceToken, Generation,
        IdempotencyKey, LogId, LogIndex, MetadataVersion, MutationId, Owner, Position,
        ProjectionName, SilenceId, StoreId, TenantName, TokenHash, UnixMs,
    },
    offsets::{Epoch, Offset},
    paths::{CatalogPaths, DefaultPaths, TOMBSTONE_SEGMENT},
    progress::{Activity, Progress, ProgressMonitor},
    projections::BuiltIn,
    resolve::{
        Explanation, Layer, Referrer, ResolvedMaterialization, Table, TableChange, TableSource,
        Unresolved,
    },
    rows::{Key, KeyParts, KeyRange, RowSource, Rows, Visitor},
    step::{Step, StepError},
    types::{
        Amendment, Calendar, Checkpoint, CommitConfig, Compression, Consumer, Cursor, Declaration,
        Diagnostic, ErrorHandling, ErrorMode, Evidence, EvolutionPolicy, Family, Feed, FeedFilter,
        FeedKey, FeedKind, Follower, ForkCause, FrameworkConf, Grant, KAFKA_TOPIC_PROPERTY,
        KvLease, KvRecord, LOGICAL_NAME_PROPERTY, Lease, LeaseEnd, LifecycleState, Match,
        MatchKind, Matches, MaterializationState, Namespace, NewStream,
        OBSERVATION_STALE_AFTER_DEFAULT, Observation, ObserverChange, OldSecret, OpenTime, Outage,
        PARTITION_COUNT_KEY, PartitionSpec, Partitioning, PartitioningStrategy, Policy, Presence,
        PresenceCounts, PresenceRow, Properties, PropertiesIter, Quarantine, Replacement,
        RetentionConfig, STALE_AFTER_MS_DEFAULT, SchemaConfig, Scope, SearchText, Severity,
        Silence, SilenceEnd, SortColumn, SortDirection, StartPosition, StreamCatalogEntry,
        StreamConfig, StreamFilter, StreamIdentifier, StreamLayout, StreamMetadata, Subject,
        TableCatalog, TableCatalogType, TableCatalogUpdate, TableConf, TableIdentifier,
        TableNaming, Tenant, TokenRecord, Tombstone, Transform, Uptime, WriteMode,
    },
    view::{Page, PageToken, PresenceFilter, UptimeQuery},
};
