//! Keeping what can be kept of a damaged log, alone or with the help of an earlier copy.

use std::path::Path;

use streambook_model::{Error, ForkCause, LogIndex, Result};
use tempfile::TempDir;

use super::{Audit, Copied, Loss, Source, copy::Recipe};

impl Audit {
    /// Makes a working store from the longest prefix of the log that verifies, and from `data/` as
    /// it is. The original stays as evidence.
    ///
    /// # Errors
    /// The directory holds something, the log cannot be opened at all, or the file system refused.
    pub fn salvage(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        let (source, staging) = self.freeze()?;
        self.keep_sound_prefix(dir.as_ref(), &source, staging.as_ref())
    }

    /// As [`salvage`](Self::salvage), but the first entries come from `backup`, a backup or
    /// archives of this store. If that reaches past the damage, nothing is lost.
    ///
    /// # Errors
    /// As [`salvage`](Self::salvage). Or this is no store, `backup` is not whole, or the store cannot
    /// confirm that it was once at the backup's head.
    pub fn salvage_with(&self, dir: impl AsRef<Path>, backup: &Self) -> Result<Copied> {
        let (dir, backup) = (dir.as_ref(), backup.open()?);
        let (source, staging) = self.freeze()?;
        let files = source.files().cloned();
        let files = files.ok_or(Error::invalid("only a store can be mended, not an archive"))?;
        backup.require_whole()?;
        backup.require_outside(dir)?;
        let (_, damage) = backup.sound_prefix(backup.head.index)?;
        if let Some(damage) = damage.as_ref().or(backup.damage()) {
            return Err(Error::invalid(format!("salvage the backup first, since {damage}")));
        }
        if source.store_id != backup.store_id {
            return Err(Error::invalid("the backup is of another store"));
        }
        if !files.log.vouches_for(backup.head) && source.witness() != Ok(backup.head) {
            return Err(unconfirmed(&source, &backup));
        }
        self.keep_sound_prefix(dir, &Source::mended(files, backup), staging.as_ref())
    }

    fn keep_sound_prefix(
        &self,
        dir: &Path,
        source: &Source,
        staging: Option<&TempDir>,
    ) -> Result<Copied> {
        let (head, damage) = source.sound_prefix(source.head.index)?;
        let lost = damage.as_ref().or(source.damage()).map(|damage| Loss {
            from: head.index.next(),
            entries: last_known(source).since(head.index),
            cause: damage.to_string(),
        });
        let payloads = source.payloads(staging).filter(|path| path.exists());
        let (payloads, cause) = (payloads.as_deref(), ForkCause::Salvage);
        let recipe = Recipe { source, head, cause, payloads, derives: true };
        Ok(Copied { lost, ..self.make(dir, &recipe)? })
    }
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
