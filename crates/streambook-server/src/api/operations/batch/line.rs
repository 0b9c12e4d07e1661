//! From one line to the operation that it asks for.

use serde_json::Value;
use streambook::{
    Command, Declaration, FeedKey, IdempotencyKey, Namespace, NewStream, Observation, Result, Step,
    StreamIdentifier, UnixMs,
    data::{NewEntry, RoutingKey},
};
use streambook_observe::internal::When;

use super::{
    fields::Fields,
    query::{Query, query},
};
use crate::api::{
    json,
    operations::{CreateStream, Payload},
};

pub enum Line {
    Write(Write),
    Append(StreamIdentifier, RoutingKey, NewEntry),
    Query(Query),
}

pub struct Write {
    pub step: Step,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Line {
    pub fn parse(line: &str) -> Result<Self> {
        let mut fields = Fields::parse(line)?;
        let op: String = fields.required("op")?;
        let operation = if let Some(command) = command(&op, &mut fields)? {
            let idempotency_key = fields.optional("idempotency_key")?;
            let mut step = Step::from(command);
            if step.command.stream().is_some() {
                step.expected_version = fields.optional("expected_version")?;
            }
            Self::Write(Write { step, idempotency_key })
        } else if op == "append" {
            let (id, partition) = (fields.required("id")?, fields.optional::<u32>("partition")?);
            Self::Append(id, partition.into(), new_entry(&mut fields)?)
        } else {
            Self::Query(query(&op, &mut fields)?)
        };
        fields.finish(&op).map(|()| operation)
    }
}

fn command(op: &str, fields: &mut Fields<'_>) -> Result<Option<Command>> {
    let policy = |fields: &mut Fields<'_>| {
        op.starts_with("set_").then(|| fields.required("policy")).transpose()
    };
    Ok(Some(match op {
        "register_table_catalog" => Command::RegisterTableCatalog(fields.required("catalog")?),
        "unregister_table_catalog" => {
            Command::UnregisterTableCatalog { name: fields.required("name")? }
        }
        "create_namespace" => {
            let mut namespace = Namespace::new(fields.required::<String>("name")?);
            namespace.properties = fields.or_default("properties")?;
            namespace.materialization = fields.optional("materialization")?;
            Command::CreateNamespace(Box::new(namespace))
        }
        "drop_namespace" => Command::DropNamespace { name: fields.required("name")? },
        "set_namespace_properties" => Command::SetNamespaceProperties {
            name: fields.required("name")?,
            properties: fields.required("properties")?,
        },
        "remove_namespace_properties" => Command::RemoveNamespaceProperties {
            name: fields.required("name")?,
            keys: fields.required("keys")?,
        },
        "create_stream" => Command::CreateStream(Box::new(new_stream(fields)?)),
        "increase_partitions" => Command::IncreasePartitions {
            id: fields.required("id")?,
            target: fields.required("target")?,
        },
        "replace_stream_properties" => Command::ReplaceStreamProperties {
            id: fields.required("id")?,
            properties: fields.required("properties")?,
            source_revision: fields.required("source_revision")?,
        },
        "drop_stream" => {
            Command::DropStream { id: fields.required("id")?, purge: fields.or_default("purge")? }
        }
        "set_namespace_materialization" | "clear_namespace_materialization" => {
            let name = fields.required("namespace")?;
            Command::SetNamespacePolicy { name, policy: policy(fields)? }
        }
        "set_stream_materialization" | "clear_stream_materialization" => {
            Command::SetStreamPolicy { id: fields.required("id")?, policy: policy(fields)? }
        }
        "set_cluster_default_materialization" | "clear_cluster_default_materialization" => {
            Command::SetDefaultPolicy(policy(fields)?)
        }
        "declare" => Command::Declare { declarations: vec![declaration(fields)?], sync: None },
        "observe" => observe(fields)?,
        _ => return Ok(None),
    }))
}

fn new_stream(fields: &mut Fields<'_>) -> Result<NewStream> {
    let request = CreateStream {
        id: fields.required("id")?,
        config: fields.or_default("config")?,
        partitioning: fields.or_default("partitioning")?,
        schema: fields.or_default("schema")?,
        properties: fields.or_default("properties")?,
        materialization: fields.optional("materialization")?,
        source_revision: fields.optional("source_revision")?,
        partitions: fields.optional("partitions")?,
    };
    request.into_new()
}

fn feed_key(fields: &mut Fields<'_>) -> Result<FeedKey> {
    Ok(FeedKey {
        exchange: fields.required("exchange")?,
        market_type: fields.required("market_type")?,
        symbol: fields.required("symbol")?,
        datatype: fields.required("datatype")?,
    })
}

fn declaration(fields: &mut Fields<'_>) -> Result<Declaration> {
    let mut row = Declaration::new(feed_key(fields)?);
    row.kind = fields.or_default("kind")?;
    row.expected_cadence_ms = fields.or_default("expected_cadence_ms")?;
    row.is_active = fields.flag("is_active")?.unwrap_or(row.is_active);
    row.deleted = fields.flag("deleted")?.unwrap_or(row.deleted);
    // As in a file of declarations, an empty cell is no binding.
    let binding = fields.optional::<String>("binding_id")?.filter(|it| !it.is_empty());
    row.binding_id = binding.map(|it| it.parse()).transpose()?;
    row.updated_at = fields.time("updated_at")?.and_then(When::fixed);
    row.stale_after_ms = fields.optional("stale_after_ms")?.unwrap_or(row.stale_after_ms);
    row.stream = match fields.optional("stream")? {
        Some(Value::String(name)) => Some(name.parse()?),
        other => other.map(|id| json::parse("stream", &id.to_string())).transpose()?,
    };
    Ok(row)
}

fn observe(fields: &mut Fields<'_>) -> Result<Command> {
    let mut row = Observation::new(feed_key(fields)?);
    let (first, last) = (fields.time("first_seen_ms")?, fields.time("last_seen_ms")?);
    row.measured_cadence_ms = fields.or_default("measured_cadence_ms")?;
    row.observed_at = fields.time("observed_at")?.and_then(When::fixed);
    row.row_count = fields.required("row_count")?;
    let last = last.unwrap_or_else(|| match row.row_count {
        0 => first.unwrap_or(When::At(UnixMs::default())),
        _ => row.observed_at.map_or(When::Now, When::At),
    });
    let first = first.unwrap_or(last);
    [row.first_seen_ms, row.last_seen_ms] = [first, last].map(|it| it.fixed().unwrap_or_default());
    Ok(match (first == When::Now, last == When::Now) {
        (false, false) => Command::Observe(vec![row]),
        (first_is_now, last_is_now) => {
            Command::ObserveNow { observation: Box::new(row), first_is_now, last_is_now }
        }
    })
}

fn new_entry(fields: &mut Fields<'_>) -> Result<NewEntry> {
    let payload_base64 = fields.optional("payload_base64")?;
    let payload = match payload_base64 {
        Some(_) => fields.optional("payload")?,
        None => Some(fields.required("payload")?),
    };
    let payload = Payload { payload, payload_base64 }.into_bytes()?;
    let entry = NewEntry::new(fields.optional("records")?.unwrap_or(1), payload);
    Ok(entry.with_event_times(fields.or_default::<Vec<UnixMs>>("event_times")?))
}
