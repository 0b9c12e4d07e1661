//! Runs batch operations through the typed methods, as an embedder would. It shares no code with
//! the command line or the server.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use streambook::{
    Catalog, Error, Namespace, NewStream, Position, Properties, Result, StreamIdentifier,
    data::{NewEntry, Offset, RoutingKey, StreamWriter},
};

use super::script::{Answer, Expected, Step};

/// Runs steps against a catalog. It keeps the writer that it last used open, until a step changes a
/// stream's logs or needs a log that the writer does not have.
pub struct Embedder {
    catalog: Catalog,
    writer: Option<(StreamIdentifier, StreamWriter)>,
}

impl Embedder {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, writer: None }
    }

    /// Runs a step. If it is expected to be refused, this also checks that it logs nothing.
    pub fn answer(&mut self, step: &Step) -> Answer {
        let call = &step.call;
        if call["op"] == "drop_stream" || call["op"] == "increase_partitions" {
            self.writer = None;
        }
        let is_refusal = matches!(step.expected, Expected::Refusal(_));
        let head = is_refusal.then(|| self.head());
        let result =
            if call["op"] == "append" { self.append(call) } else { run(&self.catalog, call) };
        if let Some(head) = head {
            assert_eq!(self.head(), head, "{call} was logged");
        }
        result.map_err(|error| error.code().to_string())
    }

    /// A follower's head may lag, so a linearizable read comes first.
    fn head(&self) -> Position {
        self.catalog.store().list_tenants().unwrap().into_vec().unwrap();
        self.catalog.store().head().unwrap()
    }

    fn append(&mut self, step: &Value) -> Result<Value> {
        let id = argument(step, "id")?;
        let partition: Option<u32> = argument(step, "partition")?;
        let records = argument::<Option<u32>>(step, "records")?.unwrap_or(1);
        let entry = NewEntry::new(records, argument::<String>(step, "payload")?);
        let has_partition = |writer: &StreamWriter| {
            partition.is_none_or(|index| writer.layout().log_of(index).is_ok())
        };
        let writer = match self.writer.take() {
            Some((stream, writer)) if stream == id && has_partition(&writer) => writer,
            _ => self.catalog.open_writer(&id).wait()?,
        };
        let (_, writer) = self.writer.insert((id, writer));
        Ok(json!(writer.write_entry(RoutingKey::from(partition), entry).wait()?))
    }
}

/// Parses an argument. An embedder could not pass one that its type cannot hold, so that is
/// invalid.
fn argument<T: DeserializeOwned>(step: &Value, name: &str) -> Result<T> {
    T::deserialize(&step[name]).map_err(|cause| Error::invalid(cause.to_string()))
}

fn argument_or_default<T: DeserializeOwned + Default>(step: &Value, name: &str) -> Result<T> {
    argument::<Option<T>>(step, name).map(Option::unwrap_or_default)
}

fn run(catalog: &Catalog, step: &Value) -> Result<Value> {
    let [name, namespace] = ["name", "namespace"].map(|key| step[key].as_str().unwrap_or_default());
    let properties: Properties = argument_or_default(step, "properties")?;
    Ok(match step["op"].as_str().unwrap() {
        "register_table_catalog" => {
            json!(catalog.register_table_catalog(argument(step, "catalog")?).run()?)
        }
        "unregister_table_catalog" => json!(catalog.unregister_table_catalog(name).run()?),
        "get_table_catalog" => json!(catalog.get_table_catalog(name)?),
        "list_table_catalogs" => json!(catalog.list_table_catalogs()?.into_vec()?),
        "create_namespace" => {
            let mut namespace = Namespace::new(name).with_properties(properties);
            namespace.materialization = argument(step, "materialization")?;
            json!(catalog.create_namespace(namespace).run()?)
        }
        "drop_namespace" => json!(catalog.drop_namespace(name).run()?),
        "namespace_exists" => json!(catalog.namespace_exists(name)?),
        "load_namespace_metadata" => json!(catalog.load_namespace_metadata(name)?),
        "list_namespaces" => json!(catalog.list_namespaces()?.into_vec()?),
        "set_namespace_properties" => {
            json!(catalog.set_namespace_properties(name, properties).run()?)
        }
        "remove_namespace_properties" => {
            json!(
                catalog
                    .remove_namespace_properties(name, argument::<Vec<String>>(step, "keys")?)
                    .run()?
            )
        }
        "set_namespace_materialization" => {
            json!(
                catalog
                    .set_namespace_materialization(namespace, argument(step, "policy")?)
                    .run()?
            )
        }
        "clear_namespace_materialization" => {
            json!(catalog.clear_namespace_materialization(namespace).run()?)
        }
        "set_cluster_default_materialization" => {
            json!(catalog.set_cluster_default_materialization(argument(step, "policy")?).run()?)
        }
        "list_streams" => json!(catalog.list_streams(namespace)?.into_vec()?),
        "list_stream_entries" => json!(catalog.list_stream_entries(namespace)?.into_vec()?),
        op => on_stream(catalog, op, &argument(step, "id")?, properties, step)?,
    })
}

