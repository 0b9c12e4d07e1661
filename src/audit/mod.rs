//! Verification, replay, time travel, proofs, archives and backups.
//!
//! An [`Audit`] reads one log: that of a running [`Store`], of a directory, of archives, or of a
//! bucket. Nothing here changes it.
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

mod archives;
mod checkpoint;
mod copy;
mod diff;
mod entries;
mod export;
pub(crate) mod history;
pub(crate) mod internals;
mod lineage;
mod moment;
mod origin;
mod payloads;
mod proofs;
mod replay;
mod restore;
mod rows;
mod salvage;
mod scratch;
mod source;
mod verify;

use std::path::Path;

use streambook_log::bucket::BucketUrl;
use streambook_model::{Error, Position, Result};
use streambook_projector::snapshot::HistoryRows;
use streambook_proof::{SignedHead, VerifierKey};

pub use self::{
    copy::{Copied, Loss, Payloads},
    diff::{Change, ChangeKind, Diff, RecordState},
    entries::{Entries, EntryFilter, LoggedEntry},
    export::Exported,
    history::StreamHistory,
    lineage::{HistoryEvent, HistoryScope},
    moment::Moment,
    payloads::{LogOwner, PayloadRange},
    replay::Replayed,
    restore::FencedStream,
    verify::{
        AbandonedEntries, Finding, FindingCode, LoggedFork, Unchecked, Verdict, Verification,
    },
};
use self::{origin::Origin, source::Source};
use crate::{options::Options, store::Store};

/// A log to inspect. Each call opens the log again, and closes it when its result is dropped.
///
/// On a damaged log, a call that stays before the damage works. A call that reaches the damage
/// fails with `damaged`, which names the index.
#[derive(Clone, Debug)]
pub struct Audit {
    origin: Origin,
    options: Options,
    signed_heads: Vec<(SignedHead, VerifierKey)>,
}

impl Store {
    /// Audits this store, with its custom projections, while reads and writes continue.
    pub fn audit(&self) -> Audit {
        Audit::of(Origin::Running(self.clone()), self.engine().options.clone())
    }

    /// Returns this store or, if it is a view of the past without the rows of `history`, one with them.
    pub(crate) fn with_history(&self) -> Result<Self> {
        if !self.lacks_history() {
            return Ok(self.clone());
        }
        let audit = self.audit();
        let source = audit.open()?;
        audit.past_store(&source, source.head.index, Some(self.now()), HistoryRows::All)
    }
}

impl Audit {
    /// Audits a store or a backup that no writer has open. It may be write-protected.
    pub fn of_directory(dir: impl AsRef<Path>) -> Self {
        Self::of(Origin::Directory(dir.as_ref().to_owned()), Options::default())
    }

    /// Audits the history that a store has offloaded. Any URL but a directory's needs
    /// [options](Self::with_options) with a connector.
    ///
    /// Of several forks, it takes the one that the URL names after `#`, or else the latest. It refuses
    /// to choose if another was still being written to after that one began.
    pub fn of_bucket(url: BucketUrl) -> Self {
        Self::of(Origin::Bucket(url), Options::default())
    }

    /// Audits a file that [`export`](Self::export) wrote, or a directory of them in any order.
    pub fn of_archive(file: impl AsRef<Path>) -> Self {
        Self::of_archives([file])
    }

    /// Audits several archives as one log. Each must start just after the one before it ends.
    pub fn of_archives(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let files = files.into_iter().map(|file| file.as_ref().to_owned()).collect();
        Self::of(Origin::Archives(files), Options::default())
    }

    fn of(origin: Origin, options: Options) -> Self {
        Self { origin, options, signed_heads: Vec::new() }
    }

    /// Takes the custom projections, the memory budget, the paths, the lock wait, the connector and
    /// the progress monitor from `options`.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Makes a [verification](Self::verify) also check that `key` has signed `head`, and that the log
    /// still holds that history. It computes the root from the entries, and not from the saved tree.
    #[must_use]
    pub fn with_signed_head(mut self, head: SignedHead, key: VerifierKey) -> Self {
        self.signed_heads.push((head, key));
        self
    }

    /// Returns the position of the last entry. Its text form is an anchor for
    /// [`verify`](Self::verify).
    ///
    /// # Errors
    /// The log cannot be opened, or an archive is damaged.
    pub fn head(&self) -> Result<Position> {
        let source = self.open()?;
        source.position_at(source.head.index)
    }

    /// Returns what is wrong with the end of a store's log, if it is damaged or behind its witness,
    /// or with that of a bucket's, if it is behind its signed head. The other calls then treat what is left as the whole log.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn damage(&self) -> Result<Option<Error>> {
        Ok(Source::open(&self.origin, &self.options)?.damage().cloned())
    }

    /// Returns the fork that the first writer will log, if this store is a copy that has had no
    /// writer yet. [`verify`](Self::verify) lists the forks that are in the log already.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn pending_fork(&self) -> Result<Option<LoggedFork>> {
        let Some(fork) = self.origin.manifest().and_then(|manifest| manifest.fork) else {
            return Ok(None);
        };
        let is_pending = Source::open(&self.origin, &self.options)?.head.index == fork.at;
        Ok(is_pending.then_some(LoggedFork { index: fork.at.next(), cause: fork.cause }))
    }

    /// Opens the log after a read barrier. Like a read-only store, it warns if the end is damaged.
    fn open(&self) -> Result<Source> {
        if let Origin::Running(store) = &self.origin {
            store.read_barrier()?;
        }
        let source = Source::open(&self.origin, &self.options)?;
        if let Some(damage) = source.damage() {
            tracing::warn!(%damage, "only what is left of the log is shown");
        }
        Ok(source)
    }
}
