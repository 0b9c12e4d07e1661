//! Keeping what can be kept of a damaged log, alone or with the help of an earlier copy.

use std::path::Path;

use streambook_model::{Error, ForkCause, LogIndex, Position, Result};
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
    /// As [`salvage`](Self::salvage), or either lacks the first entries, or their histories differ.
    pub fn salvage_with(&self, dir: impl AsRef<Path>, backup: &Self) -> Result<Copied> {
        let (dir, backup) = (dir.as_ref(), backup.open()?);
        let (source, staging) = self.freeze()?;
        source.require_whole()?;
        backup.require_whole()?;
        backup.require_outside(dir)?;
        let (seam, damage) = backup.sound_prefix(backup.head.index)?;
        if let Some(damage) = damage {
            tracing::warn!(%damage, "the backup is used only through index {}", seam.index);
        }
        require_one_history(&source, &backup, seam.index)?;
        self.keep_sound_prefix(dir, &source.mended(backup, seam), staging.as_ref())
    }

    fn keep_sound_prefix(
        &self,
        dir: &Path,
        source: &Source,
        staging: Option<&TempDir>,
    ) -> Result<Copied> {
        let (head, damage) = source.sound_prefix(source.head.index)?;
        let known = source.witness().map_or(LogIndex::ZERO, |it| it.index).max(source.head.index);
        let lost = damage.as_ref().or(source.damage()).map(|damage| Loss {
            from: head.index.next(),
            entries: known.since(head.index),
            cause: damage.to_string(),
        });
        let payloads = source.payloads(staging).filter(|path| path.exists());
        let (payloads, cause) = (payloads.as_deref(), ForkCause::Salvage);
        let recipe = Recipe { source, head, cause, payloads, derives: true };
        Ok(Copied { lost, ..self.make(dir, &recipe)? })
    }
}

/// Compares the backup with each position that the damaged log still vouches for: the end of its
/// sound prefix, its entry at the seam, and its witness.
fn require_one_history(damaged: &Source, backup: &Source, seam: LogIndex) -> Result<()> {
    if damaged.store_id != backup.store_id {
        return Err(Error::invalid("the backup is of another store"));
    }
    let (before_damage, _) = damaged.sound_prefix(seam)?;
    let at_seam = damaged.records(seam.previous(), seam).find_map(Result::ok);
    let vouched = [Some(before_damage), at_seam.map(|it| it.position()), damaged.witness().ok()];
    for position @ Position { index, .. } in vouched.into_iter().flatten() {
        if index <= seam && backup.position_at(index)? != position {
            let cause = format!("the backup has another history: it differs at index {index}");
            return Err(Error::invalid(cause));
        }
    }
    Ok(())
}
