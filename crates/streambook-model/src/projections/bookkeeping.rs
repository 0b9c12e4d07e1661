//! The `bookkeeping` projection: counters, idempotency keys, consumers and their troubles.

use super::receipts;
use crate::{
    Consumer, ConsumerId, Diagnostic, Entry, Event, FenceToken, Follower, ForkCause, Generation,
    Key, KeyRange, LogId, LogIndex, Quarantine, Result, Rows, StreamIdentifier, TenantName, UnixMs,
    codec::stored_struct,
    event::events_of,
    rows::{Slot, decode_row},
};

/// An entry that recorded a fork of history.
pub(crate) struct Fork {
    pub(crate) index: LogIndex,
    pub(crate) cause: ForkCause,
}
stored_struct!(Fork { index, cause });

pub(crate) fn forks() -> Key {
    Key::new(b'H')
}

pub(crate) fn next_log_id() -> Slot<LogId> {
    Key::new(b'l').holding()
}

pub(crate) fn next_fence() -> Slot<FenceToken> {
    Key::new(b'f').holding()
}

/// The last entry that asked the storage to work on a stream.
pub(crate) fn work_requested_at(tenant: &TenantName, id: &StreamIdentifier) -> Slot<LogIndex> {
    Key::new(b'W').text(tenant).stream(id).holding()
}

const CONSUMERS: u8 = b'C';

pub(crate) fn consumers(tenant: &TenantName) -> Key {
    Key::new(CONSUMERS).text(tenant)
}

pub(crate) fn consumer(tenant: &TenantName, id: &ConsumerId) -> Slot<Consumer> {
    consumers(tenant).text(id).holding()
}

/// When a consumer's lease was last acquired or renewed.
pub(crate) fn lease_granted_at(tenant: &TenantName, id: &ConsumerId) -> Slot<UnixMs> {
    Key::new(b'G').text(tenant).text(id).holding()
}

pub(crate) fn diagnostics(tenant: &TenantName) -> Key {
    Key::new(b'D').text(tenant)
}

pub(crate) fn last_diagnostic(tenant: &TenantName, follower: &Follower) -> Slot<Diagnostic> {
    with_follower(Key::new(b'd').text(tenant), follower).holding()
}

pub(crate) fn quarantines(tenant: &TenantName, follower: Option<&Follower>) -> Key {
    follower.into_iter().fold(Key::new(b'Q').text(tenant), with_follower)
}

pub(crate) fn quarantine(
    tenant: &TenantName,
    follower: &Follower,
    index: LogIndex,
) -> Slot<Quarantine> {
    quarantines(tenant, Some(follower)).number(index.get()).holding()
}

