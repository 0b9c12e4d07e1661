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

use crate::{Call, EntryHeader, LogKey, LogStorage, NewEntry, Offset, ReadRequest, Trim};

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
type Rule = (&'static str, fn(&Subject<'_>) -> Outcome);

const NOW: UnixMs = UnixMs::new(1_000_000);

const RULES: &[Rule] = &[
    ("a new log is empty", starts_empty),
    ("offsets count records", counts_records),
    ("reads keep to their limits", keeps_limits),
    ("appends land in the order of their calls", keeps_order),
    ("a refused append leaves nothing", refuses_cleanly),
    ("logs and stores are kept apart", keeps_apart),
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
    RULES.iter().chain(fencing).try_for_each(|(rule, check)| {
        Subject::fresh(storage).and_then(|subject| check(&subject)).map_err(violation(rule))
    })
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

fn same<T: Debug + PartialEq>(what: &str, found: T, expected: T) -> Outcome {
    if found == expected {
        return Ok(());
    }
    Err(format!("{what}: expected {expected:?}, found {found:?}").into())
}

/// One log of the storage under test.
#[derive(Clone, Copy)]
struct Subject<'a> {
    storage: &'a dyn LogStorage,
    key: LogKey,
}

impl<'a> Subject<'a> {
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

    fn reads(&self, request: ReadRequest, expected: &[u64]) -> Outcome {
        let entries = self.storage.read(self.key, request).wait()?;
        let offsets: Vec<_> = entries.iter().map(|entry| entry.header.offset.get()).collect();
        same(&format!("entries for {request:?}"), offsets.as_slice(), expected)
    }

    fn holds(&self, expected: &[u64]) -> Outcome {
        self.reads(from(0).with_include_trimmed(true), expected)
    }

    fn is_fenced(&self) -> Outcome {
        same("the state is fenced", self.storage.state(self.key).wait()?.is_fenced(), true)?;
        same("an append", self.append(1, "late").wait(), Err(Error::LogFenced(self.key.log)))
    }

    fn trims_to(&self, trim: Trim, mark: u64) -> Outcome {
        same("the trim mark", self.storage.trim(self.key, trim).wait()?.get(), mark)
    }

    fn save(&self, name: &str, bytes: Option<&'static str>) -> Call<()> {
        self.storage.save_cursor(self.key, name, bytes.map(Bytes::from))
    }

