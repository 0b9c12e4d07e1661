//! Following a log as it grows.

use std::{collections::VecDeque, fmt, sync::Arc};

use futures_lite::FutureExt as _;
use futures_util::FutureExt as _;
use parking_lot::Mutex;
use streambook_model::{Error, LogId, Result};

use super::handle::{Gate, Handle, LogAccess};
use crate::{
    call::Call,
    entry::{Entry, Offset},
    storage::ReadRequest,
};

const READ_AHEAD_ENTRIES: usize = 1024;
const READ_AHEAD_BYTES: u64 = 1024 * 1024;

/// Returns each entry of a log once, in order, and sleeps until there is another.
///
/// It wakes for appends through the same store, and for those that the storage
/// [reports](crate::LogStorage::listen). It skips what is trimmed before it gets there.
pub struct Tail(Arc<TailState>);

struct TailState {
    gate: Arc<Gate>,
    log: LogId,
    read_ahead: Mutex<ReadAhead>,
}

struct ReadAhead {
    /// The offset that follows `entries`.
    next: Offset,
    entries: VecDeque<Entry>,
}

enum Fetched {
    Entries(Vec<Entry>),
    /// The log has nothing new. The call completes when that may have changed.
    Nothing(Call<()>),
    Ended,
}

impl Tail {
    pub(super) fn new(handle: &Handle, log: LogId, start: Offset) -> Self {
        let read_ahead = Mutex::new(ReadAhead { next: start, entries: VecDeque::new() });
        Self(Arc::new(TailState { gate: Arc::clone(&handle.gate), log, read_ahead }))
    }

    /// The next entry. `None` once the handle is closed, or the log is fenced and read to its end.
    ///
    /// This call runs only while it is polled, and dropping it loses no entry.
    pub fn next_entry(&self) -> Call<Option<Entry>> {
        let state = Arc::clone(&self.0);
        Call::new(async move { state.next_entry().await })
    }
}

impl TailState {
    async fn next_entry(&self) -> Result<Option<Entry>> {
        loop {
            let closed = self.gate.on_close();
            if self.gate.enter(self.log).is_err() {
                return Ok(None);
            }
            let start = {
                let mut read_ahead = self.read_ahead.lock();
                match read_ahead.entries.pop_front() {
                    Some(entry) => return Ok(Some(entry)),
                    None => read_ahead.next,
                }
            };
            match self.gate.call(self.log, move |log| fetch(log, start)).await {
                Ok(Fetched::Entries(entries)) => self.buffer(start, entries),
                Ok(Fetched::Nothing(appended)) => {
                    appended.or(closed.map(Ok)).await?;
                }
                Ok(Fetched::Ended) => return Ok(None),
                Err(Error::Closed(_)) if self.gate.enter(self.log).is_err() => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    fn buffer(&self, start: Offset, entries: Vec<Entry>) {
        let mut read_ahead = self.read_ahead.lock();
        // If the offset has moved, a concurrent call has buffered the same entries first.
        if read_ahead.next == start {
            read_ahead.next = entries.last().map_or(start, |last| last.header.end());
            read_ahead.entries.extend(entries);
        }
    }
}

async fn fetch(log: LogAccess, start: Offset) -> Result<Fetched> {
    // Listening comes before reading, so that an append in between is not missed.
    let appended = log.plane().listen(log.log);
    let fenced_in_memory = log.plane().check_unfenced(log.log).is_err();
    let state = log.state().await?;
    let request = ReadRequest::new(start)
        .with_max_entries(READ_AHEAD_ENTRIES)
        .with_max_bytes(READ_AHEAD_BYTES);
    if request.start_in(&state).is_none() {
        let ended = fenced_in_memory || state.is_fenced();
        return Ok(if ended { Fetched::Ended } else { Fetched::Nothing(appended) });
    }
    let entries = match log.read(request).await {
        // The damage may lie in a later entry, and those before it must still be delivered.
        Err(Error::Damaged { .. }) => log.read(ReadRequest::one(start)).await?,
        read => read?,
    };
    Ok(Fetched::Entries(entries))
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").field("log", &self.0.log).finish_non_exhaustive()
    }
}
