//! An embedder's storage, as a read-only store may use it.

use std::sync::Arc;

use streambook_data::{
    Bytes, Call, Capabilities, Condition, Entry, EntryHeader, LogKey, LogState, LogStorage,
    NewEntry, Offset, ReadRequest, Trim,
};
use streambook_model::{Error, UnixMs};

/// Passes reads on, and refuses every write.
#[derive(Debug)]
pub(super) struct ReadOnly(pub(super) Arc<dyn LogStorage>);

fn refuse<T: Send + 'static>() -> Call<T> {
    Call::ready(Err(Error::ReadOnly))
}

impl LogStorage for ReadOnly {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn known_damage(&self) -> Option<Error> {
        self.0.known_damage()
    }

    fn outage(&self) -> Option<Error> {
        self.0.outage()
    }

    fn listen(&self, log: LogKey) -> Call<()> {
        self.0.listen(log)
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.0.state(log)
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.0.read(log, request)
    }

    fn header(&self, log: LogKey, offset: Offset) -> Call<Option<EntryHeader>> {
        self.0.header(log, offset)
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        self.0.load_cursor(log, name)
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.0.list_cursors(log)
    }

    fn provision(&self, _: LogKey, _: &str) -> Call<()> {
        refuse()
    }

    fn append(&self, _: LogKey, _: NewEntry, _: UnixMs) -> Call<EntryHeader> {
        refuse()
    }

    fn append_if(&self, _: LogKey, _: NewEntry, _: Condition, _: UnixMs) -> Call<EntryHeader> {
        refuse()
    }

    fn trim(&self, _: LogKey, _: Trim) -> Call<Offset> {
        refuse()
    }

    fn fence(&self, _: LogKey) -> Call<()> {
        refuse()
    }

    fn delete(&self, _: LogKey) -> Call<()> {
        refuse()
    }

    fn save_cursor(&self, _: LogKey, _: &str, _: Option<Bytes>) -> Call<()> {
        refuse()
    }
}
