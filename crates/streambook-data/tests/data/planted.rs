//! A storage that breaks its contract on purpose, to show that the conformance suite notices.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use streambook_data::{
    Bytes, Call, Capabilities, Claim, Condition, Entry, EntryHeader, Epoch, LogKey, LogState,
    LogStorage, MemoryLogStorage, NewEntry, Offset, ReadRequest, SingleWriter, Trim,
    limits::{PAYLOAD_BYTES_MAX, READ_ENTRIES_MAX},
};
use streambook_model::{Error, Position, Result, StoreId, UnixMs};

/// Lets the other instance in between a check and its write.
const ROUND_TRIP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    AppendsToCachedState,
    CachesHeaders,
    CachesCursors,
    CachesFences,
    CachesEpochs,
    IgnoresExpectedOffset,
    IgnoresEpoch,
    KeepsRefusedEpoch,
    ChecksOffsetFirst,
    ChecksOffsetThenAppends,
    IgnoresExpectedCursor,
    ComparesCursorThenSaves,
    NeverWakes,
    ListensOnlyOncePolled,
    DeleteLeavesHeaders,
    DeleteLeavesTrimmedEntries,
    DeleteLeavesCursors,
    DeleteIsForgotten,
    DeleteLeavesBytes,
    HardTrimLeavesHeaders,
    HardTrimOnlyHides,
    IgnoresMaxEntries,
    IgnoresMaxRecords,
    IgnoresMaxBytes,
    IgnoresEnd,
    IgnoresReadEntriesMax,
    IgnoresReadBytesMax,
    RefusesLargestPayload,
    CutsLargePayload,
    DropsEventTimes,
    ServesAfterRelease,
    DoesNotFenceWriter,
    MissesLastAppend,
    AcceptsLowerTerm,
    AcceptsOtherStore,
}

/// One instance of a storage in memory that has at most one bug.
#[derive(Debug)]
pub struct Planted {
    bug: Option<Bug>,
    has_single_writer: bool,
    memory: MemoryLogStorage,
    shared: Arc<Mutex<Shared>>,
    cache: Mutex<Cache>,
    is_writer: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
struct Shared {
    written: HashSet<LogKey>,
    before_last_append: HashMap<LogKey, LogState>,
    /// What each log held before its first delete or hard trim.
    leftovers: HashMap<LogKey, Contents>,
    /// The last claim, and the `is_writer` of the instance that made it.
    holder: Option<(Claim, Arc<AtomicBool>)>,
    replaced_forks: Vec<Position>,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    entries: Vec<Entry>,
    cursors: HashMap<String, Bytes>,
}

#[derive(Debug, Default)]
struct Cache {
    states: HashMap<LogKey, LogState>,
    headers: HashMap<(LogKey, Offset), EntryHeader>,
    cursors: HashMap<(LogKey, String), Option<Bytes>>,
    epochs: HashMap<LogKey, Epoch>,
    fenced: HashSet<LogKey>,
}

impl Planted {
    pub fn shareable(bug: impl Into<Option<Bug>>) -> Self {
        Self {
            bug: bug.into(),
            has_single_writer: false,
            memory: MemoryLogStorage::new(),
            shared: Arc::default(),
            cache: Mutex::default(),
            is_writer: Arc::default(),
        }
    }

    pub fn with_single_writer(bug: impl Into<Option<Bug>>) -> Self {
        Self { has_single_writer: true, ..Self::shareable(bug) }
    }

    /// Another instance on the same data.
    pub fn open(&self) -> Result<Self> {
        let (memory, shared) = (self.memory.clone(), Arc::clone(&self.shared));
        Ok(Self { memory, shared, cache: Mutex::default(), is_writer: Arc::default(), ..*self })
    }

