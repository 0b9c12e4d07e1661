//! Checks the rules that every log must obey. A replay alone cannot find a violation, because the
//! appliers reproduce whatever the log holds.

use std::ops::ControlFlow;

use parking_lot::Mutex;
use streambook_model::{
    Applier, BoxError, BuiltIn, Entry, Event, FenceToken, Follower, Format, Key, KeyRange, KvLease,
    Lease, LogId, LogIndex, ProjectionName, Result, RowSource, Rows, StreamIdentifier, TenantName,
    UnixMs,
    internal::{EntryInternals, EventInternals},
    secrets::redact,
};

use super::{
    keys,
    report::{Finding, FindingCode, LoggedFork, Verification},
};
use crate::audit::scratch::Scratch;

/// An applier that checks each entry of a replay. State that grows with the log is kept in its
/// rows, which are on disk.
#[derive(Default)]
pub(super) struct Invariants(Mutex<State>);

#[derive(Default)]
struct State {
    committed_at: UnixMs,
    /// The format of the entry before, unless this is the first.
    format: Option<Format>,
    next_fence: FenceToken,
    highest_log_id: Option<LogId>,
    /// Whether the earlier entries were not seen, so that no key can be checked against its lease.
    is_resumed: bool,
    report: Verification,
}

impl Invariants {
    /// Starts at the cursor of `scratch`, and takes what it can from the rows there.
    pub(super) fn after(scratch: &Scratch) -> Result<Self> {
        if scratch.cursor().index == LogIndex::ZERO {
            return Ok(Self::default());
        }
        scratch.view(&TenantName::default(), |view| {
            let mut state = State {
                committed_at: scratch.projector(BuiltIn::Catalog).mark().committed_at,
                format: Some(view.format(Format::V1)?),
                next_fence: view.next_fence()?,
                is_resumed: true,
                ..State::default()
            };
            let forks = view.forks()?.into_iter().map(|(index, cause)| LoggedFork { index, cause });
            state.report.forks.extend(forks);
            Ok(Self(state.into()))
        })
    }

    pub(super) fn take_findings(&self) -> Verification {
        std::mem::take(&mut self.0.lock().report)
    }

    /// Returns whether the log ever quarantined an entry for a projection. `rows` are this
    /// applier's.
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
        if entry.committed_at < state.committed_at {
            let message = "an entry was committed earlier than the one before it";
            state.report.add(Finding::new(FindingCode::TimeReversed, message).at(entry.index));
        }
        state.committed_at = entry.committed_at;
        state.check_format(entry);
        for event in &entry.events {
            state.check(entry, event, rows)?;
        }
        if state.is_resumed {
            return Ok(());
        }
        for message in keys::check(entry, rows)? {
            state.report.add(Finding::new(FindingCode::KeyInconsistent, message).at(entry.index));
        }
        Ok(())
    }
}

impl State {
    fn check_format(&mut self, entry: &Entry) {
        let format = entry.format();
        let before = self.format.replace(format).unwrap_or(format);
        let is_raised = format > before && entry.events.contains(&Event::FormatRaised { format });
        let message = if format != before && !is_raised {
            format!("an entry of format {format} follows one of format {before}")
        } else if let Some(event) = entry.events.iter().find(|it| it.format() > format) {
            format!("format {format} has no place for this {}", event.kind())
        } else {
            return;
        };
        self.report.add(Finding::new(FindingCode::FormatMismatch, message).at(entry.index));
    }

