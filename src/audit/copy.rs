//! Makes new stores from a log: backups and imports, and the steps that restores and salvages share
//! with them.
//!
//! Each copy may lack entries that its original went on to acknowledge, so each is marked as a
//! fork.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_data::{IdleLogs, RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{
    Access, DataLocation, Directory, Fork, Manifest, SourceLog, copy_files, offload::OffloadState,
    scratch,
};
use streambook_model::{Activity, Error, ForkCause, LogIndex, Position, Result, UnixMs};
use streambook_projector::{recover, snapshot::Snapshots};
use tempfile::TempDir;

use super::{
    Audit,
    checkpoint::{DataCheckpoint, local_logs},
    moment::Moment,
    origin::Origin,
    payloads::{PayloadRange, describe_gaps, require_sound_payloads, unknown_ends},
    restore::{FencedStream, fenced_streams, fit_payloads},
    source::{Source, as_count},
};
use crate::{failpoint::failpoint, options::Options, state::image::Files};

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
    /// The commit time of that entry, if there is one and it could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_at: Option<UnixMs>,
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
    /// How many later entries the source has, which were left out as asked.
    #[serde(default)]
    pub left_out: u64,
    /// The payloads that were purged after the moment of a restore. Each of these partitions is empty,
    /// and goes on from the end given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purged_payloads: Vec<PayloadRange>,
    /// The streams whose drop is among the entries left out, if their logs are not under `data/`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fenced_streams: Vec<FencedStream>,
    /// The bucket that a restored store remembers. It uploads there only if it is told to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offloaded_to: Option<String>,
    /// If set, the entries through this one were not copied, and are read from that bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trimmed: Option<LogIndex>,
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

/// Describes the store that [`Audit::create_copy`] makes.
pub(super) struct CopyPlan<'a> {
    pub(super) source: &'a Source,
    /// The last entry to copy.
    pub(super) head: Position,
    /// The bucket that the copy remembers. The entries that this calls trimmed are not copied.
    pub(super) offloaded: Option<OffloadState>,
    pub(super) cause: ForkCause,
    pub(super) data: DataPlan,
    pub(super) projections: BuildProjections,
}

/// Says how a new store's `data/` is filled.
pub(super) enum DataPlan {
    /// Every partition starts empty.
    Empty,
    /// The logs are copied file by file, and must be sound.
    Copy(IdleLogs),
    /// The sound payloads of `logs` are kept, and `backup` replaces damaged ones where it can.
    Salvage { logs: IdleLogs, backup: Option<IdleLogs> },
}

/// Says when a new store's `derived/` is filled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BuildProjections {
    /// It is filled now, by a replay of the whole log.
    Now,
    /// It is filled now, from the source's last snapshot. `fit_payloads` is set if the source's `data/`
    /// is of another moment than the copy's last entry.
    FromSnapshot {
        fit_payloads: bool,
    },
    AtFirstOpen,
}

impl DataPlan {
    /// Plans to copy the partition logs of `source`, if it has any.
    pub(super) fn of_sound(source: &Source, checkpoint: Option<&DataCheckpoint>) -> Result<Self> {
        let Some(logs) = local_logs(source, checkpoint) else { return Ok(Self::Empty) };
        // The structure is checked in the original, because only that has a witness. The payloads are
        // checked in the copy.
        logs.check_structure()?;
        Ok(Self::Copy(logs))
    }
}

