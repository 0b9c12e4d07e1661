//! Durable external storage whose logs must be provisioned.

use streambook::{
    Error, UnixMs,
    data::{
        Bytes, Call, Capabilities, Entry, EntryHeader, LogKey, LogState, LogStorage, NewEntry,
        Offset, ReadRequest, RocksLogStorage, Trim,
    },
};

/// A [`RocksLogStorage`] of its own. Provisioning leaves a durable mark, which appends need.
///
/// It traces a step after each log, so that a crash can fall between the logs of one stream.
#[derive(Debug)]
pub struct Provisioned(pub RocksLogStorage);

const MARK: &str = "provisioned";

impl Provisioned {
    pub fn is_provisioned(&self, log: LogKey) -> streambook::Result<bool> {
        Ok(self.0.load_cursor(log, MARK).wait()?.is_some())
    }
}

/// Waits for the call here, so that the next log is not yet queued when the step is reached.
fn traced(step: &'static str, call: Call<()>) -> Call<()> {
    Call::ready(call.wait().inspect(|()| tracing::trace!(target: "streambook::step", step)))
}

impl LogStorage for Provisioned {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities().with_needs_provisioning(true)
    }

    fn provision(&self, log: LogKey, label: &str) -> Call<()> {
        match self.0.save_cursor(log, MARK, Some(label.to_owned().into())).wait() {
            // It was purged, and stays so.
            Err(Error::LogFenced(_)) => Call::ready(Ok(())),
            marked => traced("storage.provisioned", Call::ready(marked)),
        }
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        match self.is_provisioned(log) {
            Ok(true) => self.0.append(log, entry, now),
            Ok(false) => Call::ready(Err(Error::invalid("the log was never provisioned"))),
            Err(fault) => Call::ready(Err(fault)),
        }
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        traced("storage.fenced", self.0.fence(log))
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        traced("storage.deleted", self.0.delete(log))
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.0.state(log)
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.0.read(log, request)
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.0.trim(log, trim)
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
