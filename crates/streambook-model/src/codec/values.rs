//! The layouts of the values that events and rows are made of.

use super::{stored_enum, stored_struct};
use crate::{internal::*, *};

stored_struct!(Position { index, hash });
stored_struct!(Tenant { name, created_at });
stored_struct!(Namespace { name, properties, materialization });

stored_struct!(StreamIdentifier { namespace, name });
stored_struct!(StreamConfig { properties });
stored_struct!(SchemaConfig { schema_type, properties });
stored_struct!(Partitioning { strategy, config });
stored_struct!(StreamLayout { log_ids });
stored_struct!(StreamMetadata {
    identifier,
    config,
    partitioning,
    schema,
    properties,
    materialization,
    state,
    layout,
    metadata_version,
    exclusive_logical_name as added 0,
    protected as added 1,
    source_revision,
});
stored_struct!(Tombstone { identifier, deleted_at, index, purge_requested, retired_log_ids });
stored_struct!(UnfinishedWork { identifier, kind, log_ids, purge });
stored_enum!(PartitioningStrategy { 0 => Indexed, 1 => Range });
stored_enum!(LifecycleState { 0 => Creating, 1 => Active, 2 => Sealed, 3 => Truncating, 4 => Deleting });
stored_enum!(WorkKind { 0 => Create, 1 => Grow, 2 => Drop, 3 => Purge });

stored_struct!(TableCatalog { name, kind, connection, properties });
stored_struct!(TableIdentifier { namespace, name });
stored_struct!(TableNaming { replace as added 0, table_namespace_prefix, table_name_template });
stored_struct!(Replacement { characters, with });
stored_struct!(Policy {
    catalog_ref,
    table_naming,
    table_identifier,
    enabled,
    framework,
    evolution,
    primary_key,
    base_schema_version,
    table,
    connection_overrides,
});
stored_struct!(FrameworkConf { write_mode, start_position, paused, error_handling, commit });
stored_struct!(ErrorHandling { mode, dlq_topic });
stored_struct!(CommitConfig { max_retries, retry_delay_ms, batch_size });
stored_struct!(EvolutionPolicy {
    add_column,
    add_nullable_column,
    drop_column,
    widen_type,
    narrow_type,
    rename_column,
    reorder_columns,
    nullability_relax,
    nullability_tighten,
});
stored_struct!(TableConf { partition_by, sort_by, retention, target_file_size_bytes, compression });
stored_struct!(PartitionSpec { column, transform, parameter });
stored_struct!(SortColumn { column, direction, nulls_first });
stored_struct!(RetentionConfig { snapshot_retention_ms, max_snapshots, row_retention_ms });
stored_enum!(TableCatalogType { 0 => Iceberg, 1 => Delta, 2 => DeltaUc, 3 => Clickhouse, 4 => None });
stored_enum!(WriteMode { 0 => Append, 1 => Upsert, 2 => Cdc });
stored_enum!(StartPosition { 0 => Earliest, 1 => Latest, 2 => Offset, 3 => Timestamp });
stored_enum!(ErrorMode { 0 => Suspend, 1 => Skip, 2 => Log });
stored_enum!(Transform {
    0 => Identity, 1 => Bucket, 2 => Truncate, 3 => Year, 4 => Month, 5 => Day, 6 => Hour,
    7 => Expression,
});
stored_enum!(SortDirection { 0 => Asc, 1 => Desc });
stored_enum!(Compression { 0 => Zstd, 1 => Snappy, 2 => Gzip, 3 => Lz4, 4 => Uncompressed });

stored_struct!(FeedKey { exchange, market_type, symbol, datatype });
stored_struct!(Declaration {
    key,
    kind,
    expected_cadence_ms,
    is_active,
    binding_id,
    deleted,
    updated_at,
    stale_after_ms,
    calendar as added 0,
    stream,
});
stored_struct!(Feed { declaration, observation, observer, observer_lost });
stored_struct!(FeedFilter { exchange, market_type, symbol, datatype });
stored_struct!(Calendar { name, zone, hours, closed });
stored_struct!(OpenTime { age_ms, open });
stored_struct!(Evidence { age_ms, stale_after_ms, last_seen_ms, silenced });
stored_struct!(Silence { id, feeds, from, until, reason });
stored_struct!(SilenceEnd { silence, unhealthy_count, unhealthy });
stored_struct!(ObserverChange { observer, last_observed_at, silenced, feeds });
stored_enum!(FeedKind { 0 => State, 1 => Event });
stored_enum!(Presence { 0 => Present, 1 => Stale, 2 => Absent });

stored_struct!(Subject { family, scope });
stored_struct!(Cursor { store, tenant, subject, position, partial });
stored_struct!(Consumer { id, generation, subject, checkpoint, lease, held });
stored_struct!(Lease { owner, fence, acquired_at, expires_at, taken_from });
stored_struct!(Checkpoint { cursor, owner, fence, software_version, receipt as added 0, at });
stored_struct!(Diagnostic { follower, severity, index, message, at });
stored_struct!(Quarantine { follower, index, reason, actor, at });
stored_enum!(Family {
    0 => All, 1 => Namespaces, 2 => Streams, 3 => Tombstones, 4 => Policies, 5 => Declarations,
    6 => Observations, 7 => Presence, 8 => Generations, 9 => Kv,
});
stored_enum!(Scope { 0 => Tenant, 1 => Namespace(name), 2 => Prefix(prefix) });
stored_enum!(Follower { 0 => Consumer(id), 1 => Projection(name) });
stored_enum!(Severity { 0 => Warning, 1 => Error });
stored_enum!(ForkCause { 0 => Restore, 1 => Import, 2 => Salvage });

// The version comes first, so that a condition can be checked without the value.
stored_struct!(KvRecord { version, lease, key, value });
stored_struct!(KvLease { fence, ttl_ms });
stored_enum!(LeaseEnd { 0 => Lapsed, 1 => Revoked });

stored_struct!(TokenRecord { name, tenant, grant, created_at, hash, old_secrets });
stored_struct!(OldSecret { hash, expires_at });
stored_enum!(Grant { 0 => Read, 1 => Write, 2 => Admin });

stored_struct!(Receipt { fingerprint, replies });
stored_struct!(Tally { applied, superseded, released });
stored_enum!(Reply {
    0 => Done, 1 => Found(found), 2 => Stream(stream), 3 => Tally(tally), 4 => Lease(lease),
    5 => Version { version }, 6 => KvLease(lease), 7 => Silence(silence), 8 => Token(token),
});
