//! Checks that a [`LogStorage`] keeps its contract. Run it from a test of your own storage.
//!
//! ```
//! use streambook_data::{MemoryLogStorage, conformance};
//!
//! let storage = MemoryLogStorage::new();
//! conformance::check(&storage)?;
//! conformance::check_restart(|| Ok(storage.clone()))?;
//! # Ok::<(), conformance::Violation>(())
//! ```
//!
//! The checks block, and poll their calls outside any runtime, as Streambook does. They write a
//! few kilobytes under random store ids, and leave them there.

use std::{fmt::Debug, thread};

use bytes::Bytes;
use streambook_model::{Error, LogId, StoreId, UnixMs};

use crate::{
    call::Call,
    entry::{EntryHeader, NewEntry, Offset},
    storage::{LogKey, LogStorage, ReadRequest, Trim},
};

/// A rule that a storage broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the storage breaks the rule that {rule}: {detail}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: &'static str,
    /// What was expected, and what happened.
    pub detail: String,
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Rule = (&'static str, fn(&TestLog<'_>) -> Outcome);

const NOW: UnixMs = UnixMs::new(1_000_000);

const RULES: &[Rule] = &[
    ("a new log is empty", starts_empty),
    ("offsets count records", counts_records),
    ("reads keep to their limits", keeps_limits),
    ("appends land in the order of their calls", keeps_order),
    ("a refused append leaves nothing", refuses_cleanly),
    ("logs and stores are kept apart", keeps_logs_apart),
    ("provisioning can be repeated", provisions_again),
    ("a trim hides or removes, and never renumbers", trims),
    ("cursors are saved, listed and removed", keeps_cursors),
];

const FENCING_RULES: &[Rule] = &[
    ("a fence stops writes but not reads", fences),
    ("a log can be fenced before it is provisioned", fences_unprovisioned),
    ("an append lands before a fence or is refused", fences_racing_writers),
    ("a delete leaves only the fence", deletes),
];

/// Checks every rule that needs no restart, and those of fencing if the storage claims it.
///
/// # Errors
/// The first rule that is broken.
pub fn check(storage: &dyn LogStorage) -> Result<(), Violation> {
    let fencing = if storage.capabilities().durable_fencing { FENCING_RULES } else { &[] };
    for (rule, check) in RULES.iter().chain(fencing) {
        TestLog::fresh(storage).and_then(|log| check(&log)).map_err(violation(rule))?;
    }
    Ok(())
}

/// Checks that entries, trims, cursors, fences and deletes survive a restart. `open` is called
/// twice and must reach the same data. The first storage is dropped before the second call.
///
/// # Errors
/// Something did not survive.
pub fn check_restart<Storage: LogStorage>(
    open: impl FnMut() -> streambook_model::Result<Storage>,
) -> Result<(), Violation> {
    restarts(open).map_err(violation("acknowledged writes survive a restart"))
}

fn violation(rule: &'static str) -> impl Fn(Box<dyn std::error::Error + Send + Sync>) -> Violation {
    move |detail| Violation { rule, detail: detail.to_string() }
}

fn expect_eq<T: Debug + PartialEq>(what: &str, found: T, expected: T) -> Outcome {
    if found == expected {
        return Ok(());
    }
    Err(format!("{what}: expected {expected:?}, found {found:?}").into())
}

/// One log of the storage under test.
#[derive(Clone, Copy)]
struct TestLog<'a> {
    storage: &'a dyn LogStorage,
    key: LogKey,
}

impl<'a> TestLog<'a> {
    fn fresh(storage: &'a dyn LogStorage) -> Outcome<Self> {
        let mut store = [0; 16];
        getrandom::fill(&mut store).map_err(|error| error.to_string())?;
        Self { storage, key: LogKey::new(StoreId::from_bytes(store), LogId::new(1)) }.provision()
    }

    fn sibling(self, log: u64) -> Self {
        Self { key: LogKey::new(self.key.store, LogId::new(log)), ..self }
    }

    fn provision(self) -> Outcome<Self> {
        if self.storage.capabilities().needs_provisioning {
            self.storage.provision(self.key, "conformance").wait()?;
        }
        Ok(self)
    }

    fn append(&self, records: u32, payload: &'static str) -> Call<EntryHeader> {
        self.storage.append(self.key, NewEntry::new(records, payload), NOW)
    }

    /// Writes entries at 0, 3 and 5, of 3, 2 and 1 records and bytes.
    fn fill(&self) -> Outcome {
        for (records, payload) in [(3, "abc"), (2, "de"), (1, "f")] {
            self.append(records, payload).wait()?;
        }
        Ok(())
    }

    fn expect_read(&self, request: ReadRequest, expected: &[u64]) -> Outcome {
        let entries = self.storage.read(self.key, request).wait()?;
        let offsets: Vec<_> = entries.iter().map(|entry| entry.header.offset.get()).collect();
        expect_eq(&format!("entries for {request:?}"), offsets.as_slice(), expected)
    }

