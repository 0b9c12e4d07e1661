//! Logs that live as long as the process.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use streambook_model::{Result, UnixMs};

use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    signals::Signals,
    storage::{Capabilities, LogKey, LogState, LogStorage, ReadRequest, Trim},
};

/// Storage in memory, for tests. Clones share their logs, so one can outlive a store's restart, and
/// members of a cluster in one process can each have one.
#[derive(Clone, Default)]
pub struct MemoryLogStorage {
    logs: Arc<Mutex<HashMap<LogKey, StoredLog>>>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct StoredLog {
    state: LogState,
    /// The entries by their last record, so that the first key at or after an offset covers that
    /// offset.
    entries: BTreeMap<Offset, Entry>,
    cursors: BTreeMap<String, Bytes>,
}

impl MemoryLogStorage {
    /// Storage that holds no log.
    pub fn new() -> Self {
        Self::default()
    }

    fn inspect<T: Send + 'static>(
        &self,
        log: LogKey,
        inspect: impl FnOnce(&StoredLog) -> Result<T>,
    ) -> Call<T> {
        Call::ready(inspect(self.logs.lock().get(&log).unwrap_or(&StoredLog::default())))
    }

    fn change<T: Send + 'static>(
        &self,
        log: LogKey,
        change: impl FnOnce(&mut StoredLog) -> Result<T>,
    ) -> Call<T> {
        let outcome = change(self.logs.lock().entry(log).or_default());
        self.signals.wake(log.log);
        Call::ready(outcome)
    }
}

impl LogStorage for MemoryLogStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_durable_fencing(true).with_shareable(true)
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.inspect(log, |stored| Ok(stored.state.clone()))
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.append_if(log, entry, Condition::default(), now)
    }

    fn append_if(
        &self,
        log: LogKey,
        entry: NewEntry,
        condition: Condition,
        now: UnixMs,
    ) -> Call<EntryHeader> {
        self.change(log, |stored| {
            let entry = stored.state.append_if(log, entry, condition, now)?;
            let header = entry.header;
            stored.entries.insert(header.last_record(), entry);
            Ok(header)
        })
    }

    fn listen(&self, log: LogKey) -> Call<()> {
        self.signals.listen(log.log)
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.inspect(log, |stored| {
            let Some(start) = request.start_in(&stored.state) else { return Ok(Vec::new()) };
            request.take(stored.entries.range(start..).map(|(_, entry)| Ok(entry.clone())))
        })
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.change(log, |stored| {
            let mark = stored.state.trim(log, trim)?;
            stored.entries = stored.entries.split_off(&stored.state.stored_from());
            Ok(mark)
        })
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.change(log, |stored| {
            stored.state.fence();
            Ok(())
        })
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.change(log, |stored| {
            stored.state.delete();
            stored.entries.clear();
            stored.cursors.clear();
            Ok(())
        })
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        self.inspect(log, |stored| Ok(stored.cursors.get(name).cloned()))
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.inspect(log, |stored| Ok(stored.cursors.keys().cloned().collect()))
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        self.change(log, |stored| {
            stored.state.check_undeleted(log)?;
            match bytes {
                Some(bytes) => stored.cursors.insert(name.to_owned(), bytes),
                None => stored.cursors.remove(name),
            };
            Ok(())
        })
    }

    fn replace_cursor(
        &self,
        log: LogKey,
        name: &str,
        expected: Option<Bytes>,
        bytes: Bytes,
    ) -> Call<bool> {
        self.change(log, |stored| {
            stored.state.check_undeleted(log)?;
            let is_expected = stored.cursors.get(name) == expected.as_ref();
            if is_expected {
                stored.cursors.insert(name.to_owned(), bytes);
            }
            Ok(is_expected)
        })
    }
}

impl fmt::Debug for MemoryLogStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLogStorage").field("logs", &self.logs.lock().len()).finish()
    }
}