fn with_follower(key: Key, follower: &Follower) -> Key {
    match follower {
        Follower::Consumer(id) => key.bytes(b"c").text(id),
        Follower::Projection(name) => key.bytes(b"p").text(name),
    }
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let (tenant, at) = (&entry.tenant, entry.committed_at);
    match event {
        Event::StreamCreated { stream } | Event::StreamGrown { stream } => {
            spend_log_ids(&stream.layout.log_ids, rows)?;
        }
        Event::StreamCreateStarted { stream } => {
            spend_log_ids(&stream.layout.log_ids, rows)?;
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::StreamGrowthStarted { stream, added_log_ids } => {
            spend_log_ids(added_log_ids, rows)?;
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::StreamDropStarted { stream, .. } => {
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::PurgeRequested { identifier } => {
            rows.write(work_requested_at(tenant, identifier), &entry.index);
        }
        Event::ReplyRecorded { key, receipt } => match event.clock_reading() {
            Some(reading) => receipts::note_clock(entry, reading, rows)?,
            None => receipts::remember(entry, key, receipt, rows)?,
        },
        Event::HistoryForked { cause, next_log_id: log_id, next_fence: fence } => {
            let fork = Fork { index: entry.index, cause: *cause };
            rows.write(forks().number(entry.index.get()).holding(), &fork);
            raise(next_log_id(), *log_id, rows)?;
            raise(next_fence(), *fence, rows)?;
            hold_every_consumer(rows)?;
        }
        Event::DiagnosticRecorded { follower, severity, index, message } => {
            let (severity, index, message) = (*severity, *index, message.clone());
            // One atomic entry may hold several reports of one follower.
            let position = entry.events.element_offset(event).unwrap_or_default();
            let record = Diagnostic { follower: follower.clone(), severity, index, message, at };
            let reports = with_follower(diagnostics(tenant).number(entry.index.get()), follower);
            rows.write(reports.number(position as u64).holding(), &record);
            rows.write(last_diagnostic(tenant, follower), &record);
        }
        Event::EntryQuarantined { follower, index, reason } => {
            let (reason, actor) = (reason.clone(), entry.actor.clone());
            let record =
                Quarantine { follower: follower.clone(), index: *index, reason, actor, at };
            rows.write(quarantine(tenant, follower, *index), &record);
        }
        Event::QuarantineLifted { follower, index } => {
            rows.erase(quarantine(tenant, follower, *index))
        }

        Event::LeaseAcquired { consumer: id, subject, lease } => {
            let before = rows.read(&consumer(tenant, id))?;
            let before = before.unwrap_or_else(|| fresh(id, Generation::new(1)));
            let (subject, held) = (Some(subject.clone()), Some(lease.clone()));
            rows.write(consumer(tenant, id), &Consumer { subject, lease: held, ..before });
            rows.write(lease_granted_at(tenant, id), &lease.acquired_at);
            raise(next_fence(), lease.fence.next(), rows)?;
        }
        Event::LeaseRenewed { consumer: id, expires_at } => {
            change_consumer(tenant, id, rows, |record| {
                record.lease.iter_mut().for_each(|lease| lease.expires_at = *expires_at);
            })?;
            rows.write(lease_granted_at(tenant, id), &entry.decided_at());
        }
        Event::LeaseReleased { consumer: id } => {
            change_consumer(tenant, id, rows, |record| record.lease = None)?;
        }
        Event::Checkpointed { consumer: id, checkpoint } => {
            change_consumer(tenant, id, rows, |it| it.checkpoint = Some(checkpoint.clone()))?;
        }
        Event::ConsumerResumed { consumer: id } => {
            change_consumer(tenant, id, rows, |record| record.held = false)?;
        }
        Event::ConsumerRebuilt { consumer: id } => {
            change_consumer(tenant, id, rows, |it| *it = fresh(id, it.generation.next()))?;
            rows.erase(last_diagnostic(tenant, &Follower::Consumer(id.clone())));
        }
        Event::ConsumerRemoved { consumer: id } => remove_consumer(tenant, id, rows)?,

        Event::TenantCreated
        | Event::ProjectionRebuilt { .. }
        | Event::StreamPropertiesReplaced { .. }
        | Event::StreamPolicyChanged { .. }
        | Event::StreamDropped { .. }
        | Event::TombstoneWritten { .. }
        | Event::PurgeFinished { .. }
        | events_of!(policies, namespaces, feeds) => {}
    }
    Ok(())
}

fn change_consumer(
    tenant: &TenantName,
    id: &ConsumerId,
    rows: &mut Rows<'_>,
    change: impl FnOnce(&mut Consumer),
) -> Result<()> {
    let slot = consumer(tenant, id);
    let mut record = rows.require(&slot)?;
    change(&mut record);
    rows.write(slot, &record);
    Ok(())
}

fn fresh(id: &ConsumerId, generation: Generation) -> Consumer {
    Consumer {
        id: id.clone(),
        generation,
        subject: None,
        checkpoint: None,
        lease: None,
        held: false,
    }
}

fn remove_consumer(tenant: &TenantName, id: &ConsumerId, rows: &mut Rows<'_>) -> Result<()> {
    let follower = Follower::Consumer(id.clone());
    let range = KeyRange::under(&quarantines(tenant, Some(&follower)));
    let keys =
        rows.reading(|rows| rows.collect(&range, usize::MAX, |key, _| Ok(Key::from_bytes(key))))?;
    keys.into_iter().for_each(|key| rows.delete(key));
    rows.erase(last_diagnostic(tenant, &follower));
    rows.erase(lease_granted_at(tenant, id));
    rows.erase(consumer(tenant, id));
    Ok(())
}

fn hold_every_consumer(rows: &mut Rows<'_>) -> Result<()> {
    let range = KeyRange::under(&Key::new(CONSUMERS));
    let read = |key: &[u8], bytes: &[u8]| Ok((Key::from_bytes(key), decode_row(key, bytes)?));
    for (key, record) in rows.reading(|rows| rows.collect(&range, usize::MAX, read))? {
        rows.write(key.holding(), &Consumer { lease: None, held: true, ..record });
    }
    Ok(())
}

fn spend_log_ids(log_ids: &[LogId], rows: &mut Rows<'_>) -> Result<()> {
    log_ids.iter().max().map_or(Ok(()), |last| raise(next_log_id(), last.next(), rows))
}

fn raise<T: crate::codec::Stored + Ord>(
    counter: Slot<T>,
    floor: T,
    rows: &mut Rows<'_>,
) -> Result<()> {
    if rows.read(&counter)?.is_none_or(|current| current < floor) {
        rows.write(counter, &floor);
    }
    Ok(())
}
