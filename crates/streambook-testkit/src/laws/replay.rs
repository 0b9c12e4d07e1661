//! Runs one log through an applier in each of the ways that a store may.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use streambook_model::{
    Applier, BoxError, Entry, Key, LogIndex, Rows,
    internal::{Changes, apply_entry},
};

use super::{Law, Violation};

type Table = BTreeMap<Key, Vec<u8>>;
type MakeApplier<'a> = &'a dyn Fn() -> Box<dyn Applier>;

/// One way to deliver a log.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    law: Law,
    /// The number of entries between commits.
    batch: usize,
}

impl Schedule {
    /// Determinism comes first, since without it the others fail for no reason of their own.
    pub(super) fn all(entries: usize) -> [Self; 7] {
        use Law::{Batching, Deterministic, Redelivery, Restart};
        let whole = entries.max(1);
        let half = entries.div_ceil(2).max(1);
        [
            (Deterministic, 1),
            (Batching, 3),
            (Batching, whole),
            (Restart, 1),
            (Restart, half),
            (Redelivery, 1),
            (Redelivery, 3),
        ]
        .map(|(law, batch)| Self { law, batch })
    }
}

/// The rows after one entry, and the applier's error if it refused that entry.
pub(super) struct Snapshot {
    pub(super) rows: Table,
    pub(super) refusal: Option<String>,
}

/// The reference run, with one applier and a commit after each entry.
pub(super) struct Trace(Vec<Snapshot>);

impl Trace {
    pub(super) fn record(make: MakeApplier<'_>, log: &[Entry]) -> Result<Self, Violation> {
        let mut run = Run::new(make, log);
        let mut snapshots = Vec::new();
        for entry in log {
            let refusal = run.offer(entry)?;
            run.commit();
            snapshots.push(Snapshot { rows: run.rows.clone(), refusal });
        }
        Ok(Self(snapshots))
    }

    pub(super) fn snapshots(&self) -> &[Snapshot] {
        &self.0
    }

    pub(super) fn compare(
        &self,
        make: MakeApplier<'_>,
        log: &[Entry],
        schedule: Schedule,
    ) -> Result<(), Violation> {
        let mut run = Run::new(make, log);
        for (batch, snapshots) in log.chunks(schedule.batch).zip(self.0.chunks(schedule.batch)) {
            if schedule.law == Law::Restart {
                run.applier = PanicDetector::new(make);
            }
            if schedule.law == Law::Redelivery {
                for entry in batch {
                    run.offer(entry)?;
                }
                run.discard_uncommitted();
            }
            for (entry, snapshot) in batch.iter().zip(snapshots) {
                let refusal = run.offer(entry)?;
                if refusal.is_some() != snapshot.refusal.is_some() {
                    let cause =
                        format!("it gave the error {:?}, and then {refusal:?}", snapshot.refusal);
                    return Err(Violation::new(schedule.law, entry, cause));
                }
            }
            run.commit();
            if schedule.law == Law::Redelivery {
                for entry in batch {
                    run.offer(entry)?;
                }
                run.commit();
            }
            if let Some((entry, snapshot)) = batch.last().zip(snapshots.last())
                && let Some(cause) = difference(&snapshot.rows, &run.rows)
            {
                return Err(Violation::new(schedule.law, entry, cause));
            }
        }
        Ok(())
    }
}

fn difference(first: &Table, second: &Table) -> Option<String> {
    let key = first.keys().chain(second.keys()).find(|&key| first.get(key) != second.get(key))?;
    let show = |rows: &Table| {
        rows.get(key).map_or("missing".to_owned(), |bytes| format!("\"{}\"", bytes.escape_ascii()))
    };
    Some(format!("the row \"{key}\" was {}, and then {}", show(first), show(second)))
}

/// A projection in memory: committed rows with their cursor, and changes on top.
struct Run {
    applier: PanicDetector,
    rows: Table,
    committed: LogIndex,
    changes: Changes,
    applied: LogIndex,
}

impl Run {
    fn new(make: MakeApplier<'_>, log: &[Entry]) -> Self {
        let start = log.first().map_or(LogIndex::ZERO, |first| first.index.previous());
        Self {
            applier: PanicDetector::new(make),
            rows: Table::new(),
            committed: start,
            changes: Changes::default(),
            applied: start,
        }
    }

    /// Applies an entry, and returns the applier's error if it refuses. A refused entry is skipped.
    fn offer(&mut self, entry: &Entry) -> Result<Option<String>, Violation> {
        let outcome =
            apply_entry(&self.applier, self.applied, entry, &self.rows, &mut self.changes);
        self.changes.set_savepoint();
        self.applied = self.applied.max(entry.index);
        match outcome {
            Err(cause) if self.applier.is_applying.load(Ordering::Relaxed) => {
                Err(Violation::new(Law::NoPanic, entry, cause))
            }
            outcome => Ok(outcome.err().map(|cause| cause.to_string())),
        }
    }

    fn commit(&mut self) {
        std::mem::take(&mut self.changes).commit_to(&mut self.rows);
        self.committed = self.applied;
    }

    fn discard_uncommitted(&mut self) {
        self.changes = Changes::default();
        self.applied = self.committed;
    }
}

/// Wraps an applier to tell a panic from an error, which [`apply_entry`] reports alike. After a
/// panic, `is_applying` is still set.
struct PanicDetector {
    applier: Box<dyn Applier>,
    is_applying: AtomicBool,
}

impl PanicDetector {
    fn new(make: MakeApplier<'_>) -> Self {
        Self { applier: make(), is_applying: AtomicBool::new(false) }
    }
}

impl Applier for PanicDetector {
    fn name(&self) -> &str {
        self.applier.name()
    }

    fn version(&self) -> u32 {
        self.applier.version()
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        self.is_applying.store(true, Ordering::Relaxed);
        let outcome = self.applier.apply(entry, rows);
        self.is_applying.store(false, Ordering::Relaxed);
        outcome
    }
}
