//! Copies what is sound in a damaged store to a new one, with or without the help of a backup.

use std::{path::Path, sync::Arc};

use streambook_log::{Access, Directory, SourceLog, scratch};
use streambook_model::{Error, ForkCause, LogIndex, Position, Result};
use tempfile::TempDir;

use super::{
    Audit,
    checkpoint::{DataCheckpoint, local_logs},
    copy::{BuildProjections, Copied, CopyPlan, DataPlan, Loss},
    origin::Origin,
    source::Source,
};
use crate::{options::Options, state::image::Files};

/// The part of a log that can be kept.
struct SoundPrefix {
    source: Source,
    head: Position,
    lost: Option<Loss>,
    /// The temporary directory that holds the log, if the log is a repaired copy.
    _scratch: Option<TempDir>,
}

impl Audit {
    /// Makes a working store from the longest prefix of the log that verifies, and from the
    /// payloads under `data/` that are sound. The original stays as evidence.
    ///
    /// # Errors
    /// The directory holds something, the store's `store.json` is lost, or the file system refused.
    pub fn salvage(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        self.salvage_into(dir.as_ref(), None)
    }

    /// Works like [`salvage`](Self::salvage), but takes the first entries from `backup`, a backup
    /// or archives of this store. If that reaches past the damage, nothing is lost. A backup also
    /// replaces damaged payloads, unless the store's history has forked since.
    ///
    /// # Errors
    /// As [`salvage`](Self::salvage). Or this is no store, `backup` is not whole, or the store
    /// cannot confirm that it was once at the backup's head.
    pub fn salvage_with(&self, dir: impl AsRef<Path>, backup: &Self) -> Result<Copied> {
        let dir = dir.as_ref();
        let backup = backup.open()?;
        backup.require_from_start()?;
        backup.require_outside(dir)?;
        let (_, damage) = backup.sound_after(backup.base, backup.head.index)?;
        if let Some(damage) = damage.as_ref().or(backup.damage()) {
            return Err(Error::invalid(format!("salvage the backup first, since {damage}")));
        }
        self.salvage_into(dir, Some(&Arc::new(backup)))
    }

    fn salvage_into(&self, dir: &Path, backup: Option<&Arc<Source>>) -> Result<Copied> {
        let (prefix, checkpoint) = match &self.origin {
            Origin::Directory(root) => (self.longest_prefix(root, backup)?, None),
            Origin::Running(_) | Origin::Archives(_) | Origin::Bucket(_) => {
                let (source, checkpoint) = self.open_with_checkpoint()?;
                (SoundPrefix::find(source, backup, &self.options)?, checkpoint)
            }
        };
        let source = &prefix.source;
        let plan = CopyPlan {
            source,
            head: prefix.head,
            offloaded: None,
            cause: ForkCause::Salvage,
            data: plan_data(source, checkpoint.as_ref(), backup)?,
            projections: BuildProjections::Now,
        };
        let copied = self.create_copy(dir, &plan)?;
        Ok(Copied { lost: prefix.lost, unwitnessed: source.witness().is_err(), ..copied })
    }

    /// Returns the sound prefix of the log as it is, or of a repaired copy if that keeps more.
    fn longest_prefix(&self, root: &Path, backup: Option<&Arc<Source>>) -> Result<SoundPrefix> {
        self.options.validate()?;
        let opened = Source::open(&self.origin, &self.options);
        let unrepaired =
            match opened.and_then(|source| SoundPrefix::find(source, backup, &self.options)) {
                Ok(prefix) if prefix.lost.is_none() => return Ok(prefix),
                Ok(prefix) => Some(prefix),
                // If such an error stops the repair too, the repair reports it.
                Err(Error::Damaged { .. } | Error::Io { .. } | Error::InvalidArgument(_)) => None,
                Err(fault) => return Err(fault),
            };
        let directory = Directory::open(root, Access::ReadOnly, self.options.lock_wait)?;
        let scratch = scratch::directory()?;
        let log = SourceLog::repaired(&directory, scratch.path(), &self.options.buckets)?;
        let source = Source::of_files(Arc::new(Files::new(log, directory)), &self.options);
        let repaired = SoundPrefix::find(source, backup, &self.options);
        let rank = |prefix: &SoundPrefix| (prefix.head.index, prefix.lost.is_none());
        match (unrepaired, repaired) {
            (Some(unrepaired), Err(_)) => Ok(unrepaired),
            (Some(unrepaired), Ok(repaired)) if rank(&unrepaired) >= rank(&repaired) => {
                Ok(unrepaired)
            }
            (_, repaired) => Ok(SoundPrefix { _scratch: Some(scratch), ..repaired? }),
        }
    }
}

