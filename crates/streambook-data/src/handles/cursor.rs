//! Named positions in a log.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use streambook_model::{
    Error, LogId, Result,
    internal::{check_limit, check_name},
};

use super::{
    handle::{Access, Handle},
    progress::{Progress, SharedProgress},
};
use crate::{
    Call, CursorProperties, Entry, EntryHeader, Log, Offset, ReadRequest,
    limits::CURSOR_PROPERTIES_MAX,
};

/// A named position in one log: where to read next, and what is acknowledged.
///
/// A durable cursor saves each acknowledgement before its call completes. Handles on the same one
/// share their acknowledgements, and each has its own read offset. An open cursor keeps its log open.
///
/// # Errors
/// Any call can fail as those of a [`Log`] can. Acknowledging an offset that is not written is
/// `invalid_argument`.
pub struct LogCursor {
    handle: Handle,
    log: LogId,
    place: Arc<Place>,
}

struct Place {
    name: String,
    durable: bool,
    shared: Arc<SharedProgress>,
    read_offset: Mutex<Offset>,
}

impl Log {
    /// A cursor in memory alone, which reads from `initial` and has acknowledged nothing.
    pub fn open_ephemeral_cursor(&self, name: &str, initial: Offset) -> Call<LogCursor> {
        let name = name.to_owned();
        self.call(move |log| async move {
            check_name("cursor name", &name)?;
            let shared = Arc::<SharedProgress>::default();
            *shared.saved.lock() = Some(Arc::default());
            let place = Place { name, durable: false, shared, read_offset: initial.into() };
            Ok(LogCursor::new(log, place))
        })
    }

    /// Opens a durable cursor, which reads from one past its mark. If it does not exist, it is
    /// created with the mark `initial_mark`, which must be a written offset.
    pub fn open_cursor(&self, name: &str, initial_mark: Option<Offset>) -> Call<LogCursor> {
        let name = name.to_owned();
        self.call(move |log| async move {
            let place = Place::durable(&log, name)?;
            let turn = place.shared.turn.lock().await;
            if !place.load(&log).await? {
                let mut progress = Progress::default();
                if let Some(mark) = initial_mark {
                    check_written(&log, mark).await?;
                    progress.set_mark(mark, CursorProperties::new());
                }
                place.pull_up(progress.unacknowledged_from);
                place.save(&log, Some(progress)).await?;
            }
            drop(turn);
            Ok(LogCursor::new(log, place))
        })
    }

    /// Opens a durable cursor if it exists.
    pub fn load_cursor(&self, name: &str) -> Call<Option<LogCursor>> {
        let name = name.to_owned();
        self.call(|log| load(log, name))
    }

    /// Opens every durable cursor of the log, in name order.
    pub fn load_all_cursors(&self) -> Call<Vec<LogCursor>> {
        self.call(|log| async move {
            let mut cursors = Vec::new();
            for name in log.storage().list_cursors(log.key()).await? {
                cursors.extend(load(log.clone(), name).await?);
            }
            Ok(cursors)
        })
    }

    /// Removes a durable cursor, if it exists. Its open handles then refuse to read or acknowledge.
    pub fn delete_cursor(&self, name: &str) -> Call<()> {
        let name = name.to_owned();
        self.call(|log| async move {
            let place = Place::durable(&log, name)?;
            let _turn = place.shared.turn.lock().await;
            place.save(&log, None).await
        })
    }
}

async fn load(log: Access, name: String) -> Result<Option<LogCursor>> {
    let place = Place::durable(&log, name)?;
    let turn = place.shared.turn.lock().await;
    let exists = place.load(&log).await?;
    drop(turn);
    Ok(exists.then(|| LogCursor::new(log, place)))
}

/// A mark never moves back, so one past the end would skip future records for good.
async fn check_written(log: &Access, offset: Offset) -> Result<()> {
    let end = log.state().await?.end();
    if offset < end {
        return Ok(());
    }
    let id = log.log;
    Err(Error::invalid(format!("cannot acknowledge offset {offset}: log {id} ends before {end}")))
}

