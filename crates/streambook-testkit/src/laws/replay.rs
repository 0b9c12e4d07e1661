//! Running one log through an applier in the different ways that a store may.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use streambook_model::{
    Applier, BoxError, Entry, Key, LogIndex, Rows,
    internal::{Changes, apply_entry},
};

use super::{Breach, Law};

type Table = BTreeMap<Key, Vec<u8>>;
type Make<'a> = &'a dyn Fn() -> Box<dyn Applier>;

/// One way to deliver a log.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    law: Law,
    /// Entries between commits.
    batch: usize,
}

impl Schedule {
    /// Determinism comes first, since without it the others fail for no reason of their own.
    pub(super) fn all(entries: usize) -> impl Iterator<Item = Self> {
        use Law::{Batching, Deterministic, Redelivery, Restart};
        let (whole, half) = (entries.max(1), entries.div_ceil(2).max(1));
        [(Deterministic, 1), (Batching, 3), (Batching, whole)]
            .into_iter()
            .chain([(Restart, 1), (Restart, half), (Redelivery, 1), (Redelivery, 3)])
            .map(|(law, batch)| Self { law, batch })
    }
}

/// How things stood after one entry.
pub(super) struct Step {
    pub(super) rows: Table,
    pub(super) refusal: Option<String>,
}

/// The plainest run: one applier, and a commit after each entry.
pub(super) struct Trace(Vec<Step>);

impl Trace {
    pub(super) fn record(make: Make<'_>, log: &[Entry]) -> Result<Self, Breach> {
        let mut run = Run::new(make, log);
        let step = |entry| {
            let refusal = run.offer(entry)?;
            run.commit();
            Ok(Step { rows: run.rows.clone(), refusal })
        };
        log.iter().map(step).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.0
    }

    pub(super) fn compare(
        &self,
        make: Make<'_>,
        log: &[Entry],
        how: Schedule,
    ) -> Result<(), Breach> {
        let mut run = Run::new(make, log);
        for (batch, steps) in log.chunks(how.batch).zip(self.0.chunks(how.batch)) {
            if how.law == Law::Restart {
                run.applier = Watched::new(make);
            }
            if how.law == Law::Redelivery {
                batch.iter().try_for_each(|entry| run.offer(entry).map(drop))?;
                run.lose_changes();
            }
            for (entry, step) in batch.iter().zip(steps) {
                let refusal = run.offer(entry)?;
                if refusal.is_some() != step.refusal.is_some() {
                    let cause =
                        format!("it gave the error {:?}, and then {refusal:?}", step.refusal);
                    return Err(Breach::new(how.law, entry, cause));
                }
            }
            run.commit();
            if how.law == Law::Redelivery {
                batch.iter().try_for_each(|entry| run.offer(entry).map(drop))?;
                run.commit();
            }
            if let Some((entry, step)) = batch.last().zip(steps.last())
                && let Some(cause) = difference(&step.rows, &run.rows)
            {
                return Err(Breach::new(how.law, entry, cause));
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
    applier: Watched,
    rows: Table,
    committed: LogIndex,
    changes: Changes,
    applied: LogIndex,
}

impl Run {
    fn new(make: Make<'_>, log: &[Entry]) -> Self {
        let start = log.first().map_or(LogIndex::ZERO, |first| first.index.previous());
        let (applier, rows, changes) = (Watched::new(make), Table::new(), Changes::default());
        Self { applier, rows, committed: start, changes, applied: start }
    }

    /// Gives the applier's refusal, if any. A refused entry is skipped.
    fn offer(&mut self, entry: &Entry) -> Result<Option<String>, Breach> {
        let outcome =
            apply_entry(&self.applier, self.applied, entry, &self.rows, &mut self.changes);
        self.changes.keep();
        self.applied = self.applied.max(entry.index);
        match outcome {
            Err(cause) if self.applier.is_inside.load(Ordering::Relaxed) => {
                Err(Breach::new(Law::NoPanic, entry, cause))
            }
            outcome => Ok(outcome.err().map(|cause| cause.to_string())),
        }
    }

    fn commit(&mut self) {
        std::mem::take(&mut self.changes).commit_to(&mut self.rows);
        self.committed = self.applied;
    }

    fn lose_changes(&mut self) {
        (self.changes, self.applied) = (Changes::default(), self.committed);
    }
}

/// Tells a panic from an error, which [`apply_entry`] reports alike.
struct Watched {
    applier: Box<dyn Applier>,
    is_inside: AtomicBool,
}

impl Watched {
    fn new(make: Make<'_>) -> Self {
        Self { applier: make(), is_inside: AtomicBool::new(false) }
    }
}

impl Applier for Watched {
    fn name(&self) -> &str {
        self.applier.name()
    }

    fn version(&self) -> u32 {
        self.applier.version()
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        self.is_inside.store(true, Ordering::Relaxed);
        let outcome = self.applier.apply(entry, rows);
        self.is_inside.store(false, Ordering::Relaxed);
        outcome
    }
}
