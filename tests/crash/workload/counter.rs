//! A custom projection that shows an entry which was skipped or applied twice.

use streambook::{Applier, BoxError, Entry, EventKind, Key, Rows, Store};

use crate::Outcome;

/// Counts all entries, and lists those that give each reason. Neither can be repeated unnoticed.
pub struct EntryCounter;

impl EntryCounter {
    pub const NAME: &str = "entry_counter";

    /// Returns how many entries it has applied.
    pub fn total(store: &Store) -> Outcome<u64> {
        Ok(store.projection(Self::NAME)?.get(&total_key())?.unwrap_or(0))
    }

    /// Returns the indexes of the entries that give this reason.
    pub fn entries(store: &Store, reason: &str) -> Outcome<Vec<u64>> {
        Ok(store.projection(Self::NAME)?.get(&reason_key(reason))?.unwrap_or_default())
    }
}

impl Applier for EntryCounter {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        let total: u64 = rows.get(&total_key())?.unwrap_or(0);
        rows.put(total_key(), &(total + 1))?;
        if let Some(key) = entry.reason.as_deref().map(reason_key) {
            let mut indexes: Vec<u64> = rows.get(&key)?.unwrap_or_default();
            if indexes.is_empty() || !is_confirmation(entry) {
                indexes.push(entry.index.get());
            }
            rows.put(key, &indexes)?;
        }
        Ok(())
    }
}

/// The entry that confirms lifecycle work repeats the reason of the one that promised it.
fn is_confirmation(entry: &Entry) -> bool {
    use EventKind::*;
    let kinds = [
        StreamCreated,
        StreamGrown,
        StreamDropped,
        TombstoneWritten,
        PurgeRequested,
        PurgeFinished,
    ];
    entry.events.iter().all(|event| kinds.contains(&event.into()))
}

fn total_key() -> Key {
    Key::new(1)
}

fn reason_key(reason: &str) -> Key {
    Key::new(2).text(reason)
}
