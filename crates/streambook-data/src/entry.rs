//! Entries and their headers.

use bytes::Bytes;
use serde::Serialize;
pub use streambook_model::Offset;
use streambook_model::{Error, Result, UnixMs, internal::check_limit, limits::CLOCK_AHEAD_MAX};

use crate::limits::{EVENT_TIMES_MAX, PAYLOAD_BYTES_MAX};

/// The position, time and size of one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EntryHeader {
    /// The offset of its first record.
    pub offset: Offset,
    /// The records that it holds, at least 1.
    pub number_of_records: u32,
    /// When it was written. Within a log this never goes back, even if the clock does.
    pub timestamp: UnixMs,
    /// The bytes in its payload.
    pub entry_size: u64,
    /// Payload bytes from the start of the log through this entry, trimmed ones included.
    pub cumulative_size: u64,
}

impl EntryHeader {
    /// The offset after its last record, where the next entry starts.
    pub const fn end(&self) -> Offset {
        self.offset.plus(self.number_of_records as u64)
    }

    /// The offset of its last record.
    pub const fn last_record(&self) -> Offset {
        Offset::new(self.end().get().saturating_sub(1))
    }

    /// Whether it holds the record at `offset`.
    pub fn covers(&self, offset: Offset) -> bool {
        (self.offset..self.end()).contains(&offset)
    }
}

/// What one append wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where it lies, and when it was written.
    pub header: EntryHeader,
    /// Its records, in a format that only the producer knows.
    pub payload: Bytes,
    /// The event times that the append gave: none, one for all records, or one for each.
    pub event_times: Vec<UnixMs>,
}

impl Entry {
    /// The bytes of memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.payload.len() + size_of_val(self.event_times.as_slice())
    }

    /// The event times of its records from `first` on, where one time may stand for them all.
    pub(crate) fn times_from(&self, first: Offset) -> &[UnixMs] {
        match self.event_times.as_slice() {
            [] => std::slice::from_ref(&self.header.timestamp),
            one @ [_] => one,
            each => each.get(first.since(self.header.offset) as usize..).unwrap_or_default(),
        }
    }
}

/// What one append is to write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewEntry {
    /// The records in the payload, at least 1.
    pub number_of_records: u32,
    /// Opaque bytes, at most [`PAYLOAD_BYTES_MAX`].
    pub payload: Bytes,
    /// When the records happened: one time for all, or one for each. With none, write time counts.
    pub event_times: Vec<UnixMs>,
}

impl NewEntry {
    /// An entry without event times.
    pub fn new(number_of_records: u32, payload: impl Into<Bytes>) -> Self {
        Self { number_of_records, payload: payload.into(), event_times: Vec::new() }
    }

    /// Gives one event time for all records, or one for each.
    #[must_use]
    pub fn with_event_times(mut self, times: impl IntoIterator<Item = UnixMs>) -> Self {
        self.event_times = times.into_iter().collect();
        self
    }

    /// The bytes of memory in its payload and its event times.
    pub(crate) fn bytes(&self) -> usize {
        self.payload.len() + size_of_val(self.event_times.as_slice())
    }

    pub(crate) fn validate(&self, now: UnixMs) -> Result<()> {
        let records = self.number_of_records as usize;
        let times = self.event_times.len();
        if records == 0 {
            return Err(Error::invalid("an entry needs at least 1 record, not 0"));
        }
        check_limit("bytes in a payload", self.payload.len(), PAYLOAD_BYTES_MAX)?;
        check_limit("event times in an entry", times, EVENT_TIMES_MAX)?;
        if times > 1 && times != records {
            return Err(Error::invalid(format!(
                "{times} event times for {records} records: give one for all, or one for each"
            )));
        }
        // One bad clock, or microseconds taken for milliseconds, must not keep a feed fresh for ever.
        let horizon = now.plus(CLOCK_AHEAD_MAX);
        match self.event_times.iter().find(|time| **time > horizon) {
            Some(time) => Err(Error::invalid(format!(
                "the event time {time} is more than a day after the write time {now} (epoch ms)"
            ))),
            None => Ok(()),
        }
    }
}