impl LogCursor {
    fn new(log: Access, place: Place) -> Self {
        Self { log: log.log, handle: Handle::within("the cursor", log), place: Arc::new(place) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.place.name
    }

    /// The offset to read next.
    pub fn read_offset(&self) -> Offset {
        *self.place.read_offset.lock()
    }

    /// The mark: every offset through this one is acknowledged.
    pub fn mark_delete_offset(&self) -> Option<Offset> {
        self.place.progress().ok()?.mark()
    }

    /// The properties that were set with the mark.
    pub fn properties(&self) -> CursorProperties {
        self.place.progress().map(|progress| progress.properties.clone()).unwrap_or_default()
    }

    /// Moves the read offset, in either direction, unchecked.
    pub fn seek(&self, offset: Offset) {
        *self.place.read_offset.lock() = offset;
    }

    /// Reads on, and skips entries whose first offset is individually acknowledged. The first entry
    /// is returned even if it exceeds a limit, and a `max_bytes` of 0 sets none.
    ///
    /// The read offset advances even if the call is dropped.
    pub fn read_entries(&self, max_entries: usize, max_bytes: u64) -> Call<Vec<Entry>> {
        self.read_entries_skipping(max_entries, max_bytes, Offset::MAX, |_| false)
    }

    /// As [`read_entries`](Self::read_entries), but stops before an entry that starts at `end` or
    /// later, and also skips those that `skip` picks.
    pub fn read_entries_skipping(
        &self,
        max_entries: usize,
        max_bytes: u64,
        end: Offset,
        skip: impl FnMut(&EntryHeader) -> bool + Send + 'static,
    ) -> Call<Vec<Entry>> {
        let limits = ReadRequest::new(Offset::ZERO).with_max_entries(max_entries);
        let limits = limits.with_max_bytes(max_bytes).with_end(end);
        self.call(move |log, place| async move { place.read(&log, limits, skip).await })
    }

    /// The entry that covers `offset`, or `InvalidArgument`. The cursor does not move.
    pub fn read_entry(&self, offset: Offset) -> Call<Entry> {
        self.call(move |log, _| async move {
            let missing = || Error::invalid(format!("log {} has no entry at {offset}", log.log));
            log.entry(offset).await?.ok_or_else(missing)
        })
    }

    /// Acknowledges everything through `offset`, which must be written, and pulls the read offset
    /// past it. An offset below the mark changes neither the mark nor its properties.
    pub fn mark_delete(&self, offset: Offset, properties: CursorProperties) -> Call<()> {
        self.call(move |log, place| async move {
            check_limit("properties of a cursor", properties.len(), CURSOR_PROPERTIES_MAX)?;
            properties.keys().try_for_each(|name| check_name("cursor property name", name))?;
            let set_mark = |progress: &mut Progress| {
                progress.set_mark(offset, properties);
                Ok(())
            };
            place.acknowledge(&log, offset, set_mark).await?;
            place.pull_up(offset.plus(1));
            Ok(())
        })
    }

    /// Acknowledges `records` written offsets from `offset`, or one if that is 0. The mark stays.
    pub fn individual_delete(&self, offset: Offset, records: u64) -> Call<()> {
        let last = offset.plus(records.saturating_sub(1));
        self.call(move |log, place| async move {
            place
                .acknowledge(&log, last, |progress| progress.acknowledge(offset..last.plus(1)))
                .await
        })
    }

    /// The records past the mark that are not individually acknowledged.
    pub fn backlog(&self) -> Call<u64> {
        self.call(|log, place| async move {
            let end = log.state().await?.end();
            Ok(place.progress()?.backlog(end))
        })
    }

    /// Refuses new calls, and waits until the accepted ones are saved. Only
    /// [`Log::delete_cursor`] removes a durable cursor.
    pub fn close(&self) -> Call<()> {
        self.handle.close()
    }

    fn call<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Access, Arc<Place>) -> Work,
    ) -> Call<T> {
        self.handle.door.call(self.log, |log| work(log, Arc::clone(&self.place)))
    }
}

impl Place {
    fn durable(log: &Access, name: String) -> Result<Self> {
        check_name("cursor name", &name)?;
        let shared = log.hub().cursors.share(log.log, &name);
        Ok(Self { name, durable: true, shared, read_offset: Mutex::default() })
    }

    fn progress(&self) -> Result<Arc<Progress>> {
        let deleted = || Error::invalid(format!("the cursor {:?} was deleted", self.name));
        self.shared.saved.lock().clone().ok_or_else(deleted)
    }

    fn pull_up(&self, offset: Offset) {
        let mut read_offset = self.read_offset.lock();
        *read_offset = offset.max(*read_offset);
    }

    /// Fetches the saved progress, resumes after it, and says whether there was any.
    async fn load(&self, log: &Access) -> Result<bool> {
        let bytes = log.storage().load_cursor(log.key(), &self.name).await?;
        let Some(bytes) = bytes else { return Ok(false) };
        let progress = Progress::decode(log.key(), &self.name, &bytes)?;
        self.pull_up(progress.unacknowledged_from);
        *self.shared.saved.lock() = Some(Arc::new(progress));
        Ok(true)
    }

    /// Shows `progress` only once it is durable.
    async fn save(&self, log: &Access, progress: Option<Progress>) -> Result<()> {
        if self.durable {
            let bytes = progress.as_ref().map(|progress| progress.encode(log.key()).into());
            log.storage().save_cursor(log.key(), &self.name, bytes).await?;
        }
        *self.shared.saved.lock() = progress.map(Arc::new);
        Ok(())
    }

    async fn acknowledge(
        &self,
        log: &Access,
        through: Offset,
        change: impl FnOnce(&mut Progress) -> Result<()>,
    ) -> Result<()> {
        let _turn = self.shared.turn.lock().await;
        let before = self.progress()?;
        check_written(log, through).await?;
        let mut after = Progress::clone(&before);
        change(&mut after)?;
        if after == *before { Ok(()) } else { self.save(log, Some(after)).await }
    }

    /// Reads until something is not skipped, so that an empty result means the end.
    async fn read(
        &self,
        log: &Access,
        limits: ReadRequest,
        mut skip: impl FnMut(&EntryHeader) -> bool,
    ) -> Result<Vec<Entry>> {
        let _turn = self.shared.turn.lock().await;
        let progress = self.progress()?;
        let start = *self.read_offset.lock();
        let mut next = start;
        let entries = loop {
            let mut entries = log.read(limits.with_start(next)).await?;
            let Some(last) = entries.last() else { break entries };
            next = last.header.end();
            entries.retain(|it| progress.run_at(it.header.offset).is_none() && !skip(&it.header));
            if !entries.is_empty() {
                break entries;
            }
        };
        let mut read_offset = self.read_offset.lock();
        // A seek that came meanwhile wins.
        if *read_offset == start {
            *read_offset = next;
        }
        Ok(entries)
    }
}

impl fmt::Debug for LogCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("LogCursor").field("log", &self.log).field("name", &self.name()))
            .field("read_offset", &self.read_offset())
            .field("mark_delete_offset", &self.mark_delete_offset())
            .finish_non_exhaustive()
    }
}
