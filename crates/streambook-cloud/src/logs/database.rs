//! Opening and closing the SlateDB database, and its settings.

use std::{
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use slatedb::{
    CompactorBuilder, Db, DbBuilder, Settings, SstBlockSize, WriteBatch,
    config::{CloseOptions, CompactionWorkerOptions, CompactorOptions, GarbageCollectorOptions},
    db_cache::moka::{MokaCache, MokaCacheOptions},
    object_store::path::Path,
};
use streambook::{Error, Result, bucket::BucketUrl};
use streambook_data::rows::{FORMAT_MARKER, Stager, check_format_marker, keys};
use streambook_sync::Latch;
use tokio::{sync::Mutex, time::sleep};

use super::{
    claims::OwnClaim,
    location::Location,
    loss::{self, GroupCount},
    reclaim::GarbageFilter,
};
use crate::Cloud;

const MIB: usize = 1024 * 1024;
const CACHE_BYTES: u64 = 64 * MIB as u64;
/// The states of this many logs are kept from one group to the next.
const CACHED_STATES_MAX: usize = 32 * 1024;
/// How often the writer checks that its claim exists, and the compactor looks for work. Writes wait
/// while too many tables need a compaction, so this is short.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The database, from one open to its close.
pub(super) struct Database {
    pub(super) db: Db,
    pub(super) location: Arc<Location>,
    pub(super) own_claim: OwnClaim,
    /// A group holds this while it is written, so that a close does not make its outcome unknown.
    pub(super) writing: Mutex<WriteState>,
    pub(super) groups_since_table: AtomicU32,
    /// This is set once a write has failed, after which only a new open can tell what is stored.
    pub(super) failed: Latch,
}

/// What the writer carries from one group to the next. It is void once the database has failed.
pub(super) struct WriteState {
    pub(super) stager: Stager,
    pub(super) group_count: GroupCount,
}

impl Database {
    /// Opens the database, which fences its last writer. Only if `is_new` may it be empty.
    pub(super) async fn open(
        location: &Arc<Location>,
        own_claim: &OwnClaim,
        is_new: bool,
    ) -> Result<Arc<Self>> {
        loss::require_whole_log(location).await?;
        let builder = builder(location, None).with_system_clock(own_claim.clock.clone());
        let database = Arc::new(Self {
            db: builder.build().await.map_err(|it| location.failure(&it))?,
            location: Arc::clone(location),
            own_claim: own_claim.clone(),
            writing: Mutex::new(WriteState {
                stager: Stager::new(CACHED_STATES_MAX),
                group_count: GroupCount::default(),
            }),
            groups_since_table: AtomicU32::default(),
            failed: Latch::default(),
        });
        if let Err(error) = database.load(is_new).await {
            database.close().await;
            return Err(error);
        }
        Ok(database)
    }

    async fn load(&self, is_new: bool) -> Result<()> {
        let location = &self.location;
        let marker = self.db.get(keys::FORMAT).await.map_err(|it| location.failure(&it))?;
        match marker {
            Some(marker) => check_format_marker(&marker, location.as_file())?,
            None if is_new => {
                let mut batch = WriteBatch::new();
                batch.put(keys::FORMAT, FORMAT_MARKER);
                self.write(batch).await.map_err(Error::StorageUnavailable)?;
            }
            None => return Err(location.damaged("its database is missing")),
        }
        self.writing.lock().await.group_count = GroupCount::read(location, &self.db).await?;
        Ok(())
    }

    /// Writes a batch with one PUT, and returns once reads show it. This retries while the bucket is
    /// away. After a failure, whose cause it describes, the batch may or may not be stored.
    pub(super) async fn write(&self, batch: WriteBatch) -> Result<(), String> {
        let written = async {
            let written = self.db.write(batch).await?;
            self.db.flush().await?;
            written.await_durable().await
        };
        written.await.map_err(|cause| self.location.describe(&cause))?;
        let gone = |_| format!("{} went away during a write", self.location.url);
        self.require_volume().await.map_err(gone)
    }

    /// A volume may go away at any moment, and is cheap to ask, so each group checks it twice.
    pub(super) async fn require_volume(&self) -> Result<()> {
        if !self.location.is_directory() {
            return Ok(());
        }
        self.location.require_in_place(&self.own_claim).await.inspect_err(|_| self.failed.set())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.failed.is_set() || self.db.subscribe().borrow().close_reason.is_some()
    }

    /// Completes once the database has been fenced, has failed or is gone.
    pub(super) async fn ended(&self) {
        let mut status = self.db.subscribe();
        let gone = async {
            while self.location.require_in_place(&self.own_claim).await.is_ok() {
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            _ = status.wait_for(|it| it.close_reason.is_some()) => {}
            () = self.failed.wait() => {}
            () = gone => {}
        }
    }

    pub(super) async fn close(&self) {
        let _writing = self.writing.lock().await;
        // Every acknowledged write is in the bucket, and a last table would race the next leader's open.
        let _ = self.db.close_with_options(CloseOptions::default().with_flush_type(None)).await;
    }
}

/// Without a `flush_interval`, SlateDB uploads its write-ahead log only when it is asked to.
fn builder(location: &Location, flush_interval: Option<Duration>) -> DbBuilder<Path> {
    let settings = Settings {
        flush_interval,
        l0_sst_size_bytes: 32 * MIB,
        max_unflushed_bytes: 128 * MIB,
        l0_flush_parallelism: 2,
        l0_max_ssts: 16,
        l0_max_ssts_per_key: 16,
        compactor_options: None,
        garbage_collector_options: Some(GarbageCollectorOptions {
            // These need a conditional update, which a directory lacks.
            boundary_files_enabled: !location.is_directory(),
            ..GarbageCollectorOptions::default()
        }),
        ..Settings::default()
    };
    let worker = CompactionWorkerOptions {
        compactions_poll_interval: POLL_INTERVAL,
        max_concurrent_compactions: 2,
        // The filter must see a log's state and its entries in the same pass.
        max_subcompactions: 1,
        ..CompactionWorkerOptions::default()
    };
    let compactions = CompactorOptions {
        poll_interval: POLL_INTERVAL,
        max_concurrent_compactions: worker.max_concurrent_compactions,
        worker: Some(worker),
        ..CompactorOptions::default()
    };
    let compactor = CompactorBuilder::new(location.path("db"), Arc::clone(&location.objects))
        .with_options(compactions)
        .with_compaction_filter_supplier(Arc::new(GarbageFilter::default()));
    let cache = MokaCacheOptions { max_capacity: CACHE_BYTES, ..MokaCacheOptions::default() };
    Db::builder(location.path("db"), Arc::clone(&location.objects))
        .with_settings(settings)
        .with_compactor_builder(compactor)
        .with_sst_block_size(SstBlockSize::Block16Kib)
        .with_db_cache(Arc::new(MokaCache::new_with_opts(cache)), 0)
}

/// Opens SlateDB by itself at `url`, with the client and the settings that the logs have, but with its
/// own timer for flushes.
///
/// # Errors
/// The URL or the settings are invalid, or the bucket has failed.
pub async fn open_bare(cloud: &Cloud, url: &BucketUrl, flush_interval: Duration) -> Result<Db> {
    let location = Location::new(cloud, url)?;
    builder(&location, Some(flush_interval)).build().await.map_err(|it| location.failure(&it))
}
