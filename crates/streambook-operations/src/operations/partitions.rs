//! Operations on the data in a stream's partitions.

use std::{future::poll_fn, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use streambook::{
    Catalog, Error, ErrorCode, LogId, Reads, StreamIdentifier, UnixMs,
    data::{Condition, Entry, Epoch, Log, NewEntry, Offset, StreamReader},
    internal::{CatalogInternals, Meter},
};

use super::prelude::*;
use crate::cost;

const ENTRIES: &str = "namespaces/{namespace}/streams/{name}/entries";
/// One read ends at this many bytes of payloads, after one entry at least.
const READ_BYTES: u64 = 4 * 1024 * 1024;
/// A tail that is behind reads this much ahead.
const READ_AHEAD_BYTES: usize = 1024 * 1024;

fn open_partition(session: &Session, id: &StreamIdentifier, partition: u32) -> Result<Log> {
    let catalog = session.catalog()?;
    catalog.open_partition(id, partition).wait().map_err(|it| explain_fence(&catalog, id, it))
}

/// Unlike [`open_partition`], this works on a log that is fenced.
pub(crate) fn open_reader(
    catalog: &Catalog,
    id: &StreamIdentifier,
    partition: u32,
) -> Result<(StreamReader, LogId)> {
    let reader = catalog.open_partition_reader(id, partition).wait()?;
    let log = reader.layout().log_of(0)?;
    Ok((reader, log))
}

/// Adds the cause and the remedy to the error, if it is the fence of a stream that is active.
pub(crate) fn explain_fence(catalog: &Catalog, id: &StreamIdentifier, error: Error) -> Problem {
    let Error::LogFenced(log) = error else { return error.into() };
    if require_active(catalog, id).is_err() {
        return error.into();
    }
    let detail = format!(
        "stream {:?} takes no more writes, because its log {log} is fenced. If a restore undid or \
         lost its drop, the fence is permanent: copy the records that you need to a new stream, and \
         drop this one again",
        id.to_string()
    );
    Problem::new(ErrorCode::LogFenced, detail)
}

/// A follower can meet the fence of a drop before it has applied the drop, so this is no local read.
fn require_active(catalog: &Catalog, id: &StreamIdentifier) -> streambook::Result<()> {
    catalog.reading(Reads::Linearizable).load_stream(id).map(drop)
}

/// Exactly one of two forms.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Payload {
    /// The payload, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    /// Otherwise, the payload in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

impl Payload {
    /// Returns the bytes as text if they are UTF-8, and otherwise in Base64.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self { payload: Some(text.to_owned()), payload_base64: None },
            Err(_) => Self::base64(bytes),
        }
    }

    /// Returns the bytes in Base64, which grows them by a third. Escaped text can grow sixfold.
    pub fn base64(bytes: &[u8]) -> Self {
        Self { payload: None, payload_base64: Some(BASE64_STANDARD.encode(bytes)) }
    }

    pub(crate) fn into_bytes(self) -> streambook::Result<Vec<u8>> {
        match (self.payload, self.payload_base64) {
            (Some(text), None) => Ok(text.into_bytes()),
            (None, Some(encoded)) => (BASE64_STANDARD.decode(encoded))
                .map_err(|cause| Error::invalid(format!("payload_base64: {cause}"))),
            (Some(_), Some(_)) => Err(Error::invalid("give payload or payload_base64, not both")),
            (None, None) => Err(Error::invalid("missing field `payload`")),
        }
    }
}

/// What one append wrote.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionEntry {
    /// The offset of its first record.
    pub offset: u64,
    pub number_of_records: u32,
    #[serde(flatten)]
    pub payload: Payload,
    /// When it was written.
    pub timestamp: UnixMs,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub event_times: Vec<UnixMs>,
}

impl PartitionEntry {
    /// Returns the offset at which the next entry starts.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.number_of_records.into())
    }
}

