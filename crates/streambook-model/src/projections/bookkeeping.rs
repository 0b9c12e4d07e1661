//! The `bookkeeping` projection: counters, idempotency keys, consumers, diagnostics,
//! quarantines and bearer tokens.

use super::{receipts, tokens};
use crate::{
    codec::stored_struct,
    entry::Entry,
    error::Result,
    event::{Event, events_of},
    format::Format,
    ids::{ConsumerId, FenceToken, Generation, LogId, LogIndex, TenantName, UnixMs},
    rows::{Key, KeyRange, Rows, TypedKey, decode_row},
    types::{Consumer, Diagnostic, Follower, ForkCause, Quarantine, StreamIdentifier},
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

pub(crate) fn next_log_id() -> TypedKey<LogId> {
    Key::new(b'l').typed()
}

pub(crate) fn next_fence() -> TypedKey<FenceToken> {
    Key::new(b'f').typed()
}

/// The format of the last entry, unless that is format 1.
pub(crate) fn format() -> TypedKey<Format> {
    Key::new(b'F').typed()
}

/// Whether the store refuses inline secrets, once that has been set.
pub(crate) fn refuses_inline_secrets() -> TypedKey<bool> {
    Key::new(b'S').typed()
}

/// The last entry that asked the storage to work on a stream.
pub(crate) fn work_requested_at(tenant: &TenantName, id: &StreamIdentifier) -> TypedKey<LogIndex> {
    Key::new(b'W').text(tenant).stream(id).typed()
}

const CONSUMERS: u8 = b'C';

pub(crate) fn consumers(tenant: &TenantName) -> Key {
    Key::new(CONSUMERS).text(tenant)
}

pub(crate) fn consumer(tenant: &TenantName, id: &ConsumerId) -> TypedKey<Consumer> {
    consumers(tenant).text(id).typed()
}

/// When a consumer's lease was last acquired or renewed.
pub(crate) fn lease_granted_at(tenant: &TenantName, id: &ConsumerId) -> TypedKey<UnixMs> {
    Key::new(b'G').text(tenant).text(id).typed()
}

pub(crate) fn diagnostics(tenant: &TenantName) -> Key {
    Key::new(b'D').text(tenant)
}

pub(crate) fn last_diagnostic(tenant: &TenantName, follower: &Follower) -> TypedKey<Diagnostic> {
    with_follower(Key::new(b'd').text(tenant), follower).typed()
}

pub(crate) fn quarantines(tenant: &TenantName, follower: Option<&Follower>) -> Key {
    let all = Key::new(b'Q').text(tenant);
    match follower {
        Some(follower) => with_follower(all, follower),
        None => all,
    }
}

pub(crate) fn quarantine(
    tenant: &TenantName,
    follower: &Follower,
    index: LogIndex,
) -> TypedKey<Quarantine> {
    quarantines(tenant, Some(follower)).number(index.get()).typed()
}

fn with_follower(key: Key, follower: &Follower) -> Key {
    match follower {
        Follower::Consumer(id) => key.bytes(b"c").text(id),
        Follower::Projection(name) => key.bytes(b"p").text(name),
    }
}

/// A new store logs no event for its format.
pub(super) fn record_first_format(entry: &Entry, rows: &mut Rows<'_>) {
    if entry.index.previous() == LogIndex::ZERO && entry.format > Format::V1 {
        rows.write(format(), &entry.format);
    }
}

pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let tenant = &entry.tenant;
    let at = entry.committed_at;
    match event {
        Event::StreamCreated { stream } | Event::StreamGrown { stream } => {
            mark_log_ids_used(&stream.layout.log_ids, rows)?;
        }
        Event::StreamCreateStarted { stream } => {
            mark_log_ids_used(&stream.layout.log_ids, rows)?;
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::StreamGrowthStarted { stream, added_log_ids } => {
            mark_log_ids_used(added_log_ids, rows)?;
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::StreamDropStarted { stream, .. } => {
            rows.write(work_requested_at(tenant, &stream.identifier), &entry.index);
        }
        Event::PurgeRequested { identifier } => {
            rows.write(work_requested_at(tenant, identifier), &entry.index);
        }
        Event::ReplyRecorded { key, receipt } => match event.clock_reading() {
            Some(reading) => receipts::record_clock_correction(entry, reading, rows)?,
            None => receipts::store_receipt(entry, key, receipt, rows)?,
        },
        Event::ClockRead { now } => receipts::record_clock_correction(entry, *now, rows)?,
        Event::FormatRaised { format: raised } => rows.write(format(), raised),
        Event::InlineSecretsSet { refused } => rows.write(refuses_inline_secrets(), refused),
        Event::TokenCreated { token } | Event::TokenRotated { token } => {
            tokens::set(tenant, &token.name, Some(token), rows)?;
        }
        Event::TokenRevoked { name } => tokens::set(tenant, name, None, rows)?,
        Event::FileTokenRevoked { hashes, .. } => tokens::revoke_hashes(tenant, hashes, rows)?,
        Event::KvLeaseGranted { lease, .. } => {
            raise_counter(next_fence(), lease.fence.next(), rows)?
        }
        Event::HistoryForked { cause, next_log_id: log_id, next_fence: fence } => {
            let fork = Fork { index: entry.index, cause: *cause };
            rows.write(forks().number(entry.index.get()).typed(), &fork);
            raise_counter(next_log_id(), *log_id, rows)?;
            raise_counter(next_fence(), *fence, rows)?;
            hold_every_consumer(rows)?;
        }
        Event::DiagnosticRecorded { follower, severity, index, message } => {
            // One atomic entry may hold several reports of one follower.
            let position = entry.events.element_offset(event).unwrap_or_default();
            let record = Diagnostic {
                follower: follower.clone(),
                severity: *severity,
                index: *index,
                message: message.clone(),
                at,
            };
            let reports = with_follower(diagnostics(tenant).number(entry.index.get()), follower);
            rows.write(reports.number(position as u64).typed(), &record);
            rows.write(last_diagnostic(tenant, follower), &record);
        }
        Event::EntryQuarantined { follower, index, reason } => {
            let record = Quarantine {
                follower: follower.clone(),
                index: *index,
                reason: reason.clone(),
                actor: entry.actor.clone(),
                at,
            };
            rows.write(quarantine(tenant, follower, *index), &record);
        }
        Event::QuarantineLifted { follower, index } => {
            rows.remove(quarantine(tenant, follower, *index))
        }

        Event::LeaseAcquired { consumer: id, subject, lease } => {
            let before = rows.read(&consumer(tenant, id))?;
            let before = before.unwrap_or_else(|| new_consumer(id, Generation::new(1)));
            let record =
                Consumer { subject: Some(subject.clone()), lease: Some(lease.clone()), ..before };
            rows.write(consumer(tenant, id), &record);
            rows.write(lease_granted_at(tenant, id), &lease.acquired_at);
            raise_counter(next_fence(), lease.fence.next(), rows)?;
        }
        Event::LeaseRenewed { consumer: id, expires_at } => {
            change_consumer(tenant, id, rows, |record| {
                if let Some(lease) = &mut record.lease {
                    lease.expires_at = *expires_at;
                }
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
            change_consumer(tenant, id, rows, |it| *it = new_consumer(id, it.generation.next()))?;
            rows.remove(last_diagnostic(tenant, &Follower::Consumer(id.clone())));
        }
        Event::ConsumerRemoved { consumer: id } => remove_consumer(tenant, id, rows)?,

        Event::TenantCreated
        | Event::ProjectionRebuilt { .. }
        | Event::StreamPropertiesReplaced { .. }
        | Event::StreamPolicyChanged { .. }
        | Event::StreamProtectionChanged { .. }
        | Event::StreamDropped { .. }
        | Event::TombstoneWritten { .. }
        | Event::PurgeFinished { .. }
        | Event::KvPut { .. }
        | Event::KvDeleted { .. }
        | Event::KvLeaseEnded { .. }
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
    let row_key = consumer(tenant, id);
    let mut record = rows.require(&row_key)?;
    change(&mut record);
    rows.write(row_key, &record);
    Ok(())
}

fn new_consumer(id: &ConsumerId, generation: Generation) -> Consumer {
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
    for key in keys {
        rows.delete(key);
    }
    rows.remove(last_diagnostic(tenant, &follower));
    rows.remove(lease_granted_at(tenant, id));
    rows.remove(consumer(tenant, id));
    Ok(())
}

fn hold_every_consumer(rows: &mut Rows<'_>) -> Result<()> {
    let range = KeyRange::under(&Key::new(CONSUMERS));
    let read = |key: &[u8], bytes: &[u8]| Ok((Key::from_bytes(key), decode_row(key, bytes)?));
    for (key, record) in rows.reading(|rows| rows.collect(&range, usize::MAX, read))? {
        rows.write(key.typed(), &Consumer { lease: None, held: true, ..record });
    }
    Ok(())
}

fn mark_log_ids_used(log_ids: &[LogId], rows: &mut Rows<'_>) -> Result<()> {
    let Some(highest) = log_ids.iter().max() else { return Ok(()) };
    raise_counter(next_log_id(), highest.next(), rows)
}

fn raise_counter<T: crate::codec::Stored + Ord>(
    counter: TypedKey<T>,
    floor: T,
    rows: &mut Rows<'_>,
) -> Result<()> {
    if rows.read(&counter)?.is_none_or(|current| current < floor) {
        rows.write(counter, &floor);
    }
    Ok(())
}
