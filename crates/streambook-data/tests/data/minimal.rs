//! A storage without the optional methods.

use streambook_data::{
    Bytes, Call, Capabilities, Entry, EntryHeader, LogKey, LogState, LogStorage, MemoryLogStorage,
    NewEntry, Offset, ReadRequest, Trim,
};
use streambook_model::UnixMs;

/// A correct wrapper that has only the required methods, and passes the capabilities on.
#[derive(Clone, Debug, Default)]
pub struct Minimal(MemoryLogStorage);

impl LogStorage for Minimal {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.0.state(log)
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.0.append(log, entry, now)
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.0.read(log, request)
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.0.trim(log, trim)
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.0.fence(log)
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.0.delete(log)
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        self.0.load_cursor(log, name)
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.0.list_cursors(log)
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        self.0.save_cursor(log, name, bytes)
    }
}