    /// Whether a payload or a cursor has these bytes, even one that no call shows.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        let shared = self.shared.lock();
        let mut stored: Vec<_> = shared.written.iter().map(|log| self.contents(*log)).collect();
        if self.has(Bug::DeleteLeavesBytes) {
            stored.extend(shared.leftovers.values().cloned());
        }
        let mut values = stored.iter().flat_map(|contents| {
            contents.entries.iter().map(|entry| &entry.payload).chain(contents.cursors.values())
        });
        values.any(|value| value.windows(bytes.len()).any(|window| window == bytes))
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// Runs `work` at once. A single writer cannot be replaced meanwhile.
    fn serve<T: Send + 'static>(&self, work: impl FnOnce(&mut Shared) -> Result<T>) -> Call<T> {
        let mut shared = self.shared.lock();
        if self.has_single_writer && !self.is_writer.load(SeqCst) {
            return Call::ready(Err(Error::StorageUnavailable("not the writer".to_owned())));
        }
        Call::ready(work(&mut shared))
    }

    fn contents(&self, log: LogKey) -> Contents {
        let everything = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
        let mut cursors = HashMap::new();
        for name in self.memory.list_cursors(log).wait().unwrap() {
            let bytes = self.memory.load_cursor(log, &name).wait().unwrap().unwrap();
            cursors.insert(name, bytes);
        }
        Contents { entries: self.memory.read(log, everything).wait().unwrap(), cursors }
    }

    /// What a delete left of `log`, if this instance shows that because of `bug`.
    fn left_by_delete(&self, shared: &Shared, log: LogKey, bug: Bug) -> Option<Contents> {
        let has_forgotten =
            self.has(Bug::DeleteIsForgotten) && !self.cache.lock().fenced.contains(&log);
        let is_deleted = self.memory.state(log).wait().unwrap().is_deleted();
        let is_shown = is_deleted && (self.has(bug) || has_forgotten);
        shared.leftovers.get(&log).filter(|_| is_shown).cloned()
    }

    fn append_now(
        &self,
        log: LogKey,
        mut entry: NewEntry,
        mut condition: Condition,
        now: UnixMs,
    ) -> Result<EntryHeader> {
        let state = self.memory.state(log).wait()?;
        let mut cache = self.cache.lock();
        match self.bug {
            Some(Bug::AppendsToCachedState) => {
                let cached = cache.states.entry(log).or_insert(state);
                let header = cached.append_if(log, entry.clone(), condition, now)?.header;
                return self.memory.append(log, entry, now).wait().and(Ok(header));
            }
            Some(Bug::CachesFences) if state.is_fenced() && !cache.fenced.contains(&log) => {
                return LogState::default().append(log, entry, now).map(|entry| entry.header);
            }
            Some(Bug::CachesEpochs) => {
                let known = cache.epochs.entry(log).or_default();
                if let Some(epoch) = condition.epoch.filter(|epoch| epoch >= known) {
                    *known = epoch;
                    condition.epoch = Some(epoch.max(state.epoch()));
                }
            }
            Some(Bug::KeepsRefusedEpoch) => {
                let highest = cache.epochs.entry(log).or_default();
                match condition.epoch {
                    Some(epoch) if epoch < *highest => {
                        return Err(Error::stale_epoch(log.log, epoch, *highest));
                    }
                    epoch => *highest = epoch.unwrap_or(*highest),
                }
            }
            Some(Bug::ChecksOffsetFirst) => check_offset(log, &state, condition)?,
            Some(Bug::IgnoresExpectedOffset) => condition.expected_offset = None,
            Some(Bug::IgnoresEpoch) => condition.epoch = None,
            Some(Bug::RefusesLargestPayload) if entry.payload.len() == PAYLOAD_BYTES_MAX => {
                return Err(Error::invalid("the value and its header are too large"));
            }
            Some(Bug::CutsLargePayload) => entry.payload.truncate(PAYLOAD_BYTES_MAX),
            Some(Bug::DropsEventTimes) if entry.event_times.len() > 1000 => {
                entry.event_times.clear();
            }
            _ => {}
        }
        self.memory.append_if(log, entry, condition, now).wait()
    }

