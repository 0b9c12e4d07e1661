//! The row in which a generation says how far it has got.

use serde::{Deserialize, Serialize};
use streambook_model::{ChainHash, LogIndex, Position, UnixMs};

/// A generation's cursor, and what its rows were derived with. It commits in one batch with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The version of the applier.
    pub version: u32,
    /// Whether the generation may serve reads. It is false while a rebuild fills the generation,
    /// and an open drops such a generation.
    #[serde(skip)]
    pub serving: bool,
    /// The last entry that was applied or skipped.
    pub cursor: Position,
    /// The commit time of that entry.
    pub committed_at: UnixMs,
    /// The quarantined entries that it skipped, in order.
    pub skipped: Vec<LogIndex>,
}

impl Mark {
    /// The key of the mark. No row can have the empty key.
    pub(crate) const KEY: &[u8] = b"";

    /// The mark of a generation that has applied nothing.
    pub fn at_base(version: u32, base: Position) -> Self {
        Self {
            version,
            serving: false,
            cursor: base,
            committed_at: UnixMs::default(),
            skipped: Vec::new(),
        }
    }

    /// Whether the rows are what a replay that skips exactly `quarantined` would give.
    pub fn honours(&self, quarantined: &[LogIndex]) -> bool {
        quarantined.iter().filter(|&&index| index <= self.cursor.index).eq(&self.skipped)
    }

    /// Encodes the cursor's hash, followed by big-endian 64-bit numbers.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self { version, serving, cursor, committed_at, skipped } = self;
        let mut bytes = cursor.hash.as_bytes().to_vec();
        for number in [(*version).into(), (*serving).into(), cursor.index.get(), committed_at.get()]
        {
            bytes.extend(u64::to_be_bytes(number));
        }
        for index in skipped {
            bytes.extend(index.get().to_be_bytes());
        }
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (hash, numbers) = bytes.split_first_chunk()?;
        let (numbers, []) = numbers.as_chunks() else { return None };
        let mut numbers = numbers.iter().copied().map(u64::from_be_bytes);
        Some(Self {
            version: numbers.next()?.try_into().ok()?,
            serving: numbers.next()? == 1,
            cursor: Position {
                index: LogIndex::new(numbers.next()?),
                hash: ChainHash::from_bytes(*hash),
            },
            committed_at: UnixMs::new(numbers.next()?),
            skipped: numbers.map(LogIndex::new).collect(),
        })
    }
}
