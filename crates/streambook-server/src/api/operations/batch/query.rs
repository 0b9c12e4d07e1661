//! The operations that run alone, once all the lines before them are settled: reads and trims.

use serde::Serialize;
use serde_json::{Value, json};
use streambook::{
    Catalog, Error, Listing, LogId, Result, StreamIdentifier,
    data::{Entry, Log, Offset},
};

use super::{fields::Fields, printer::Answer, spool::Spool};
use crate::api::{
    json,
    operations::{Payload, Trimmed},
};

/// It is told whether to show secrets.
pub type Query = Box<dyn FnOnce(&Catalog, bool) -> Result<Answer>>;

pub fn query(op: &str, fields: &mut Fields<'_>) -> Result<Query> {
    let text = |fields: &mut Fields<'_>, name| fields.required::<String>(name);
    match op {
        "get_table_catalog" => one(text(fields, "name"), |it, name| it.get_table_catalog(name)),
        "list_table_catalogs" => all(Ok(()), |it, ()| it.list_table_catalogs()),
        "list_namespaces" => all(Ok(()), |it, ()| it.list_namespaces()),
        "load_namespace_metadata" => {
            one(text(fields, "name"), |it, name| it.load_namespace_metadata(name))
        }
        "namespace_exists" => one(text(fields, "name"), |it, name| it.namespace_exists(name)),
        "list_streams" => all(text(fields, "namespace"), |it, name| it.list_streams(name)),
        "list_stream_entries" => {
            all(text(fields, "namespace"), |it, name| it.list_stream_entries(name))
        }
        "load_stream" => one(fields.required("id"), Catalog::load_stream),
        "stream_exists" => one(fields.required("id"), Catalog::stream_exists),
        "get_layout" => one(fields.required("id"), Catalog::get_layout),
        "get_tombstone" => one(fields.required("id"), Catalog::get_tombstone),
        "cluster_default_materialization" => {
            one(Ok(()), |it, ()| it.cluster_default_materialization())
        }
        "resolve_materialization" => one(fields.required("id"), Catalog::resolve_materialization),
        "read" => {
            let id = fields.required("id");
            let (partition, offset) = (fields.required("partition")?, fields.required("offset")?);
            let records_max = fields.optional("max_records")?.unwrap_or(u64::MAX);
            one(id, move |catalog, id| read(catalog, id, partition, offset, records_max))
        }
        "last_offset" => one(LogName::take(fields), |catalog, name| {
            let log = name.open(catalog)?;
            Ok(json!({"log_id": log.id(), "offset": log.last_offset().wait()?.map(|it| it.offset)}))
        }),
        "trim" => {
            let name = LogName::take(fields);
            let (before, hard) = (fields.required("before")?, fields.or_default("hard")?);
            one(name, move |catalog, name| Trimmed::by_trimming(&name.open(catalog)?, before, hard))
        }
        _ => Err(Error::invalid(json::shown(&format!("unknown op `{op}`")))),
    }
}

/// A query of one argument, for one value.
fn one<A: 'static, T: Serialize>(
    argument: Result<A>,
    run: impl FnOnce(&Catalog, &A) -> Result<T> + 'static,
) -> Result<Query> {
    let argument = argument?;
    Ok(Box::new(move |catalog, show_secrets| {
        Ok(Answer::Ready(json::print(&json!(run(catalog, &argument)?), show_secrets)))
    }))
}

/// The same for a listing.
fn all<A: 'static, T: Serialize>(
    argument: Result<A>,
    list: impl FnOnce(&Catalog, &A) -> Result<Listing<T>> + 'static,
) -> Result<Query> {
    let argument = argument?;
    Ok(Box::new(move |catalog, show_secrets| {
        Spool::of(list(catalog, &argument)?, show_secrets).map(Answer::Listed)
    }))
}

enum LogName {
    Partition(StreamIdentifier, u32),
    Id(StreamIdentifier, LogId),
}

impl LogName {
    fn take(fields: &mut Fields<'_>) -> Result<Self> {
        let id = fields.required("id")?;
        match (fields.optional("partition")?, fields.optional("log_id")?) {
            (Some(partition), None) => Ok(Self::Partition(id, partition)),
            (None, Some(log)) => Ok(Self::Id(id, log)),
            _ => Err(Error::invalid("give one of `partition` and `log_id`")),
        }
    }

    fn open(&self, catalog: &Catalog) -> Result<Log> {
        match self {
            Self::Partition(id, partition) => catalog.open_partition(id, *partition).wait(),
            Self::Id(id, log) => catalog.open_log(id, *log).wait(),
        }
    }
}

fn read(
    catalog: &Catalog,
    id: &StreamIdentifier,
    partition: u32,
    offset: Offset,
    records_max: u64,
) -> Result<Value> {
    let reader = catalog.open_reader(id).wait()?;
    let read = reader.read(reader.layout().log_of(partition)?, offset, records_max, 0).wait()?;
    let shown = |Entry { header, payload, .. }: &Entry| {
        let mut entry = json!(Payload::of(payload));
        entry["offset"] = json!(header.offset);
        entry["number_of_records"] = header.number_of_records.into();
        entry
    };
    let entries: Vec<_> = read.entries.iter().map(shown).collect();
    Ok(json!({"entries": entries, "next_offset": read.next_offset}))
}
