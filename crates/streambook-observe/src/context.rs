//! The state that all threads of a run share.

use parking_lot::Mutex;
use streambook_model::{FeedKey, UnixMs};

use crate::{
    options::{
        observe::{ObserveOptions, Progress},
        values::{Field, Identity},
    },
    summary::{blocks::BlockStore, feeds::FeedIds},
    time::reader::TimeReader,
};

pub(crate) struct RunContext<'a> {
    pub options: &'a ObserveOptions,
    pub times: TimeReader,
    pub feeds: FeedIds,
    pub store: BlockStore,
    progress: Mutex<Progress>,
}

impl<'a> RunContext<'a> {
    /// Continues from the `keys` and the `store` of a cache. Without a cache, both are empty.
    pub fn new(
        options: &'a ObserveOptions,
        now: UnixMs,
        keys: Vec<FeedKey>,
        store: BlockStore,
    ) -> Self {
        Self {
            options,
            times: TimeReader::new(options, now),
            feeds: FeedIds::new(keys),
            store,
            progress: Mutex::default(),
        }
    }

    pub fn start_progress(&self, files_total: u64, bytes_total: u64) {
        *self.progress.lock() = Progress { files_total, bytes_total, ..Progress::default() };
    }

    /// Counts finished files and bytes, and reports the progress to the caller's callback.
    pub fn add_progress(&self, files: u64, bytes: u64) {
        let Some(report) = &self.options.on_progress else { return };
        let mut progress = self.progress.lock();
        progress.files_done += files;
        progress.bytes_done += bytes;
        if progress.bytes_total > 0 {
            progress.bytes_done = progress.bytes_done.min(progress.bytes_total);
        }
        report.0(*progress);
    }

    /// Returns the identity fields that a file's path and the constants give, apart from those
    /// that `--column` maps.
    pub fn identity_without_columns(&self, path_identity: &Identity) -> Identity {
        let constants = self.options.constants();
        Field::IDENTITY.map(|field| {
            let index = field as usize;
            let value = path_identity[index].as_ref().or(constants[index].as_ref());
            value.filter(|_| self.options.column(field).is_none()).cloned()
        })
    }
}