impl From<Entry> for PartitionEntry {
    fn from(Entry { header, payload, event_times, .. }: Entry) -> Self {
        Self {
            offset: header.offset.get(),
            number_of_records: header.number_of_records,
            payload: Payload::from_bytes(&payload),
            timestamp: header.timestamp,
            event_times,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Appended {
    pub log_id: LogId,
    pub offset: u64,
}

/// Append one entry to a partition. A retry appends it again, unless it has `expected_offset`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Append {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    #[serde(default)]
    pub partition: u32,
    /// How many records the payload holds: 1 by default.
    pub records: Option<u32>,
    #[serde(flatten)]
    pub payload: Payload,
    /// When they happened: one time for all, or one for each. With none, the write time counts.
    #[serde(default)]
    pub event_times: Vec<UnixMs>,
    /// Append only if the first record gets this offset. A miss is `version_conflict`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_offset: Option<u64>,
    /// The writer's epoch. One below the highest that the partition has had is `log_fenced`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
}

/// Returns the condition that the fields of an append stand for.
pub(crate) fn condition(expected_offset: Option<u64>, epoch: Option<u64>) -> Condition {
    let mut condition = Condition::default();
    condition.expected_offset = expected_offset.map(Offset::new);
    condition.epoch = epoch.map(Epoch::new);
    condition
}

impl Routed for Append {
    const ROUTE: Route = Route::action(ENTRIES).with_workload(Workload::Append);
}

impl Operation for Append {
    type Output = Appended;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let entry = NewEntry::new(self.records.unwrap_or(1), self.payload.into_bytes()?);
        let log = open_partition(session, &self.id, self.partition)?;
        let condition = condition(self.expected_offset, self.epoch);
        let header = log.append_if(entry.with_event_times(self.event_times), condition).wait()?;
        Ok(Appended { log_id: log.id(), offset: header.offset.get() })
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionRead {
    pub entries: Vec<PartitionEntry>,
    /// Where to read next.
    pub next_offset: u64,
    /// The offset that the partition's next record will get.
    pub end_offset: u64,
}

/// Read whole entries from a partition, up to about 4 MiB.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadEntries {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    #[serde(default)]
    pub partition: u32,
    /// Start with the entry that holds this record.
    #[serde(default)]
    pub offset: u64,
    /// Stop after about this many records; an entry is never split.
    pub max_records: Option<u64>,
}

impl Routed for ReadEntries {
    const ROUTE: Route = Route::read(ENTRIES).with_workload(Workload::PayloadRead);
}

impl Operation for ReadEntries {
    type Output = PartitionRead;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (reader, log) = open_reader(&session.catalog()?, &self.id, self.partition)?;
        let entries = match self.max_records.unwrap_or(u64::MAX) {
            0 => Vec::new(),
            records_max => {
                reader.read(log, Offset::new(self.offset), records_max, READ_BYTES).wait()?.entries
            }
        };
        session.memory.try_add(entries.iter().map(cost::of_entry).sum())?;
        let entries: Vec<_> = entries.into_iter().map(PartitionEntry::from).collect();
        let next_offset = entries.last().map_or(self.offset, PartitionEntry::end);
        Ok(PartitionRead { entries, next_offset, end_offset: reader.end_offset(log).wait()?.get() })
    }
}

/// Follow a partition, as server-sent events. It ends with a problem when the stream is dropped.
///
/// A client that needs a whole answer can poll `ReadEntries` instead.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    #[serde(default)]
    pub partition: u32,
    /// Start with the entry that holds this record, rather than with the next to be appended.
    pub offset: Option<u64>,
}

impl Routed for Tail {
    const ROUTE: Route = Route::read("namespaces/{namespace}/streams/{name}/tail")
        .with_workload(Workload::PayloadRead);
}

