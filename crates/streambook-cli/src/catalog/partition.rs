//! `stream append`, `read`, `tail` and `trim`: the data in one partition.

use std::{iter, path::PathBuf};

use clap::{ArgGroup, Args};
use streambook::{
    StreamIdentifier, UnixMs,
    data::{Epoch, Offset, limits::PAYLOAD_BYTES_MAX},
};
use streambook_client::Client;
use streambook_operations::{
    self as operations, PartitionEntry, Payload, ReadEntries, problem::Problem,
};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    follow::reconnect,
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
        let id = self.id.clone();
        let partition = self.partition;
        ReadEntries { id, partition, offset, max_records: Some(max_records) }
    }

    /// Returns the entries from the offset `next`. It reads them as they are needed.
    fn entries(
        &self,
        client: &Client,
        mut next: u64,
        records_max: u64,
    ) -> impl Iterator<Item = Result<PartitionEntry, Problem>> {
        let mut records_left = Some(records_max);
        let reads = iter::from_fn(move || {
            let records_max = records_left.take()?;
            let entries = match client.run(self.read(next, records_max)) {
                Ok(read) => read.entries,
                Err(problem) => return Some(vec![Err(problem)]),
            };
            let start = entries.first()?.offset.max(next);
            let end = entries.last()?.end();
            records_left =
                records_max.checked_sub(end.saturating_sub(start)).filter(|left| *left > 0);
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
    partition: Partition,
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
    /// Append only if the first record gets this offset, which makes a retry safe
    #[arg(long, value_name = "OFFSET")]
    expected_offset: Option<Offset>,
    /// The writer's epoch. One below the highest that the partition has had is refused
    #[arg(long, value_name = "N")]
    epoch: Option<Epoch>,
}

impl Append {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let payload = match &self.file {
            Some(path) => parse::file(path, PAYLOAD_BYTES_MAX)?,
            None => self.payload.unwrap_or_default().into_bytes(),
        };
        let Partition { id, partition } = self.partition;
        let event_times = self.event_times;
        let records = Some(self.records);
        let payload = Payload::base64(&payload);
        let expected_offset = self.expected_offset.map(Offset::get);
        let epoch = self.epoch.map(Epoch::get);
        let append = operations::Append {
            id,
            partition,
            records,
            payload,
            event_times,
            expected_offset,
            epoch,
        };
        let appended = context.write()?.run(append)?;
        let records = human::counted(self.records.into(), "record");
        context.out.report(&appended, format!("Appended {records} at offset {}.", appended.offset))
    }
}

#[derive(Debug, Args)]
pub struct Read {
    #[command(flatten)]
    partition: Partition,
    /// Start with the entry that holds this record
    #[arg(long, default_value = "0")]
    offset: Offset,
    /// Stop after about this many records; an entry is never split
    #[arg(long, value_name = "N")]
    max_records: Option<u64>,
}

impl Read {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let client = context.read()?;
        let records_max = self.max_records.unwrap_or(u64::MAX);
        print(context.out, self.partition.entries(&client, self.offset.get(), records_max))?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
pub struct Tail {
    #[command(flatten)]
    partition: Partition,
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
            print(out, self.partition.entries(&client, self.start(&client)?, u64::MAX))?;
            return Ok(Exit::Done);
        }
        let stop = reconnect::stop_on_signals();
        let mut next = None;
        reconnect::follow(context, &stop, |client| {
            // A tail keeps its log open, so it goes through the socket. Otherwise this process
            // could not close the store for a server while standard output is blocked.
            let client = &context.through_socket(client)?;
            if next.is_none() {
                next = Some(self.start(client)?);
            }
            let id = self.partition.id.clone();
            let partition = self.partition.partition;
            let entries = client.stream(operations::Tail { id, partition, offset: next })?;
            reconnect::print_all(out, &stop, entries, |ready| {
                next = ready.last().map(PartitionEntry::end).or(next);
                print(out, ready.into_iter().map(Ok))
            })
        })
    }

    fn start(&self, client: &Client) -> Result<u64> {
        Ok(match self.offset {
            Some(offset) => offset.get(),
            None => client.run(self.partition.read(0, 0))?.end_offset.saturating_sub(self.records),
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
        let offset = it.offset;
        let records = it.number_of_records;
        [offset.to_string(), records.to_string(), human::time(it.timestamp), payload]
    })?;
    Ok(())
}

#[derive(Debug, Args)]
pub struct Trim {
    #[command(flatten)]
    partition: Partition,
    /// The first record to keep
    #[arg(long, value_name = "OFFSET")]
    before: Offset,
    /// Remove the entries, even the last one, instead of hiding them
    #[arg(long)]
    hard: bool,
}

impl Trim {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Partition { id, partition } = self.partition;
        let before = self.before.get();
        let trimmed =
            context.write()?.run(operations::Trim { id, partition, before, hard: self.hard })?;
        context.out.report(&trimmed, format!("The first visible offset is {}.", trimmed.trim_mark))
    }
}