    fn has_cursors(&self, expected: &[(&str, &'static str)]) -> Outcome {
        let names = expected.iter().map(|(name, _)| (*name).to_owned()).collect();
        same("cursor names", self.storage.list_cursors(self.key).wait()?, names)?;
        for (name, bytes) in expected {
            let found = self.storage.load_cursor(self.key, name).wait()?;
            same("a cursor", found, Some(Bytes::from(*bytes)))?;
        }
        same("an unknown cursor", self.storage.load_cursor(self.key, "unknown").wait()?, None)
    }
}

fn from(start: u64) -> ReadRequest {
    ReadRequest::new(Offset::new(start))
}

fn starts_empty(log: &Subject<'_>) -> Outcome {
    same("the state", log.storage.state(log.key).wait()?, Default::default())?;
    log.holds(&[])?;
    log.has_cursors(&[])
}

fn counts_records(log: &Subject<'_>) -> Outcome {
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
    same("the header", header, expected)?;
    let read = log.storage.read(log.key, from(7)).wait()?;
    let read: Vec<_> = read.into_iter().map(|it| (it.header, it.payload, it.event_times)).collect();
    same("the entry", read, vec![(header, entry.payload, entry.event_times)])?;
    same("the header at 7", log.storage.header(log.key, Offset::new(7)).wait()?, Some(header))?;
    same("the header at 8", log.storage.header(log.key, Offset::new(8)).wait()?, None)?;
    let state = log.storage.state(log.key).wait()?;
    same("the end and earliest event", (state.end().get(), state.earliest_event), (8, times[1]))
}

fn keeps_limits(log: &Subject<'_>) -> Outcome {
    log.fill()?;
    log.reads(from(4), &[3, 5])?;
    log.reads(from(6), &[])?;
    log.reads(from(u64::MAX), &[])?;
    log.reads(from(0).with_max_records(1), &[0])?;
    log.reads(from(0).with_max_records(4), &[0])?;
    log.reads(from(0).with_max_records(5), &[0, 3])?;
    log.reads(from(0).with_max_bytes(1), &[0])?;
    log.reads(from(0).with_max_bytes(5), &[0, 3])?;
    log.reads(from(0).with_max_entries(2), &[0, 3])?;
    log.reads(from(0).with_end(Offset::new(4)), &[0, 3])
}

fn keeps_order(log: &Subject<'_>) -> Outcome {
    let calls: Vec<_> = (0..100).map(|_| log.append(1, "x")).collect();
    (calls.into_iter().enumerate().rev())
        .try_for_each(|(turn, call)| same("an offset", call.wait()?.offset.get(), turn as u64))
}

fn refuses_cleanly(log: &Subject<'_>) -> Outcome {
    same("an entry of no records is refused", log.append(0, "x").wait().is_err(), true)?;
    starts_empty(log)
}

fn keeps_apart(log: &Subject<'_>) -> Outcome {
    log.fill()?;
    log.save("reader", Some("1")).wait()?;
    starts_empty(&Subject::fresh(log.storage)?)?;
    [0, 2, 256].into_iter().try_for_each(|id| starts_empty(&log.sibling(id).provision()?))
}

fn provisions_again(log: &Subject<'_>) -> Outcome {
    log.fill()?;
    log.provision()?.holds(&[0, 3, 5])
}

fn trims(log: &Subject<'_>) -> Outcome {
    log.fill()?;
    log.trims_to(Trim::soft(Offset::new(3)), 3)?;
    log.trims_to(Trim::soft(Offset::new(1)), 3)?;
    log.reads(from(0), &[3, 5])?;
    log.holds(&[0, 3, 5])?;
    for _ in 0..2 {
        log.trims_to(Trim::hard(Offset::new(4)), 4)?;
        log.holds(&[3, 5])?;
    }
    same("rows", log.storage.state(log.key).wait()?.row_count(), 2)?;
    log.trims_to(Trim::hard(Offset::MAX), 6)?;
    log.holds(&[])?;
    log.append(1, "g").wait()?;
    log.reads(from(0), &[6])
}

fn keeps_cursors(log: &Subject<'_>) -> Outcome {
    for (name, bytes) in [("b", "1"), ("a/é", "2"), ("a", "3"), ("b", "4"), ("c", "5")] {
        log.save(name, Some(bytes)).wait()?;
    }
    log.save("c", None).wait()?;
    log.save("c", None).wait()?;
    log.has_cursors(&[("a", "3"), ("a/é", "2"), ("b", "4")])
}

fn fences(log: &Subject<'_>) -> Outcome {
    log.fill()?;
    for _ in 0..2 {
        log.storage.fence(log.key).wait()?;
        log.is_fenced()?;
    }
    let trim = log.storage.trim(log.key, Trim::hard(Offset::MAX)).wait();
    same("a trim", trim, Err(Error::LogFenced(log.key.log)))?;
    log.save("reader", Some("1")).wait()?;
    log.holds(&[0, 3, 5])?;
    log.sibling(2).provision()?.fill()
}

fn fences_unprovisioned(log: &Subject<'_>) -> Outcome {
    let (fenced, deleted) = (log.sibling(2), log.sibling(3));
    log.storage.fence(fenced.key).wait()?;
    log.storage.delete(deleted.key).wait()?;
    // A create that lost to a drop may still provision.
    fenced.provision()?.is_fenced()?;
    deleted.provision()?.is_fenced()
}

fn fences_racing_writers(log: &Subject<'_>) -> Outcome {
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
        same("acknowledged records", acknowledged, end.get())?;
        same("the end", log.storage.state(log.key).wait()?.end(), end)
    })
}

fn deletes(log: &Subject<'_>) -> Outcome {
    let neighbour = log.sibling(2).provision()?;
    log.fill()?;
    neighbour.fill()?;
    log.save("reader", Some("1")).wait()?;
    for _ in 0..2 {
        log.storage.delete(log.key).wait()?;
        is_deleted(log)?;
    }
    neighbour.holds(&[0, 3, 5])
}

fn is_deleted(log: &Subject<'_>) -> Outcome {
    log.is_fenced()?;
    same(
        "a cursor's save",
        log.save("late", Some("1")).wait(),
        Err(Error::LogFenced(log.key.log)),
    )?;
    same("rows", log.storage.state(log.key).wait()?.row_count(), 0)?;
    log.has_cursors(&[])?;
    log.holds(&[])
}

fn restarts<Storage: LogStorage>(
    mut open: impl FnMut() -> streambook_model::Result<Storage>,
) -> Outcome {
    let storage = open()?;
    let can_fence = storage.capabilities().durable_fencing;
    let log = Subject::fresh(&storage)?;
    for id in 1..=3 {
        log.sibling(id).provision()?.fill()?;
    }
    log.trims_to(Trim::soft(Offset::new(3)), 3)?;
    log.save("reader", Some("1")).wait()?;
    if can_fence {
        storage.fence(log.sibling(2).key).wait()?;
        storage.delete(log.sibling(3).key).wait()?;
    }
    let (key, state) = (log.key, storage.state(log.key).wait()?);
    drop(storage);

    let log = Subject { storage: &open()?, key };
    same("the state", log.storage.state(key).wait()?, state)?;
    log.has_cursors(&[("reader", "1")])?;
    log.append(1, "g").wait()?;
    log.reads(from(0), &[3, 5, 6])?;
    if can_fence {
        log.sibling(2).is_fenced()?;
        log.sibling(2).holds(&[0, 3, 5])?;
        is_deleted(&log.sibling(3))?;
    }
    Ok(())
}