impl ServerStream for Tail {
    type Item = PartitionEntry;
    const IS_LIVE: bool = true;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        let catalog = session.catalog()?;
        let (stream, log) = open_reader(&catalog, &self.id, self.partition)?;
        let start = match (&session.common.last_event_id, self.offset) {
            (Some(id), _) => id.parse()?,
            (None, Some(offset)) => Offset::new(offset),
            (None, None) => stream.end_offset(log).wait()?,
        };
        let meter = session.meter(None);
        let tail = stream.tail(log, start)?;
        let reader = TailReader {
            catalog,
            id: self.id,
            stream,
            log,
            tail,
            meter,
            known_end: start,
            is_behind: false,
        };
        Ok(stream::try_unfold(reader, TailReader::next).boxed())
    }

    fn starts_at_end(&self) -> bool {
        self.offset.is_none()
    }

    fn event_id(entry: &Self::Item) -> Option<String> {
        Some(entry.end().to_string())
    }
}

struct TailReader {
    catalog: Catalog,
    id: StreamIdentifier,
    stream: StreamReader,
    log: LogId,
    tail: streambook::data::Tail,
    meter: Option<Arc<dyn Meter>>,
    /// The end of the log when it was last checked.
    known_end: Offset,
    /// Whether the tail may have read ahead.
    is_behind: bool,
}

impl TailReader {
    async fn next(mut self) -> Result<Option<(PartitionEntry, Self)>> {
        let Some(meter) = self.meter.clone() else {
            return Ok(Some((self.next_entry().await?.into(), self)));
        };
        if !self.is_behind {
            meter.try_hold(0);
        }
        loop {
            let entry = self.next_entry().await?;
            if entry.header.end() >= self.known_end {
                // If the log has been closed meanwhile, the next read reports that.
                self.known_end = self.stream.end_offset(self.log).await.unwrap_or(self.known_end);
            }
            self.is_behind = entry.header.end() < self.known_end;
            let bytes = cost::of_entry(&entry) + if self.is_behind { READ_AHEAD_BYTES } else { 0 };
            if meter.try_hold(bytes) {
                return Ok(Some((entry.into(), self)));
            }
            // Hundreds of tails may wait with the same entry, so each drops it and rereads it.
            self.tail = self.stream.tail(self.log, entry.header.offset)?;
            drop(entry);
            meter.try_hold(0);
            poll_fn(|context| meter.poll_hold(bytes, context)).await;
        }
    }

    async fn next_entry(&self) -> Result<Entry> {
        if let Some(entry) = self.tail.next_entry().await? {
            return Ok(entry);
        }
        // If the tail ended because the stream was dropped, this reports the drop.
        require_active(&self.catalog, &self.id)?;
        Err(explain_fence(&self.catalog, &self.id, Error::LogFenced(self.log)))
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Trimmed {
    pub log_id: LogId,
    /// The first visible offset.
    pub trim_mark: u64,
}

impl Trimmed {
    pub(crate) fn by_trimming(log: &Log, before: u64, hard: bool) -> streambook::Result<Self> {
        let trim = match before.checked_sub(1) {
            Some(last) if !hard => log.soft_trim(Offset::new(last)),
            _ => log.hard_trim(Offset::new(before)),
        };
        Ok(Self { log_id: log.id(), trim_mark: trim.wait()?.get() })
    }
}

/// Hide or remove the oldest records of a partition.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trim {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    #[serde(default)]
    pub partition: u32,
    /// The first record to keep.
    pub before: u64,
    /// Remove the entries, even the last one, instead of hiding them.
    #[serde(default)]
    pub hard: bool,
}

impl Routed for Trim {
    const ROUTE: Route =
        Route::action("namespaces/{namespace}/streams/{name}/trim").with_workload(Workload::Append);
}

impl Operation for Trim {
    type Output = Trimmed;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let log = open_partition(session, &self.id, self.partition)?;
        Ok(Trimmed::by_trimming(&log, self.before, self.hard)?)
    }
}