impl SoundPrefix {
    fn find(source: Source, backup: Option<&Arc<Source>>, options: &Options) -> Result<Self> {
        let source = match backup {
            Some(backup) => combine_with_backup(&source, backup, options)?,
            None => source,
        };
        let (head, damage) = source.sound_after(source.base, source.head.index)?;
        // A witness that cannot be read does not mean that entries were lost.
        let witness_fault = source.witness().err();
        let damage_at_end =
            source.damage().filter(|&damage| Some(damage) != witness_fault.as_ref());
        let lost = damage.as_ref().or(damage_at_end).map(|damage| Loss {
            from: head.index.next(),
            entries: last_known_index(&source).since(head.index),
            cause: damage.to_string(),
        });
        Ok(Self { source, head, lost, _scratch: None })
    }
}

/// Checks that `backup` is an earlier copy of this store's log, and joins the two.
fn combine_with_backup(source: &Source, backup: &Arc<Source>, options: &Options) -> Result<Source> {
    let files = source.files().cloned();
    let files = files.ok_or(Error::invalid("only a store can be mended, not an archive"))?;
    if source.store_id != backup.store_id {
        return Err(Error::invalid("the backup is of another store"));
    }
    if !files.log.vouches_for(backup.head) && source.witness() != Ok(backup.head) {
        return Err(unconfirmed_backup_error(source, backup));
    }
    Ok(Source::with_backup(files, Arc::clone(backup), options))
}

fn plan_data(
    source: &Source,
    checkpoint: Option<&DataCheckpoint>,
    backup: Option<&Arc<Source>>,
) -> Result<DataPlan> {
    let Some(logs) = local_logs(source, checkpoint) else { return Ok(DataPlan::Empty) };
    if logs.are_sound()? {
        return Ok(DataPlan::Copy(logs));
    }
    let backup = match backup {
        Some(backup) if can_replace_payloads(source, backup) => local_logs(backup, None),
        _ => None,
    };
    Ok(DataPlan::Salvage { logs, backup })
}

fn can_replace_payloads(source: &Source, backup: &Source) -> bool {
    // After a fork, the store may have given the same offsets to other records than the backup has.
    let fork = source.files().and_then(|files| files.directory.manifest().fork);
    fork.is_none_or(|fork| fork.at < backup.head.index)
        && backup.files().is_some_and(|files| files.directory.access() == Access::ReadOnly)
}

/// Returns the highest index that a log is known to have reached.
fn last_known_index(source: &Source) -> LogIndex {
    let stored = source.files().map_or(LogIndex::ZERO, |files| files.log.head().index);
    let witnessed = source.witness().map_or(LogIndex::ZERO, |witness| witness.index);
    source.head.index.max(stored).max(witnessed)
}

fn unconfirmed_backup_error(store: &Source, backup: &Source) -> Error {
    let known = last_known_index(store);
    let last = backup.head.index;
    Error::invalid(if last > known {
        format!("the backup reaches index {last}, and the store only {known}: restore it instead")
    } else {
        format!(
            "the store does not confirm the backup's last entry, {last}: \
             the backup has another history, or ends inside the damage"
        )
    })
}