fn on_stream(
    catalog: &Catalog,
    op: &str,
    id: &StreamIdentifier,
    properties: Properties,
    step: &Value,
) -> Result<Value> {
    Ok(match op {
        "create_stream" => {
            let mut stream = NewStream::new(id).with_properties(properties);
            stream.partitioning = argument_or_default(step, "partitioning")?;
            stream.config = argument_or_default(step, "config")?;
            stream.schema = argument_or_default(step, "schema")?;
            stream.materialization = argument(step, "materialization")?;
            if let Some(count) = argument(step, "partitions")? {
                stream = stream.with_partitions(count);
            }
            json!(catalog.create_stream(stream).run()?)
        }
        "load_stream" => json!(catalog.load_stream(id)?),
        "stream_exists" => json!(catalog.stream_exists(id)?),
        "get_layout" => json!(catalog.get_layout(id)?),
        "increase_partitions" => {
            json!(catalog.increase_partitions(id, argument(step, "target")?).run()?)
        }
        "replace_stream_properties" => {
            json!(
                catalog
                    .replace_stream_properties(id, properties, argument(step, "source_revision")?)
                    .run()?
            )
        }
        "drop_stream" => json!(catalog.drop_stream(id, argument_or_default(step, "purge")?).run()?),
        "set_stream_materialization" => {
            json!(catalog.set_stream_materialization(id, argument(step, "policy")?).run()?)
        }
        "clear_stream_materialization" => json!(catalog.clear_stream_materialization(id).run()?),
        "resolve_materialization" => json!(catalog.resolve_materialization(id)?),
        "get_tombstone" => json!(catalog.get_tombstone(id)?),
        "last_offset" | "trim" => on_log(catalog, op, id, step)?,
        "read" => read(catalog, id, step)?,
        _ => panic!("no case should use {op}"),
    })
}

fn on_log(catalog: &Catalog, op: &str, id: &StreamIdentifier, step: &Value) -> Result<Value> {
    let log = match argument(step, "log_id")? {
        Some(log) => catalog.open_log(id, log).wait()?,
        None => catalog.open_partition(id, argument(step, "partition")?).wait()?,
    };
    if op == "last_offset" {
        let offset = log.last_offset().wait()?.map(|header| header.offset);
        return Ok(json!({"log_id": log.id(), "offset": offset}));
    }
    let before: u64 = argument(step, "before")?;
    let trim = match argument_or_default(step, "hard")? {
        true => log.hard_trim(Offset::new(before)),
        false => log.soft_trim(Offset::new(before - 1)),
    };
    Ok(json!({"log_id": log.id(), "trim_mark": trim.wait()?}))
}

fn read(catalog: &Catalog, id: &StreamIdentifier, step: &Value) -> Result<Value> {
    let reader = catalog.open_reader(id).wait()?;
    let log = reader.layout().log_of(argument(step, "partition")?)?;
    let records_max = argument::<Option<u64>>(step, "max_records")?.unwrap_or(u64::MAX);
    let read = reader.read(log, argument(step, "offset")?, records_max, 0).wait()?;
    let entries = read.entries.iter().map(|entry| {
        json!({
            "offset": entry.header.offset,
            "number_of_records": entry.header.number_of_records,
            "payload": str::from_utf8(&entry.payload).unwrap(),
        })
    });
    Ok(json!({"entries": entries.collect::<Value>(), "next_offset": read.next_offset}))
}