    fn expect_stored(&self, expected: &[u64]) -> Outcome {
        self.expect_read(starting_at(0).with_include_trimmed(true), expected)
    }

    fn expect_fenced(&self) -> Outcome {
        expect_eq("the state is fenced", self.storage.state(self.key).wait()?.is_fenced(), true)?;
        expect_eq("an append", self.append(1, "late").wait(), Err(Error::LogFenced(self.key.log)))
    }

    fn expect_trim(&self, trim: Trim, mark: u64) -> Outcome {
        expect_eq("the trim mark", self.storage.trim(self.key, trim).wait()?.get(), mark)
    }

    fn save(&self, name: &str, bytes: Option<&'static str>) -> Call<()> {
        self.storage.save_cursor(self.key, name, bytes.map(Bytes::from))
    }

    fn expect_cursors(&self, expected: &[(&str, &'static str)]) -> Outcome {
        let names = expected.iter().map(|(name, _)| (*name).to_owned()).collect();
        expect_eq("cursor names", self.storage.list_cursors(self.key).wait()?, names)?;
        for (name, bytes) in expected {
            let found = self.storage.load_cursor(self.key, name).wait()?;
            expect_eq("a cursor", found, Some(Bytes::from(*bytes)))?;
        }
        expect_eq("an unknown cursor", self.storage.load_cursor(self.key, "unknown").wait()?, None)
    }
}

fn starting_at(start: u64) -> ReadRequest {
    ReadRequest::new(Offset::new(start))
}

fn starts_empty(log: &TestLog<'_>) -> Outcome {
    expect_eq("the state", log.storage.state(log.key).wait()?, Default::default())?;
    log.expect_stored(&[])?;
    log.expect_cursors(&[])
}

fn counts_records(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    let times = [7, 5].map(UnixMs::new);
    let entry = NewEntry::new(2, &b"\0\xff"[..]).with_event_times(times);
    let header = log.storage.append(log.key, entry.clone(), UnixMs::new(9)).wait()?;
    let offset = Offset::new(6);
    let expected = EntryHeader {
        offset,
        number_of_records: 2,
        timestamp: NOW,
        entry_size: 2,
        cumulative_size: 8,
    };
    expect_eq("the header", header, expected)?;
    let read = log.storage.read(log.key, starting_at(7)).wait()?;
    let read: Vec<_> = read.into_iter().map(|it| (it.header, it.payload, it.event_times)).collect();
    expect_eq("the entry", read, vec![(header, entry.payload, entry.event_times)])?;
    expect_eq(
        "the header at 7",
        log.storage.header(log.key, Offset::new(7)).wait()?,
        Some(header),
    )?;
    expect_eq("the header at 8", log.storage.header(log.key, Offset::new(8)).wait()?, None)?;
    let state = log.storage.state(log.key).wait()?;
    expect_eq(
        "the end and earliest event",
        (state.end().get(), state.earliest_event),
        (8, times[1]),
    )
}

fn keeps_limits(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.expect_read(starting_at(4), &[3, 5])?;
    log.expect_read(starting_at(6), &[])?;
    log.expect_read(starting_at(u64::MAX), &[])?;
    log.expect_read(starting_at(0).with_max_records(1), &[0])?;
    log.expect_read(starting_at(0).with_max_records(4), &[0])?;
    log.expect_read(starting_at(0).with_max_records(5), &[0, 3])?;
    log.expect_read(starting_at(0).with_max_bytes(1), &[0])?;
    log.expect_read(starting_at(0).with_max_bytes(5), &[0, 3])?;
    log.expect_read(starting_at(0).with_max_entries(2), &[0, 3])?;
    log.expect_read(starting_at(0).with_end(Offset::new(4)), &[0, 3])
}

fn keeps_order(log: &TestLog<'_>) -> Outcome {
    let calls: Vec<_> = (0..100).map(|_| log.append(1, "x")).collect();
    // The calls are awaited in reverse, since the order of polling must not matter.
    for (index, call) in calls.into_iter().enumerate().rev() {
        expect_eq("an offset", call.wait()?.offset.get(), index as u64)?;
    }
    Ok(())
}

fn refuses_cleanly(log: &TestLog<'_>) -> Outcome {
    expect_eq("an entry of no records is refused", log.append(0, "x").wait().is_err(), true)?;
    starts_empty(log)
}

fn keeps_logs_apart(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.save("reader", Some("1")).wait()?;
    starts_empty(&TestLog::fresh(log.storage)?)?;
    for id in [0, 2, 256] {
        starts_empty(&log.sibling(id).provision()?)?;
    }
    Ok(())
}

fn provisions_again(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.provision()?.expect_stored(&[0, 3, 5])
}

fn trims(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.expect_trim(Trim::soft(Offset::new(3)), 3)?;
    log.expect_trim(Trim::soft(Offset::new(1)), 3)?;
    log.expect_read(starting_at(0), &[3, 5])?;
    log.expect_stored(&[0, 3, 5])?;
    for _ in 0..2 {
        log.expect_trim(Trim::hard(Offset::new(4)), 4)?;
        log.expect_stored(&[3, 5])?;
    }
    expect_eq("rows", log.storage.state(log.key).wait()?.row_count(), 2)?;
    log.expect_trim(Trim::hard(Offset::MAX), 6)?;
    log.expect_stored(&[])?;
    log.append(1, "g").wait()?;
    log.expect_read(starting_at(0), &[6])
}

fn keeps_cursors(log: &TestLog<'_>) -> Outcome {
    for (name, bytes) in [("b", "1"), ("a/é", "2"), ("a", "3"), ("b", "4"), ("c", "5")] {
        log.save(name, Some(bytes)).wait()?;
    }
    log.save("c", None).wait()?;
    log.save("c", None).wait()?;
    log.expect_cursors(&[("a", "3"), ("a/é", "2"), ("b", "4")])
}

fn fences(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    for _ in 0..2 {
        log.storage.fence(log.key).wait()?;
        log.expect_fenced()?;
    }
    let trim = log.storage.trim(log.key, Trim::hard(Offset::MAX)).wait();
    expect_eq("a trim", trim, Err(Error::LogFenced(log.key.log)))?;
    log.save("reader", Some("1")).wait()?;
    log.expect_stored(&[0, 3, 5])?;
    log.sibling(2).provision()?.fill()
}

fn fences_unprovisioned(log: &TestLog<'_>) -> Outcome {
    let fenced = log.sibling(2);
    let deleted = log.sibling(3);
    log.storage.fence(fenced.key).wait()?;
    log.storage.delete(deleted.key).wait()?;
    // A create that lost to a drop may still provision.
    fenced.provision()?.expect_fenced()?;
    deleted.provision()?.expect_fenced()
}

fn fences_racing_writers(log: &TestLog<'_>) -> Outcome {
    let write = || -> Outcome<u64> {
        for acknowledged in 0..200 {
            match log.append(1, "x").wait() {
                Err(Error::LogFenced(_)) => return Ok(acknowledged),
                outcome => outcome?,
            };
        }
        Ok(200)
    };
    thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(write));
        log.fill()?;
        log.storage.fence(log.key).wait()?;
        let end = log.storage.state(log.key).wait()?.end();
        let mut acknowledged = 6;
        for writer in writers {
            acknowledged += writer.join().map_err(|_| "an append panicked")??;
        }
        expect_eq("acknowledged records", acknowledged, end.get())?;
        expect_eq("the end", log.storage.state(log.key).wait()?.end(), end)
    })
}

