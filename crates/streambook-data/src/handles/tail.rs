//! Following a log as it grows.

use std::{collections::VecDeque, fmt, sync::Arc};

use event_listener::EventListener;
use futures_lite::FutureExt;
use parking_lot::Mutex;
use streambook_model::{Error, LogId, Result};

use super::handle::{Access, Door, Handle};
use crate::{Call, Entry, Offset, ReadRequest};

const READ_AHEAD_ENTRIES: usize = 1024;
const READ_AHEAD_BYTES: u64 = 1024 * 1024;

/// Gives each entry of a log once, in order, and sleeps until there is another.
///
/// It wakes for appends made through the same store. It skips what is trimmed before it gets there.
pub struct Tail(Arc<Follower>);

struct Follower {
    door: Arc<Door>,
    log: LogId,
    place: Mutex<Place>,
}

struct Place {
    /// Where reading goes on, after `ahead`.
    next: Offset,
    ahead: VecDeque<Entry>,
}

enum Look {
    Found(Vec<Entry>),
    Nothing(EventListener),
    Ended,
}

impl Tail {
    pub(super) fn new(handle: &Handle, log: LogId, start: Offset) -> Self {
        let place = Mutex::new(Place { next: start, ahead: VecDeque::new() });
        Self(Arc::new(Follower { door: Arc::clone(&handle.door), log, place }))
    }

    /// The next entry. `None` once the handle is closed, or the log is fenced and read to its end.
    ///
    /// This call runs only while it is polled, and dropping it loses no entry.
    pub fn next_entry(&self) -> Call<Option<Entry>> {
        let follower = Arc::clone(&self.0);
        Call::new(async move { follower.next_entry().await })
    }
}

impl Follower {
    async fn next_entry(&self) -> Result<Option<Entry>> {
        loop {
            let closed = self.door.on_close();
            if self.door.enter(self.log).is_err() {
                return Ok(None);
            }
            let start = {
                let mut place = self.place.lock();
                match place.ahead.pop_front() {
                    Some(entry) => return Ok(Some(entry)),
                    None => place.next,
                }
            };
            match self.door.call(self.log, move |log| look(log, start)).await {
                Ok(Look::Found(entries)) => self.keep(start, entries),
                Ok(Look::Nothing(appended)) => appended.or(closed).await,
                Ok(Look::Ended) => return Ok(None),
                Err(Error::Closed(_)) if self.door.enter(self.log).is_err() => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    fn keep(&self, start: Offset, entries: Vec<Entry>) {
        let mut place = self.place.lock();
        // Otherwise a concurrent call has read the same entries first.
        if place.next == start {
            place.next = entries.last().map_or(start, |last| last.header.end());
            place.ahead.extend(entries);
        }
    }
}

async fn look(log: Access, start: Offset) -> Result<Look> {
    // Listen, then look: an append in between is not missed.
    let appended = log.hub().listen(log.log);
    let fenced_in_memory = log.hub().check_unfenced(log.log).is_err();
    let state = log.state().await?;
    let request = ReadRequest::new(start)
        .with_max_entries(READ_AHEAD_ENTRIES)
        .with_max_bytes(READ_AHEAD_BYTES);
    if request.start_in(&state).is_none() {
        let ended = fenced_in_memory || state.is_fenced();
        return Ok(if ended { Look::Ended } else { Look::Nothing(appended) });
    }
    match log.read(request).await {
        // Deliver what lies before the damage.
        Err(Error::Damaged { .. }) => log.read(ReadRequest::one(start)).await,
        read => read,
    }
    .map(Look::Found)
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").field("log", &self.0.log).finish_non_exhaustive()
    }
}
