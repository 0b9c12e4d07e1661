//! What must hold after any crash.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use streambook::{
    Envelope, Error, Event, Family, LifecycleState, LogId, Object, OpenMode, Position, RepairCause,
    Start, Store,
    audit::{Audit, Verdict},
    data::{Entry, LogKey, LogStorage, Offset, ReadRequest, RocksLogStorage},
};

use super::{Bug, Plan};
use crate::{
    Outcome,
    workload::{Action, EntryCounter, ExpectedState, Kind, Node, Op, Script, Status, Stream},
};

/// What the children of a round have acknowledged or shown, and what must therefore survive.
pub struct Guarantees {
    pub store_exists: bool,
    pub copy_exists: bool,
    /// Each writer's acknowledged operations, with the index if the reply named one.
    pub acknowledged: Vec<Vec<Option<u64>>>,
    /// The last cursor that a watch delivered.
    pub last_seen: Option<String>,
    /// The furthest position that reads reflected.
    pub last_read: Option<Position>,
}

impl Guarantees {
    pub fn new(writers: usize) -> Self {
        let acknowledged = vec![Vec::new(); writers];
        Self {
            store_exists: false,
            copy_exists: false,
            acknowledged,
            last_seen: None,
            last_read: None,
        }
    }

    pub fn record_read(&mut self, head: Position) {
        if self.last_read.is_none_or(|last| last.index <= head.index) {
            self.last_read = Some(head);
        }
    }
}

/// What a crash was found to have interrupted.
#[derive(Debug, Default)]
pub struct Findings {
    /// Operations that took effect without being acknowledged.
    pub landed: usize,
    /// Whether lifecycle work was promised and not confirmed.
    pub had_unfinished_work: bool,
    /// Whether a copy had been made that passes for a store.
    pub has_copy: bool,
}

/// One writer's part of the store.
struct WriterState {
    writer: usize,
    expected: ExpectedState,
    last_acknowledged: Option<Op>,
    in_flight: Op,
    has_landed: bool,
}

/// Checks the store on `disk`. A copy beside it must be no store at all, or pass the same checks.
pub fn check(disk: &Path, plan: &Plan, guarantees: &Guarantees) -> Outcome<Findings> {
    let findings = check_store(disk, plan, guarantees)?;
    let store = disk.join(Node::STORE_DIR);
    let copy = disk.join(Node::COPY_DIR);
    if let Err(Error::NoSuchStore(_)) = Audit::of_directory(&copy).head() {
        ensure!(!guarantees.copy_exists, "lost a copy that was complete");
        return Ok(findings);
    }
    fs::remove_dir_all(&store)?;
    fs::rename(copy, store)?;
    check_store(disk, plan, guarantees).map_err(|cause| format!("in the copy, {cause}"))?;
    Ok(Findings { has_copy: true, ..findings })
}

/// Recovers the store, compares it with the guarantees, and retries what was in flight.
fn check_store(disk: &Path, plan: &Plan, guarantees: &Guarantees) -> Outcome<Findings> {
    let dir = disk.join(Node::STORE_DIR);
    if plan.verifies_before_recovery && guarantees.store_exists {
        verify(
            &Audit::of_directory(&dir).with_options(Node::options()),
            guarantees,
            "before recovery",
        )?;
    }
    let mode = if guarantees.store_exists { OpenMode::Open } else { OpenMode::OpenOrCreate };
    let node = Node::open(disk, plan.storage, Node::options().with_mode(mode))
        .map_err(|cause| format!("the store does not reopen: {cause}"))?;
    let node = Node { sends_keys: plan.bug != Some(Bug::NoKeys), ..node };
    let store = &node.store;
    let ahead_of_the_log = store.repairs().iter().find(|it| it.cause == RepairCause::OtherHistory);
    ensure!(
        ahead_of_the_log.is_none(),
        "lost an entry that was already applied: {ahead_of_the_log:?}"
    );
    if let Some(cursor) = &guarantees.last_seen {
        (store.catalog().watch(Family::All, Start::After(cursor.parse()?)))
            .map_err(|cause| format!("lost an entry that a watch had delivered: {cause}"))?;
    }

    let had_unfinished_work = finish_work(store)?;
    let mut states = Vec::new();
    for (writer, acknowledged) in guarantees.acknowledged.iter().enumerate() {
        let state = WriterState::from_log(&node, Script::new(plan.seed, writer), acknowledged)?;
        state.compare(&node)?;
        states.push(state);
    }
    let landed = states.iter().filter(|state| state.has_landed).count();
    for state in &mut states {
        state.retry(&node)?;
        state.compare(&node)?;
    }
    let retired = states.iter().map(|state| state.retired(store)).collect::<Outcome<Vec<_>>>()?;
    store.run_until_idle()?;
    let total = EntryCounter::total(store)?;
    let head = store.head()?.index.get();
    ensure!(total == head, "the custom projection applied {total} entries of {head}");
    verify(&store.audit(), guarantees, "after recovery")?;
    let projections = store.status()?.projections.len();
    store.close()?;

    check_retired(&node, &dir, &retired.concat())?;
    let families = rocksdb::DB::list_cf(&rocksdb::Options::default(), dir.join("derived"))?;
    ensure!(families.len() == projections + 1, "a generation is orphaned among {families:?}");
    Ok(Findings { landed, had_unfinished_work, has_copy: false })
}

