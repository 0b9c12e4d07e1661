//! Lets a server account for the memory of the log entries that its clients read.
//!
//! Hundreds of watches may read the same large entry, and each decodes a copy of its own. So a metered
//! reader asks for the memory first, and holds nothing while it waits for it.

use std::{
    fmt, mem,
    sync::Arc,
    task::{Context, Poll, ready},
};

use streambook_log::Record;
use streambook_model::{Entry, Result};

/// Before an entry is decoded, its memory is estimated as this multiple of its stored size.
const ESTIMATED_EXPANSION: usize = 16;
/// Once it is decoded, an entry is charged this multiple, plus [`EVENT_BYTES`] for each event.
/// Both leave room for its JSON.
const EXPANSION: usize = 4;
const EVENT_BYTES: usize = 640;
/// One metered read ends once it holds this much, so that a stalled reader costs little.
const METERED_READ_BYTES: usize = 32 * 1024;
/// A consumer's batch ends once it holds this much. A metered batch is much smaller, so that it
/// fits in any reader's share.
const BATCH_BYTES: usize = 16 * 1024 * 1024;
const METERED_BATCH_BYTES: usize = 1024 * 1024;

/// One reader's share of a memory budget.
pub trait Meter: fmt::Debug + Send + Sync {
    /// Sets what the reader holds to `bytes`, unless that is an increase for which there is no
    /// room.
    fn try_hold(&self, bytes: usize) -> bool;

    /// Waits until [`try_hold`](Self::try_hold) has succeeded for `bytes`.
    fn poll_hold(&self, bytes: usize, context: &mut Context<'_>) -> Poll<()>;

    /// Runs one read of the log. The size of an entry is known only once it is in memory, so the
    /// meter must limit how many reads run at once. It skips the read if this thread may not block,
    /// and its owner then polls the reader again from one that may.
    fn run_read(&self, read: &mut dyn FnMut());
}

/// Decodes entries, and keeps count of the memory that they take.
#[derive(Debug)]
pub(crate) struct Decoder {
    meter: Option<Arc<dyn Meter>>,
    held_bytes: usize,
    /// The last entry's part of `held_bytes`.
    last_bytes: usize,
    /// The bytes that the next entry needs, if the meter had no room for them.
    wanted_bytes: Option<usize>,
    /// The bytes that the meter granted after a wait. They stay reserved until the entry is
    /// decoded.
    granted_bytes: usize,
}

impl Decoder {
    pub(crate) fn new(meter: Option<Arc<dyn Meter>>) -> Self {
        Self { meter, held_bytes: 0, last_bytes: 0, wanted_bytes: None, granted_bytes: 0 }
    }

    /// Returns whether a consumer's batch should end here.
    pub(crate) fn is_batch_full(&self) -> bool {
        let limit = if self.meter.is_some() { METERED_BATCH_BYTES } else { BATCH_BYTES };
        self.held_bytes >= limit
    }

    /// Returns whether to decode `record` before it is asked for. A metered consumer drops what it
    /// has read ahead after each batch, and would decode a large entry many times.
    pub(crate) fn may_read_ahead(&self, record: &Record) -> bool {
        self.meter.is_none() || record.expanded_bytes() < METERED_READ_BYTES
    }

    /// Returns whether a read should end here.
    pub(crate) fn is_full(&self) -> bool {
        self.meter.is_some() && self.held_bytes >= METERED_READ_BYTES
    }

    /// Returns whether the next entry must wait for [`poll_room`](Self::poll_room).
    pub(crate) fn needs_room(&self) -> bool {
        self.wanted_bytes.is_some()
    }

    /// Notes that all the entries so far have been dropped.
    pub(crate) fn release(&mut self) {
        self.held_bytes = 0;
        self.last_bytes = 0;
        self.try_hold(self.granted_bytes);
    }

    /// Decodes the entry, or returns `None` if there is no room for it. The reader may make up to
    /// `copies_max` copies of its actor and reason, one for each event.
    pub(crate) fn decode(&mut self, record: &Record, copies_max: usize) -> Result<Option<Entry>> {
        self.obtain(record, copies_max, || record.entry())
    }

    /// Like [`decode`](Self::decode), where `entry_of` provides the record's entry.
    pub(crate) fn obtain(
        &mut self,
        record: &Record,
        copies_max: usize,
        entry_of: impl FnOnce() -> Result<Entry>,
    ) -> Result<Option<Entry>> {
        let stored_bytes = record.expanded_bytes();
        if !self.try_reserve(self.granted_bytes.max(ESTIMATED_EXPANSION * stored_bytes)) {
            return Ok(None);
        }
        let entry = entry_of()?;
        let copied_bytes =
            entry.actor.as_str().len() + entry.reason.as_ref().map_or(0, String::len);
        let bytes = EXPANSION * stored_bytes
            + EVENT_BYTES * entry.events.len()
            + copied_bytes * entry.events.len().min(copies_max);
        if !self.try_reserve(bytes) {
            return Ok(None);
        }
        self.held_bytes += bytes;
        self.last_bytes = bytes;
        self.granted_bytes = 0;
        Ok(Some(entry))
    }

    /// Notes that the entry that was just decoded has been dropped.
    pub(crate) fn release_last(&mut self) {
        self.held_bytes -= mem::take(&mut self.last_bytes);
        self.try_hold(self.held_bytes);
    }

    /// Waits for the room that the last [`decode`](Self::decode) lacked.
    pub(crate) fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let (Some(meter), Some(bytes)) = (&self.meter, self.wanted_bytes) {
            ready!(meter.poll_hold(bytes, context));
            self.wanted_bytes = None;
            self.granted_bytes = bytes;
        }
        Poll::Ready(())
    }

    /// Asks the meter for `bytes` beyond those that are held, and returns whether there was room.
    fn try_reserve(&mut self, bytes: usize) -> bool {
        let fits = self.try_hold(self.held_bytes + bytes);
        // A reader that holds other entries delivers those first, and then tries again.
        if !fits && self.held_bytes == 0 {
            self.wanted_bytes = Some(bytes);
            self.granted_bytes = 0;
            self.try_hold(0);
        }
        fits
    }

    fn try_hold(&self, bytes: usize) -> bool {
        self.meter.as_ref().is_none_or(|meter| meter.try_hold(bytes))
    }
}
