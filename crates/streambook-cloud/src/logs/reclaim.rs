//! Keeps the write-ahead log short, and gives back the space of what was purged or hard-trimmed.
//!
//! A state says which rows of its log are garbage, and a compaction that has both drops the rows. Old
//! tables are seldom compacted, so a group that makes garbage also writes a dated note. Once a note is
//! too old, everything is compacted, and that drops the note too.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use slatedb::{
    CompactionFilter, CompactionFilterDecision, CompactionFilterError, CompactionFilterSupplier,
    CompactionJobContext, RowEntry, ValueDeletable, WriteBatch,
    admin::Admin,
    compactor::{CompactionSpec, SourceId},
    config::{FlushOptions, FlushType},
};
use slatedb_common::clock::SystemClock;
use streambook_data::{LogKey, LogState, rows::keys};
use tokio::time::{Instant, sleep};

use super::database::Database;

const NOTE: &[u8] = b"\0garbage";
/// The next writer reads one object for each group since the last table, before it serves.
const GROUPS_BETWEEN_TABLES: u32 = 128;
const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// A compaction that was refused, because another was running, is asked for again this much later.
const NOTE_INTERVAL_MAX: Duration = Duration::from_mins(10);

pub(super) fn note_garbage(database: &Database, batch: &mut WriteBatch) {
    batch.put(note_of_age(database, Duration::ZERO), []);
}

fn note_of_age(database: &Database, age: Duration) -> Vec<u8> {
    let now = u64::try_from(database.own_claim.clock.now().timestamp_millis()).unwrap_or_default();
    let time = now.saturating_sub(u64::try_from(age.as_millis()).unwrap_or(u64::MAX));
    [NOTE, &time.to_be_bytes()].concat()
}

/// Runs for as long as it is polled.
pub(super) async fn run(database: &Database, reclaim_after: Duration) {
    let mut notes_due = Instant::now();
    loop {
        sleep(ROUND_INTERVAL).await;
        let mut outcome = Ok(());
        if database.groups_since_table.load(Relaxed) >= GROUPS_BETWEEN_TABLES {
            outcome = write_table(database).await;
        }
        if Instant::now() >= notes_due {
            outcome = outcome.and(compact_if_due(database, reclaim_after).await);
            notes_due = Instant::now() + reclaim_after.min(NOTE_INTERVAL_MAX);
        }
        if let Err(cause) = outcome
            && !database.has_ended()
        {
            let error = database.location.describe(&cause);
            tracing::warn!(
                error,
                "the upkeep of the partition logs failed, and will be tried again"
            );
        }
    }
}

async fn write_table(database: &Database) -> Result<(), slatedb::Error> {
    database.groups_since_table.store(0, Relaxed);
    database.db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await
}

async fn compact_if_due(database: &Database, after: Duration) -> Result<(), slatedb::Error> {
    let mut overdue = database.db.scan(NOTE.to_vec()..note_of_age(database, after)).await?;
    if overdue.next().await?.is_none() {
        return Ok(());
    }
    write_table(database).await?;
    let manifest = database.db.manifest();
    let tables = manifest.l0().iter().map(|table| SourceId::SstView(table.id));
    let runs = manifest.compacted().iter().map(|run| run.id);
    let oldest_run = runs.clone().min().unwrap_or_default();
    let everything = tables.chain(runs.map(SourceId::SortedRun)).collect();
    let location = &database.location;
    let admin = Admin::builder(location.path("db"), Arc::clone(&location.objects));
    let admin = admin.with_system_clock(database.own_claim.clock.clone()).build();
    admin.submit_compaction(CompactionSpec::new(everything, oldest_run)).await.map(drop)
}

/// Drops garbage from a compaction, which gives it the rows in order, and so each state before the rest
/// of its log. An old state only names less garbage.
#[derive(Default)]
pub(super) struct GarbageFilter {
    /// Whether the compaction has all rows that are older than its newest.
    reaches_bottom: bool,
    state: Option<(LogKey, LogState)>,
}

impl GarbageFilter {
    fn is_garbage(&mut self, row: &RowEntry) -> bool {
        let Some(log) = keys::log_of(&row.key) else {
            return self.reaches_bottom && row.key.starts_with(NOTE);
        };
        let known = self.state.as_ref().filter(|(of, _)| *of == log).map(|(_, state)| state);
        if row.key != keys::state(log) {
            let is_trimmed = |state: &LogState| {
                keys::last_record(log, &row.key).is_some_and(|last| last < state.stored_from())
            };
            return known.is_some_and(|state| state.is_deleted() || is_trimmed(state));
        }
        if let (None, ValueDeletable::Value(bytes)) = (known, &row.value) {
            self.state = LogState::decode(log, bytes).ok().map(|state| (log, state));
        }
        false
    }
}

#[async_trait]
impl CompactionFilterSupplier for GarbageFilter {
    async fn create_compaction_filter(
        &self,
        context: &CompactionJobContext,
    ) -> Result<Box<dyn CompactionFilter>, CompactionFilterError> {
        Ok(Box::new(Self { reaches_bottom: context.is_dest_last_run, state: None }))
    }
}

#[async_trait]
impl CompactionFilter for GarbageFilter {
    async fn filter(
        &mut self,
        row: &RowEntry,
    ) -> Result<CompactionFilterDecision, CompactionFilterError> {
        let is_garbage = self.is_garbage(row);
        Ok(if is_garbage { CompactionFilterDecision::Drop } else { CompactionFilterDecision::Keep })
    }

    async fn on_compaction_end(&mut self) -> Result<(), CompactionFilterError> {
        Ok(())
    }
}
