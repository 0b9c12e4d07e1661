//! Named positions in a log.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use streambook_model::{
    Error, LogId, Result,
    internal::{check_limit, check_name},
};

use super::handle::{Handle, LogAccess};
use crate::{
    call::Call,
    entry::{Entry, EntryHeader, Offset},
    handles::Log,
    limits::CURSOR_PROPERTIES_MAX,
    progress::{CursorProperties, Progress, SharedProgress},
    storage::ReadRequest,
};

/// A named position in one log: where to read next, and what is acknowledged.
///
/// A durable cursor saves each acknowledgement before its call completes. Handles on the same one
/// share their acknowledgements, and each has its own read offset. An open cursor keeps its log open.
///
/// A handle on another member of a cluster never undoes them. It learns of them when it opens, saves an
/// acknowledgement or counts its backlog.
///
/// # Errors
/// Any call can fail as those of a [`Log`] can. Acknowledging an offset that is not written is
/// `invalid_argument`.
pub struct LogCursor {
    handle: Handle,
    log: LogId,
    state: Arc<CursorState>,
}

struct CursorState {
    name: String,
    durable: bool,
    shared: Arc<SharedProgress>,
    read_offset: Mutex<Offset>,
}

impl Log {
    /// Opens a cursor that is kept only in memory. It reads from `initial`, and has acknowledged
    /// nothing.
    pub fn open_ephemeral_cursor(&self, name: &str, initial: Offset) -> Call<LogCursor> {
        let name = name.to_owned();
        self.call(move |log| async move {
            check_name("cursor name", &name)?;
            let shared = Arc::<SharedProgress>::default();
            *shared.saved.lock() = Some(Arc::default());
            let state = CursorState { name, durable: false, shared, read_offset: initial.into() };
            Ok(LogCursor::new(log, state))
        })
    }

    /// Opens a durable cursor, which reads from one past its mark. If it does not exist, it is
    /// created with the mark `initial_mark`, which must be a written offset.
    pub fn open_cursor(&self, name: &str, initial_mark: Option<Offset>) -> Call<LogCursor> {
        let name = name.to_owned();
        self.call(move |log| async move {
            let state = CursorState::durable(&log, name)?;
            let guard = state.shared.update_lock.lock().await;
            while !state.load(&log).await? {
                let mut progress = Progress::default();
                if let Some(mark) = initial_mark {
                    check_written(&log, mark).await?;
                    progress.set_mark(mark, CursorProperties::new());
                }
                let start = progress.unacknowledged_from;
                if state.replace(&log, None, progress).await? {
                    state.advance_read_offset(start);
                    break;
                }
            }
            drop(guard);
            Ok(LogCursor::new(log, state))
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
            let state = CursorState::durable(&log, name)?;
            let _guard = state.shared.update_lock.lock().await;
            log.storage().save_cursor(log.key(), &state.name, None).await?;
            *state.shared.saved.lock() = None;
            Ok(())
        })
    }
}

async fn load(log: LogAccess, name: String) -> Result<Option<LogCursor>> {
    let state = CursorState::durable(&log, name)?;
    let guard = state.shared.update_lock.lock().await;
    let exists = state.load(&log).await?;
    drop(guard);
    Ok(exists.then(|| LogCursor::new(log, state)))
}

/// A storage that cannot do this in one call is not shared, so the cursor's lock makes two calls safe.
async fn replace_in_storage(
    log: &LogAccess,
    name: &str,
    expected: Option<Bytes>,
    bytes: Bytes,
) -> Result<bool> {
    let (storage, key) = (log.storage(), log.key());
    match storage.replace_cursor(key, name, expected.clone(), bytes.clone()).await {
        Err(Error::Unsupported(_)) => {}
        outcome => return outcome,
    }
    let is_expected = storage.load_cursor(key, name).await? == expected;
    if is_expected {
        storage.save_cursor(key, name, Some(bytes)).await?;
    }
    Ok(is_expected)
}

/// Refuses an offset that is not written yet. A mark never moves back, so one past the end would
/// skip future records for good.
async fn check_written(log: &LogAccess, offset: Offset) -> Result<()> {
    let end = log.state().await?.end();
    if offset < end {
        return Ok(());
    }
    let id = log.log;
    Err(Error::invalid(format!("cannot acknowledge offset {offset}: log {id} ends before {end}")))
}

