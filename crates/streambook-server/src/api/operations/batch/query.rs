//! The operations that run alone, once all the lines before them are settled: reads and trims.

use futures_lite::future::block_on;
use serde::Serialize;
use serde_json::json;
use streambook::{
    Catalog, Error, Listing, LogId, Result, StreamIdentifier,
    data::{
        Entry, Log, Offset,
        limits::{READ_BYTES_MAX, READ_ENTRIES_MAX},
    },
};

use super::{CHUNK_BYTES_MAX, fields::Fields, printer::Answer, spool::Spool};
use crate::api::{
    self, json,
    operations::{Payload, Trimmed, partitions::cost_of},
    session::Session,
    threads::Workload,
};

/// One read of a partition ends at this many bytes of payloads, after one entry at least.
const READ_STEP_BYTES: u64 = 1024 * 1024;
/// A result passes through a `Value`, which sorts its fields, and takes several times its text.
const VALUE_COPIES: usize = 8;

pub type Query = Box<dyn FnOnce(&Catalog, &Session, &mut Reserve<'_>) -> api::Result<Answer>>;
/// Waits for memory, which is held until the answer is printed.
type Reserve<'a> = dyn FnMut(usize) -> api::Result<()> + 'a;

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
            let read = Read { id: id?, partition, offset, records_max };
            Ok(Box::new(move |catalog, session, reserve| read.run(catalog, session, reserve)))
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
    Ok(Box::new(move |catalog, session, reserve| {
        let value = run(catalog, &argument)?;
        reserve(VALUE_COPIES * json::size(&value))?;
        Ok(Answer::Ready(json::print(&json!(value), session.common.show_secrets)))
    }))
}

/// The same for a listing.
fn all<A: 'static, T: Serialize>(
    argument: Result<A>,
    list: impl FnOnce(&Catalog, &A) -> Result<Listing<T>> + 'static,
) -> Result<Query> {
    let argument = argument?;
    Ok(Box::new(move |catalog, session, reserve| {
        let spool = Spool::of(list(catalog, &argument)?, session.common.show_secrets)?;
        reserve(spool.bytes.min(CHUNK_BYTES_MAX))?;
        Ok(Answer::Listed(spool))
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

struct Read {
    id: StreamIdentifier,
    partition: u32,
    offset: Offset,
    records_max: u64,
}

impl Read {
    /// Gives what one read of up to 64 MiB would. It goes in steps, so that it never holds much
    /// that it has not reserved.
    fn run(
        self,
        catalog: &Catalog,
        session: &Session,
        reserve: &mut Reserve<'_>,
    ) -> api::Result<Answer> {
        let reader = catalog.open_reader(&self.id).wait()?;
        let log = reader.layout().log_of(self.partition)?;
        let turns = session.source.threads.of(Workload::PayloadRead);
        let (mut next_offset, mut records_left) = (self.offset, self.records_max);
        let (mut text, mut entries, mut bytes) = (r#"{"entries":["#.to_owned(), 0, 0);
        'steps: loop {
            let step = || {
                let _turn = block_on(turns.take(&session.caller.scope, 1));
                reader.read(log, next_offset, records_left, READ_STEP_BYTES).wait()
            };
            let mut entries_read = step()?.entries;
            let cost = entries_read.iter().map(cost_of).sum();
            if entries_read.iter().any(|it| it.payload.len() as u64 > READ_STEP_BYTES) {
                // Many batches may be waiting for memory, so none keeps a large entry meanwhile.
                entries_read.clear();
                reserve(cost)?;
                entries_read = step()?.entries;
            } else {
                reserve(cost)?;
            }
            for entry in &entries_read {
                bytes += (entry.payload.len() + size_of_val(entry.event_times.as_slice())) as u64;
                let records = u64::from(entry.header.number_of_records);
                let is_full = bytes > READ_BYTES_MAX || entries == READ_ENTRIES_MAX;
                if entries > 0 && (is_full || records > records_left) {
                    break 'steps;
                }
                text.extend([if entries > 0 { "," } else { "" }, &shown(entry)]);
                (entries, next_offset) = (entries + 1, entry.header.end());
                records_left = records_left.saturating_sub(records);
            }
            if entries_read.is_empty() || records_left == 0 {
                break;
            }
        }
        Ok(Answer::Ready(text + &format!(r#"],"next_offset":{}}}"#, next_offset.get())))
    }
}

fn shown(Entry { header, payload, .. }: &Entry) -> String {
    let mut entry = json!(Payload::of(payload));
    entry["offset"] = json!(header.offset);
    entry["number_of_records"] = header.number_of_records.into();
    entry.to_string()
}
