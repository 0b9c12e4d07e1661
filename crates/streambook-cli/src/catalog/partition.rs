//! `stream append`, `read`, `tail` and `trim`: the data in one partition.

use std::{iter, path::PathBuf};

use clap::{ArgGroup, Args};
use serde_json::json;
use streambook::{
    Catalog, StopSignal, StreamIdentifier, UnixMs,
    data::{Entry, Log, NewEntry, Offset, limits::PAYLOAD_BYTES_MAX},
};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    follow::rounds,
    output::{Output, human},
    parse,
    records::{Payload, TimedEntry},
};

const READ_BYTES: u64 = 4 * 1024 * 1024;

#[derive(Debug, Args)]
struct Partition {
    #[arg(value_name = "NAMESPACE/NAME")]
    id: StreamIdentifier,
    /// The partition's index
    #[arg(long, short, value_name = "N", default_value_t = 0)]
    partition: u32,
}

impl Partition {
    fn open(&self, catalog: &Catalog) -> Result<Log> {
        Ok(catalog.open_partition(&self.id, self.partition).wait()?)
    }
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("content").required(true)))]
pub struct Append {
    #[command(flatten)]
    place: Partition,
    /// The payload, as text
    #[arg(group = "content")]
    payload: Option<String>,
    /// Take the payload from a file; `-` for standard input
    #[arg(long, group = "content")]
    file: Option<PathBuf>,
    /// How many records the payload holds
    #[arg(long, value_name = "N", default_value_t = 1)]
    records: u32,
    /// When they happened: once for all, or once for each [default: the write time]
    #[arg(long = "event-time", value_name = "TIME", value_parser = parse::time)]
    event_times: Vec<UnixMs>,
}

impl Append {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let payload = match &self.file {
            Some(path) => parse::file(path, PAYLOAD_BYTES_MAX)?,
            None => self.payload.unwrap_or_default().into_bytes(),
        };
        let entry = NewEntry::new(self.records, payload).with_event_times(self.event_times);
        let catalog = context.write()?;
        let log = self.place.open(&catalog)?;
        let offset = log.append_entry(entry).wait()?.offset;
        let records = human::counted(self.records.into(), "record");
        let text = format!("Appended {records} at offset {offset}.");
        context.out.report(&json!({"log_id": log.id(), "offset": offset}), text)
    }
}

#[derive(Debug, Args)]
pub struct Read {
    #[command(flatten)]
    place: Partition,
    /// Start with the entry that holds this record
    #[arg(long, default_value = "0")]
    offset: Offset,
    /// Stop after about this many records; an entry is never split
    #[arg(long, value_name = "N")]
    max_records: Option<u64>,
}

impl Read {
    pub fn run(mut self, context: &Context<'_>) -> Outcome {
        let catalog = context.read()?;
        let log = self.place.open(&catalog)?;
        print(context.out, &log, &mut self.offset, self.max_records.unwrap_or(u64::MAX))?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
pub struct Tail {
    #[command(flatten)]
    place: Partition,
    /// Start this many records before the end
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    records: u64,
    /// Start with the entry that holds this record instead
    #[arg(long, conflicts_with = "records")]
    offset: Option<Offset>,
    /// Wait for more, until interrupted
    #[arg(long, short)]
    follow: bool,
}

impl Tail {
    pub fn run(mut self, context: &Context<'_>) -> Outcome {
        let stop = if self.follow { rounds::stop_on_signals()? } else { StopSignal::new() };
        rounds::run(context, self.follow, &stop, |catalog| {
            let log = self.place.open(&catalog)?;
            let start = Offset::new(log.end_offset().wait()?.get().saturating_sub(self.records));
            print(context.out, &log, self.offset.get_or_insert(start), u64::MAX)
        })
    }
}

/// Prints entries from `next`, and moves it past them.
fn print(out: &Output, log: &Log, next: &mut Offset, mut records_left: u64) -> Result<()> {
    let reads = iter::from_fn(|| {
        let read = (records_left > 0).then(|| log.read_entries(*next, records_left, READ_BYTES));
        let entries: Vec<Entry> = match read?.wait() {
            Ok(entries) => entries,
            Err(fault) => return Some(vec![Err(fault)]),
        };
        let (start, end) = (entries.first()?.header.offset, entries.last()?.header.end());
        records_left = records_left.saturating_sub(end.since(start.max(*next)));
        *next = end;
        Some(entries.into_iter().map(|entry| Ok(TimedEntry::from(entry))).collect())
    });
    out.list(reads.flatten(), ["OFFSET", "RECORDS", "WRITTEN", "PAYLOAD"], |it| {
        let payload = match &it.entry.payload {
            Payload::Text(text) => text.clone(),
            Payload::Base64(encoded) => format!("base64:{encoded}"),
        };
        let (offset, records) = (it.entry.offset, it.entry.number_of_records);
        [offset.to_string(), records.to_string(), human::time(it.timestamp), payload]
    })?;
    Ok(())
}

#[derive(Debug, Args)]
pub struct Trim {
    #[command(flatten)]
    place: Partition,
    /// The first record to keep
    #[arg(long, value_name = "OFFSET")]
    before: Offset,
    /// Remove the entries, even the last one, instead of hiding them
    #[arg(long)]
    hard: bool,
}

impl Trim {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let catalog = context.write()?;
        let log = self.place.open(&catalog)?;
        let trim = match self.before.get().checked_sub(1) {
            Some(last) if !self.hard => log.soft_trim(Offset::new(last)),
            _ => log.hard_trim(self.before),
        };
        let mark = trim.wait()?;
        let text = format!("The first visible offset is {mark}.");
        context.out.report(&json!({"log_id": log.id(), "trim_mark": mark}), text)
    }
}
