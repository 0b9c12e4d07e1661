//! Finding the head of a log that may be damaged, and reporting the damage.

use std::cmp::max_by_key;

use rocksdb::DBRawIterator;
use streambook_model::{Error, LogIndex, Place, Position, Result};

use super::{
    log::{SourceLog, lock, missing_entry},
    replica::NOTE_KEY,
};
use crate::{database::fault, directory::Directory};

impl SourceLog {
    /// Sets the head to the last entry. If that is unreadable, it sets the head to the end of the
    /// sound prefix, and returns the error.
    pub(super) fn find_head(&self) -> Result<()> {
        let mut rows = self.db.raw_iterator();
        rows.seek_to_last();
        let error_of_last = match self.position_of_last_row(&rows) {
            Ok(last) => {
                *lock(&self.head) = last;
                return Ok(());
            }
            Err(error) => error,
        };
        let (head, first_error) = self.end_of_chain(self.trimmed());
        *lock(&self.head) = head;
        // The cause may lie in an earlier entry, which is then the one to name.
        let is_stray_key = rows.key().is_some_and(|key| key.len() != size_of::<u64>());
        match first_error {
            Some(first_error) if !is_stray_key => Err(first_error),
            _ => Err(error_of_last),
        }
    }

    fn position_of_last_row(&self, rows: &DBRawIterator<'_>) -> Result<Position> {
        let place = || Place::File(self.path.clone());
        rows.status().map_err(|cause| fault(place(), &cause))?;
        let trimmed = self.trimmed();
        let Some(key) = rows.key().filter(|&key| key != NOTE_KEY) else { return Ok(trimmed) };
        let key =
            key.try_into().map_err(|_| Error::damaged(place(), "its last key is no index"))?;
        let last = LogIndex::new(u64::from_be_bytes(key));
        if trimmed != self.base && last <= trimmed.index {
            return Ok(trimmed);
        }
        Ok(self.read(last)?.position())
    }

    /// Follows the chain from `start`. Returns the last sound entry, and why the next cannot be
    /// read.
    fn end_of_chain(&self, start: Position) -> (Position, Option<Error>) {
        let mut last = start;
        let mut error = None;
        for record in self.scan(start, LogIndex::new(u64::MAX)) {
            match record {
                Ok(record) => last = record.position(),
                Err(first) => error = Some(first),
            }
        }
        (last, error)
    }

    pub(super) fn check_witness(&self, directory: &Directory) -> Result<()> {
        let witness = directory.witness()?;
        let head = self.head().index;
        if witness.index > head {
            let cause =
                format!("the log ends at {head}, but its witness saw it reach {}", witness.index);
            return Err(Error::damaged(Place::Entry(head.next()), cause));
        }
        if !self.contains(witness)? {
            return Err(Error::damaged(
                Place::Entry(witness.index),
                "its witness saw another chain hash",
            ));
        }
        Ok(())
    }

    /// The damage that a read-only open found. An open checks the ends of the log, not every entry.
    pub fn damage(&self) -> Option<&Error> {
        // An error that names an entry is the most useful one.
        let names_entry =
            |error: &&Error| matches!(error, Error::Damaged { place: Place::Entry(_), .. });
        let found = || self.damage.iter().chain(&self.witness_mismatch);
        found().find(names_entry).or_else(|| found().next())
    }

    /// The part of [`damage`](Self::damage) that shows without the witness.
    pub fn storage_damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// Whether the log was once at `position`, going by the hash of that entry or of the next one.
    /// Damage in earlier entries does not affect the answer.
    pub fn vouches_for(&self, position: Position) -> bool {
        self.stored_position(position.index).is_ok_and(|stored| stored == position)
            || self.scan(position, position.index.next()).any(|record| record.is_ok())
    }

    /// Returns the head as it would be if all entries through `sound` were whole, and the damage
    /// that may hide entries after that head.
    pub fn head_beyond(&self, sound: Position) -> (Position, Option<Error>) {
        if self.damage.is_none() {
            return (max_by_key(self.head(), sound, |it| it.index), None);
        }
        let (head, error) = self.end_of_chain(sound);
        let is_end =
            head.index >= self.head().index && error == Some(missing_entry(head.index.next()));
        (head, if is_end { self.tail_damage.clone() } else { error })
    }
}
