//! Partition logs in a bucket, as the rows of one SlateDB database.
//!
//! `streambook-data` has the rules of a log and the layout of its rows. This module adds who may write
//! (`claims`, `holder`), when (`commit`), and how space returns (`reclaim`).

mod claims;
mod clock;
mod commit;
mod database;
mod holder;
mod location;
mod loss;
mod probe;
mod read;
mod reclaim;

use std::{fmt, sync::Arc, thread, time::Duration};

use derive_setters::Setters;
use futures_channel::oneshot;
use streambook::{Error, Result, StoreId, UnixMs, bucket::BucketUrl, internal::check_duration};
use streambook_data::{
    Bytes, Call, Capabilities, Change, Changed, Claim, Condition, Entry, EntryHeader, LogKey,
    LogState, LogStorage, NewEntry, Offset, ReadRequest, SingleWriter, Trim, picked,
    queue::{self, QUEUE_MAX, Queue},
    writes_as_changes,
};
use tokio::runtime::{Builder, Handle};

pub use self::database::open_bare;
use self::{commit::Committer, database::Database, holder::Holder, location::Location};
use crate::Cloud;

/// Uploads and compactions would otherwise take every core from the catalog.
const RUNTIME_THREADS: usize = 2;
const FLUSH_INTERVAL_MAX: Duration = Duration::from_secs(5);

/// The settings of a [`BucketLogStorage`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct BucketLogOptions {
    /// The least time from one PUT of writes to the next, unless a full group is waiting: 100 ms by
    /// default, and at most 5 s. A shorter one lowers the latency, and raises the number of PUTs.
    pub flush_interval: Duration,
    /// How long what was purged or hard-trimmed may wait for a compaction, before the whole
    /// database is rewritten without it: one day by default. SlateDB deletes the old objects about
    /// half an hour later.
    pub reclaim_after: Duration,
}

impl Default for BucketLogOptions {
    fn default() -> Self {
        Self { flush_interval: Duration::from_millis(100), reclaim_after: Duration::from_hours(24) }
    }
}

/// Keeps all partition logs of one store under `partitions/` in a bucket or a directory, for a single
/// store or for every member of a cluster.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use streambook::{Options, Store};
/// use streambook_cloud::{BucketLogStorage, Cloud};
///
/// let url = "s3://streams/production".parse()?;
/// let storage = BucketLogStorage::new(&Cloud::from_env(), &url, Default::default())?;
/// let store = Store::open_with("store", Options::default().with_log_storage(Arc::new(storage)))?;
/// # Ok::<(), streambook::Error>(())
/// ```
///
/// It has a [single writer](SingleWriter), so a read-only store cannot use it. It runs on threads of its
/// own.
pub struct BucketLogStorage {
    holder: Arc<Holder>,
    queue: Arc<Queue>,
    runtime: Handle,
}

impl BucketLogStorage {
    /// Sets up the client for `url`, with the settings of `cloud`. It makes no request.
    ///
    /// # Errors
    /// The URL, the settings or the options are invalid.
    pub fn new(cloud: &Cloud, url: &BucketUrl, options: BucketLogOptions) -> Result<Self> {
        check_duration("the flush interval", options.flush_interval, FLUSH_INTERVAL_MAX)?;
        let holder = Arc::new(Holder::new(Location::new(cloud, url)?, options.reclaim_after));
        let queue = Arc::new(Queue::new(QUEUE_MAX));
        let no_thread = |cause| Error::io_from("start a thread", cause);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(RUNTIME_THREADS).thread_name("streambook-slatedb").enable_all();
        let runtime = builder.build().map_err(no_thread)?;
        runtime.spawn(Arc::clone(&holder).run());
        let handle = runtime.handle().clone();
        let committer = Committer::new(&holder, &queue, options.flush_interval);
        // The thread owns the runtime, which could not be dropped on a thread of another.
        let thread = thread::Builder::new().name("streambook-append".to_owned());
        thread.spawn(move || committer.run(runtime)).map_err(no_thread)?;
        Ok(Self { holder, queue, runtime: handle })
    }

    fn write(&self, log: LogKey, change: Change) -> impl Future<Output = Result<Changed>> + use<> {
        queue::submit(&self.queue, log, change)
    }

    /// Starts `work` on the storage's runtime.
    fn spawn<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Holder>) -> Work,
    ) -> Call<T> {
        // Tokio's own channels could stall a caller that blocks on one inside a Tokio task.
        let (sender, outcome) = oneshot::channel();
        let work = work(Arc::clone(&self.holder));
        self.runtime.spawn(async { drop(sender.send(work.await)) });
        Call::new(async { outcome.await.map_err(|_| queue::closed())? })
    }

    fn with_database<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Database>) -> Work + Send + 'static,
    ) -> Call<T> {
        self.spawn(|holder| async move { work(holder.database().await?).await })
    }
}

impl LogStorage for BucketLogStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_durable_fencing(true)
    }

    fn write_failure(&self) -> Option<Error> {
        self.holder.refusal()
    }

    fn outage(&self) -> Option<Error> {
        self.holder.outage()
    }

    fn single_writer(&self) -> Option<&dyn SingleWriter> {
        Some(self)
    }

    writes_as_changes!();

    /// No other instance writes, but a write whose outcome was unknown may land as an outage ends.
    fn listen(&self, _: LogKey) -> Call<()> {
        self.holder.next_recovery()
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.with_database(move |database| async move { database.state(log).await })
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.with_database(move |database| async move { database.entries(log, request).await })
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        let name = name.to_owned();
        self.with_database(move |database| async move { database.cursor(log, &name).await })
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.with_database(move |database| async move { database.cursor_names(log).await })
    }
}

impl SingleWriter for BucketLogStorage {
    fn owner(&self) -> Call<Option<StoreId>> {
        self.spawn(|holder| async move { holder.location.in_time(holder.location.owner()).await? })
    }

    fn take_over(&self, claim: Claim) -> Call<()> {
        self.holder.want(Some(claim));
        self.with_database(|_| async { Ok(()) })
    }

    fn release(&self) -> Call<()> {
        let round = self.holder.want(None);
        self.spawn(move |holder| async move { holder.location.in_time(holder.closed(round)).await })
    }

    fn import(&self, log: LogKey, state: LogState, entries: Vec<Entry>) -> Call<()> {
        picked(self.write(log, Change::Import(Box::new(state), entries)), |_| Some(()))
    }
}

impl Drop for BucketLogStorage {
    fn drop(&mut self) {
        self.queue.close(queue::closed());
    }
}

impl fmt::Debug for BucketLogStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BucketLogStorage").field(&self.holder.location.url.as_str()).finish()
    }
}