    fn read_now(&self, log: LogKey, request: ReadRequest) -> Result<Vec<Entry>> {
        let request = match self.bug {
            Some(Bug::IgnoresMaxEntries) => request.with_max_entries(READ_ENTRIES_MAX),
            Some(Bug::IgnoresMaxRecords) => request.with_max_records(u64::MAX),
            Some(Bug::IgnoresMaxBytes) => request.with_max_bytes(0),
            Some(Bug::IgnoresEnd) => request.with_end(Offset::MAX),
            _ => request,
        };
        let mut entries = self.memory.read(log, request).wait()?;
        let bytes: usize = entries.iter().map(|entry| entry.payload.len()).sum();
        let reads_on = (self.has(Bug::IgnoresReadEntriesMax) && entries.len() == READ_ENTRIES_MAX)
            || (self.has(Bug::IgnoresReadBytesMax) && bytes > PAYLOAD_BYTES_MAX);
        if reads_on {
            let next = entries.last().unwrap().header.end();
            entries.extend(self.memory.read(log, request.with_start(next)).wait()?);
        }
        Ok(entries)
    }
}

fn check_offset(log: LogKey, state: &LogState, condition: Condition) -> Result<()> {
    match condition.expected_offset.filter(|offset| *offset != state.end()) {
        Some(offset) => Err(Error::offset_conflict(log.log, offset, state.end())),
        None => Ok(()),
    }
}

impl LogStorage for Planted {
    fn capabilities(&self) -> Capabilities {
        self.memory.capabilities().with_shareable(!self.has_single_writer)
    }

    fn single_writer(&self) -> Option<&dyn SingleWriter> {
        if self.has_single_writer { Some(self) } else { None }
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.serve(|shared| match shared.before_last_append.get(&log) {
            Some(state) => Ok(state.clone()),
            None => self.memory.state(log).wait(),
        })
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.append_if(log, entry, Condition::default(), now)
    }

    fn append_if(
        &self,
        log: LogKey,
        entry: NewEntry,
        mut condition: Condition,
        now: UnixMs,
    ) -> Call<EntryHeader> {
        if self.has(Bug::ChecksOffsetThenAppends) && condition.expected_offset.is_some() {
            if let Err(conflict) = check_offset(log, &self.state(log).wait().unwrap(), condition) {
                return Call::ready(Err(conflict));
            }
            condition.expected_offset = None;
            thread::sleep(ROUND_TRIP);
        }
        self.serve(|shared| {
            shared.written.insert(log);
            if self.has(Bug::MissesLastAppend) {
                shared.before_last_append.insert(log, self.memory.state(log).wait()?);
            }
            self.append_now(log, entry, condition, now)
        })
    }

    fn listen(&self, log: LogKey) -> Call<()> {
        let memory = self.memory.clone();
        match self.bug {
            Some(Bug::NeverWakes) => Call::new(std::future::pending()),
            Some(Bug::ListensOnlyOncePolled) => Call::new(async move { memory.listen(log).await }),
            _ => memory.listen(log),
        }
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.serve(|shared| {
            match self.left_by_delete(shared, log, Bug::DeleteLeavesTrimmedEntries) {
                Some(left) if request.include_trimmed => Ok(left.entries),
                _ => self.read_now(log, request),
            }
        })
    }

    fn header(&self, log: LogKey, offset: Offset) -> Call<Option<EntryHeader>> {
        self.serve(|shared| {
            let left = match self.bug {
                Some(Bug::HardTrimLeavesHeaders) => shared.leftovers.get(&log).cloned(),
                _ => self.left_by_delete(shared, log, Bug::DeleteLeavesHeaders),
            };
            let mut left = left.unwrap_or_default().entries.into_iter().map(|entry| entry.header);
            let stored = self.memory.header(log, offset).wait()?;
            let headers = &mut self.cache.lock().headers;
            if self.has(Bug::CachesHeaders) {
                headers.extend(stored.map(|header| ((log, offset), header)));
            }
            let cached = headers.get(&(log, offset)).copied();
            Ok(cached.or(stored).or(left.find(|header| header.covers(offset))))
        })
    }

