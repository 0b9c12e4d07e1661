//! Verification, replay, time travel, archives and backups.
//!
//! An [`Audit`] looks at one log: that of a running [`Store`], of a directory, or of an archive.
//! Nothing here changes it.
//!
//! ```
//! use streambook::{Store, StreamIdentifier, audit::Verdict};
//!
//! let store = Store::temporary()?;
//! let clicks: StreamIdentifier = "web/clicks".parse()?;
//! store.catalog().create_stream(&clicks).run()?;
//! let anchor = store.head()?;
//! store.catalog().drop_stream(&clicks, false).run()?;
//!
//! assert_eq!(store.audit().verify(&[anchor]).verdict, Verdict::Ok);
//! let then = store.audit().store_at(anchor.index)?;
//! assert!(then.catalog().stream_exists(&clicks)?);
//! # Ok::<(), streambook::Error>(())
//! ```

mod copy;
mod diff;
mod dump;
mod export;
pub(crate) mod history;
mod payloads;
mod replay;
mod rows;
mod salvage;
mod source;
mod verify;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::stream::BoxStream;
use streambook_log::{Access, Directory, Manifest};
use streambook_model::{Error, LogIndex, Position, Result, UnixMs};

pub use self::{
    copy::{Copied, Loss, Payloads},
    diff::{Change, ChangeKind, Diff, RecordState},
    dump::{Entries, EntryFilter, LoggedEntry},
    export::Exported,
    payloads::{LogOwner, PayloadRange},
    replay::Replayed,
    verify::{Finding, FindingCode, LoggedFork, Unchecked, Verdict, Verification},
};
use self::{history::HistoryIndex, source::Source};
use crate::{meter::Meter, options::Options, store::Store};

/// A log to look at. Each call opens it anew, and lets go of it when its result is dropped.
///
/// On a damaged log, a call that stays within the sound prefix works. One that reaches the damage
/// fails with `damaged`, which names the index.
#[derive(Clone, Debug)]
pub struct Audit {
    origin: Origin,
    options: Options,
}

#[derive(Clone, Debug)]
enum Origin {
    Running(Store),
    Directory(PathBuf),
    Archives(Vec<PathBuf>),
}

/// A point in a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// Just after its last entry.
    #[default]
    Head,
    /// Just after this entry. Zero is before the first.
    Index(LogIndex),
    /// Just after the last entry that was committed at or before this time. Where commit times
    /// are ahead of the clock and the log cannot tell, it is refused with `invalid_argument`.
    Time(UnixMs),
}

impl From<LogIndex> for Moment {
    fn from(index: LogIndex) -> Self {
        Self::Index(index)
    }
}

impl From<UnixMs> for Moment {
    fn from(time: UnixMs) -> Self {
        Self::Time(time)
    }
}

impl Store {
    /// Looks at this store while reads and writes go on, knowing its custom projections.
    pub fn audit(&self) -> Audit {
        Audit { origin: Origin::Running(self.clone()), options: self.engine().options.clone() }
    }
}

impl Audit {
    /// Looks at a store or a backup that no writer has open. It may be write-protected.
    pub fn of_directory(dir: impl AsRef<Path>) -> Self {
        Self { origin: Origin::Directory(dir.as_ref().to_owned()), options: Options::default() }
    }

    /// Looks at a file that [`export`](Self::export) wrote.
    pub fn of_archive(file: impl AsRef<Path>) -> Self {
        Self::of_archives([file])
    }

    /// Looks at several archives as one log. Each must start just after the one before it ends.
    pub fn of_archives(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let files = files.into_iter().map(|file| file.as_ref().to_owned()).collect();
        Self { origin: Origin::Archives(files), options: Options::default() }
    }

    /// Takes the custom projections, the memory budget, the paths and the lock wait from `options`.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The last entry. Its text form is an anchor for [`verify`](Self::verify).
    ///
    /// # Errors
    /// The log cannot be opened, or an archive is damaged.
    pub fn head(&self) -> Result<Position> {
        let source = self.open()?;
        source.position_at(source.head.index)
    }

    /// What is wrong with the end of a store's log, if it is damaged or behind its witness. The
    /// other calls then take what is left of the log for the whole.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn damage(&self) -> Result<Option<Error>> {
        Ok(Source::open(self)?.damage().cloned())
    }

    /// The fork that the first writer of this store will log, if it is a copy that has had none yet.
    /// [`verify`](Self::verify) lists those that are in the log.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn pending_fork(&self) -> Result<Option<LoggedFork>> {
        let Some(fork) = self.manifest().and_then(|manifest| manifest.fork) else {
            return Ok(None);
        };
        let is_pending = Source::open(self)?.head.index == fork.at;
        Ok(is_pending.then_some(LoggedFork { index: fork.at.next(), cause: fork.cause }))
    }

    /// Returns whether this looks at a view of a store as of an earlier index.
    fn is_past(&self) -> bool {
        matches!(&self.origin, Origin::Running(store) if store.is_past())
    }

    /// What a store says of itself, if that can be read.
    fn manifest(&self) -> Option<Manifest> {
        match &self.origin {
            Origin::Running(store) => {
                Some(*store.engine().state.image().ok()?.files.directory.manifest())
            }
            Origin::Directory(root) => {
                Some(*Directory::open(root, Access::ReadOnly, Duration::ZERO).ok()?.manifest())
            }
            Origin::Archives(_) => None,
        }
    }

    /// Opens the log, and warns as a read-only store does if its end is damaged.
    fn open(&self) -> Result<Source> {
        if let Origin::Running(store) = &self.origin {
            store.read_barrier()?;
        }
        let source = Source::open(self)?;
        if let Some(damage) = source.damage() {
            tracing::warn!(%damage, "only what is left of the log is shown");
        }
        Ok(source)
    }
}

/// The methods of [`Audit`] that only Streambook's own crates may call.
pub trait AuditInternals {
    /// [`Audit::entries`] for a server. It reads little at a time, and waits for `meter`
    /// before it decodes an entry.
    ///
    /// # Errors
    /// The log cannot be opened.
    fn metered_entries(
        &self,
        filter: EntryFilter,
        meter: Option<Arc<dyn Meter>>,
    ) -> Result<BoxStream<'static, Result<LoggedEntry>>>;

    /// Opens the log for any number of histories. Without current projections, it costs a replay.
    ///
    /// # Errors
    /// The log cannot be opened.
    fn history_index(&self) -> Result<HistoryIndex>;

    /// Gives replays less memory than the store has, since a server may run several at once.
    #[must_use]
    fn with_memory_bytes_max(self, bytes: usize) -> Self;
}

impl AuditInternals for Audit {
    fn metered_entries(
        &self,
        filter: EntryFilter,
        meter: Option<Arc<dyn Meter>>,
    ) -> Result<BoxStream<'static, Result<LoggedEntry>>> {
        self.stream_entries(filter, meter)
    }

    fn history_index(&self) -> Result<HistoryIndex> {
        self.open_history_index()
    }

    fn with_memory_bytes_max(mut self, bytes: usize) -> Self {
        self.options.memory_budget_bytes = self.options.memory_budget_bytes.min(bytes);
        self
    }
}
