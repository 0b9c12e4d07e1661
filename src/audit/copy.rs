//! New stores made from a log: backups, restores, imports and salvages.
//!
//! Each may lack entries that its original went on to acknowledge, so each is marked as a fork.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_data::{IdleLogs, RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{
    Access, DataLocation, Directory, Fork, Manifest, SourceLog, copy_files, scratch,
};
use streambook_model::{Error, ForkCause, LogIndex, Position, Result};
use streambook_projector::recover;
use tempfile::TempDir;

use super::{Audit, Moment, Origin, PayloadRange, Source};
use crate::{failpoint::failpoint, state::image::Files};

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
    /// Whether the salvaged store had lost its witness, which alone would show a missing end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwitnessed: bool,
    /// The payloads that a salvage could not keep. Reading them gives `damaged`, and their offsets
    /// are not issued again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_payloads: Vec<PayloadRange>,
    /// The partitions whose last appends a salvage may have lost without a trace. Each goes on from
    /// the offset given, which the original may have issued already.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_ends: Vec<PayloadRange>,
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
    /// It has what was sound of a damaged `data/`. A durable cursor may be gone, or at an earlier mark.
    Salvaged,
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
    pub(super) data: Data,
    /// Whether to build the projections now, rather than at the first open.
    pub(super) derives: bool,
}

/// What a new store's `data/` is made from.
pub(super) enum Data {
    None,
    /// It is copied file by file, and must be sound.
    Whole(IdleLogs),
    Damaged {
        logs: IdleLogs,
        backup: Option<IdleLogs>,
    },
}

/// The partition logs of a running store as of one moment, which last until this is dropped.
pub(super) struct Checkpoint {
    pub(super) logs: IdleLogs,
    _staging: TempDir,
}

impl Checkpoint {
    pub(super) fn of(storage: &RocksLogStorage, store: &Directory) -> Result<Self> {
        let staging = store.staging()?;
        let path = staging.path().join("data");
        storage.checkpoint(&path)?;
        Ok(Self {
            logs: IdleLogs::of_checkpoint(&path, store.manifest().store_id),
            _staging: staging,
        })
    }
}

impl Audit {
    /// Copies the log and `data/`, as of one moment, to a missing or empty directory.
    ///
    /// The copy shares no bytes with the original, and every entry and payload in it has been
    /// checked. It is a store without `derived/`. Catalog writes pause only while `data/` is flushed.
    ///
    /// # Errors
    /// The directory holds something, the log or `data/` is damaged, or the file system refused.
    /// Then there is no store there.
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
        let head = source.require_sound(source.index_at(to.into(), self.options.clock.now())?)?;
        let cause = ForkCause::Import;
        self.make(
            dir.as_ref(),
            &Recipe { source: &source, head, cause, data: Data::None, derives: true },
        )
    }

    fn copy_whole(&self, dir: &Path, derives: bool) -> Result<Copied> {
        let (source, checkpoint) = self.freeze()?;
        let head = source.require_sound(source.head.index)?;
        source.damage().cloned().map_or(Ok(()), Err)?;
        let logs = source.partition_logs(checkpoint.as_ref());
        // Only the original has a witness. The payloads are read in the copy.
        logs.iter().try_for_each(IdleLogs::check_structure)?;
        let (data, cause) = (logs.map_or(Data::None, Data::Whole), ForkCause::Restore);
        self.make(dir, &Recipe { source: &source, head, cause, data, derives })
    }

    /// Opens the log and, if `data/` has a writer, takes a checkpoint of that at the same moment.
    pub(super) fn freeze(&self) -> Result<(Source, Option<Checkpoint>)> {
        let Origin::Running(store) = &self.origin else { return Ok((Source::open(self)?, None)) };
        let engine = store.engine();
        if store.is_past() {
            let cause = "a store as of an earlier moment has no partition logs; import it instead";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        // A member that has lost its cluster is when a copy is needed most.
        if let Err(error) = store.read_barrier() {
            tracing::warn!(%error, "the copy has only what this member has");
        }
        let files = Arc::clone(&engine.state.image()?.files);
        if files.directory.access() == Access::ReadOnly {
            return Ok((Source::of_files(files), None));
        }
        let Some(storage) = store.partition_logs().built_in()? else {
            return Ok((Source::of_files(files), None));
        };
        storage.check_structure(files.directory.manifest().store_id)?;
        // Otherwise the copy could show a stream as active whose data a later drop has purged.
        let _no_commits = engine.pipeline.pause();
        let checkpoint = Checkpoint::of(&storage, &files.directory)?;
        Ok((Source::of_files(files), Some(checkpoint)))
    }

    pub(super) fn make(&self, root: &Path, recipe: &Recipe<'_>) -> Result<Copied> {
        let &Recipe { source, head, cause, .. } = recipe;
        source.require_whole()?;
        source.require_outside(root)?;
        let mut copied = Copied {
            head,
            payloads: Payloads::External,
            lost: None,
            unwitnessed: false,
            lost_payloads: Vec::new(),
            unknown_ends: Vec::new(),
        };
        Directory::create(root, Manifest::new(source.store_id, source.data), |directory| {
            directory.mark_fork(Fork { cause, at: head.index });
            let log = source.copy_log(directory, head.index)?;
            failpoint("copy.logged");
            if source.data == DataLocation::Local {
                source.copy_data(&recipe.data, directory, &mut copied)?;
            }
            if recipe.derives {
                recover(directory, &log, self.options.plan())?;
            }
            failpoint("copy.filled");
            Ok(log.head())
        })?;
        Ok(copied)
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

    /// What lies under `data/`, or in the checkpoint that a writer has made of that.
    pub(super) fn partition_logs(&self, checkpoint: Option<&Checkpoint>) -> Option<IdleLogs> {
        let stored = self.files().filter(|_| self.data == DataLocation::Local)?;
        Some(checkpoint.map_or_else(|| IdleLogs::of(&stored.directory), |it| it.logs.clone()))
    }

    fn copy_data(&self, data: &Data, into: &Directory, copied: &mut Copied) -> Result<()> {
        copied.payloads = match data {
            Data::None => {
                RocksLogStorage::create_in(into)?;
                Payloads::Absent
            }
            Data::Whole(logs) => {
                copy_files(logs.path(), &into.data_path())?;
                self.require_sound_payloads(&IdleLogs::of(into))?;
                Payloads::Copied
            }
            Data::Damaged { logs, backup } => {
                let salvaged = logs.salvage(backup.as_ref(), into)?;
                copied.lost_payloads = self.ranges_of(&salvaged.gaps);
                copied.unknown_ends = salvaged.ends.map_or(Vec::new(), |it| self.unknown_ends(&it));
                Payloads::Salvaged
            }
        };
        // A writer gives the copy its own witness.
        RocksLogStorage::open_in(into).map(drop)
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
        let dir = scratch::directory()?;
        let manifest = Manifest::new(self.store_id, self.data);
        let directory =
            Directory::create(dir.path(), manifest, |it| Ok(self.copy_log(it, index)?.head()))?;
        Ok((Files { log: SourceLog::open(&directory)?, directory }, dir))
    }
}