impl LogCursor {
    fn new(log: LogAccess, state: CursorState) -> Self {
        Self { log: log.log, handle: Handle::within("the cursor", log), state: Arc::new(state) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// The offset to read next.
    pub fn read_offset(&self) -> Offset {
        *self.state.read_offset.lock()
    }

    /// The mark: every offset through this one is acknowledged.
    pub fn mark_delete_offset(&self) -> Option<Offset> {
        self.state.progress().ok()?.mark()
    }

    /// The properties that were set with the mark.
    pub fn properties(&self) -> CursorProperties {
        self.state.progress().map(|progress| progress.properties.clone()).unwrap_or_default()
    }

    /// Moves the read offset in either direction. The offset is not checked.
    pub fn seek(&self, offset: Offset) {
        *self.state.read_offset.lock() = offset;
    }

    /// Reads from the read offset, and skips entries whose first offset is individually
    /// acknowledged. The first entry is returned even if it exceeds a limit, and a `max_bytes` of 0
    /// sets none.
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
        self.call(move |log, state| async move { state.read(&log, limits, skip).await })
    }

    /// The entry that covers `offset`, or `InvalidArgument`. The cursor does not move.
    pub fn read_entry(&self, offset: Offset) -> Call<Entry> {
        self.call(move |log, _| async move {
            let missing = || Error::invalid(format!("log {} has no entry at {offset}", log.log));
            log.entry(offset).await?.ok_or_else(missing)
        })
    }

    /// Acknowledges everything through `offset`, which must be written, and advances the read
    /// offset past it. An offset below the mark changes neither the mark nor its properties.
    pub fn mark_delete(&self, offset: Offset, properties: CursorProperties) -> Call<()> {
        self.call(move |log, state| async move {
            check_limit("properties of a cursor", properties.len(), CURSOR_PROPERTIES_MAX)?;
            for name in properties.keys() {
                check_name("cursor property name", name)?;
            }
            let set_mark = |progress: &mut Progress| {
                progress.set_mark(offset, properties.clone());
                Ok(())
            };
            state.acknowledge(&log, offset, set_mark).await?;
            state.advance_read_offset(offset.plus(1));
            Ok(())
        })
    }

    /// Acknowledges `records` written offsets from `offset`, or one if that is 0. The mark stays.
    pub fn individual_delete(&self, offset: Offset, records: u64) -> Call<()> {
        let last = offset.plus(records.saturating_sub(1));
        self.call(move |log, state| async move {
            state
                .acknowledge(&log, last, |progress| progress.acknowledge(offset..last.plus(1)))
                .await
        })
    }

    /// The records past the mark that are not individually acknowledged.
    pub fn backlog(&self) -> Call<u64> {
        self.call(|log, state| async move {
            if state.durable {
                let _guard = state.shared.update_lock.lock().await;
                state.fetch(&log).await?;
            }
            let end = log.state().await?.end();
            Ok(state.progress()?.backlog(end))
        })
    }

    /// Refuses new calls, and waits until the accepted ones are saved. Only
    /// [`Log::delete_cursor`] removes a durable cursor.
    pub fn close(&self) -> Call<()> {
        self.handle.close()
    }

    fn call<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(LogAccess, Arc<CursorState>) -> Work,
    ) -> Call<T> {
        self.handle.gate.call(self.log, |log| work(log, Arc::clone(&self.state)))
    }
}

impl CursorState {
    fn durable(log: &LogAccess, name: String) -> Result<Self> {
        check_name("cursor name", &name)?;
        let shared = log.plane().cursors.share(log.log, &name);
        Ok(Self { name, durable: true, shared, read_offset: Mutex::default() })
    }

    fn progress(&self) -> Result<Arc<Progress>> {
        let deleted = || Error::invalid(format!("the cursor {:?} was deleted", self.name));
        self.shared.saved.lock().clone().ok_or_else(deleted)
    }

    fn advance_read_offset(&self, offset: Offset) {
        let mut read_offset = self.read_offset.lock();
        *read_offset = offset.max(*read_offset);
    }

    /// Fetches the saved progress, and shares it with the other handles.
    async fn fetch(&self, log: &LogAccess) -> Result<Option<Arc<Progress>>> {
        let bytes = log.storage().load_cursor(log.key(), &self.name).await?;
        let progress = bytes.map(|it| Progress::decode(log.key(), &self.name, &it).map(Arc::new));
        let progress = progress.transpose()?;
        self.shared.saved.lock().clone_from(&progress);
        Ok(progress)
    }

    /// Fetches the saved progress, resumes after it, and says whether there was any.
    async fn load(&self, log: &LogAccess) -> Result<bool> {
        let Some(progress) = self.fetch(log).await? else { return Ok(false) };
        self.advance_read_offset(progress.unacknowledged_from);
        Ok(true)
    }

    /// Saves `after`, unless someone else has changed the cursor since `before`. Other handles see the
    /// change only once it is durable.
    async fn replace(
        &self,
        log: &LogAccess,
        before: Option<&Progress>,
        after: Progress,
    ) -> Result<bool> {
        let encode = |progress: &Progress| Bytes::from(progress.encode(log.key()));
        let is_saved = !self.durable
            || replace_in_storage(log, &self.name, before.map(encode), encode(&after)).await?;
        if is_saved {
            *self.shared.saved.lock() = Some(Arc::new(after));
        }
        Ok(is_saved)
    }

    async fn acknowledge(
        &self,
        log: &LogAccess,
        through: Offset,
        change: impl Fn(&mut Progress) -> Result<()>,
    ) -> Result<()> {
        let _guard = self.shared.update_lock.lock().await;
        let mut before = self.progress()?;
        check_written(log, through).await?;
        // Each further round means that another handle has made progress.
        loop {
            let mut after = Progress::clone(&before);
            change(&mut after)?;
            if after == *before || self.replace(log, Some(&before), after).await? {
                return Ok(());
            }
            self.fetch(log).await?;
            before = self.progress()?;
        }
    }

    /// Reads until something is not skipped, so that an empty result means the end.
    async fn read(
        &self,
        log: &LogAccess,
        limits: ReadRequest,
        mut skip: impl FnMut(&EntryHeader) -> bool,
    ) -> Result<Vec<Entry>> {
        let _guard = self.shared.update_lock.lock().await;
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
        f.debug_struct("LogCursor")
            .field("log", &self.log)
            .field("name", &self.name())
            .field("read_offset", &self.read_offset())
            .field("mark_delete_offset", &self.mark_delete_offset())
            .finish_non_exhaustive()
    }
}