fn verify(audit: &Audit, guarantees: &Guarantees, when: &str) -> Outcome {
    let report = audit.verify(guarantees.last_read.as_slice());
    ensure!(report.verdict == Verdict::Ok, "verify fails {when}: {:?}", report.findings);
    Ok(())
}

/// Has the store finish its lifecycle work, and returns whether there was any.
fn finish_work(store: &Store) -> Outcome<bool> {
    let recovered = store.head()?.index;
    store.run_until_idle()?;
    let mut watch = store.catalog().watch(Family::All, Start::Beginning)?;
    let mut had_work = false;
    let mut purges = BTreeSet::new();
    while let Some(delivery) = watch.next_within(Duration::ZERO)? {
        for Envelope { index, event, .. } in delivery.envelopes() {
            had_work |= *index > recovered && !matches!(event.object(), Object::Feed(_));
            match event {
                Event::PurgeRequested { identifier } => drop(purges.insert(identifier.clone())),
                Event::PurgeFinished { identifier } => drop(purges.remove(identifier)),
                _ => {}
            }
        }
    }
    ensure!(purges.is_empty(), "purges stay unfinished: {purges:?}");
    Ok(had_work)
}

impl WriterState {
    /// Finds each acknowledged operation in the log, and whether the one after them is there too.
    fn from_log(node: &Node, mut script: Script, acknowledged: &[Option<u64>]) -> Outcome<Self> {
        let mut expected = ExpectedState::default();
        let mut last_acknowledged = None;
        for (index, op) in acknowledged.iter().zip(&mut script) {
            if op.kind != Kind::Append {
                let label = op.label();
                let entry = entry_of(&node.store, &op)?;
                let entry = entry.ok_or_else(|| format!("lost the acknowledged {label}"))?;
                // Staged work is acknowledged with the later entry that confirms it.
                let is_plain = matches!(op.kind, Kind::Update | Kind::Declare);
                ensure!(
                    index.is_none_or(|index| entry == index || (entry < index && !is_plain)),
                    "{label} is entry {entry}, but was acknowledged as {index:?}"
                );
            }
            expected.apply(&op.action);
            last_acknowledged = Some(op);
        }
        let in_flight = script.next().ok_or("the script ended")?;
        let writer = in_flight.writer;
        let has_landed = has_landed(node, &in_flight)?;
        if has_landed {
            expected.apply(&in_flight.action);
        }
        Ok(Self { writer, expected, last_acknowledged, in_flight, has_landed })
    }

    /// Sends the last acknowledged operation and the one in flight again. Each must apply once.
    fn retry(&mut self, node: &Node) -> Outcome {
        // A rebuild has no key, and an old append may be to a stream that is gone.
        let repeat = (self.last_acknowledged.iter())
            .filter(|op| !matches!(op.kind, Kind::Append | Kind::Rebuild));
        for op in repeat.chain([&self.in_flight]).filter(|op| op.kind != Kind::Rebuild) {
            let label = op.label();
            node.perform(op).map_err(|cause| format!("the retry of {label} failed: {cause}"))?;
            node.store.run_until_idle()?;
            ensure!(has_landed(node, op)?, "the retry of {label} did nothing");
        }
        if !self.has_landed {
            self.expected.apply(&self.in_flight.action);
        }
        Ok(())
    }

    fn compare(&self, node: &Node) -> Outcome {
        let catalog = node.store.catalog();
        let namespace = ExpectedState::namespace(self.writer);
        let records = catalog.list_stream_entries(&namespace)?.into_vec()?;
        let unfinished = records.iter().find(|it| it.state != LifecycleState::Active);
        ensure!(unfinished.is_none(), "lifecycle work stays unfinished: {unfinished:?}");

        let streams = &self.expected.streams;
        let active = streams.iter().filter(|it| it.status == Status::Active).count();
        let found = (records.len(), catalog.list_tombstones(Some(&namespace))?.into_vec()?.len());
        let expected = (active, streams.len() - active);
        ensure!(
            found == expected,
            "{namespace} has {found:?} streams and tombstones, not {expected:?}"
        );
        for (number, stream) in
            streams.iter().enumerate().filter(|(_, it)| it.status == Status::Active)
        {
            self.compare_stream(node, number, stream)?;
        }
        for feed in 0..ExpectedState::FEEDS {
            let key = ExpectedState::feed_key(self.writer, feed);
            let declared = catalog.get_feed(&key)?.and_then(|it| it.declaration);
            let found = declared.map(|it| it.expected_cadence_ms);
            let expected = self.expected.feeds.get(&feed).copied();
            ensure!(found == expected, "{key} has the cadence {found:?}, not {expected:?}");
        }
        Ok(())
    }

