//! Opening and closing the SlateDB database, and its settings.

use std::{
    sync::{Arc, atomic::AtomicU32},
    time::Duration,
};

use slatedb::{
    CompactorBuilder, Db, DbBuilder, ErrorKind, Settings, SstBlockSize,
    config::{CloseOptions, CompactionWorkerOptions, CompactorOptions, GarbageCollectorOptions},
    db_cache::moka::{MokaCache, MokaCacheOptions},
    object_store::path::Path,
};
use streambook::{Error, Result, bucket::BucketUrl};
use streambook_data::rows::keys;
use streambook_sync::Latch;
use tokio::sync::Mutex;

use super::{clock::BucketClock, place::Place, reclaim::GarbageFilter};
use crate::Cloud;

const FORMAT_VERSION: u32 = 1;
const MIB: usize = 1024 * 1024;
const CACHE_BYTES: u64 = 64 * MIB as u64;
/// Writes wait while too many tables await a compaction, so the compactor looks often.
const COMPACTOR_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The database, from one open to its close.
pub(super) struct Database {
    pub(super) db: Db,
    pub(super) place: Arc<Place>,
    pub(super) clock: Arc<BucketClock>,
    /// A group holds this while it is written, so that a close does not make its outcome unknown.
    pub(super) writing: Mutex<()>,
    /// The groups that were written since the last table.
    pub(super) groups: AtomicU32,
    /// Is set once a write has failed, after which only a new open can tell what is stored.
    pub(super) failed: Latch,
}

impl Database {
    /// Opens the database, which fences its last writer. Only if `is_new` may it be empty.
    pub(super) async fn open(
        place: &Arc<Place>,
        clock: &Arc<BucketClock>,
        is_new: bool,
    ) -> Result<Arc<Self>> {
        let builder = builder(place, None).with_system_clock(clock.clone());
        let db = builder.build().await.map_err(|it| failure(place, &it))?;
        let database = Arc::new(Self {
            db,
            place: Arc::clone(place),
            clock: Arc::clone(clock),
            writing: Mutex::default(),
            groups: AtomicU32::default(),
            failed: Latch::default(),
        });
        if let Err(error) = database.check_format(is_new).await {
            database.close().await;
            return Err(error);
        }
        Ok(database)
    }

    async fn check_format(&self, is_new: bool) -> Result<()> {
        let place = &self.place;
        let Some(marker) = self.db.get(keys::FORMAT).await.map_err(|it| failure(place, &it))?
        else {
            if !is_new {
                return Err(place.damaged("its database is missing"));
            }
            return self.write(Self::format_batch()).await.map_err(|it| failure(place, &it));
        };
        match marker.as_ref().try_into().map(u32::from_be_bytes) {
            Ok(FORMAT_VERSION) => Ok(()),
            Ok(version) if version > FORMAT_VERSION => {
                let cause =
                    format!("its format is {version}, and this version reads {FORMAT_VERSION}");
                Err(Error::NewerFormat { place: place.as_file(), cause })
            }
            _ => Err(place.damaged("its format marker is malformed")),
        }
    }

    /// Returns a batch that writes the format marker, and so changes nothing after the first time.
    pub(super) fn format_batch() -> slatedb::WriteBatch {
        let mut batch = slatedb::WriteBatch::new();
        batch.put(keys::FORMAT, FORMAT_VERSION.to_be_bytes());
        batch
    }

    /// Writes a batch with one PUT, and returns once reads show it. This retries while the bucket is away.
    pub(super) async fn write(&self, batch: slatedb::WriteBatch) -> Result<(), slatedb::Error> {
        let written = self.db.write(batch).await?;
        self.db.flush().await?;
        written.await_durable().await
    }

    pub(super) fn has_ended(&self) -> bool {
        self.failed.is_set() || self.db.subscribe().borrow().close_reason.is_some()
    }

    /// Completes once the database has been fenced, or has failed.
    pub(super) async fn ended(&self) {
        let mut status = self.db.subscribe();
        tokio::select! {
            _ = status.wait_for(|it| it.close_reason.is_some()) => {}
            () = self.failed.wait() => {}
        }
    }

    pub(super) async fn close(&self) {
        let _writing = self.writing.lock().await;
        // Every acknowledged write is in the bucket, and a last table would race the next leader's open.
        let _ = self.db.close_with_options(CloseOptions::default().with_flush_type(None)).await;
    }
}

fn failure(place: &Place, cause: &slatedb::Error) -> Error {
    match cause.kind() {
        ErrorKind::Data => place.damaged(place.describe(cause)),
        _ => place.unavailable(cause),
    }
}

/// Without a `flush_interval`, SlateDB uploads its write-ahead log only when it is asked to.
fn builder(place: &Place, flush_interval: Option<Duration>) -> DbBuilder<Path> {
    let settings = Settings {
        flush_interval,
        l0_sst_size_bytes: 32 * MIB,
        max_unflushed_bytes: 128 * MIB,
        l0_flush_parallelism: 2,
        l0_max_ssts: 16,
        l0_max_ssts_per_key: 16,
        compactor_options: None,
        garbage_collector_options: Some(GarbageCollectorOptions {
            boundary_files_enabled: place.has_conditional_updates(),
            ..GarbageCollectorOptions::default()
        }),
        ..Settings::default()
    };
    let worker = CompactionWorkerOptions {
        compactions_poll_interval: COMPACTOR_POLL_INTERVAL,
        max_concurrent_compactions: 2,
        // The filter must see a log's state and its entries in the same pass.
        max_subcompactions: 1,
        ..CompactionWorkerOptions::default()
    };
    let compactions = CompactorOptions {
        poll_interval: COMPACTOR_POLL_INTERVAL,
        max_concurrent_compactions: worker.max_concurrent_compactions,
        worker: Some(worker),
        ..CompactorOptions::default()
    };
    let compactor = CompactorBuilder::new(place.path("db"), Arc::clone(&place.objects))
        .with_options(compactions)
        .with_compaction_filter_supplier(Arc::new(GarbageFilter::default()));
    let cache = MokaCacheOptions { max_capacity: CACHE_BYTES, ..MokaCacheOptions::default() };
    Db::builder(place.path("db"), Arc::clone(&place.objects))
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
    let place = Place::new(cloud, url)?;
    builder(&place, Some(flush_interval)).build().await.map_err(|it| failure(&place, &it))
}
