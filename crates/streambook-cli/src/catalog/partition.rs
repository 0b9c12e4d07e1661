//! `stream append`, `read`, `tail` and `trim`: the data in one partition.

use std::{iter, path::PathBuf};

use clap::{ArgGroup, Args};
use streambook::{
    StreamIdentifier, UnixMs,
    data::{Offset, limits::PAYLOAD_BYTES_MAX},
};
use streambook_client::Client;
use streambook_operations::{
    self as operations, PartitionEntry, Payload, ReadEntries, problem::Problem,
};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    follow::rounds,
    output::{Output, human},
    parse,
};

#[derive(Debug, Args)]
struct Partition {
    #[arg(value_name = "NAMESPACE/NAME")]
    id: StreamIdentifier,
    /// The partition's index
    #[arg(long, short, value_name = "N", default_value_t = 0)]
    partition: u32,
}

impl Partition {
    fn read(&self, offset: u64, max_records: u64) -> ReadEntries {
        let (id, partition) = (self.id.clone(), self.partition);
        ReadEntries { id, partition, offset, max_records: Some(max_records) }
    }

    /// The entries from `next`, read as they are needed.
    fn entries(
        &self,
        client: &Client,
        mut next: u64,
        records_max: u64,
    ) -> impl Iterator<Item = Result<PartitionEntry, Problem>> {
        let mut records_left = Some(records_max);
        let reads = iter::from_fn(move || {
            let most = records_left.take()?;
            let entries = match client.run(self.read(next, most)) {
                Ok(read) => read.entries,
                Err(problem) => return Some(vec![Err(problem)]),
            };
            let (start, end) = (entries.first()?.offset.max(next), entries.last()?.end());
            records_left = most.checked_sub(end.saturating_sub(start)).filter(|left| *left > 0);
            next = end;
            Some(entries.into_iter().map(Ok).collect())
        });
        reads.flatten()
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
        let (Partition { id, partition }, event_times) = (self.place, self.event_times);
        let (records, payload) = (Some(self.records), Payload::base64(&payload));
        let append = operations::Append { id, partition, records, payload, event_times };
        let appended = context.write()?.run(append)?;
        let records = human::counted(self.records.into(), "record");
        context.out.report(&appended, format!("Appended {records} at offset {}.", appended.offset))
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
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (client, most) = (context.read()?, self.max_records.unwrap_or(u64::MAX));
        print(context.out, self.place.entries(&client, self.offset.get(), most))?;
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
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        if !self.follow {
            let client = context.read()?;
            print(out, self.place.entries(&client, self.start(&client)?, u64::MAX))?;
            return Ok(Exit::Done);
        }
        let (stop, mut next) = (rounds::stop_on_signals(), None);
        rounds::follow(context, &stop, |client| {
            // A tail keeps its log open. If it did so directly while its reader was blocked, this
            // process could not close the store for a server.
            let client = &context.through_socket(client)?;
            next = Some(next.map_or_else(|| self.start(client), Ok)?);
            let (id, partition) = (self.place.id.clone(), self.place.partition);
            let entries = client.stream(operations::Tail { id, partition, offset: next })?;
            rounds::relay(out, &stop, entries, |ready| {
                next = ready.last().map(PartitionEntry::end).or(next);
                print(out, ready.into_iter().map(Ok))
            })
        })
    }

    fn start(&self, client: &Client) -> Result<u64> {
        Ok(match self.offset {
            Some(offset) => offset.get(),
            None => client.run(self.place.read(0, 0))?.end_offset.saturating_sub(self.records),
        })
    }
}

fn print(
    out: &Output,
    entries: impl Iterator<Item = Result<PartitionEntry, Problem>>,
) -> Result<()> {
    out.list(entries, ["OFFSET", "RECORDS", "WRITTEN", "PAYLOAD"], |it| {
        let encoded = it.payload.payload_base64.as_ref().map(|it| format!("base64:{it}"));
        let payload = encoded.or_else(|| it.payload.payload.clone()).unwrap_or_default();
        let (offset, records) = (it.offset, it.number_of_records);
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
        let (Partition { id, partition }, before) = (self.place, self.before.get());
        let trimmed =
            context.write()?.run(operations::Trim { id, partition, before, hard: self.hard })?;
        context.out.report(&trimmed, format!("The first visible offset is {}.", trimmed.trim_mark))
    }
}
