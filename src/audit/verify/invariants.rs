//! What must hold of any log, and across its projections, however faithfully it was applied.

use std::ops::ControlFlow;

use parking_lot::Mutex;
use streambook_model::{
    Applier, BoxError, BuiltIn, Entry, Event, FenceToken, Follower, Key, KeyRange, LogId, LogIndex,
    Page, ProjectionName, Result, RowSource, Rows, StreamIdentifier, TenantName, UnixMs,
    internal::{PageRequest, View},
};

use super::{Finding, FindingCode, LoggedFork, Verification};
use crate::audit::replay::Scratch;

/// Runs along with a replay. Whatever grows with the log is kept in its rows, and so on disk.
#[derive(Default)]
pub(super) struct Invariants(Mutex<State>);

#[derive(Default)]
struct State {
    committed_at: UnixMs,
    next_fence: FenceToken,
    highest_log_id: Option<LogId>,
    report: Verification,
}

impl Invariants {
    pub(super) fn take_findings(&self) -> Verification {
        std::mem::take(&mut self.0.lock().report)
    }

    /// Whether the log ever told a projection to skip an entry. `rows` are this applier's.
    pub(super) fn was_quarantined(
        rows: &dyn RowSource,
        projection: &ProjectionName,
        index: LogIndex,
    ) -> Result<bool> {
        Ok(rows.get(&quarantine_key(projection, index))?.is_some())
    }
}

fn quarantine_key(projection: &ProjectionName, index: LogIndex) -> Key {
    Key::new(b'Q').text(projection).number(index.get())
}

impl Applier for Invariants {
    fn name(&self) -> &str {
        "(invariants)"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        let mut state = self.0.lock();
        if entry.committed_at < std::mem::replace(&mut state.committed_at, entry.committed_at) {
            let message = "an entry was committed earlier than the one before it";
            state.report.add(Finding::new(FindingCode::TimeReversed, message).at(entry.index));
        }
        Ok(entry.events.iter().try_for_each(|event| state.check(entry, event, rows))?)
    }
}

impl State {
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of event may have a rule")]
    fn check(&mut self, entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
        match event {
            Event::StreamCreateStarted { stream }
            | Event::StreamCreated { stream }
            | Event::StreamGrown { stream } => {
                self.claim(entry, &stream.identifier, &stream.layout.log_ids, rows)?;
            }
            Event::StreamGrowthStarted { stream, added_log_ids } => {
                let log_ids = [&stream.layout.log_ids[..], added_log_ids].concat();
                self.claim(entry, &stream.identifier, &log_ids, rows)?;
            }
            Event::LeaseAcquired { lease, .. } => {
                if lease.fence < self.next_fence {
                    let message = format!("fence token {} is not above all before it", lease.fence);
                    self.report
                        .add(Finding::new(FindingCode::FenceReused, message).at(entry.index));
                }
                self.next_fence = self.next_fence.max(lease.fence.next());
            }
            Event::Checkpointed { consumer, checkpoint }
                if checkpoint.cursor.index() >= entry.index =>
            {
                let (consumer, index) = (consumer.as_str(), checkpoint.cursor.index());
                let message = format!("consumer {consumer:?} claims the unwritten index {index}");
                let finding = Finding::new(FindingCode::CheckpointPastHead, message);
                self.report.add(finding.at(entry.index));
            }
            &Event::HistoryForked { cause, .. } => {
                self.report.forks.push(LoggedFork { index: entry.index, cause });
            }
            Event::EntryQuarantined { follower: Follower::Projection(name), index, .. } => {
                rows.put_bytes(quarantine_key(name, *index), Vec::new())?;
            }
            Event::TenantCreated
            | Event::TableCatalogRegistered { .. }
            | Event::TableCatalogUnregistered { .. }
            | Event::DefaultPolicyChanged { .. }
            | Event::NamespaceCreated { .. }
            | Event::NamespacePropertiesChanged { .. }
            | Event::NamespacePolicyChanged { .. }
            | Event::NamespaceDropped { .. }
            | Event::StreamPropertiesReplaced { .. }
            | Event::StreamPolicyChanged { .. }
            | Event::StreamDropStarted { .. }
            | Event::StreamDropped { .. }
            | Event::TombstoneWritten { .. }
            | Event::PurgeRequested { .. }
            | Event::PurgeFinished { .. }
            | Event::Declared { .. }
            | Event::Observed { .. }
            | Event::PresenceChanged { .. }
            | Event::LeaseRenewed { .. }
            | Event::LeaseReleased { .. }
            | Event::Checkpointed { .. }
            | Event::ConsumerRebuilt { .. }
            | Event::ConsumerResumed { .. }
            | Event::ConsumerRemoved { .. }
            | Event::DiagnosticRecorded { .. }
            | Event::EntryQuarantined { .. }
            | Event::QuarantineLifted { .. }
            | Event::ProjectionRebuilt { .. }
            | Event::ReplyRecorded { .. } => {}
            _ => {}
        }
        Ok(())
    }

