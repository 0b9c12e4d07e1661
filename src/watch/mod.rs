//! Watches: replay the log after a cursor, then follow it.
//!
//! A watch has no queue that writers feed. It reads the log itself when it is asked for more, so
//! one that stalls costs nothing, and no entry can be lost between the replay and the tail.

pub(crate) mod envelope;
pub(crate) mod read;
pub(crate) mod required;
pub(crate) mod undelivered;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use event_listener::EventListener;
use futures_lite::{FutureExt, Stream};
use streambook_model::{
    Cursor, CursorFault, Error, LogIndex, Result, Subject, TenantName, internal::CursorInternals,
    limits::WAIT_MAX,
};
use streambook_sync::wait_until;

use self::{envelope::Delivery, undelivered::Undelivered};
use crate::{engine::StoreRef, meter::Decoder};

/// Where a watch begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Begins with the first entry.
    #[default]
    Beginning,
    /// Begins with the next entry to be written.
    Now,
    /// Begins after this index, such as that of a [`Listing`](crate::Listing).
    AfterIndex(LogIndex),
    /// Resumes an earlier watch of the same subject. Unlike an index, a cursor notices when
    /// history has been replaced.
    After(Cursor),
}

impl From<LogIndex> for Start {
    fn from(index: LogIndex) -> Self {
        Self::AfterIndex(index)
    }
}

impl From<Cursor> for Start {
    fn from(cursor: Cursor) -> Self {
        Self::After(cursor)
    }
}

/// Delivers durable entries in order, once each, whole, and without a gap.
///
/// As an [`Iterator`] it blocks until there is more; [`into_stream`](Self::into_stream) gives the
/// asynchronous form. Both end after an error, which is `closed` when the store closes.
///
/// ```
/// # use streambook::*;
/// # let store = Store::temporary()?;
/// # let catalog = store.catalog();
/// let listing = catalog.list_streams("web")?;
/// let mut watch = catalog.watch(Family::Streams, listing.index())?;
///
/// catalog.create_stream(StreamIdentifier::new("web", "clicks")).run()?;
/// let delivery = watch.next().unwrap()?;
/// assert_eq!(delivery.envelopes()[0].object, "/streams/web/clicks");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Watch {
    store: StoreRef,
    /// The cursor after the last entry that was read from the log.
    scanned: Cursor,
    /// The cursor after the last delivery. Entries between it and `scanned` are in `buffered`.
    delivered: Cursor,
    buffered: VecDeque<Undelivered>,
    decoder: Decoder,
    /// The most envelopes in one delivery.
    envelopes_max: usize,
    /// The last entry to deliver, or `None` if the watch follows the log.
    end_index: Option<LogIndex>,
    /// The last entry read, matching or not, that has an event of `Family::All`. Checkpoints and
    /// other bookkeeping have none.
    last_change: LogIndex,
    has_failed: bool,
}

/// A [`Watch`] as a [`Stream`], for any runtime. It is woken by the commit.
///
/// Catching up reads the local log on the polling thread, a bounded part at a time.
#[derive(Debug)]
pub struct WatchStream {
    watch: Watch,
    changed: Option<EventListener>,
}

impl Watch {
    pub(crate) fn new(
        store: StoreRef,
        tenant: &TenantName,
        subject: Subject,
        start: Start,
    ) -> Result<Self> {
        let engine = &store.engine;
        engine.read_barrier(store.freshness)?;
        let image = engine.state.image()?;
        subject.validate()?;
        let cursor_at = |position| {
            Cursor::new(engine.state.store_id(), tenant.clone(), subject.clone(), position)
        };
        let cursor = match start {
            Start::Beginning => cursor_at(image.log().base()),
            Start::Now => cursor_at(image.head()),
            Start::AfterIndex(index) => cursor_at(image.position_of(index)?),
            Start::After(cursor) => {
                engine.check_cursor(tenant, &cursor)?;
                if *cursor.subject() != subject {
                    return Err(Error::InvalidCursor(CursorFault::OtherScope));
                }
                cursor
            }
        };
        Ok(Self {
            decoder: Decoder::new(store.meter.clone()),
            store,
            scanned: cursor.clone(),
            delivered: cursor,
            buffered: VecDeque::new(),
            envelopes_max: usize::MAX,
            end_index: None,
            last_change: LogIndex::ZERO,
            has_failed: false,
        })
    }

    /// Ends at the head that the log has now, instead of following it.
    ///
    /// # Errors
    /// The store is closed.
    pub fn until_head(self) -> Result<Self> {
        Ok(Self { end_index: Some(self.store.engine.state.image()?.head().index), ..self })
    }

    /// Returns the cursor that resumes just after the last delivery.
    pub fn cursor(&self) -> &Cursor {
        &self.delivered
    }