impl Audit {
    /// Copies the log and `data/`, as of one moment, to a missing or empty directory.
    ///
    /// The copy shares no bytes with the original, and every entry and payload in it has been
    /// checked. It is a store without `derived/`, and has the trimmed entries too. Catalog writes
    /// pause only while `data/` is flushed.
    ///
    /// # Errors
    /// The directory holds something, the log or `data/` is damaged, or the file system refused.
    /// Then there is no store there.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        let (source, checkpoint) = self.open_with_checkpoint()?;
        let head = source.require_sound_after(source.base, source.head.index)?;
        if let Some(damage) = source.damage() {
            return Err(damage.clone());
        }
        let plan = CopyPlan {
            source: &source,
            head,
            offloaded: None,
            cause: ForkCause::Restore,
            data: DataPlan::of_sound(&source, checkpoint.as_ref())?,
            projections: BuildProjections::AtFirstOpen,
        };
        self.create_copy(dir.as_ref(), &plan)
    }

    /// Makes a working store from the log alone, up to a moment. Its partitions start empty.
    ///
    /// # Errors
    /// As [`backup`](Self::backup), or the moment lies outside the log.
    pub fn import(&self, dir: impl AsRef<Path>, to: impl Into<Moment>) -> Result<Copied> {
        let source = self.open()?;
        let to = to.into();
        if let Some(damage) = source.lost_end().filter(|_| to == Moment::Head) {
            return Err(damage.clone());
        }
        let index = source.index_at(to, self.options.clock.now())?;
        let plan = CopyPlan {
            source: &source,
            head: source.require_sound_after(source.base, index)?,
            offloaded: None,
            cause: ForkCause::Import,
            data: DataPlan::Empty,
            projections: BuildProjections::Now,
        };
        self.create_copy(dir.as_ref(), &plan)
    }

    /// Opens the log and, if `data/` has a writer, takes a checkpoint of `data/` at the same
    /// moment.
    pub(super) fn open_with_checkpoint(&self) -> Result<(Source, Option<DataCheckpoint>)> {
        let Origin::Running(store) = &self.origin else {
            return Ok((Source::open(&self.origin, &self.options)?, None));
        };
        let engine = store.engine();
        if store.is_past() {
            let cause = "a store as of an earlier moment has no partition logs; import it instead";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        // A failed barrier only warns, because a copy is needed most when the cluster is lost.
        if let Err(error) = store.read_barrier() {
            tracing::warn!(%error, "the copy has only what this member has");
        }
        let files = Arc::clone(&engine.state.image()?.files);
        if files.directory.access() == Access::ReadOnly {
            return Ok((Source::of_files(files, &self.options), None));
        }
        let Some(storage) = store.partition_logs().built_in()? else {
            return Ok((Source::of_files(files, &self.options), None));
        };
        storage.check_structure(files.directory.manifest().store_id)?;
        // Commits pause, or the copy could show as active a stream whose data a drop has purged.
        let _paused = engine.pipeline.pause();
        let checkpoint = DataCheckpoint::create(&storage, &files.directory)?;
        Ok((Source::of_files(files, &self.options), Some(checkpoint)))
    }

    pub(super) fn create_copy(&self, root: &Path, plan: &CopyPlan<'_>) -> Result<Copied> {
        let &CopyPlan { source, head, cause, .. } = plan;
        source.require_from_start()?;
        source.require_outside(root)?;
        let mut copied = Copied {
            head,
            committed_at: None,
            payloads: Payloads::External,
            lost: None,
            unwitnessed: false,
            lost_payloads: Vec::new(),
            unknown_ends: Vec::new(),
            left_out: source.head.index.since(head.index),
            purged_payloads: Vec::new(),
            fenced_streams: fenced_streams(source, head.index)?,
            offloaded_to: plan.offloaded.as_ref().map(|it| it.url.to_string()),
            trimmed: plan.offloaded.as_ref().map(|it| it.trimmed.index).filter(|it| it.get() > 0),
        };
        let manifest = Manifest::new(source.store_id, source.data, source.format);
        Directory::create(root, manifest, |directory| {
            directory.mark_fork(Fork { cause, at: head.index });
            let log =
                copy_log(source, directory, plan.offloaded.clone(), head.index, &self.options)?;
            failpoint("copy.logged");
            copied.committed_at =
                log.record(head.index).and_then(|it| it.header()).ok().map(|it| it.committed_at);
            if source.data == DataLocation::Local {
                copy_data(source, &plan.data, directory, &mut copied, &self.options)?;
            }
            let build = |snapshots| recover(directory, &log, &snapshots, self.options.plan());
            match plan.projections {
                BuildProjections::AtFirstOpen => {}
                BuildProjections::Now => drop(build(Snapshots::none())?),
                BuildProjections::FromSnapshot { fit_payloads: must_fit } => {
                    let recovered = build(source.snapshots())?;
                    // A catalog that stopped short would take the logs of later streams for unwanted.
                    if must_fit
                        && copied.payloads == Payloads::Copied
                        && recovered.stopped.is_none()
                    {
                        copied.purged_payloads = fit_payloads(directory, &recovered.built_in)?;
                    }
                }
            }
            failpoint("copy.filled");
            Ok(log.head())
        })?;
        Ok(copied)
    }
}

/// Fills the `data/` of `into`, and records in `copied` what became of the payloads.
fn copy_data(
    source: &Source,
    plan: &DataPlan,
    into: &Directory,
    copied: &mut Copied,
    options: &Options,
) -> Result<()> {
    match plan {
        DataPlan::Empty => {
            RocksLogStorage::create_in(into)?;
            copied.payloads = Payloads::Absent;
        }
        DataPlan::Copy(logs) => {
            copy_files(logs.path(), &into.data_path(), &options.progress)?;
            require_sound_payloads(source, &IdleLogs::of(into))?;
            copied.payloads = Payloads::Copied;
        }
        DataPlan::Salvage { logs, backup } => {
            let salvaged = logs.salvage(backup.as_ref(), into)?;
            copied.payloads = Payloads::Salvaged;
            copied.lost_payloads = describe_gaps(source, &salvaged.gaps);
            if let Some(ends) = &salvaged.ends {
                copied.unknown_ends = unknown_ends(source, ends);
            }
        }
    }
    // Opening the copy for writing gives it a witness of its own.
    RocksLogStorage::open_in(into).map(drop)
}

fn copy_log(
    source: &Source,
    into: &Directory,
    offloaded: Option<OffloadState>,
    through: LogIndex,
    options: &Options,
) -> Result<SourceLog> {
    let log = SourceLog::create(into, &options.buckets, offloaded)?;
    let start = log.head().index;
    let mut group = Vec::new();
    let mut group_bytes = 0;
    // `take` stops before the end of an archive, where trailing bytes would fail a salvage.
    for record in
        source.tracked(Activity::Copy, start, through).take(as_count(through.since(start)))
    {
        let record = record?;
        group_bytes += record.body().len();
        group.push(record);
        if group_bytes >= GROUP_BYTES {
            log.append(log.head(), &group)?;
            group.clear();
            group_bytes = 0;
        }
    }
    log.append(log.head(), &group)?;
    Ok(log)
}

/// Copies the entries through `index` to a log in a temporary directory. Unlike an archive, a log
/// allows seeks. A bucket's entries stay where they are.
pub(super) fn unpack(
    source: &Source,
    index: LogIndex,
    options: &Options,
) -> Result<(Files, TempDir)> {
    let dir = scratch::directory()?;
    let manifest = Manifest::new(source.store_id, source.data, source.format);
    let directory = Directory::create(dir.path(), manifest, |it| {
        Ok(copy_log(source, it, source.all_trimmed(index)?, index, options)?.head())
    })?;
    Ok((Files::new(SourceLog::open(&directory, &options.buckets)?, directory), dir))
}
