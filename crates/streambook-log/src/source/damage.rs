//! Where a log ends, what is wrong with it, and what it still vouches for.

use std::cmp::max_by_key;

use streambook_model::{Error, LogIndex, Place, Position, Result};

use super::{SourceLog, fault, locked, missing, replica};

impl SourceLog {
    /// Sets the head to the last entry or, if that is unreadable, to the end of the sound prefix.
    pub(super) fn find_head(&self) -> Result<()> {
        let mut rows = self.db.raw_iterator();
        rows.seek_to_last();
        let last = rows
            .status()
            .map_err(|cause| fault(Place::File(self.path.clone()), &cause))
            .and_then(|()| {
                let Some(key) = rows.key().filter(|&key| key != replica::NOTE_KEY) else {
                    return Ok(self.base);
                };
                let stray =
                    |_| Error::damaged(Place::File(self.path.clone()), "its last key is no index");
                let index = LogIndex::new(u64::from_be_bytes(key.try_into().map_err(stray)?));
                self.read(index).map(|record| record.position())
            });
        let (head, fault) = match last {
            Ok(last) => (last, None),
            Err(of_last) => {
                // The cause may lie in an earlier entry, which is then the one to name.
                let (head, first) = self.end_of_chain(self.base);
                let first = first.filter(|_| rows.key().is_none_or(|key| key.len() == 8));
                (head, first.or(Some(of_last)))
            }
        };
        *locked(&self.head) = head;
        fault.map_or(Ok(()), Err)
    }

    /// The last entry that is chained on from `start`, and why the one after it cannot be read.
    fn end_of_chain(&self, start: Position) -> (Position, Option<Error>) {
        let (mut last, mut fault) = (start, None);
        for record in self.scan(start, LogIndex::new(u64::MAX)) {
            match record {
                Ok(record) => last = record.position(),
                Err(first) => fault = Some(first),
            }
        }
        (last, fault)
    }

    pub(super) fn check_witness(&self, witness: Position) -> Result<()> {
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

    /// What a read-only open found wrong. It checks the ends of the log, not every entry.
    pub fn damage(&self) -> Option<&Error> {
        // What names an entry says the most.
        let of_entry =
            |fault: &&Error| matches!(fault, Error::Damaged { place: Place::Entry(_), .. });
        let found = || self.damage.iter().chain(&self.unwitnessed);
        found().find(of_entry).or_else(|| found().next())
    }

    /// The part of [`damage`](Self::damage) that shows without the witness.
    pub fn storage_damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// Whether the log was once at `position`, by the hash of that entry or of the next one. This
    /// holds after any damage before them.
    pub fn vouches_for(&self, position: Position) -> bool {
        self.stored_position(position.index).is_ok_and(|stored| stored == position)
            || self.scan(position, position.index.next()).any(|record| record.is_ok())
    }

    /// The head as it would be if all entries through `sound` were whole, and the damage that may
    /// hide entries after that head.
    pub fn head_beyond(&self, sound: Position) -> (Position, Option<Error>) {
        if self.damage.is_none() {
            return (max_by_key(self.head(), sound, |it| it.index), None);
        }
        let (head, fault) = self.end_of_chain(sound);
        let is_end = head.index >= self.head().index && fault == Some(missing(head.index.next()));
        (head, if is_end { self.torn.clone() } else { fault })
    }
}