    /// Returns the next delivery, or `None` if there is none within `timeout`, which may be zero.
    ///
    /// # Errors
    /// The store is closed, or the log is damaged.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        let mut delivery = self.try_next()?;
        if delivery.is_none() && !timeout.is_zero() {
            let state = Arc::clone(&self.store.engine.state);
            wait_until(state.changed(), timeout, || {
                delivery = self.try_next()?;
                Ok(delivery.is_some() || self.has_ended())
            })?;
        }
        Ok(delivery)
    }

    /// Converts the watch to its asynchronous form.
    pub fn into_stream(self) -> WatchStream {
        WatchStream { watch: self, changed: None }
    }

    fn has_ended(&self) -> bool {
        let is_delivered =
            |end| self.delivered.index() >= end && self.delivered.partial().is_none();
        self.has_failed || self.end_index.is_some_and(is_delivered)
    }

    /// Returns the next delivery, if there is one. The caller has finished with the earlier ones.
    fn try_next(&mut self) -> Result<Option<Delivery>> {
        self.release_delivered();
        if self.fill()? { Ok(Some(self.deliver())) } else { Ok(None) }
    }

    fn release_delivered(&mut self) {
        if self.buffered.is_empty() {
            self.decoder.release();
        }
    }

    /// Reads more if nothing is buffered, and returns whether there is an entry or progress to
    /// deliver.
    fn fill(&mut self) -> Result<bool> {
        if let Err(fault) = self.store.engine.require_serving(self.store.freshness) {
            self.has_failed = true;
            return Err(fault);
        }
        // What was read before a damaged entry is delivered first. The next read fails again.
        if self.buffered.is_empty()
            && let Err(fault) = self.read_more()
            && self.buffered.is_empty()
        {
            self.has_failed = true;
            return Err(fault);
        }
        Ok(!self.buffered.is_empty() || self.scanned != self.delivered)
    }

    fn deliver(&mut self) -> Delivery {
        let delivery = match self.buffered.front_mut() {
            None => Delivery::Progress(self.scanned.clone()),
            Some(entry) => Delivery::Entry(entry.take(self.envelopes_max, &self.store)),
        };
        self.buffered.pop_front_if(|entry| entry.is_empty());
        self.delivered = match delivery.envelopes().last() {
            Some(envelope) => envelope.cursor.clone(),
            None => self.scanned.clone(),
        };
        delivery
    }
}

impl Iterator for Watch {
    type Item = Result<Delivery>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.has_ended() {
            if let Some(outcome) = self.next_within(WAIT_MAX).transpose() {
                return Some(outcome);
            }
        }
        None
    }
}

impl WatchStream {
    /// Returns the cursor that resumes just after the last delivery.
    pub fn cursor(&self) -> &Cursor {
        self.watch.cursor()
    }

    pub(crate) fn last_change(&self) -> LogIndex {
        self.watch.last_change
    }

    /// Waits until there is an entry or progress to take. `None` means that the watch has ended.
    pub(crate) fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<()>>> {
        while !self.watch.has_ended() {
            ready!(self.watch.decoder.poll_room(context));
            self.watch.release_delivered();
            if self.watch.fill()? {
                self.changed = None;
                return Poll::Ready(Some(Ok(())));
            }
            if self.watch.decoder.needs_room() {
                continue;
            }
            match self.changed.as_mut() {
                // The loop checks once more after this, or a commit just before it would be missed.
                None => self.changed = Some(self.watch.store.engine.state.changed().listen()),
                Some(changed) => {
                    ready!(changed.poll(context));
                    self.changed = None;
                }
            }
        }
        Poll::Ready(None)
    }

    /// Takes the next buffered entry, and moves the cursor past it. If there is none, the cursor
    /// moves past everything that was read.
    pub(crate) fn take_entry(&mut self) -> Option<Undelivered> {
        let Watch { buffered, scanned, delivered, .. } = &mut self.watch;
        let entry = buffered.pop_front();
        match &entry {
            Some(entry) => delivered.clone_from(entry.end()),
            None => delivered.clone_from(scanned),
        }
        entry
    }

    /// Returns whether more can be taken without waiting. The next poll reports any fault.
    pub(crate) fn has_more_for_batch(&mut self) -> bool {
        let has_more = !self.watch.decoder.is_batch_full() && self.watch.fill() == Ok(true);
        self.watch.has_failed = false;
        has_more
    }

    /// Goes back to an earlier cursor. The stream then holds no entry until it is polled again.
    pub(crate) fn rewind(&mut self, cursor: Cursor) {
        self.watch.scanned = cursor.clone();
        self.watch.delivered = cursor;
        self.watch.buffered.clear();
        self.watch.decoder.release();
    }

    /// Gives all of its memory back to the meter. The caller must first drop the entries that it
    /// took.
    pub(crate) fn release_memory(&mut self) {
        if self.watch.store.meter.is_some() {
            self.rewind(self.cursor().clone());
        }
    }
}

impl Stream for WatchStream {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_ready(context).map_ok(|()| self.watch.deliver())
    }
}

/// The methods of [`Watch`] that only Streambook's own crates may call.
pub trait WatchInternals {
    /// Splits an entry into deliveries of at most this many envelopes. An envelope is several times
    /// the size of its event, so a reader that needs no whole entries saves much memory.
    #[must_use]
    fn in_parts_of(self, envelopes_max: usize) -> Self;
}

impl WatchInternals for Watch {
    fn in_parts_of(self, envelopes_max: usize) -> Self {
        Self { envelopes_max: envelopes_max.max(1), ..self }
    }
}