fn deletes(log: &TestLog<'_>) -> Outcome {
    let neighbour = log.sibling(2).provision()?;
    log.fill()?;
    neighbour.fill()?;
    log.save("reader", Some("1")).wait()?;
    for _ in 0..2 {
        log.storage.delete(log.key).wait()?;
        expect_deleted(log)?;
    }
    neighbour.expect_stored(&[0, 3, 5])
}

fn expect_deleted(log: &TestLog<'_>) -> Outcome {
    log.expect_fenced()?;
    expect_eq(
        "a cursor's save",
        log.save("late", Some("1")).wait(),
        Err(Error::LogFenced(log.key.log)),
    )?;
    expect_eq("rows", log.storage.state(log.key).wait()?.row_count(), 0)?;
    log.expect_cursors(&[])?;
    log.expect_stored(&[])
}

fn restarts<Storage: LogStorage>(
    mut open: impl FnMut() -> streambook_model::Result<Storage>,
) -> Outcome {
    let storage = open()?;
    let can_fence = storage.capabilities().durable_fencing;
    let log = TestLog::fresh(&storage)?;
    for id in 1..=3 {
        log.sibling(id).provision()?.fill()?;
    }
    log.expect_trim(Trim::soft(Offset::new(3)), 3)?;
    log.save("reader", Some("1")).wait()?;
    if can_fence {
        storage.fence(log.sibling(2).key).wait()?;
        storage.delete(log.sibling(3).key).wait()?;
    }
    let key = log.key;
    let state = storage.state(key).wait()?;
    drop(storage);

    let log = TestLog { storage: &open()?, key };
    expect_eq("the state", log.storage.state(key).wait()?, state)?;
    log.expect_cursors(&[("reader", "1")])?;
    log.append(1, "g").wait()?;
    log.expect_read(starting_at(0), &[3, 5, 6])?;
    if can_fence {
        log.sibling(2).expect_fenced()?;
        log.sibling(2).expect_stored(&[0, 3, 5])?;
        expect_deleted(&log.sibling(3))?;
    }
    Ok(())
}