    #[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of event may have a rule")]
    fn check(&mut self, entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
        match event {
            Event::StreamCreateStarted { stream }
            | Event::StreamCreated { stream }
            | Event::StreamGrown { stream } => {
                self.check_log_ids(entry, &stream.identifier, &stream.layout.log_ids, rows)?;
            }
            Event::StreamGrowthStarted { stream, added_log_ids } => {
                let log_ids = [&stream.layout.log_ids[..], added_log_ids].concat();
                self.check_log_ids(entry, &stream.identifier, &log_ids, rows)?;
            }
            Event::StreamPropertiesReplaced { stream, previous_logical_name: Some(name) }
                if stream.exclusive_logical_name =>
            {
                let id = stream.identifier.to_string();
                let name = redact("", name);
                let message = format!("stream {id:?} lost its exclusive logical name {name:?}");
                let finding = Finding::new(FindingCode::ExclusiveNameViolated, message);
                self.report.add(finding.at(entry.index));
            }
            &Event::LeaseAcquired { lease: Lease { fence, .. }, .. }
            | &Event::KvLeaseGranted { lease: KvLease { fence, .. }, .. } => {
                if fence < self.next_fence {
                    let message = format!("fence token {fence} is not above all before it");
                    self.report
                        .add(Finding::new(FindingCode::FenceReused, message).at(entry.index));
                }
                self.next_fence = self.next_fence.max(fence.next());
            }
            Event::Checkpointed { consumer, checkpoint }
                if checkpoint.cursor.index() >= entry.index =>
            {
                let consumer = consumer.as_str();
                let index = checkpoint.cursor.index();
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
            | Event::StreamProtectionChanged { .. }
            | Event::StreamDropStarted { .. }
            | Event::StreamDropped { .. }
            | Event::TombstoneWritten { .. }
            | Event::PurgeRequested { .. }
            | Event::PurgeFinished { .. }
            | Event::Declared { .. }
            | Event::Observed { .. }
            | Event::PresenceChanged { .. }
            | Event::DeclarationConfirmed { .. }
            | Event::FeedAhead { .. }
            | Event::PresenceExplained { .. }
            | Event::CalendarSet { .. }
            | Event::CalendarRemoved { .. }
            | Event::SilenceAdded { .. }
            | Event::SilenceEnded { .. }
            | Event::ObserverLost { .. }
            | Event::ObserverReturned { .. }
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
            | Event::FormatRaised { .. }
            | Event::ClockRead { .. }
            | Event::InlineSecretsSet { .. }
            | Event::TokenCreated { .. }
            | Event::TokenRotated { .. }
            | Event::TokenRevoked { .. }
            | Event::FileTokenRevoked { .. }
            | Event::KvPut { .. }
            | Event::KvDeleted { .. }
            | Event::KvLeaseEnded { .. }
            | Event::ReplyRecorded { .. } => {}
            _ => {}
        }
        Ok(())
    }

    /// Records which partition owns each log id, and reports an id that had another owner. Later
    /// events of a stream repeat its ids, which is no reuse.
    fn check_log_ids(
        &mut self,
        entry: &Entry,
        stream: &StreamIdentifier,
        log_ids: &[LogId],
        rows: &mut Rows<'_>,
    ) -> Result<()> {
        // The names are hashed, because two long names in each of 100,000 rows would not fit the
        // memory budget.
        let name_hash = *blake3::hash(&Key::new(0).text(&entry.tenant).stream(stream)).as_bytes();
        let mut next_partition = 0;
        for run in log_ids.chunk_by(|a, b| a.get().checked_add(1) == Some(b.get())) {
            let first = run[0];
            let last = run[run.len() - 1];
            let first_partition = next_partition;
            next_partition += run.len() as u64;
            let owner =
                [&name_hash[..16], &first.get().wrapping_sub(first_partition).to_be_bytes()]
                    .concat();
            // Ids are issued in order, so most runs are above all earlier ids and need no lookup.
            if self.highest_log_id < Some(first) {
                put_owner(first, last, &owner, rows)?;
            } else {
                for (&log_id, partition) in run.iter().zip(first_partition..) {
                    match owner_of(log_id, rows)? {
                        None => put_owner(log_id, log_id, &owner, rows)?,
                        Some(earlier) if earlier == owner => {}
                        Some(_) => self
                            .report
                            .add(log_id_reused(stream, partition, log_id).at(entry.index)),
                    }
                }
            }
            self.highest_log_id = self.highest_log_id.max(Some(last));
        }
        Ok(())
    }
}

/// Writes one row for a run of consecutive ids. `owner` is the hash of the stream's name, followed
/// by the id that its partition 0 would have if the run began there.
fn put_owner(first: LogId, last: LogId, owner: &[u8], rows: &mut Rows<'_>) -> Result<()> {
    rows.put_bytes(Key::new(b'L').number(last.get()), [&first.get().to_be_bytes(), owner].concat())
}

fn owner_of(log_id: LogId, rows: &Rows<'_>) -> Result<Option<Vec<u8>>> {
    let runs = KeyRange::under(&Key::new(b'L'));
    let ending_here_or_later = match log_id.get().checked_sub(1) {
        Some(before) => runs.after(&Key::new(b'L').number(before)),
        None => runs,
    };
    let mut owner = None;
    rows.reading(|rows| {
        rows.scan(&ending_here_or_later, &mut |_, bytes| {
            if let Some((first, run_owner)) = bytes.split_first_chunk()
                && u64::from_be_bytes(*first) <= log_id.get()
            {
                owner = Some(run_owner.to_vec());
            }
            Ok(ControlFlow::Break(()))
        })
    })?;
    Ok(owner)
}

fn log_id_reused(stream: &StreamIdentifier, partition: u64, log_id: LogId) -> Finding {
    let stream = stream.to_string();
    let message = format!(
        "partition {partition} of {stream:?} has log id {log_id}, which another had before"
    );
    Finding::new(FindingCode::LogIdReused, message)
}
