//! The table from a line's `op` to the operation that it stands for.
//!
//! A row builds the same type that the route of that operation takes, so both do the same work.
//! Rows name their fields because a line is spelled differently from a request: it has no path, so
//! it nests a stream's name under `id`, and it calls a namespace `name`. Those fields are also what
//! the OpenAPI document says about the line.

use streambook::{
    CalendarName, Command, Error, FenceToken, LogId, LogIndex, Policy, Properties, Result,
    StreamIdentifier, TableCatalog,
};

use super::{
    fields::{Fields, FromFields, arguments},
    line::Line,
    options::{CatalogWrite, StreamWrite, Unlogged},
    query::{self, PartitionLog},
    rows::{
        DeclarationRow, EntryRow, KvPutRow, NewStreamRow, ObservationRow, TableCatalogUpdateRow,
        TrimRow,
    },
};
use crate::{
    json,
    operation::{Describe, describe},
    operations::{
        calendars::SetCalendar,
        kv::{KvAcquire, KvDelete, KvGet, KvList},
        namespaces::{
            CreateNamespace, DropNamespace, GetNamespace, ListNamespaces,
            RemoveNamespaceProperties, SetNamespaceProperties,
        },
        partitions::ReadEntries,
        policies::{
            ClearDefaultPolicy, ClearNamespacePolicy, ClearStreamPolicy, GetDefaultPolicy,
            GetTableCatalog, ListTableCatalogs, RegisterTableCatalog, ResolveMaterialization,
            SetDefaultPolicy, SetNamespacePolicy, SetStreamPolicy, UnregisterTableCatalog,
        },
        presence::Declare,
        streams::{
            DropStream, GetLayout, GetStream, GetTombstone, GrowStream, ListStreamRecords,
            ListStreams, ReplaceStreamProperties, SetStreamProtection,
        },
    },
};

