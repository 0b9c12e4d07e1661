//! Where a store offloads to: whether it may use a URL, which fork there is its own, and what the two
//! record of each other.

use std::path::Path;

use streambook_log::{
    bucket::BucketUrl,
    offload::{ForkName, ForkRecord, OffloadState, OffloadedLog, Parent},
    require_outside,
};
use streambook_model::{
    Error, LogIndex, Position, Result, StoreId, TenantName, UnixMs, internal::PositionInternals,
};

use super::upload::Uploader;
use crate::{engine::Engine, options::Options};

/// Refuses, when a store opens, a URL that could never work or that holds another store's history.
/// `known` is the URL that the store has offloaded to before. That one is not contacted.
pub(crate) fn check_at_open(
    root: &Path,
    store_id: StoreId,
    known: Option<&BucketUrl>,
    options: &Options,
) -> Result<()> {
    let Some(settings) = options.offload.as_ref().filter(|_| !options.is_read_only()) else {
        return Ok(());
    };
    let first = ForkName(Position::genesis(store_id));
    let log = OffloadedLog::new(&options.buckets, &settings.url, first);
    log.bucket()?;
    if known == Some(&settings.url) {
        return Ok(());
    }
    require_elsewhere(root, &settings.url)?;
    match log.is_recorded_for(store_id) {
        Err(refusal @ Error::InvalidArgument(_)) => Err(refusal),
        // The uploader checks again, and reports a bucket that it cannot reach.
        _ => Ok(()),
    }
}

/// A bucket inside the store would be lost with it.
pub(crate) fn require_elsewhere(root: &Path, url: &BucketUrl) -> Result<()> {
    url.directory().map_or(Ok(()), |directory| require_outside(root, &directory))
}

/// Returns the last fork that the store has logged. `url` is where to look if `offload.json` was lost.
pub(crate) fn current_fork(engine: &Engine, url: Option<&BucketUrl>) -> Result<ForkName> {
    let image = engine.state.image()?;
    let index = image.view(&TenantName::default(), |view| view.last_fork())?;
    match (image.log().offload_state(), url) {
        (Some(it), _) if it.fork.0.index == index && index <= it.trimmed.index => Ok(it.fork),
        // Only the bucket has the entry, and `offload.json` was lost.
        (None, Some(url))
            if (1..=image.log().before_first_stored().get()).contains(&index.get()) =>
        {
            ForkName::only_at(index, &engine.options.buckets, url)
        }
        _ => image.position_of(index).map(ForkName),
    }
}

impl Uploader {
    /// Makes sure that the bucket is the store's, and has this fork's record. Returns false if it is
    /// left to the leader to write that.
    pub(super) fn require_record(&mut self, engine: &Engine, is_leader: bool) -> Result<bool> {
        if self.has_record {
            // Without this, segments would go to the mount point of a volume that is away.
            return self.log.record().map(|_| true);
        }
        if !self.log.is_recorded_for(engine.state.store_id())? {
            let state = engine.files()?.log.offload_state().filter(|it| it.url == *self.log.url());
            if let Some(state) = &state {
                OffloadedLog::new(&engine.options.buckets, &state.url, state.fork).record()?;
            }
            if !is_leader {
                return Ok(false);
            }
            self.log.write_record(&self.new_record(engine, state)?)?;
        }
        self.has_record = true;
        Ok(true)
    }

    /// A store that comes from another fork in this bucket goes on from the entries that it has there.
    fn new_record(&self, engine: &Engine, state: Option<OffloadState>) -> Result<ForkRecord> {
        let files = engine.files()?;
        let index = self.log.fork().0.index;
        let started_at = match index {
            LogIndex::ZERO => UnixMs::default(),
            _ => files.log.record(index)?.header()?.committed_at,
        };
        let parent = state.map(|it| Parent { fork: it.fork, through: it.through });
        let parent = parent.filter(|it| it.through.index < index);
        let manifest = files.directory.manifest();
        let (format, store_id, data) = (manifest.format, manifest.store_id, manifest.data);
        Ok(ForkRecord { format, store_id, data, started_at, parent })
    }

    /// Records how far the bucket has got. A new bucket takes over only once it has all that is trimmed.
    pub(super) fn remember(&self, engine: &Engine) -> Result<()> {
        let files = engine.files()?;
        let mut trimmed = files.log.trimmed();
        let first = files.log.before_first_stored();
        if self.through.index < first {
            return Ok(());
        }
        let old = files.log.offload_state();
        if first > trimmed.index || old.as_ref().is_some_and(|it| it.url != *self.log.url()) {
            // This also restores an `offload.json` that was lost.
            let found = if first == LogIndex::ZERO {
                trimmed
            } else {
                self.log.entry(first, self.through)?.position()
            };
            if !files.log.vouches_for(found) {
                return Err(Error::invalid(format!("{} holds another history", self.log.url())));
            }
            trimmed = found;
        }
        let (url, fork) = (self.log.url().clone(), self.log.fork());
        let state = OffloadState { url, fork, through: self.through, trimmed };
        if old.as_ref() == Some(&state) {
            Ok(())
        } else {
            files.log.record_offload(&files.directory, state)
        }
    }
}
