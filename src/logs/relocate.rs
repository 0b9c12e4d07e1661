//! Giving a store that has had logs an empty storage with a single writer.

use std::collections::VecDeque;

use streambook_data::{
    Call, Claim, IdleLogs, LogKey, LogStorage, Offset, ReadRequest, RocksLogStorage,
    RocksLogStorageInternals, SingleWriter,
};
use streambook_log::Directory;
use streambook_model::{Error, Result, StoreId};

use crate::options::Options;

/// One call imports about this much of a log.
const CHUNK_BYTES: u64 = 1024 * 1024;
const CHUNK_ENTRIES: usize = 4096;
/// The storage writes the calls in flight together, and these bound their memory.
const IN_FLIGHT_BYTES_MAX: usize = 32 * 1024 * 1024;
const CALL_BYTES_MIN: usize = 4096;

/// A storage that has never had a writer.
pub(crate) struct EmptyStorage<'a> {
    storage: &'a dyn LogStorage,
    writer: &'a dyn SingleWriter,
    store: StoreId,
}

impl<'a> EmptyStorage<'a> {
    /// Returns the storage of `options`. One that has been used is refused even if it is this store's,
    /// since the logs there may be later than these.
    pub(crate) fn of(options: &'a Options, store: StoreId) -> Result<Self> {
        let given = options.log_storage.as_deref();
        let Some((storage, writer)) = given.and_then(|it| Some((it, it.single_writer()?))) else {
            let cause = "this needs a log storage with a single writer, such as that of --data URL";
            return Err(Error::Unsupported(cause.to_owned()));
        };
        match writer.owner().wait()? {
            Some(owner) => Err(Error::invalid(format!(
                "the log storage must be empty, and it holds partition logs of store {owner}"
            ))),
            None => Ok(Self { storage, writer, store }),
        }
    }

    /// Makes it the store's, with no logs.
    pub(crate) fn claim(&self) -> Result<()> {
        self.writer.take_over(Claim::new(self.store)).wait()
    }

    /// Makes it the store's, with a copy of every log under `data/`.
    pub(crate) fn fill_from(&self, directory: &Directory) -> Result<()> {
        let inventory = IdleLogs::of(directory).inventory()?;
        let mut logs = inventory.undeleted;
        logs.extend(inventory.fenced.keys());
        let source = RocksLogStorage::open_in(directory)?;
        self.claim()?;
        let mut in_flight = InFlight::default();
        for log in logs {
            self.copy(&source, LogKey::new(self.store, log), &mut in_flight)?;
        }
        in_flight.calls.into_iter().try_for_each(|(call, _)| call.wait())
    }

    fn copy(&self, source: &RocksLogStorage, log: LogKey, in_flight: &mut InFlight) -> Result<()> {
        let state = source.state(log).wait()?;
        let chunk = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
        let mut chunk = chunk.with_max_bytes(CHUNK_BYTES).with_max_entries(CHUNK_ENTRIES);
        loop {
            let entries = source.read(log, chunk).wait()?;
            chunk.start = entries.last().map_or(state.end(), |last| last.header.end());
            let bytes = entries.iter().map(|it| it.payload.len() + 8 * it.event_times.len()).sum();
            in_flight.add(self.writer.import(log, state.clone(), entries), bytes)?;
            if chunk.start >= state.end() {
                break;
            }
        }
        for name in source.list_cursors(log).wait()? {
            let cursor = source.load_cursor(log, &name).wait()?;
            let bytes = cursor.as_ref().map_or(0, |it| it.len());
            in_flight.add(self.storage.save_cursor(log, &name, cursor), bytes)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct InFlight {
    calls: VecDeque<(Call<()>, usize)>,
    bytes: usize,
}

impl InFlight {
    fn add(&mut self, call: Call<()>, bytes: usize) -> Result<()> {
        let bytes = bytes.max(CALL_BYTES_MIN);
        self.calls.push_back((call, bytes));
        self.bytes += bytes;
        while self.bytes > IN_FLIGHT_BYTES_MAX
            && let Some((oldest, bytes)) = self.calls.pop_front()
        {
            oldest.wait()?;
            self.bytes -= bytes;
        }
        Ok(())
    }
}
