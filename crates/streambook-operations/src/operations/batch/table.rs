//! The table from a line's `op` to the operation that it stands for.
//!
//! A row builds the same type that the route of that operation takes, so both do the same work.
//! Rows name their fields because a line is spelled differently from a request: it has no path, so
//! it nests a stream's name under `id`, and it calls a namespace `name`.

use streambook::{Command, Error, Result, Step, TableCatalog, data::Offset};

use super::{
    fields::Fields,
    line::{Line, Write},
    query::{self, PartitionLog},
    rows,
};
use crate::{
    json,
    operations::{
        calendars::SetCalendar,
        kv::{KvAcquire, KvDelete, KvGet, KvList, KvPut},
        namespaces::{
            CreateNamespace, DropNamespace, GetNamespace, ListNamespaces,
            RemoveNamespaceProperties, SetNamespaceProperties,
        },
        partitions::{ReadEntries, Trimmed, condition},
        policies::{
            ClearDefaultPolicy, ClearNamespacePolicy, ClearStreamPolicy, GetDefaultPolicy,
            GetTableCatalog, ListTableCatalogs, RegisterTableCatalog, ResolveMaterialization,
            SetDefaultPolicy, SetNamespacePolicy, SetStreamPolicy, UnregisterTableCatalog,
            UpdateTableCatalog,
        },
        presence::{Declare, Observe},
        streams::{
            CreateStream, DropStream, GetLayout, GetStream, GetTombstone, GrowStream, ListStreams,
            ReplaceStreamProperties, SetStreamProtection,
        },
    },
};

