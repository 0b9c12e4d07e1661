//! Batch operations as an embedder would run them: by the typed methods, sharing no code with the
//! command line or the server.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use streambook::{
    Catalog, Error, Namespace, NewStream, Properties, Result, StreamIdentifier,
    data::{NewEntry, Offset, RoutingKey, StreamWriter},
};

use super::script::Answer;

/// It keeps the writer that it last used, until it changes a stream's logs or needs other ones.
pub struct Embedder {
    catalog: Catalog,
    writer: Option<(StreamIdentifier, StreamWriter)>,
}

impl Embedder {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, writer: None }
    }

    pub fn answer(&mut self, step: &Value) -> Answer {
        if step["op"] == "drop_stream" || step["op"] == "increase_partitions" {
            self.writer = None;
        }
        let result =
            if step["op"] == "append" { self.append(step) } else { run(&self.catalog, step) };
        result.map_err(|error| error.code().to_string())
    }

    fn append(&mut self, step: &Value) -> Result<Value> {
        let (id, partition) = (take(step, "id")?, take::<Option<u32>>(step, "partition")?);
        let records = take::<Option<u32>>(step, "records")?.unwrap_or(1);
        let entry = NewEntry::new(records, take::<String>(step, "payload")?);
        let kept = self.writer.take().filter(|(of, writer)| {
            *of == id && partition.is_none_or(|index| writer.layout().log_of(index).is_ok())
        });
        let writer = kept.map_or_else(|| self.catalog.open_writer(&id).wait(), |it| Ok(it.1))?;
        let (_, writer) = self.writer.insert((id, writer));
        Ok(json!(writer.write_entry(RoutingKey::from(partition), entry).wait()?))
    }
}

/// An argument that its type cannot hold is one that an embedder could not pass.
fn take<T: DeserializeOwned>(step: &Value, name: &str) -> Result<T> {
    T::deserialize(&step[name]).map_err(|cause| Error::invalid(cause.to_string()))
}

fn or_default<T: DeserializeOwned + Default>(step: &Value, name: &str) -> Result<T> {
    take::<Option<T>>(step, name).map(Option::unwrap_or_default)
}

fn run(it: &Catalog, step: &Value) -> Result<Value> {
    let [name, namespace] = ["name", "namespace"].map(|key| step[key].as_str().unwrap_or_default());
    let properties: Properties = or_default(step, "properties")?;
    Ok(match step["op"].as_str().unwrap() {
        "register_table_catalog" => json!(it.register_table_catalog(take(step, "catalog")?).run()?),
        "unregister_table_catalog" => json!(it.unregister_table_catalog(name).run()?),
        "get_table_catalog" => json!(it.get_table_catalog(name)?),
        "list_table_catalogs" => json!(it.list_table_catalogs()?.into_vec()?),
        "create_namespace" => {
            let mut namespace = Namespace::new(name).with_properties(properties);
            namespace.materialization = take(step, "materialization")?;
            json!(it.create_namespace(namespace).run()?)
        }
        "drop_namespace" => json!(it.drop_namespace(name).run()?),
        "namespace_exists" => json!(it.namespace_exists(name)?),
        "load_namespace_metadata" => json!(it.load_namespace_metadata(name)?),
        "list_namespaces" => json!(it.list_namespaces()?.into_vec()?),
        "set_namespace_properties" => json!(it.set_namespace_properties(name, properties).run()?),
        "remove_namespace_properties" => {
            json!(it.remove_namespace_properties(name, take::<Vec<String>>(step, "keys")?).run()?)
        }
        "set_namespace_materialization" => {
            json!(it.set_namespace_materialization(namespace, take(step, "policy")?).run()?)
        }
        "clear_namespace_materialization" => {
            json!(it.clear_namespace_materialization(namespace).run()?)
        }
        "set_cluster_default_materialization" => {
            json!(it.set_cluster_default_materialization(take(step, "policy")?).run()?)
        }
        "list_streams" => json!(it.list_streams(namespace)?.into_vec()?),
        "list_stream_entries" => json!(it.list_stream_entries(namespace)?.into_vec()?),
        op => on_stream(it, op, &take(step, "id")?, properties, step)?,
    })
}

fn on_stream(
    it: &Catalog,
    op: &str,
    id: &StreamIdentifier,
    properties: Properties,
    step: &Value,
) -> Result<Value> {
    Ok(match op {
        "create_stream" => {
            let mut stream = NewStream::new(id).with_properties(properties);
            stream.partitioning = or_default(step, "partitioning")?;
            (stream.config, stream.schema) =
                (or_default(step, "config")?, or_default(step, "schema")?);
            stream.materialization = take(step, "materialization")?;
            let count: Option<u32> = take(step, "partitions")?;
            json!(
                it.create_stream(count.into_iter().fold(stream, NewStream::with_partitions))
                    .run()?
            )
        }
        "load_stream" => json!(it.load_stream(id)?),
        "stream_exists" => json!(it.stream_exists(id)?),
        "get_layout" => json!(it.get_layout(id)?),
        "increase_partitions" => json!(it.increase_partitions(id, take(step, "target")?).run()?),
        "replace_stream_properties" => {
            json!(
                it.replace_stream_properties(id, properties, take(step, "source_revision")?)
                    .run()?
            )
        }
        "drop_stream" => json!(it.drop_stream(id, or_default(step, "purge")?).run()?),
        "set_stream_materialization" => {
            json!(it.set_stream_materialization(id, take(step, "policy")?).run()?)
        }
        "clear_stream_materialization" => json!(it.clear_stream_materialization(id).run()?),
        "resolve_materialization" => json!(it.resolve_materialization(id)?),
        "get_tombstone" => json!(it.get_tombstone(id)?),
        "last_offset" | "trim" => on_log(it, op, id, step)?,
        "read" => read(it, id, step)?,
        _ => panic!("no case should use {op}"),
    })
}

fn on_log(it: &Catalog, op: &str, id: &StreamIdentifier, step: &Value) -> Result<Value> {
    let log = match take(step, "log_id")? {
        Some(log) => it.open_log(id, log).wait()?,
        None => it.open_partition(id, take(step, "partition")?).wait()?,
    };
    if op == "last_offset" {
        let offset = log.last_offset().wait()?.map(|header| header.offset);
        return Ok(json!({"log_id": log.id(), "offset": offset}));
    }
    let before: u64 = take(step, "before")?;
    let trim = match or_default(step, "hard")? {
        true => log.hard_trim(Offset::new(before)),
        false => log.soft_trim(Offset::new(before - 1)),
    };
    Ok(json!({"log_id": log.id(), "trim_mark": trim.wait()?}))
}

fn read(it: &Catalog, id: &StreamIdentifier, step: &Value) -> Result<Value> {
    let reader = it.open_reader(id).wait()?;
    let log = reader.layout().log_of(take(step, "partition")?)?;
    let records_max = take::<Option<u64>>(step, "max_records")?.unwrap_or(u64::MAX);
    let read = reader.read(log, take(step, "offset")?, records_max, 0).wait()?;
    let entries = read.entries.iter().map(|entry| {
        json!({
            "offset": entry.header.offset,
            "number_of_records": entry.header.number_of_records,
            "payload": str::from_utf8(&entry.payload).unwrap(),
        })
    });
    Ok(json!({"entries": entries.collect::<Value>(), "next_offset": read.next_offset}))
}
