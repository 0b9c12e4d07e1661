//! Opens the partition logs behind a stream.

use streambook_data::{Call, DataPlane, Log, StreamReader, StreamWriter};
use streambook_model::{Error, LogId, Result, StreamIdentifier, StreamLayout};

use crate::{catalog::Catalog, options::Reads};

/// # Partition logs
///
/// Opening writes nothing. It fails if the stream is not active, with `closed` once the store is
/// closing, and with `unsupported` if the logs live in storage that this program was not given. A
/// handle keeps the layout that it was opened with.
impl Catalog {
    /// Opens one log of a stream. Fails with `invalid_argument` if it is not in the layout, and
    /// with `unsupported` if the storage cannot fence.
    pub fn open_log(&self, id: &StreamIdentifier, log: LogId) -> Call<Log> {
        let name = id.to_string();
        self.open(id, move |plane, layout| {
            if !layout.log_ids.contains(&log) {
                return Err(Error::invalid(format!("log {log} is not in the layout of {name:?}")));
            }
            Ok(plane.open_log(log))
        })
    }

    /// Opens the log of one partition. Fails as [`open_log`](Self::open_log) does.
    pub fn open_partition(&self, id: &StreamIdentifier, partition: u32) -> Call<Log> {
        self.open(id, move |plane, layout| Ok(plane.open_log(layout.log_of(partition)?)))
    }

    /// Opens a writer on every log of a stream. Fails with `read_only`, and with `unsupported` if
    /// the storage cannot fence.
    pub fn open_writer(&self, id: &StreamIdentifier) -> Call<StreamWriter> {
        let is_read_only = self.engine().options.is_read_only();
        self.open(id, move |plane, layout| {
            if is_read_only { Err(Error::ReadOnly) } else { Ok(plane.open_writer(layout)) }
        })
    }

    /// Opens a reader on a stream.
    pub fn open_reader(&self, id: &StreamIdentifier) -> Call<StreamReader> {
        self.open(id, |plane, layout| Ok(plane.open_reader(layout)))
    }

    pub(super) fn open<T: Send + 'static>(
        &self,
        id: &StreamIdentifier,
        open: impl FnOnce(DataPlane, StreamLayout) -> Result<Call<T>> + Send + 'static,
    ) -> Call<T> {
        // A linearizable read on a member would block the thread, so this awaits the read barrier
        // and then reads locally.
        let local = self.reading(Reads::Local);
        let freshness = self.store().freshness;
        let id = id.clone();
        let start = move || {
            let layout = local.get_layout(&id);
            let opening =
                layout.and_then(|layout| open(local.store().partition_logs().plane()?, layout));
            Call::new(async move {
                let handle = opening?.await?;
                // A drop that found no open handle has fenced nothing, so the stream is checked
                // again.
                if let Some(barrier) = local.engine().read_barrier_async(freshness) {
                    barrier.await?;
                }
                local.load_stream(&id)?;
                Ok(handle)
            })
        };
        match self.engine().read_barrier_async(freshness) {
            None => start(),
            Some(barrier) => Call::new(async move {
                barrier.await?;
                start().await
            }),
        }
    }
}