    /// Notes which partition has each log id. Later events of a stream repeat its ids.
    fn claim(
        &mut self,
        entry: &Entry,
        stream: &StreamIdentifier,
        log_ids: &[LogId],
        rows: &mut Rows<'_>,
    ) -> Result<()> {
        // A hash, since two long names in each of 100,000 rows would not fit the memory budget.
        let owner = *blake3::hash(&Key::new(0).text(&entry.tenant).stream(stream)).as_bytes();
        let mut partitions = 0;
        for run in log_ids.chunk_by(|a, b| a.get().checked_add(1) == Some(b.get())) {
            let (first, last) = (run[0], run[run.len() - 1]);
            let partition = partitions;
            partitions += run.len() as u64;
            let holder =
                [&owner[..16], &first.get().wrapping_sub(partition).to_be_bytes()].concat();
            // Ids are issued in order, so most need no look at those before them.
            if self.highest_log_id < Some(first) {
                note_holder(first, last, &holder, rows)?;
            } else {
                for (&log_id, partition) in run.iter().zip(partition..) {
                    match holder_of(log_id, rows)? {
                        None => note_holder(log_id, log_id, &holder, rows)?,
                        Some(earlier) if earlier == holder => {}
                        Some(_) => {
                            self.report.add(reuse(stream, partition, log_id).at(entry.index))
                        }
                    }
                }
            }
            self.highest_log_id = self.highest_log_id.max(Some(last));
        }
        Ok(())
    }
}

/// One row stands for a run of ids. A holder is a stream, and the id that its partition 0 would have.
fn note_holder(first: LogId, last: LogId, holder: &[u8], rows: &mut Rows<'_>) -> Result<()> {
    rows.put_bytes(Key::new(b'L').number(last.get()), [&first.get().to_be_bytes(), holder].concat())
}

fn holder_of(log_id: LogId, rows: &Rows<'_>) -> Result<Option<Vec<u8>>> {
    let (runs, mut holder) = (KeyRange::under(&Key::new(b'L')), None);
    let ending_here_or_later = match log_id.get().checked_sub(1) {
        Some(before) => runs.after(&Key::new(b'L').number(before)),
        None => runs,
    };
    rows.reading(|rows| {
        rows.scan(&ending_here_or_later, &mut |_, bytes| {
            let run = bytes.split_first_chunk();
            let covering = run.filter(|(first, _)| u64::from_be_bytes(**first) <= log_id.get());
            holder = covering.map(|(_, holder)| holder.to_vec());
            Ok(ControlFlow::Break(()))
        })
    })?;
    Ok(holder)
}

fn reuse(stream: &StreamIdentifier, partition: u64, log_id: LogId) -> Finding {
    let stream = stream.to_string();
    let message = format!(
        "partition {partition} of {stream:?} has log id {log_id}, which another had before"
    );
    Finding::new(FindingCode::LogIdReused, message)
}

/// Looks for a stream that is in both the `catalog` and the `tombstones` projection.
pub(super) fn check_tombstones(scratch: &Scratch, report: &mut Verification) -> Result<()> {
    let mut check = |view: &View<'_>| {
        for_each(
            |page| view.tombstones(None, page),
            |tombstone| {
                if view.stream_record(&tombstone.identifier)?.is_some() {
                    let (id, tenant) = (tombstone.identifier.to_string(), view.tenant().as_str());
                    let message =
                        format!("stream {id:?} of tenant {tenant:?} has a tombstone and a record");
                    let finding = Finding::new(FindingCode::TombstonedStreamLives, message);
                    report.add(finding.at(tombstone.index).within(&BuiltIn::Catalog.into()));
                }
                Ok(())
            },
        )
    };
    scratch.view(&TenantName::default(), |view| {
        check(view)?;
        for_each(|page| view.tenants(page), |tenant| scratch.view(&tenant.name, &mut check))
    })
}

fn for_each<T>(
    read: impl Fn(&PageRequest) -> Result<Page<T>>,
    mut visit: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut request = PageRequest::first(1024);
    loop {
        let page = read(&request)?;
        page.items.into_iter().try_for_each(&mut visit)?;
        let Some(token) = page.next_page_token else { return Ok(()) };
        request = request.with_token(Some(token));
    }
}
