//! Waiting, for a bounded time, until reads reflect a place in the log.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use event_listener::Event;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use streambook_data::Call;
use streambook_model::{
    Cursor, CursorFault, Error, LogIndex, Result, internal::CursorInternals, limits::WAIT_MAX,
};

use crate::Store;

/// The entry that a read must reflect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Required {
    /// The entry at this index, such as that of a [`Committed`](crate::Committed) write.
    Index(LogIndex),
    /// The very entry that this cursor, of any tenant or subject, points at. Unlike an index, it
    /// notices another store or a replaced history.
    Cursor(Cursor),
}

impl From<LogIndex> for Required {
    fn from(index: LogIndex) -> Self {
        Self::Index(index)
    }
}

impl From<Cursor> for Required {
    fn from(cursor: Cursor) -> Self {
        Self::Cursor(cursor)
    }
}

impl From<&Cursor> for Required {
    fn from(cursor: &Cursor) -> Self {
        Self::Cursor(cursor.clone())
    }
}

impl Required {
    /// The index to wait for. A cursor is refused as soon as it is clear that waiting cannot help,
    /// which for one past the head is only after the wait: so ask again then.
    pub(crate) fn index_in(&self, store: &Store) -> Result<LogIndex> {
        let cursor = match self {
            Self::Index(index) => return Ok(*index),
            Self::Cursor(cursor) => cursor,
        };
        if cursor.store() != store.id() {
            return Err(Error::InvalidCursor(CursorFault::OtherStore));
        }
        match store.engine().published()?.log().position_at(cursor.index())? {
            Some(position) if position != cursor.position() => {
                Err(Error::InvalidCursor(CursorFault::Diverged))
            }
            _ => Ok(cursor.index()),
        }
    }
}

impl Store {
    /// Waits until every built-in read reflects the entry at an index or a cursor.
    ///
    /// # Errors
    /// `lagging`, with the applied and the required index, once `timeout` has passed.
    /// `invalid_cursor` for a cursor of another store or history.
    pub fn wait_for(&self, required: impl Into<Required>, timeout: Duration) -> Result<()> {
        let required = required.into();
        self.engine().wait_for(required.index_in(self)?, timeout)?;
        required.index_in(self).map(drop)
    }

    /// [`wait_for`](Self::wait_for), to await under any runtime.
    pub fn caught_up(&self, required: impl Into<Required>, timeout: Duration) -> Call<()> {
        let (store, required) = (self.clone(), required.into());
        Call::new(async move {
            let index = required.index_in(&store)?;
            until(&store.engine().changed, timeout, || Ok(store.head()?.index >= index)).await?;
            store.wait_for(required, Duration::ZERO)
        })
    }
}

/// Completes when `is_met`, which is asked now and whenever `event` fires, or when the time is up.
pub(crate) async fn until(
    event: &Event,
    timeout: Duration,
    is_met: impl Fn() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + timeout.min(WAIT_MAX);
    let met = async {
        loop {
            // Listen first, or a change between the look and the wait would be missed.
            let listener = event.listen();
            if is_met()? || Instant::now() >= deadline {
                return Ok(());
            }
            listener.await;
        }
    };
    met.or(sleep_until(deadline)).await
}

/// With no runtime there is no timer, so a thread sleeps. It ends when this future is dropped.
async fn sleep_until(deadline: Instant) -> Result<()> {
    let ((_keep_sleeping, dropped), (ring, rung)) = (mpsc::channel::<()>(), oneshot::channel());
    let timer = thread::Builder::new().name("streambook-timer".to_owned()).spawn(move || {
        let _ = dropped.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let _ = ring.send(());
    });
    timer.map_err(|cause| Error::io("start a thread", cause))?;
    let _ = rung.await;
    Ok(())
}
