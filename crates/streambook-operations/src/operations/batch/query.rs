//! Builds the lines that run alone, once all earlier lines are answered: reads and trims.

use futures_lite::future::block_on;
use serde::Serialize;
use serde_json::{Value, json};
use streambook::{
    Catalog, Error, Listing, LogId, Result, StreamIdentifier,
    data::{
        Entry, Offset,
        limits::{READ_BYTES_MAX, READ_ENTRIES_MAX},
    },
};

use super::{
    limits::CHUNK_BYTES_MAX,
    line::{Answer, Line, Reserve},
    spool::Spool,
};
use crate::{
    cost, json,
    operation::Operation,
    operations::partitions::{Payload, ReadEntries, Trimmed, explain_fence, open_reader},
    problem::{self, Code},
    session::Session,
    threads::Workload,
};

/// One step of a read ends at this many bytes of payloads, after one entry at least.
const READ_STEP_BYTES: u64 = 1024 * 1024;
/// A result passes through a `Value` to sort its fields, which takes this many times its text.
const VALUE_COPIES: usize = 8;

/// Returns a line that runs `operation`. Its result is null where a request would get `not_found`.
pub fn get(operation: impl Operation) -> Result<Line> {
    Ok(Line::Query(Box::new(|_, session, reserve| match operation.run(session) {
        Ok(value) => to_answer(&value, session, reserve),
        Err(problem) if problem.code == Code::NotFound => to_answer(&Value::Null, session, reserve),
        Err(problem) => Err(problem),
    })))
}

/// Returns a line whose result is what `call` returns.
pub fn call<T: Serialize>(call: impl FnOnce(&Catalog) -> Result<T> + 'static) -> Result<Line> {
    Ok(Line::Query(Box::new(|catalog, session, reserve| {
        to_answer(&call(catalog)?, session, reserve)
    })))
}

/// Returns a line whose result is a whole listing. A batch has no pages.
pub fn list<T: Serialize>(
    listing: impl FnOnce(&Catalog) -> Result<Listing<T>> + 'static,
) -> Result<Line> {
    Ok(Line::Query(Box::new(|catalog, session, reserve| {
        let spool = Spool::from_listing(listing(catalog)?, session.common.show_secrets)?;
        reserve(spool.bytes.min(CHUNK_BYTES_MAX))?;
        Ok(Answer::Listed(spool))
    })))
}

/// Returns a line that reads up to 64 MiB from a partition, which is more than a request does.
pub fn read(read: ReadEntries) -> Result<Line> {
    Ok(Line::Query(Box::new(move |catalog, session, reserve| {
        read_in_steps(&read, catalog, session, reserve)
    })))
}

fn to_answer(
    value: &impl Serialize,
    session: &Session,
    reserve: &mut Reserve<'_>,
) -> problem::Result<Answer> {
    reserve(VALUE_COPIES * json::size(value))?;
    Ok(Answer::Ready(json::print(&json!(value), session.common.show_secrets)))
}

/// Reads in small steps, so that the batch never holds much memory that it has not reserved.
fn read_in_steps(
    read: &ReadEntries,
    catalog: &Catalog,
    session: &Session,
    reserve: &mut Reserve<'_>,
) -> problem::Result<Answer> {
    let (reader, log) = open_reader(catalog, &read.id, read.partition)?;
    let read_permits = session.backend.slots.pool(Workload::PayloadRead);
    let mut next_offset = Offset::new(read.offset);
    let mut records_left = read.max_records.unwrap_or(u64::MAX);
    let mut text = r#"{"entries":["#.to_owned();
    let mut entry_count = 0;
    let mut bytes = 0;
    'steps: loop {
        let read_step = || {
            let _permit = block_on(read_permits.acquire(&session.caller.scope, 1));
            reader.read(log, next_offset, records_left, READ_STEP_BYTES).wait()
        };
        let mut entries = read_step()?.entries;
        let cost = entries.iter().map(cost::of_entry).sum();
        if entries.iter().any(|entry| entry.payload.len() as u64 > READ_STEP_BYTES) {
            // Many batches may be waiting for memory, so none keeps a large entry meanwhile.
            entries.clear();
            reserve(cost)?;
            entries = read_step()?.entries;
        } else {
            reserve(cost)?;
        }
        for entry in &entries {
            bytes += (entry.payload.len() + size_of_val(entry.event_times.as_slice())) as u64;
            let records = u64::from(entry.header.number_of_records);
            if entry_count > 0 {
                let is_full = bytes > READ_BYTES_MAX || entry_count == READ_ENTRIES_MAX;
                if is_full || records > records_left {
                    break 'steps;
                }
                text.push(',');
            }
            text.push_str(&entry_to_json(entry));
            entry_count += 1;
            next_offset = entry.header.end();
            records_left = records_left.saturating_sub(records);
        }
        if entries.is_empty() || records_left == 0 {
            break;
        }
    }
    Ok(Answer::Ready(text + &format!(r#"],"next_offset":{}}}"#, next_offset.get())))
}

fn entry_to_json(Entry { header, payload, .. }: &Entry) -> String {
    let mut entry = json!(Payload::from_bytes(payload));
    entry["offset"] = json!(header.offset);
    entry["number_of_records"] = header.number_of_records.into();
    entry.to_string()
}

/// The log of one partition, as a line names it.
pub enum PartitionLog {
    ByIndex(StreamIdentifier, u32),
    ById(StreamIdentifier, LogId),
}

impl PartitionLog {
    pub fn new(
        id: StreamIdentifier,
        partition: Option<u32>,
        log_id: Option<LogId>,
    ) -> Result<Self> {
        match (partition, log_id) {
            (Some(partition), None) => Ok(Self::ByIndex(id, partition)),
            (None, Some(log)) => Ok(Self::ById(id, log)),
            _ => Err(Error::invalid("give one of `partition` and `log_id`")),
        }
    }

    /// Returns a line that trims this log.
    pub fn trim(self, before: u64, hard: bool) -> Line {
        Line::Query(Box::new(move |catalog, session, reserve| {
            let (id, opening) = match &self {
                Self::ByIndex(id, partition) => (id, catalog.open_partition(id, *partition)),
                Self::ById(id, log) => (id, catalog.open_log(id, *log)),
            };
            let log = opening.wait().map_err(|it| explain_fence(catalog, id, it))?;
            to_answer(&Trimmed::by_trimming(&log, before, hard)?, session, reserve)
        }))
    }

    pub fn last_offset(&self, catalog: &Catalog) -> Result<Value> {
        let (Self::ByIndex(id, _) | Self::ById(id, _)) = self;
        let reader = catalog.open_reader(id).wait()?;
        let log = match *self {
            Self::ByIndex(_, partition) => reader.layout().log_of(partition)?,
            Self::ById(_, log) => log,
        };
        let last = reader.last_offset(log).wait()?;
        Ok(json!({"log_id": log, "offset": last.map(|it| it.offset)}))
    }
}
