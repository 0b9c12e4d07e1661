//! New stores made from a log: backups, restores, imports and salvages.
//!
//! Each may lack entries that its original went on to acknowledge, so each is marked as a fork.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_data::RocksLogStorage;
use streambook_derive::recover;
use streambook_log::{Access, DataLocation, Directory, Fork, Manifest, SourceLog, copy_files};
use streambook_model::{Error, ForkCause, LogIndex, Position, Result};
use tempfile::TempDir;

use super::{Audit, Moment, Origin, Source};
use crate::engine::{Files, reached};

/// Entries are synced in groups of this size.
const GROUP_BYTES: usize = 4 * 1024 * 1024;

/// A store that was made from another.
///
/// Its first writer logs a fork of history: log ids and fence tokens jump past any that the
/// original may have issued, leases end, and consumers are held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Copied {
    /// Its last entry.
    pub head: Position,
    /// What became of the partition logs.
    pub payloads: Payloads,
    /// What a salvage had to leave behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Loss>,
}

/// Whether a copy has the records of the streams' partitions, which are not in the catalog's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Payloads {
    /// It has all of `data/`.
    Copied,
    /// It has none: every partition starts empty.
    Absent,
    /// They lie in the embedder's own storage, which was not touched.
    External,
}

/// The entries that a damaged log no longer vouches for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Loss {
    /// The first of them.
    pub from: LogIndex,
    /// How many there are known to be. More may have followed since the witness was last written.
    pub entries: u64,
    /// The damage.
    pub cause: String,
}

/// What goes into a new store.
pub(super) struct Recipe<'a> {
    pub(super) source: &'a Source,
    pub(super) head: Position,
    pub(super) cause: ForkCause,
    /// A directory with partition logs that nobody is writing to.
    pub(super) payloads: Option<&'a Path>,
    /// Whether to build the projections now, rather than at the first open.
    pub(super) derives: bool,
}

impl Audit {
    /// Copies the log and `data/`, as of one moment, to a missing or empty directory.
    ///
    /// The copy shares no bytes with the original, and every entry in it has been checked. It is a
    /// store without `derived/`. Catalog writes pause only while `data/` is flushed.
    ///
    /// # Errors
    /// The directory holds something, the log is damaged, or the file system refused. Then there is
    /// no store there.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        self.copy_whole(dir.as_ref(), false)
    }

    /// Makes a working store from this backup, in a missing or empty directory.
    ///
    /// # Errors
    /// As [`backup`](Self::backup).
    pub fn restore(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        self.copy_whole(dir.as_ref(), true)
    }

    /// Makes a working store from the log alone, up to a moment. Its partitions start empty.
    ///
    /// # Errors
    /// As [`backup`](Self::backup), or the moment lies outside the log.
    pub fn import(&self, dir: impl AsRef<Path>, to: impl Into<Moment>) -> Result<Copied> {
        let source = self.open()?;
        let head = source.require_sound(source.index_at(to.into())?)?;
        let cause = ForkCause::Import;
        self.make(
            dir.as_ref(),
            &Recipe { source: &source, head, cause, payloads: None, derives: true },
        )
    }

    fn copy_whole(&self, dir: &Path, derives: bool) -> Result<Copied> {
        let (source, staging) = self.freeze()?;
        let head = source.require_sound(source.head.index)?;
        source.damage().cloned().map_or(Ok(()), Err)?;
        let payloads = source.payloads(staging.as_ref());
        // Finds files that are missing or will not open. Payloads are checked when they are read.
        payloads.as_ref().map(RocksLogStorage::open_read_only).transpose()?;
        let (payloads, cause) = (payloads.as_deref(), ForkCause::Restore);
        self.make(dir, &Recipe { source: &source, head, cause, payloads, derives })
    }

    /// Opens the log and, if `data/` has a writer, takes a checkpoint of that at the same moment.
    pub(super) fn freeze(&self) -> Result<(Source, Option<TempDir>)> {
        let Origin::Running(store) = &self.origin else { return Ok((Source::open(self)?, None)) };
        let engine = store.engine();
        if engine.options.is_past {
            let cause = "a store as of an earlier moment has no partition logs; import it instead";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        // A member that has lost its cluster is when a copy is needed most.
        if let Err(error) = store.freshen() {
            tracing::warn!(%error, "the copy has only what this member has");
        }
        let files = Arc::clone(&engine.published()?.files);
        if files.directory.access() == Access::ReadOnly {
            return Ok((Source::of_files(files), None));
        }
        let Some(storage) = engine.plane.local()? else {
            return Ok((Source::of_files(files), None));
        };
        let staging = files.directory.staging()?;
        // Otherwise the copy could show a stream as active whose data a later drop has purged.
        let _no_commits = engine.pause_writes();
        storage.checkpoint(staging.path().join("data"))?;
        Ok((Source::of_files(files), Some(staging)))
    }

    pub(super) fn make(&self, root: &Path, recipe: &Recipe<'_>) -> Result<Copied> {
        let &Recipe { source, head, cause, .. } = recipe;
        source.require_whole()?;
        source.require_outside(root)?;
        let payloads = match (source.data, recipe.payloads) {
            (DataLocation::Local, Some(_)) => Payloads::Copied,
            (DataLocation::Local, None) => Payloads::Absent,
            _ => Payloads::External,
        };
        Directory::create(root, Manifest::new(source.store_id, source.data), |directory| {
            directory.mark_fork(Fork { cause, at: head.index });
            let log = source.copy_log(directory, head.index)?;
            reached("copy.logged");
            match recipe.payloads {
                Some(from) => copy_files(from, &directory.data_path())?,
                None if payloads == Payloads::External => {}
                None => drop(RocksLogStorage::open(directory.data_path())?),
            }
            if recipe.derives {
                recover(directory, &log, self.options.plan())?;
            }
            reached("copy.filled");
            Ok(log.head())
        })?;
        Ok(Copied { head, payloads, lost: None })
    }
}

