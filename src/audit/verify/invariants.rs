//! What must hold of any log, and across its projections, however faithfully it was applied.

use parking_lot::Mutex;
use streambook_model::{
    Applier, BoxError, BuiltIn, Entry, Event, FenceToken, Follower, Key, LogId, LogIndex, Page,
    PageRequest, ProjectionName, Result, RowSource, Rows, StreamIdentifier, TenantName, UnixMs,
    View,
};

use super::{Finding, FindingCode, Verification};
use crate::audit::replay::Scratch;

/// Runs along with a replay. Whatever grows with the log is kept in its rows, and so on disk.
#[derive(Default)]
pub(super) struct Invariants(Mutex<State>);

#[derive(Default)]
struct State {
    committed_at: UnixMs,
    next_fence: FenceToken,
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
    fn check(&mut self, entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
        match event {
            Event::StreamCreateStarted { stream }
            | Event::StreamCreated { stream }
            | Event::StreamGrown { stream } => {
                self.claim(entry, &stream.identifier, stream.layout.log_ids.iter(), rows)?;
            }
            Event::StreamGrowthStarted { stream, added_log_ids } => {
                let log_ids = stream.layout.log_ids.iter().chain(added_log_ids);
                self.claim(entry, &stream.identifier, log_ids, rows)?;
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
            Event::EntryQuarantined { follower: Follower::Projection(name), index, .. } => {
                rows.put_bytes(quarantine_key(name, *index), Vec::new())?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Notes which partition has each log id. Later events of a stream repeat its ids.
    fn claim<'a>(
        &mut self,
        entry: &Entry,
        stream: &StreamIdentifier,
        log_ids: impl Iterator<Item = &'a LogId>,
        rows: &mut Rows<'_>,
    ) -> Result<()> {
        // A hash, since two long names in each of 100,000 rows would not fit the memory budget.
        let name = blake3::hash(&Key::new(0).text(&entry.tenant).stream(stream));
        for (log_id, partition) in log_ids.zip(0_u32..) {
            let key = Key::new(b'L').number(log_id.get());
            let owner = [&name.as_bytes()[..16], &partition.to_be_bytes()].concat();
            match rows.reading(|rows| rows.get(&key))? {
                None => rows.put_bytes(key, owner)?,
                Some(first) if first == owner => {}
                Some(_) => {
                    let message = format!(
                        "partition {partition} of {:?} has log id {log_id}, which another had before",
                        stream.to_string()
                    );
                    self.report
                        .add(Finding::new(FindingCode::LogIdReused, message).at(entry.index));
                }
            }
        }
        Ok(())
    }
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