    fn trim(&self, log: LogKey, mut trim: Trim) -> Call<Offset> {
        trim.remove &= !self.has(Bug::HardTrimOnlyHides);
        self.serve(|shared| {
            if trim.remove && self.has(Bug::HardTrimLeavesHeaders) {
                shared.leftovers.entry(log).or_insert_with(|| self.contents(log));
            }
            self.memory.trim(log, trim).wait()
        })
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.cache.lock().fenced.insert(log);
        self.serve(|_| self.memory.fence(log).wait())
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.cache.lock().fenced.insert(log);
        self.serve(|shared| {
            shared.leftovers.entry(log).or_insert_with(|| self.contents(log));
            self.memory.delete(log).wait()
        })
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        self.serve(|shared| {
            if let Some(left) = self.left_by_delete(shared, log, Bug::DeleteLeavesCursors) {
                return Ok(left.cursors.get(name).cloned());
            }
            let stored = self.memory.load_cursor(log, name).wait()?;
            if !self.has(Bug::CachesCursors) {
                return Ok(stored);
            }
            Ok(self.cache.lock().cursors.entry((log, name.to_owned())).or_insert(stored).clone())
        })
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.serve(|_| self.memory.list_cursors(log).wait())
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        self.cache.lock().cursors.remove(&(log, name.to_owned()));
        self.serve(|_| self.memory.save_cursor(log, name, bytes).wait())
    }

    fn replace_cursor(
        &self,
        log: LogKey,
        name: &str,
        expected: Option<Bytes>,
        bytes: Bytes,
    ) -> Call<bool> {
        self.cache.lock().cursors.remove(&(log, name.to_owned()));
        match self.bug {
            Some(Bug::IgnoresExpectedCursor) => {}
            Some(Bug::ComparesCursorThenSaves) => {
                if self.load_cursor(log, name).wait().unwrap() != expected {
                    return Call::ready(Ok(false));
                }
                thread::sleep(ROUND_TRIP);
            }
            _ => {
                return self
                    .serve(|_| self.memory.replace_cursor(log, name, expected, bytes).wait());
            }
        }
        Call::ready(self.save_cursor(log, name, Some(bytes)).wait().and(Ok(true)))
    }
}

impl SingleWriter for Planted {
    fn owner(&self) -> Call<Option<StoreId>> {
        Call::ready(Ok(self.shared.lock().holder.as_ref().map(|(claim, _)| claim.store)))
    }

    fn take_over(&self, claim: Claim) -> Call<()> {
        let mut shared = self.shared.lock();
        if let Some((last, was_writer)) = shared.holder.clone() {
            let is_other_store = claim.store != last.store && !self.has(Bug::AcceptsOtherStore);
            let is_lower = claim.fork == last.fork && claim.term < last.term;
            let is_replaced = shared.replaced_forks.contains(&claim.fork)
                || (is_lower && !self.has(Bug::AcceptsLowerTerm));
            if is_other_store || is_replaced {
                return Call::ready(Err(Error::invalid("the claim is refused")));
            }
            if claim.fork != last.fork {
                shared.replaced_forks.push(last.fork);
            }
            if !self.has(Bug::DoesNotFenceWriter) {
                was_writer.store(false, SeqCst);
            }
        }
        self.is_writer.store(true, SeqCst);
        shared.holder = Some((claim, Arc::clone(&self.is_writer)));
        Call::ready(Ok(()))
    }

    fn release(&self) -> Call<()> {
        if !self.has(Bug::ServesAfterRelease) {
            self.is_writer.store(false, SeqCst);
        }
        Call::ready(Ok(()))
    }
}
