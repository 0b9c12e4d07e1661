//! Opening the partition logs behind a stream.

use streambook_data::{Call, DataPlane, Log, StreamReader, StreamWriter};
use streambook_model::{Error, LogId, Result, StreamIdentifier, StreamLayout};

use crate::Catalog;

/// # Partition logs
///
/// Opening writes nothing. It fails if the stream is not active, with `closed` once the store is
/// closing, and with `unsupported` if the logs live in storage that this program was not given. A
/// handle keeps the layout that it was opened with.
impl Catalog {
    /// Opens one log of a stream. Fails with `invalid_argument` if it is not in the layout, and
    /// with `unsupported` if the storage cannot fence.
    pub fn open_log(&self, id: &StreamIdentifier, log: LogId) -> Call<Log> {
        self.open(id, |plane, layout| {
            if !layout.log_ids.contains(&log) {
                return Err(Error::invalid(format!(
                    "log {log} is not in the layout of {:?}",
                    id.to_string()
                )));
            }
            Ok(plane.open_log(log))
        })
    }

    /// Opens the log of one partition. Fails as [`open_log`](Self::open_log) does.
    pub fn open_partition(&self, id: &StreamIdentifier, partition: u32) -> Call<Log> {
        self.open(id, |plane, layout| Ok(plane.open_log(layout.log_of(partition)?)))
    }

    /// Opens a writer on every log of a stream. Fails with `read_only`, and with `unsupported` if
    /// the storage cannot fence.
    pub fn open_writer(&self, id: &StreamIdentifier) -> Call<StreamWriter> {
        self.open(id, |plane, layout| {
            if self.engine().is_read_only() {
                Err(Error::ReadOnly)
            } else {
                Ok(plane.open_writer(layout))
            }
        })
    }

    /// Opens a reader on a stream.
    pub fn open_reader(&self, id: &StreamIdentifier) -> Call<StreamReader> {
        self.open(id, |plane, layout| Ok(plane.open_reader(layout)))
    }

    fn open<T: Send + 'static>(
        &self,
        id: &StreamIdentifier,
        open: impl FnOnce(DataPlane, StreamLayout) -> Result<Call<T>>,
    ) -> Call<T> {
        let opening =
            self.get_layout(id).and_then(|layout| open(self.engine().plane.get()?, layout));
        let (catalog, id) = (self.clone(), id.clone());
        Call::new(async move {
            let handle = opening?.await?;
            // A drop that found no handle open fences nothing, so look again now that this one is.
            catalog.load_stream(&id)?;
            Ok(handle)
        })
    }
}
