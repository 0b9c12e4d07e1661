//! The `bookkeeping` projection: counters, idempotency keys, consumers and their troubles.

use crate::{
    Consumer, ConsumerId, Diagnostic, Entry, Event, FenceToken, Follower, Generation,
    IdempotencyKey, Key, KeyRange, LogId, LogIndex, Quarantine, Receipt, Result, Rows, TenantName,
    UnixMs,
    codec::stored_struct,
    limits::IDEMPOTENCY_WINDOW,
    rows::{Slot, decode_row},
};

/// A receipt, and when it was logged.
pub(crate) struct Remembered {
    pub(crate) index: LogIndex,
    pub(crate) at: UnixMs,
    pub(crate) receipt: Receipt,
}
stored_struct!(Remembered { index, at, receipt });

impl Remembered {
    pub(crate) fn is_expired(&self, now: UnixMs) -> bool {
        self.at.plus(IDEMPOTENCY_WINDOW) < now
    }
}

/// Receipts wait in a numbered queue, so that forgetting the oldest takes no scan.
#[derive(Default)]
struct Queue {
    oldest: u64,
    next: u64,
}
stored_struct!(Queue { oldest, next });

struct Queued {
    tenant: TenantName,
    key: IdempotencyKey,
    at: UnixMs,
}
stored_struct!(Queued { tenant, key, at });

/// More than one, so that a backlog of expired receipts shrinks.
const FORGOTTEN_PER_RECEIPT: usize = 4;

pub(crate) fn next_log_id() -> Slot<LogId> {
    Key::new(b'l').holding()
}

pub(crate) fn next_fence() -> Slot<FenceToken> {
    Key::new(b'f').holding()
}

pub(crate) fn remembered(tenant: &TenantName, key: &IdempotencyKey) -> Slot<Remembered> {
    Key::new(b'R').text(tenant).text(key).holding()
}

fn queue() -> Slot<Queue> {
    Key::new(b'r').holding()
}

fn queued(number: u64) -> Slot<Queued> {
    Key::new(b'E').number(number).holding()
}

const CONSUMERS: u8 = b'C';

pub(crate) fn consumers(tenant: &TenantName) -> Key {
    Key::new(CONSUMERS).text(tenant)
}

pub(crate) fn consumer(tenant: &TenantName, id: &ConsumerId) -> Slot<Consumer> {
    consumers(tenant).text(id).holding()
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
        Event::StreamCreateStarted { stream }
        | Event::StreamCreated { stream }
        | Event::StreamGrown { stream } => {
            spend_log_ids(&stream.layout.log_ids, rows)?;
        }
        Event::StreamGrowthStarted { added_log_ids, .. } => spend_log_ids(added_log_ids, rows)?,
        Event::ReplyRecorded { key, receipt } => remember(entry, key, receipt, rows)?,
        Event::HistoryForked { next_log_id: log_id, next_fence: fence, .. } => {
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
        Event::ConsumerRemoved { consumer: id } => remove_consumer(tenant, id, rows)?,
        _ => apply_to_consumer(tenant, event, rows)?,
    }
    Ok(())
}

fn apply_to_consumer(tenant: &TenantName, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    let existing = |id| rows.require(&consumer(tenant, id));
    let record = match event {
        Event::LeaseAcquired { consumer: id, subject, lease } => {
            let before = rows.read(&consumer(tenant, id))?;
            let before = before.unwrap_or_else(|| fresh(id, Generation::new(1)));
            raise(next_fence(), lease.fence.next(), rows)?;
            Consumer { subject: Some(subject.clone()), lease: Some(lease.clone()), ..before }
        }
        Event::LeaseRenewed { consumer: id, expires_at } => {
            let mut record = existing(id)?;
            record.lease.iter_mut().for_each(|lease| lease.expires_at = *expires_at);
            record
        }
        Event::LeaseReleased { consumer: id } => Consumer { lease: None, ..existing(id)? },
        Event::Checkpointed { consumer: id, checkpoint } => {
            Consumer { checkpoint: Some(checkpoint.clone()), ..existing(id)? }
        }
        Event::ConsumerResumed { consumer: id } => Consumer { held: false, ..existing(id)? },
        Event::ConsumerRebuilt { consumer: id } => {
            let generation = existing(id)?.generation.next();
            rows.erase(last_diagnostic(tenant, &Follower::Consumer(id.clone())));
            fresh(id, generation)
        }
        _ => return Ok(()),
    };
    rows.write(consumer(tenant, &record.id), &record);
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

fn remember(
    entry: &Entry,
    key: &IdempotencyKey,
    receipt: &Receipt,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let (tenant, at) = (&entry.tenant, entry.committed_at);
    let mut ends = rows.read(&queue())?.unwrap_or_default();
    for number in (ends.oldest..ends.next).take(FORGOTTEN_PER_RECEIPT) {
        let oldest = rows.require(&queued(number))?;
        if oldest.at.plus(IDEMPOTENCY_WINDOW) >= at {
            break;
        }
        // The key may have been used again since, and then has a later place in the queue too.
        let slot = remembered(&oldest.tenant, &oldest.key);
        if rows.read(&slot)?.is_some_and(|current| current.is_expired(at)) {
            rows.erase(slot);
        }
        rows.erase(queued(number));
        ends.oldest = number + 1;
    }
    rows.write(
        remembered(tenant, key),
        &Remembered { index: entry.index, at, receipt: receipt.clone() },
    );
    rows.write(queued(ends.next), &Queued { tenant: tenant.clone(), key: key.clone(), at });
    rows.write(queue(), &Queue { next: ends.next.saturating_add(1), ..ends });
    Ok(())
}
