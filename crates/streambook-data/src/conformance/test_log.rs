//! One log of the storage under test, and the calls that many rules make on it.

use bytes::Bytes;
use streambook_model::{Error, LogId, Position, StoreId, UnixMs, internal::PositionInternals};

use super::expect::{InTime, Outcome, expect_eq, is_supported};
use crate::{
    call::Call,
    condition::{Condition, Epoch},
    entry::{Entry, EntryHeader, NewEntry, Offset},
    storage::{Claim, LogKey, LogState, LogStorage, ReadRequest, Trim},
};

pub(super) const NOW: UnixMs = UnixMs::new(1_000_000);

/// The id is fixed, so that a second run is let in and the storage of a real store refuses the suite.
const SINGLE_WRITER_STORE: StoreId = StoreId::from_bytes(*b"conformance-test");
/// Each rule has this many log ids to itself.
const SIBLINGS: u64 = 1024;

pub(super) fn random<const BYTES: usize>() -> Outcome<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// A claim of a new fork, which replaces whatever terms an earlier check has used.
pub(super) fn new_claim() -> Outcome<Claim> {
    let fork = Position::genesis(StoreId::from_bytes(random()?));
    Ok(Claim { fork, ..Claim::new(SINGLE_WRITER_STORE) })
}

/// Takes over, if the storage has a single writer.
pub(super) fn take_over(storage: &dyn LogStorage, claim: Claim) -> Outcome {
    if let Some(writer) = storage.single_writer() {
        writer.take_over(claim).in_time()?;
    }
    Ok(())
}

pub(super) fn starting_at(start: u64) -> ReadRequest {
    ReadRequest::new(Offset::new(start))
}

pub(super) fn at_offset(offset: u64) -> Condition {
    Condition::default().with_expected_offset(Offset::new(offset))
}

pub(super) fn in_epoch(epoch: u64) -> Condition {
    Condition::default().with_epoch(Epoch::new(epoch))
}

#[derive(Clone, Copy)]
pub(super) struct TestLog<'a> {
    pub storage: &'a dyn LogStorage,
    pub key: LogKey,
}

impl<'a> TestLog<'a> {
    /// A provisioned log that nothing has used. Its siblings are unused too.
    pub fn fresh(storage: &'a dyn LogStorage) -> Outcome<Self> {
        let key = if storage.single_writer().is_some() {
            let first_sibling = u64::from(u32::from_be_bytes(random()?)) * SIBLINGS;
            LogKey::new(SINGLE_WRITER_STORE, LogId::new(first_sibling + 1))
        } else {
            LogKey::new(StoreId::from_bytes(random()?), LogId::new(1))
        };
        Self { storage, key }.provision()
    }

    /// Another log of the same store. A fresh log is sibling 1.
    pub fn sibling(self, number: u64) -> Self {
        let log = LogId::new(self.key.log.get() / SIBLINGS * SIBLINGS + number);
        Self { key: LogKey::new(self.key.store, log), ..self }
    }

    pub fn provision(self) -> Outcome<Self> {
        if self.storage.capabilities().needs_provisioning {
            self.storage.provision(self.key, "conformance").in_time()?;
        }
        Ok(self)
    }

    pub fn can_fence(&self) -> bool {
        self.storage.capabilities().durable_fencing
    }

    /// Tries `append_if` on another log.
    pub fn has_conditions(&self) -> Outcome<bool> {
        is_supported(Self::fresh(self.storage)?.append_if(at_offset(0)))
    }

    /// Tries `replace_cursor` on another log.
    pub fn can_replace_cursors(&self) -> Outcome<bool> {
        is_supported(Self::fresh(self.storage)?.replace("probe", None, "1"))
    }

    pub fn state(&self) -> Outcome<LogState> {
        Ok(self.storage.state(self.key).in_time()?)
    }

    pub fn read(&self, request: ReadRequest) -> Outcome<Vec<Entry>> {
        Ok(self.storage.read(self.key, request).in_time()?)
    }

    pub fn append(&self, records: u32, payload: impl Into<Bytes>) -> Call<EntryHeader> {
        self.append_entry(NewEntry::new(records, payload))
    }

    pub fn append_entry(&self, entry: NewEntry) -> Call<EntryHeader> {
        self.storage.append(self.key, entry, NOW)
    }

    pub fn offset_conflict(&self, expected: u64, actual: u64) -> Error {
        Error::offset_conflict(self.key.log, Offset::new(expected), Offset::new(actual))
    }

    pub fn stale_epoch(&self, presented: u64, highest: u64) -> Error {
        Error::stale_epoch(self.key.log, Epoch::new(presented), Epoch::new(highest))
    }

