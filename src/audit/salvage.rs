//! Keeping what can be kept of a damaged store, alone or with the help of an earlier copy.

use std::{path::Path, sync::Arc};

use streambook_log::{Access, Directory, SourceLog, scratch};
use streambook_model::{Error, ForkCause, LogIndex, Position, Result};
use tempfile::TempDir;

use super::{
    Audit, Copied, Loss, Origin, Source,
    copy::{Checkpoint, Data, Recipe},
};
use crate::state::image::Files;

/// The part of a log that can be kept.
struct Kept {
    source: Source,
    head: Position,
    lost: Option<Loss>,
    /// Where the log lies, if it is a repaired copy.
    _scratch: Option<TempDir>,
}

impl Audit {
    /// Makes a working store from the longest prefix of the log that verifies, and from the payloads
    /// under `data/` that are sound. The original stays as evidence.
    ///
    /// # Errors
    /// The directory holds something, the store's `store.json` is lost, or the file system refused.
    pub fn salvage(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        self.salvage_into(dir.as_ref(), None)
    }

    /// As [`salvage`](Self::salvage), but the first entries come from `backup`, a backup or
    /// archives of this store. If that reaches past the damage, nothing is lost. A backup also
    /// replaces damaged payloads, unless the store's history has forked since.
    ///
    /// # Errors
    /// As [`salvage`](Self::salvage). Or this is no store, `backup` is not whole, or the store cannot
    /// confirm that it was once at the backup's head.
    pub fn salvage_with(&self, dir: impl AsRef<Path>, backup: &Self) -> Result<Copied> {
        let (dir, backup) = (dir.as_ref(), backup.open()?);
        backup.require_whole()?;
        backup.require_outside(dir)?;
        let (_, damage) = backup.sound_prefix(backup.head.index)?;
        if let Some(damage) = damage.as_ref().or(backup.damage()) {
            return Err(Error::invalid(format!("salvage the backup first, since {damage}")));
        }
        self.salvage_into(dir, Some(&Arc::new(backup)))
    }

    fn salvage_into(&self, dir: &Path, backup: Option<&Arc<Source>>) -> Result<Copied> {
        let (kept, checkpoint) = match &self.origin {
            Origin::Directory(root) => (self.keep_most(root, backup)?, None),
            Origin::Running(_) | Origin::Archives(_) => {
                let (source, checkpoint) = self.freeze()?;
                (Kept::of(source, backup)?, checkpoint)
            }
        };
        let (source, head) = (&kept.source, kept.head);
        let data = data_to_keep(source, checkpoint.as_ref(), backup)?;
        let recipe = Recipe { source, head, cause: ForkCause::Salvage, data, derives: true };
        let copied = self.make(dir, &recipe)?;
        Ok(Copied { lost: kept.lost, unwitnessed: source.witness().is_err(), ..copied })
    }

    /// The log as it opens or as a repair finds it, whichever keeps more.
    fn keep_most(&self, root: &Path, backup: Option<&Arc<Source>>) -> Result<Kept> {
        self.options.validate()?;
        let as_it_is = match Source::open(self).and_then(|source| Kept::of(source, backup)) {
            Ok(kept) if kept.lost.is_none() => return Ok(kept),
            Ok(kept) => Some(kept),
            // What keeps a repair from working too is reported by that.
            Err(Error::Damaged { .. } | Error::Io { .. } | Error::InvalidArgument(_)) => None,
            Err(fault) => return Err(fault),
        };
        let directory = Directory::open(root, Access::ReadOnly, self.options.lock_wait)?;
        let scratch = scratch::directory()?;
        let log = SourceLog::repaired(&directory, scratch.path())?;
        let repaired = Kept::of(Source::of_files(Arc::new(Files { log, directory })), backup);
        let rank = |kept: &Kept| (kept.head.index, kept.lost.is_none());
        match (as_it_is, repaired) {
            (Some(kept), Err(_)) => Ok(kept),
            (Some(kept), Ok(repaired)) if rank(&kept) >= rank(&repaired) => Ok(kept),
            (_, repaired) => Ok(Kept { _scratch: Some(scratch), ..repaired? }),
        }
    }
}

impl Kept {
    fn of(source: Source, backup: Option<&Arc<Source>>) -> Result<Self> {
        let source = match backup {
            Some(backup) => mend(&source, backup)?,
            None => source,
        };
        let (head, damage) = source.sound_prefix(source.head.index)?;
        // That the witness itself is gone shows no loss.
        let witness_fault = source.witness().err();
        let at_end = source.damage().filter(|&damage| Some(damage) != witness_fault.as_ref());
        let lost = damage.as_ref().or(at_end).map(|damage| Loss {
            from: head.index.next(),
            entries: last_known(&source).since(head.index),
            cause: damage.to_string(),
        });
        Ok(Self { source, head, lost, _scratch: None })
    }
}

fn mend(source: &Source, backup: &Arc<Source>) -> Result<Source> {
    let files = source.files().cloned();
    let files = files.ok_or(Error::invalid("only a store can be mended, not an archive"))?;
    if source.store_id != backup.store_id {
        return Err(Error::invalid("the backup is of another store"));
    }
    if !files.log.vouches_for(backup.head) && source.witness() != Ok(backup.head) {
        return Err(unconfirmed(source, backup));
    }
    Ok(Source::mended(files, Arc::clone(backup)))
}

fn data_to_keep(
    source: &Source,
    checkpoint: Option<&Checkpoint>,
    backup: Option<&Arc<Source>>,
) -> Result<Data> {
    let Some(logs) = source.partition_logs(checkpoint) else { return Ok(Data::None) };
    if logs.are_sound()? {
        return Ok(Data::Whole(logs));
    }
    // After a fork, the store may have given the same offsets to other records than the backup has.
    let fork = source.files().and_then(|files| files.directory.manifest().fork);
    let is_earlier_copy = |backup: &&Arc<Source>| {
        fork.is_none_or(|fork| fork.at < backup.head.index)
            && backup.files().is_some_and(|files| files.directory.access() == Access::ReadOnly)
    };
    let backup = backup.filter(is_earlier_copy).and_then(|backup| backup.partition_logs(None));
    Ok(Data::Damaged { logs, backup })
}

/// The last entry that a log is known to have had.
fn last_known(source: &Source) -> LogIndex {
    let stored = source.files().map_or(LogIndex::ZERO, |files| files.log.head().index);
    source.witness().map_or(LogIndex::ZERO, |it| it.index).max(source.head.index).max(stored)
}

fn unconfirmed(store: &Source, backup: &Source) -> Error {
    let (known, last) = (last_known(store), backup.head.index);
    Error::invalid(if last > known {
        format!("the backup reaches index {last}, and the store only {known}: restore it instead")
    } else {
        format!(
            "the store does not confirm the backup's last entry, {last}: \
             the backup has another history, or ends inside the damage"
        )
    })
}
