#![doc = include_str!("../README.md")]

pub mod audit;
mod catalog;
mod consumer;
mod engine;
mod failpoint;
pub mod internal;
mod listing;
mod logs;
mod meter;
mod mutation;
mod offload;
mod options;
mod pipeline;
mod projection;
pub mod proof;
mod replication;
pub mod secrets;
mod signing;
mod state;
mod store;
mod tables;
mod upkeep;
mod watch;
mod workers;

pub use streambook_model::{
    Accepted, Activity, Actor, Amendment, Applier, BindingId, BoxError, BuiltIn, Calendar,
    CalendarName, CatalogPaths, Cause, ChainHash, Checkpoint, Clock, Command, CommitConfig,
    Compression, Consumer, ConsumerId, Cursor, CursorFault, Declaration, DefaultPaths, Diagnostic,
    Digest, Entry, Error, ErrorCode, ErrorHandling, ErrorMode, Event, EventKind, Evidence,
    EvolutionPolicy, Explanation, Family, Feed, FeedFilter, FeedKey, FeedKind, FenceToken,
    FieldChange, Follower, ForkCause, Format, FrameworkConf, Generation, Grant, IdempotencyKey,
    KAFKA_TOPIC_PROPERTY, Key, KeyParts, KeyRange, KvLease, KvRecord, LOGICAL_NAME_PROPERTY, Layer,
    Lease, LeaseEnd, LifecycleState, LogId, LogIndex, ManualClock, Match, MatchKind, Matches,
    MaterializationState, MetadataVersion, MutationId, Namespace, NewStream,
    OBSERVATION_STALE_AFTER_DEFAULT, Object, ObjectKind, Observation, ObserverChange, OldSecret,
    OpenTime, Outage, Owner, PARTITION_COUNT_KEY, Page, PageToken, PartitionSpec, Partitioning,
    PartitioningStrategy, Place, Policy, Position, Presence, PresenceCounts, PresenceFilter,
    PresenceRow, Progress, ProgressMonitor, ProjectionName, Properties, PropertiesIter, Quarantine,
    Referrer, Replacement, Reply, Request, ResolvedMaterialization, Result, RetentionConfig,
    RowSource, Rows, STALE_AFTER_MS_DEFAULT, SchemaConfig, Scope, SearchText, Severity, Silence,
    SilenceEnd, SilenceId, SortColumn, SortDirection, StartPosition, Step, StepError, StoreId,
    StreamCatalogEntry, StreamConfig, StreamFilter, StreamIdentifier, StreamLayout, StreamMetadata,
    Subject, SystemClock, TOMBSTONE_SEGMENT, Table, TableCatalog, TableCatalogType,
    TableCatalogUpdate, TableChange, TableConf, TableIdentifier, TableNaming, TableSource, Tally,
    Tenant, TenantName, TokenHash, TokenRecord, Tombstone, Transform, UnixMs, Unresolved, Uptime,
    UptimeQuery, Visitor, Warning, WriteMode, limits,
};
pub use streambook_projector::{Repair, RepairCause};

pub use self::{
    catalog::Catalog,
    consumer::{Attempt, Batch, ConsumerRunner, StopSignal},
    listing::Listing,
    mutation::{
        Mutation,
        pending::{Committed, Pending},
    },
    offload::Offloaded,
    options::{Offload, OpenMode, Options, Reads},
    pipeline::statistics::{CommitStatistics, Histogram},
    projection::reader::Projection,
    store::{
        Store,
        rebuild::{Rebuild, Rebuilt},
        status::{
            Status,
            consumers::{ConsumerState, ConsumerStatus},
            disk::DiskUsage,
            lag::Lag,
            offload::OffloadStatus,
            projections::{ProjectionState, ProjectionStatus},
            signing::SigningStatus,
        },
    },
    tables::{
        effects::{Effect, EffectExample, Effects},
        list::{TableFilter, TableRow, Tables},
        preview::{Preview, PreviewError},
    },
    upkeep::sweep::Refreshed,
    watch::{
        Start, Watch, WatchStream,
        envelope::{Delivery, Envelope},
        required::Required,
    },
};

/// The places that history is [offloaded](Offload) to.
pub mod bucket {
    pub use streambook_log::bucket::{
        Bucket, BucketUrl, Connector, DirectoryBucket, ListedObject, OBJECT_BYTES_MAX, PAGE_OBJECTS,
    };
}

/// Partition logs: the handles that a [`Catalog`] opens, and the storage beneath them.
pub mod data {
    pub use streambook_data::{
        Bytes, Call, Capabilities, Claim, Condition, CursorProperties, Entry, EntryHeader, Epoch,
        Fault, FaultyLogStorage, Log, LogCursor, LogKey, LogState, LogStorage, MemoryLogStorage,
        NewEntry, Offset, Pause, ReadRequest, ReadResult, RecordedCall, Retention, RocksLogStorage,
        Router, RoutingKey, SingleWriter, StorageOp, StreamPosition, StreamReader, StreamWriter,
        Tail, Trim, conformance, limits,
    };
}

/// The catalog as code: a document to [export](Catalog::export), and the [plan](Catalog::plan) to match
/// one.
pub mod document {
    pub use streambook_model::document::{
        Change, ChangeAction, Document, Mistake, Mistakes, NamespaceSpec, PlanError, SpecKind,
        StreamSpec,
    };

    pub use crate::catalog::documents::{Applied, ApplyError, Plan, PlanOptions, PlanSummary};
}

/// Runs the manual's code.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/learn/data-plane.md")]
    struct DataPlane;
    #[doc = include_str!("../docs/learn/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/learn/keys.md")]
    struct Keys;
    #[doc = include_str!("../docs/learn/materialization.md")]
    struct Materialization;
    #[doc = include_str!("../docs/reference/secrets.md")]
    struct Secrets;
    #[doc = include_str!("../docs/learn/watches.md")]
    struct Watches;
}