    fn compare_stream(&self, node: &Node, number: usize, expected: &Stream) -> Outcome {
        let id = ExpectedState::stream_id(self.writer, number);
        let found = node.store.catalog().load_stream(&id)?;
        ensure!(
            (&found.properties, found.source_revision, found.layout.log_count())
                == (&expected.properties, expected.revision, expected.partitions.len()),
            "{id} is not as it was written: {found:?}"
        );
        for (partition, written) in (0..).zip(&expected.partitions) {
            let log = node.open_log(self.writer, number, partition)?;
            if let Some(external) = &node.external {
                let key = LogKey::new(node.store.id(), log.id());
                ensure!(external.is_provisioned(key)?, "{id} has a log that is not provisioned");
            }
            compare_entries(log.id(), &log.read(ReadRequest::new(Offset::ZERO)).wait()?, written)?;
        }
        Ok(())
    }

    /// Returns the logs of the streams that were dropped.
    fn retired(&self, store: &Store) -> Outcome<Vec<RetiredLog<'_>>> {
        let mut retired = Vec::new();
        let streams = self.expected.streams.iter().enumerate();
        for (number, stream) in streams.filter(|(_, it)| it.status != Status::Active) {
            let id = ExpectedState::stream_id(self.writer, number);
            let tombstone = store.catalog().get_tombstone(&id)?;
            let tombstone = tombstone.ok_or_else(|| format!("lost the tombstone of {id}"))?;
            let is_purged = stream.status == Status::Purged;
            ensure!(
                (tombstone.purge_requested, tombstone.retired_log_ids.len())
                    == (is_purged, stream.partitions.len()),
                "{id} is {:?}, but has {tombstone:?}",
                stream.status
            );
            let logs = tombstone.retired_log_ids.into_iter().zip(&stream.partitions);
            retired.extend(logs.map(|(log, written)| RetiredLog { log, is_purged, written }));
        }
        Ok(retired)
    }
}

#[derive(Clone)]
struct RetiredLog<'a> {
    log: LogId,
    is_purged: bool,
    written: &'a [(u32, Vec<u8>)],
}

/// The catalog does not open the logs of a dropped stream, so this asks their storage.
fn check_retired(node: &Node, store_dir: &Path, retired: &[RetiredLog<'_>]) -> Outcome {
    if retired.is_empty() {
        return Ok(());
    }
    let storage: &dyn LogStorage = match &node.external {
        Some(external) => &**external,
        None => &RocksLogStorage::open_read_only(store_dir.join("data"))?,
    };
    for &RetiredLog { log, is_purged, written } in retired {
        let key = LogKey::new(node.store.id(), log);
        let state = storage.state(key).wait()?;
        // Under `data/`, the tombstone is the fence.
        ensure!(state.is_fenced() || node.external.is_none(), "the dropped log {log} is unfenced");
        ensure!(state.is_deleted() == is_purged, "log {log} is {state:?}, with purge {is_purged}");
        let entries = storage.read(key, ReadRequest::new(Offset::ZERO)).wait()?;
        compare_entries(log, &entries, if is_purged { &[] } else { written })?;
    }
    Ok(())
}

fn compare_entries(log: LogId, found: &[Entry], written: &[(u32, Vec<u8>)]) -> Outcome {
    let has = found.len();
    let had = written.len();
    ensure!(has >= had, "lost an acknowledged append: log {log} has {has} entries of {had}");
    let found = found.iter().map(|it| (it.header.number_of_records, &it.payload[..]));
    let written = written.iter().map(|(records, payload)| (*records, &payload[..]));
    ensure!(
        found.eq(written),
        "the {has} entries of log {log} are not the {had} that were written"
    );
    Ok(())
}

fn has_landed(node: &Node, op: &Op) -> Outcome<bool> {
    if let Action::Append { stream, partition, offset, .. } = op.action {
        return Ok(node.open_log(op.writer, stream, partition)?.end_offset().wait()?.get() > offset);
    }
    Ok(entry_of(&node.store, op)?.is_some())
}

/// Returns the index of the one entry that an operation made. Only a rebuild makes several.
fn entry_of(store: &Store, op: &Op) -> Outcome<Option<u64>> {
    let label = op.label();
    let entries = EntryCounter::entries(store, &op.label())?;
    ensure!(entries.len() < 2 || op.kind == Kind::Rebuild, "{label} applied twice: {entries:?}");
    Ok(entries.first().copied())
}