/// Takes an operation's fields from a line.
type Parse = fn(&mut Fields<'_>) -> Result<Line>;

const OPERATIONS: &[(&str, Parse)] = &[
    // Streams.
    ("create_stream", |line| {
        let create = CreateStream {
            id: line.required("id")?,
            config: line.or_default("config")?,
            partitioning: line.or_default("partitioning")?,
            schema: line.or_default("schema")?,
            properties: line.or_default("properties")?,
            materialization: line.optional("materialization")?,
            source_revision: line.optional("source_revision")?,
            partitions: line.optional("partitions")?,
            exclusive_logical_name: line.or_default("exclusive_logical_name")?,
            protected: line.or_default("protected")?,
        };
        write(Command::CreateStream(Box::new(create.into_new_stream()?)))
    }),
    ("increase_partitions", |line| {
        write(GrowStream { id: line.required("id")?, target: line.required("target")? })
    }),
    ("replace_stream_properties", |line| {
        write(ReplaceStreamProperties {
            id: line.required("id")?,
            properties: line.required("properties")?,
            source_revision: line.required("source_revision")?,
        })
    }),
    ("protect_stream", |line| {
        write(SetStreamProtection { id: line.required("id")?, protected: true })
    }),
    ("unprotect_stream", |line| {
        write(SetStreamProtection { id: line.required("id")?, protected: false })
    }),
    ("drop_stream", |line| {
        write(DropStream { id: line.required("id")?, purge: line.or_default("purge")? })
    }),
    ("load_stream", |line| query::get(GetStream { id: line.required("id")? })),
    ("get_layout", |line| query::get(GetLayout { id: line.required("id")? })),
    ("get_tombstone", |line| query::get(GetTombstone { id: line.required("id")? })),
    ("list_stream_entries", |line| {
        let namespace = line.required("namespace")?;
        query::list(|catalog| {
            ListStreams { namespace, prefix: String::new(), all: true }.listing(catalog)
        })
    }),
    ("list_stream_records", |line| {
        let namespace: Option<String> = line.optional("namespace")?;
        query::list(move |catalog| catalog.list_stream_records(namespace.as_deref()))
    }),
    // Namespaces.
    ("create_namespace", |line| {
        write(CreateNamespace {
            name: line.required("name")?,
            properties: line.or_default("properties")?,
            materialization: line.optional("materialization")?,
        })
    }),
    ("drop_namespace", |line| write(DropNamespace { namespace: line.required("name")? })),
    ("set_namespace_properties", |line| {
        write(SetNamespaceProperties {
            namespace: line.required("name")?,
            properties: line.required("properties")?,
        })
    }),
    ("remove_namespace_properties", |line| {
        write(RemoveNamespaceProperties {
            namespace: line.required("name")?,
            keys: line.required("keys")?,
        })
    }),
    ("load_namespace_metadata", |line| {
        query::get(GetNamespace { namespace: line.required("name")? })
    }),
    ("list_namespaces", |_| query::list(|catalog| ListNamespaces::default().listing(catalog))),
    // Table catalogs.
    ("register_table_catalog", |line| {
        let TableCatalog { name, kind, connection, properties, .. } = line.required("catalog")?;
        write(RegisterTableCatalog { name, kind, connection, properties })
    }),
    ("update_table_catalog", |line| {
        write(UpdateTableCatalog {
            name: line.required("name")?,
            connection: line.or_default("connection")?,
            properties: line.or_default("properties")?,
            remove_connection: line.or_default("remove_connection")?,
            remove_properties: line.or_default("remove_properties")?,
        })
    }),
    ("unregister_table_catalog", |line| {
        write(UnregisterTableCatalog { name: line.required("name")? })
    }),
    ("get_table_catalog", |line| query::get(GetTableCatalog { name: line.required("name")? })),
    ("list_table_catalogs", |_| query::list(|catalog| ListTableCatalogs {}.listing(catalog))),
    // Policies.
    ("set_stream_materialization", |line| {
        write(SetStreamPolicy { id: line.required("id")?, policy: line.required("policy")? })
    }),
    ("clear_stream_materialization", |line| write(ClearStreamPolicy { id: line.required("id")? })),
    ("set_namespace_materialization", |line| {
        write(SetNamespacePolicy {
            namespace: line.required("namespace")?,
            policy: line.required("policy")?,
        })
    }),
    ("clear_namespace_materialization", |line| {
        write(ClearNamespacePolicy { namespace: line.required("namespace")? })
    }),
    ("set_cluster_default_materialization", |line| {
        write(SetDefaultPolicy { policy: line.required("policy")? })
    }),
    ("clear_cluster_default_materialization", |_| write(ClearDefaultPolicy {})),
    ("cluster_default_materialization", |_| query::get(GetDefaultPolicy {})),
    ("resolve_materialization", |line| {
        query::get(ResolveMaterialization { id: line.required("id")? })
    }),
    // Feeds.
    ("declare", |line| write(Declare { declarations: vec![rows::declaration(line)?], sync: None })),
    ("observe", |line| match rows::observation(line)? {
        (observation, [false, false]) => write(Observe { observations: vec![observation] }),
        (observation, [first_is_now, last_is_now]) => {
            let observation = Box::new(observation);
            write(Command::ObserveNow { observation, first_is_now, last_is_now })
        }
    }),
    ("set_calendar", |line| {
        write(SetCalendar {
            name: line.required("name")?,
            zone: line.required("zone")?,
            hours: line.required("hours")?,
            closed: line.or_default("closed")?,
        })
    }),
    ("remove_calendar", |line| write(Command::RemoveCalendar(line.required("name")?))),
    // Keys and their leases.
    ("kv_put", |line| {
        write(Command::try_from(KvPut {
            key: line.required("key")?,
            value: line.optional("value")?,
            value_base64: line.optional("value_base64")?,
            if_version: line.optional("if_version")?,
            lease: line.optional("lease")?,
        })?)
    }),
    ("kv_delete", |line| {
        write(KvDelete { key: line.required("key")?, if_version: line.optional("if_version")? })
    }),
    ("kv_check", |line| {
        let key = line.required("key")?;
        write(Command::KvCheck { key, if_version: line.required("if_version")? })
    }),
    ("kv_get", |line| query::get(KvGet { key: line.required("key")? })),
    ("kv_list", |line| {
        let list = KvList {
            prefix: line.or_default("prefix")?,
            start: line.optional("start")?,
            end: line.optional("end")?,
        };
        query::list(move |catalog| list.listing(catalog))
    }),
    ("kv_acquire", |line| {
        write(Command::try_from(KvAcquire {
            key: line.required("key")?,
            value: line.optional("value")?,
            value_base64: line.optional("value_base64")?,
            ttl_ms: line.required("ttl_ms")?,
        })?)
    }),
    ("kv_grant_lease", |line| write(Command::KvGrantLease { ttl_ms: line.required("ttl_ms")? })),
    ("kv_keep_alive", |line| write(Command::KvKeepAlive(line.required("fence")?))),
    ("kv_check_lease", |line| write(Command::KvCheckLease(line.required("fence")?))),
    ("kv_revoke_lease", |line| write(Command::KvRevokeLease(line.required("fence")?))),
    // Partitions. Unlike a request, a line may leave the partition of an append to the stream, and
    // may name a log by its id.
    ("append", |line| {
        let id = line.required("id")?;
        let key = line.optional::<u32>("partition")?.into();
        let condition = condition(line.optional("expected_offset")?, line.optional("epoch")?);
        Ok(Line::Append { id, key, entry: rows::entry(line)?, condition })
    }),
    ("read", |line| {
        let id = line.required("id");
        query::read(ReadEntries {
            partition: line.required("partition")?,
            offset: line.required::<Offset>("offset")?.get(),
            max_records: line.optional("max_records")?,
            id: id?,
        })
    }),
    ("trim", |line| {
        let log = PartitionLog::take(line);
        let before = line.required("before")?;
        let hard = line.or_default("hard")?;
        let log = log?;
        query::call(move |catalog| Trimmed::by_trimming(&log.open(catalog)?, before, hard))
    }),
    // These lines have no route, so they call the catalog.
    ("last_offset", |line| {
        let log = PartitionLog::take(line)?;
        query::call(move |catalog| log.last_offset(catalog))
    }),
    ("stream_exists", |line| {
        let id = line.required("id")?;
        query::call(move |catalog| catalog.stream_exists(&id))
    }),
    ("namespace_exists", |line| {
        let name: String = line.required("name")?;
        query::call(move |catalog| catalog.namespace_exists(&name))
    }),
    ("list_streams", |line| {
        let namespace: String = line.required("namespace")?;
        query::list(move |catalog| catalog.list_streams(&namespace))
    }),
];

fn write(operation: impl Into<Command>) -> Result<Line> {
    Ok(Line::Write(Write { step: Step::from(operation.into()), idempotency_key: None }))
}

/// Parses one line of a batch, and refuses any field that its operation does not take.
pub fn parse(text: &str) -> Result<Line> {
    let mut fields = Fields::parse(text)?;
    let op: String = fields.required("op")?;
    let Some((_, parse)) = OPERATIONS.iter().find(|(name, _)| *name == op) else {
        return Err(Error::invalid(json::safe_excerpt(&format!("unknown op `{op}`"))));
    };
    let mut line = parse(&mut fields)?;
    if let Line::Write(write) = &mut line {
        // A request sends these two in headers.
        write.idempotency_key = fields.optional("idempotency_key")?;
        if write.step.command.stream().is_some() {
            write.step.expected_version = fields.optional("expected_version")?;
        }
    }
    fields.refuse_unknown(&op)?;
    Ok(line)
}