/// One kind of line.
pub struct Row {
    pub op: &'static str,
    /// The fields of the operation.
    pub arguments: Describe,
    /// The fields that every operation of its kind takes.
    pub options: Describe,
    parse: fn(&mut Fields<'_>) -> Result<Line>,
}

/// Makes a [`Row`] of an `op`, its kind from `options`, and a closure. The closure's parameters are
/// the fields of the line, and only an `Option` may be left out. A struct from `rows` can hold them.
macro_rules! row {
    ($op:literal, $options:ident, || $body:expr) => {
        row!($op, $options, | | $body)
    };
    ($op:literal, $options:ident, |$($field:ident: $type:ty),*| $body:expr) => {{
        arguments! { struct Arguments { $($field: $type),* } }
        row!($op, $options, Arguments, |Arguments { $($field),* }| $body)
    }};
    ($op:literal, $options:ident, $arguments:ty, |$pattern:pat_param| $body:expr) => {
        Row {
            op: $op,
            arguments: describe::<$arguments>,
            options: describe::<$options>,
            parse: |line| {
                let $pattern = <$arguments>::from_fields(line)?;
                let work = $body;
                $options::from_fields(line)?.finish(work)
            },
        }
    };
}

pub const OPERATIONS: &[Row] = &[
    // Streams.
    row!("create_stream", StreamWrite, NewStreamRow, |row| row.into_command()?),
    row!("increase_partitions", StreamWrite, |id: StreamIdentifier, target: u32| {
        GrowStream { id, target }
    }),
    row!(
        "replace_stream_properties",
        StreamWrite,
        |id: StreamIdentifier, properties: Properties, source_revision: u64| {
            ReplaceStreamProperties { id, properties, source_revision }
        }
    ),
    row!("protect_stream", StreamWrite, |id: StreamIdentifier| {
        SetStreamProtection { id, protected: true }
    }),
    row!("unprotect_stream", StreamWrite, |id: StreamIdentifier| {
        SetStreamProtection { id, protected: false }
    }),
    row!("drop_stream", StreamWrite, |id: StreamIdentifier, purge: Option<bool>| {
        DropStream { id, purge: purge.unwrap_or_default() }
    }),
    row!("load_stream", Unlogged, |id: StreamIdentifier| query::get(GetStream { id })),
    row!("get_layout", Unlogged, |id: StreamIdentifier| query::get(GetLayout { id })),
    row!("get_tombstone", Unlogged, |id: StreamIdentifier| query::get(GetTombstone { id })),
    row!("list_stream_entries", Unlogged, |namespace: String| {
        let list = ListStreams { namespace, prefix: String::new(), all: true };
        query::list(move |catalog| list.listing(catalog))
    }),
    row!(
        "list_stream_records",
        Unlogged,
        |namespace: Option<String>, prefix: Option<String>, all: Option<bool>| {
            let prefix = prefix.unwrap_or_default();
            let list = ListStreamRecords { namespace, prefix, all: all.unwrap_or_default() };
            query::list(move |catalog| list.listing(catalog))
        }
    ),
    // Namespaces.
    row!(
        "create_namespace",
        CatalogWrite,
        |name: String, properties: Option<Properties>, materialization: Option<Policy>| {
            CreateNamespace { name, properties: properties.unwrap_or_default(), materialization }
        }
    ),
    row!("drop_namespace", CatalogWrite, |name: String| DropNamespace { namespace: name }),
    row!("set_namespace_properties", CatalogWrite, |name: String, properties: Properties| {
        SetNamespaceProperties { namespace: name, properties }
    }),
    row!("remove_namespace_properties", CatalogWrite, |name: String, keys: Vec<String>| {
        RemoveNamespaceProperties { namespace: name, keys }
    }),
    row!("load_namespace_metadata", Unlogged, |name: String| {
        query::get(GetNamespace { namespace: name })
    }),
    row!("list_namespaces", Unlogged, || {
        query::list(|catalog| ListNamespaces::default().listing(catalog))
    }),
    // Table catalogs.
    row!("register_table_catalog", CatalogWrite, |catalog: TableCatalog| {
        let TableCatalog { name, kind, connection, properties, .. } = catalog;
        RegisterTableCatalog { name, kind, connection, properties }
    }),
    row!("update_table_catalog", CatalogWrite, TableCatalogUpdateRow, |row| row.into_operation()),
    row!("unregister_table_catalog", CatalogWrite, |name: String| UnregisterTableCatalog { name }),
    row!("get_table_catalog", Unlogged, |name: String| query::get(GetTableCatalog { name })),
    row!("list_table_catalogs", Unlogged, || {
        query::list(|catalog| ListTableCatalogs {}.listing(catalog))
    }),
    // Policies.
    row!("set_stream_materialization", StreamWrite, |id: StreamIdentifier, policy: Policy| {
        SetStreamPolicy { id, policy }
    }),
    row!("clear_stream_materialization", StreamWrite, |id: StreamIdentifier| {
        ClearStreamPolicy { id }
    }),
    row!("set_namespace_materialization", CatalogWrite, |namespace: String, policy: Policy| {
        SetNamespacePolicy { namespace, policy }
    }),
    row!("clear_namespace_materialization", CatalogWrite, |namespace: String| {
        ClearNamespacePolicy { namespace }
    }),
    row!("set_cluster_default_materialization", CatalogWrite, |policy: Policy| {
        SetDefaultPolicy { policy }
    }),
    row!("clear_cluster_default_materialization", CatalogWrite, || ClearDefaultPolicy {}),
    row!("cluster_default_materialization", Unlogged, || query::get(GetDefaultPolicy {})),
    row!("resolve_materialization", Unlogged, |id: StreamIdentifier| {
        query::get(ResolveMaterialization { id })
    }),
    // Feeds.
    row!("declare", CatalogWrite, DeclarationRow, |row| {
        Declare { declarations: vec![row.into_declaration()?], sync: None }
    }),
    row!("observe", CatalogWrite, ObservationRow, |row| row.into_command()),
    row!(
        "set_calendar",
        CatalogWrite,
        |name: CalendarName, zone: String, hours: Vec<String>, closed: Option<Vec<String>>| {
            SetCalendar { name, zone, hours, closed: closed.unwrap_or_default() }
        }
    ),
    row!("remove_calendar", CatalogWrite, |name: CalendarName| Command::RemoveCalendar(name)),
    // Keys and their leases.
    row!("kv_put", CatalogWrite, KvPutRow, |row| row.into_command()?),
    row!("kv_delete", CatalogWrite, |key: String, if_version: Option<LogIndex>| {
        KvDelete { key, if_version }
    }),
    row!("kv_check", CatalogWrite, |key: String, if_version: LogIndex| {
        Command::KvCheck { key, if_version }
    }),
    row!("kv_get", Unlogged, |key: String| query::get(KvGet { key })),
    row!("kv_list", Unlogged, |prefix: Option<String>,
                               start: Option<String>,
                               end: Option<String>| {
        let list = KvList { prefix: prefix.unwrap_or_default(), start, end };
        query::list(move |catalog| list.listing(catalog))
    }),
    row!("kv_acquire", CatalogWrite, |key: String,
                                      value: Option<String>,
                                      value_base64: Option<String>,
                                      ttl_ms: u64| {
        Command::try_from(KvAcquire { key, value, value_base64, ttl_ms })?
    }),
    row!("kv_grant_lease", CatalogWrite, |ttl_ms: u64| Command::KvGrantLease { ttl_ms }),
    row!("kv_keep_alive", CatalogWrite, |fence: FenceToken| Command::KvKeepAlive(fence)),
    row!("kv_check_lease", CatalogWrite, |fence: FenceToken| Command::KvCheckLease(fence)),
    row!("kv_revoke_lease", CatalogWrite, |fence: FenceToken| Command::KvRevokeLease(fence)),
    // Partitions. Unlike a request, a line may leave the partition of an append to the stream, and
    // may name a log by its id.
    row!("append", Unlogged, EntryRow, |row| row.into_append()),
    row!("read", Unlogged, |partition: u32,
                            offset: u64,
                            max_records: Option<u64>,
                            id: StreamIdentifier| {
        query::read(ReadEntries { id, partition, offset, max_records })
    }),
    row!("trim", Unlogged, TrimRow, |row| row.into_query()),
    // These lines have no route, so they call the catalog.
    row!("last_offset", Unlogged, |id: StreamIdentifier,
                                   partition: Option<u32>,
                                   log_id: Option<LogId>| {
        let log = PartitionLog::new(id, partition, log_id)?;
        query::call(move |catalog| log.last_offset(catalog))
    }),
    row!("stream_exists", Unlogged, |id: StreamIdentifier| {
        query::call(move |catalog| catalog.stream_exists(&id))
    }),
    row!("namespace_exists", Unlogged, |name: String| {
        query::call(move |catalog| catalog.namespace_exists(&name))
    }),
    row!("list_streams", Unlogged, |namespace: String| {
        query::list(move |catalog| catalog.list_streams(&namespace))
    }),
];

/// Parses one line of a batch, and refuses any field that its operation does not take.
pub fn parse(text: &str) -> Result<Line> {
    let mut fields = Fields::parse(text)?;
    let op: String = fields.take("op")?;
    let Some(row) = OPERATIONS.iter().find(|row| row.op == op) else {
        return Err(Error::invalid(json::safe_excerpt(&format!("unknown op `{op}`"))));
    };
    let line = (row.parse)(&mut fields)?;
    fields.refuse_unknown(&op)?;
    Ok(line)
}