    /// Appends one record if `condition` holds.
    pub fn append_if(&self, condition: Condition) -> Call<EntryHeader> {
        self.storage.append_if(self.key, NewEntry::new(1, "x"), condition, NOW)
    }

    /// Writes entries at 0, 3 and 5, of 3, 2 and 1 records and bytes.
    pub fn fill(&self) -> Outcome {
        for (records, payload) in [(3, "abc"), (2, "de"), (1, "f")] {
            self.append(records, payload).in_time()?;
        }
        Ok(())
    }

    pub fn fence(&self) -> Outcome {
        Ok(self.storage.fence(self.key).in_time()?)
    }

    pub fn delete(&self) -> Outcome {
        Ok(self.storage.delete(self.key).in_time()?)
    }

    pub fn save(&self, name: &str, bytes: Option<&'static str>) -> Call<()> {
        self.storage.save_cursor(self.key, name, bytes.map(Bytes::from))
    }

    pub fn replace(&self, name: &str, expected: Option<&str>, bytes: &str) -> Call<bool> {
        let copy = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        self.storage.replace_cursor(self.key, name, expected.map(copy), copy(bytes))
    }

    pub fn expect_empty(&self) -> Outcome {
        expect_eq("the state", self.state()?, LogState::default())?;
        self.expect_stored(&[])?;
        self.expect_cursors(&[])
    }

    pub fn expect_read(&self, request: ReadRequest, expected: &[u64]) -> Outcome {
        let offsets: Vec<_> = self.read(request)?.iter().map(|it| it.header.offset.get()).collect();
        expect_eq(&format!("entries for {request:?}"), offsets.as_slice(), expected)
    }

    pub fn expect_stored(&self, expected: &[u64]) -> Outcome {
        self.expect_read(starting_at(0).with_include_trimmed(true), expected)
    }

    /// Checks where the entry that covers `offset` starts, if one is stored.
    pub fn expect_header(&self, offset: u64, expected: Option<u64>) -> Outcome {
        let header = self.storage.header(self.key, Offset::new(offset)).in_time()?;
        expect_eq(&format!("the header at {offset}"), header.map(|it| it.offset.get()), expected)
    }

    /// Checks that no call shows an entry before `end`.
    pub fn expect_removed_before(&self, end: u64) -> Outcome {
        for offset in 0..end {
            self.expect_header(offset, None)?;
            let request = starting_at(offset).with_end(Offset::new(end));
            self.expect_read(request.with_include_trimmed(true), &[])?;
        }
        Ok(())
    }

    /// Checks that each acknowledged payload is stored under the header that its append was given.
    pub fn expect_acknowledged(&self, acknowledged: &[(EntryHeader, Bytes)]) -> Outcome {
        let entries = self.read(starting_at(0))?;
        for (header, payload) in acknowledged {
            let found = entries.iter().find(|entry| entry.header.offset == header.offset);
            let found = found.map(|entry| (&entry.header, &entry.payload));
            expect_eq("an acknowledged entry", found, Some((header, payload)))?;
        }
        Ok(())
    }

    pub fn expect_append_if(&self, condition: Condition, expected: Result<u64, Error>) -> Outcome {
        let found = self.append_if(condition).in_time().map(|header| header.offset.get());
        expect_eq(&format!("an append with {condition:?}"), found, expected)
    }

    pub fn expect_fenced(&self) -> Outcome {
        // The append comes first, since reading the state could refresh a stale cache.
        let late = self.append(1, "late").in_time();
        expect_eq("an append", late, Err(Error::LogFenced(self.key.log)))?;
        expect_eq("the state is fenced", self.state()?.is_fenced(), true)
    }

    pub fn expect_trim(&self, trim: Trim, mark: u64) -> Outcome {
        expect_eq("the trim mark", self.storage.trim(self.key, trim).in_time()?.get(), mark)
    }

    pub fn expect_cursor(&self, name: &str, expected: Option<&str>) -> Outcome {
        let found = self.storage.load_cursor(self.key, name).in_time()?;
        let expected = expected.map(|text| Bytes::copy_from_slice(text.as_bytes()));
        expect_eq(&format!("the cursor {name:?}"), found, expected)
    }

    pub fn expect_cursors(&self, expected: &[(&str, &str)]) -> Outcome {
        let names = expected.iter().map(|(name, _)| (*name).to_owned()).collect();
        expect_eq("cursor names", self.storage.list_cursors(self.key).in_time()?, names)?;
        for (name, bytes) in expected {
            self.expect_cursor(name, Some(bytes))?;
        }
        self.expect_cursor("unknown", None)
    }
}