impl Source {
    /// Checks every entry through `index` before anything is created.
    fn require_sound(&self, index: LogIndex) -> Result<Position> {
        let (head, damage) = self.sound_prefix(index)?;
        damage.map_or(Ok(head), Err)
    }

    /// Refuses to write into the very store that is being looked at.
    pub(super) fn require_outside(&self, target: &Path) -> Result<()> {
        let root = self.files().and_then(|files| files.directory.root().canonicalize().ok());
        let absolute = std::path::absolute(target).unwrap_or_default();
        let nearest = absolute.ancestors().find_map(|it| it.canonicalize().ok());
        // The store's own directory is refused later, as taken.
        let is_root = target.canonicalize().ok() == root;
        match root.zip(nearest) {
            Some((root, nearest)) if nearest.starts_with(&root) && !is_root => {
                let (target, root) = (target.display(), root.display());
                Err(Error::invalid(format!("{target} lies inside the store at {root}")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn payloads(&self, staging: Option<&TempDir>) -> Option<std::path::PathBuf> {
        let stored = self.files().filter(|_| self.data == DataLocation::Local)?;
        Some(staging.map_or_else(|| stored.directory.data_path(), |it| it.path().join("data")))
    }

    fn copy_log(&self, directory: &Directory, through: LogIndex) -> Result<SourceLog> {
        let log = SourceLog::create(directory)?;
        let (mut group, mut bytes) = (Vec::new(), 0);
        // Not to the end of an archive, where bytes after the last entry would fail a salvage.
        for record in self.prefix(through).take(super::source::as_count(through.get())) {
            let record = record?;
            bytes += record.body().len();
            group.push(record);
            if bytes >= GROUP_BYTES {
                log.append(log.head(), &std::mem::take(&mut group))?;
                bytes = 0;
            }
        }
        log.append(log.head(), &group)?;
        Ok(log)
    }

    /// The entries through `index` as a log in the temporary directory, which allows seeks.
    pub(super) fn unpack(&self, index: LogIndex) -> Result<(Files, TempDir)> {
        let dir = tempfile::Builder::new().prefix("streambook-").tempdir();
        let dir = dir.map_err(|cause| Error::io("set up scratch space", cause))?;
        let manifest = Manifest::new(self.store_id, self.data);
        let directory =
            Directory::create(dir.path(), manifest, |it| Ok(self.copy_log(it, index)?.head()))?;
        Ok((Files { log: SourceLog::open(&directory)?, directory }, dir))
    }
}
