//! The part of `bookkeeping` that remembers idempotency keys, and forgets them by the clock.

use crate::{
    Entry, IdempotencyKey, Key, LogIndex, Result, RowSource, Rows, TenantName, UnixMs,
    codec::stored_struct, entry::EntryInternals, event::Receipt, limits::IDEMPOTENCY_WINDOW,
    rows::Slot,
};

/// More than one, so that a backlog of expired receipts shrinks.
const FORGOTTEN_PER_RECEIPT: usize = 4;

/// When an entry was logged.
#[derive(Clone, Copy)]
pub(crate) struct Logged {
    pub(crate) index: LogIndex,
    committed_at: UnixMs,
    clock_reading: Option<UnixMs>,
}
stored_struct!(Logged { index, committed_at, clock_reading });

impl Logged {
    pub(crate) fn of(entry: &Entry) -> Self {
        let Entry { index, committed_at, .. } = *entry;
        Self { index, committed_at, clock_reading: entry.clock_reading() }
    }

    /// How long before `now` it was logged, at least. `rows` are those of `bookkeeping`.
    pub(crate) fn age_ms(self, rows: &dyn RowSource, now: UnixMs) -> Result<u64> {
        // A reading counts only while the commit time is suspect: it may be the clock that was behind.
        if !self.committed_at.is_ahead_of(now) {
            return Ok(now.since(self.committed_at));
        }
        if let Some(reading) = self.clock_reading {
            return Ok(now.since(reading));
        }
        // Its own clock was wrong, so all that is known is that it came before the correction.
        let correction = rows.read(&correction())?.filter(|it| self.index < it.index);
        Ok(correction.map_or(0, |it| now.since(it.clock_reading)))
    }

    pub(crate) fn is_expired(self, rows: &dyn RowSource, now: UnixMs) -> Result<bool> {
        Ok(u128::from(self.age_ms(rows, now)?) > IDEMPOTENCY_WINDOW.as_millis())
    }
}

/// The first entry that found the clock behind the commit time, since that last moved.
struct Correction {
    index: LogIndex,
    committed_at: UnixMs,
    clock_reading: UnixMs,
}
stored_struct!(Correction { index, committed_at, clock_reading });

pub(crate) struct Remembered {
    pub(crate) logged: Logged,
    pub(crate) receipt: Receipt,
}
stored_struct!(Remembered { logged, receipt });

/// Receipts wait in a numbered queue, so that forgetting the oldest takes no scan.
#[derive(Default)]
struct Queue {
    oldest: u64,
    next: u64,
    newest_decided_at: UnixMs,
}
stored_struct!(Queue { oldest, next, newest_decided_at });

struct Queued {
    tenant: TenantName,
    key: IdempotencyKey,
    logged: Logged,
}
stored_struct!(Queued { tenant, key, logged });

pub(crate) fn remembered(tenant: &TenantName, key: &IdempotencyKey) -> Slot<Remembered> {
    Key::new(b'R').text(tenant).text(key).holding()
}

fn queue() -> Slot<Queue> {
    Key::new(b'r').holding()
}

fn queued(number: u64) -> Slot<Queued> {
    Key::new(b'E').number(number).holding()
}

fn correction() -> Slot<Correction> {
    Key::new(b'k').holding()
}

pub(super) fn note_clock(entry: &Entry, clock_reading: UnixMs, rows: &mut Rows<'_>) -> Result<()> {
    let Entry { index, committed_at, .. } = *entry;
    if rows.read(&correction())?.is_none_or(|it| it.committed_at != committed_at) {
        rows.write(correction(), &Correction { index, committed_at, clock_reading });
    }
    Ok(())
}

pub(super) fn remember(
    entry: &Entry,
    key: &IdempotencyKey,
    receipt: &Receipt,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let mut ends = rows.read(&queue())?.unwrap_or_default();
    // Two receipts must agree on the time, or one write under a wrong clock would forget live keys.
    let now = entry.decided_at().min(ends.newest_decided_at);
    for number in (ends.oldest..ends.next).take(FORGOTTEN_PER_RECEIPT) {
        let oldest = rows.require(&queued(number))?;
        if !rows.reading(|rows| oldest.logged.is_expired(rows, now))? {
            break;
        }
        // The key may have been used again since, and then has a later place in the queue too.
        let slot = remembered(&oldest.tenant, &oldest.key);
        if rows.read(&slot)?.is_some_and(|current| current.logged.index == oldest.logged.index) {
            rows.erase(slot);
        }
        rows.erase(queued(number));
        ends.oldest = number + 1;
    }
    let (tenant, logged) = (&entry.tenant, Logged::of(entry));
    rows.write(remembered(tenant, key), &Remembered { logged, receipt: receipt.clone() });
    rows.write(queued(ends.next), &Queued { tenant: tenant.clone(), key: key.clone(), logged });
    (ends.next, ends.newest_decided_at) = (ends.next.saturating_add(1), entry.decided_at());
    rows.write(queue(), &ends);
    Ok(())
}
