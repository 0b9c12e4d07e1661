//! The part of `bookkeeping` that stores the receipts of idempotency keys, and evicts expired ones.

use crate::{
    codec::stored_struct,
    entry::{Entry, EntryInternals},
    error::Result,
    event::Receipt,
    ids::{IdempotencyKey, LogIndex, TenantName, UnixMs},
    limits::IDEMPOTENCY_WINDOW,
    rows::{Key, RowSource, Rows, TypedKey},
};

/// Each new receipt evicts up to this many. It is more than one, so that a backlog of expired
/// receipts shrinks.
const EVICTIONS_PER_RECEIPT: usize = 4;

/// When an entry was logged.
#[derive(Clone, Copy)]
pub(crate) struct LogTime {
    pub(crate) index: LogIndex,
    committed_at: UnixMs,
    clock_reading: Option<UnixMs>,
}
stored_struct!(LogTime { index, committed_at, clock_reading });

impl LogTime {
    pub(crate) fn of(entry: &Entry) -> Self {
        let Entry { index, committed_at, .. } = *entry;
        Self { index, committed_at, clock_reading: entry.clock_reading() }
    }

    /// Returns a lower bound on the entry's age at `now`. `rows` are those of `bookkeeping`.
    pub(crate) fn age_ms(self, rows: &dyn RowSource, now: UnixMs) -> Result<u64> {
        // The clock reading is used only while the commit time is ahead of `now`. Otherwise the
        // commit time may have been right, and the clock behind.
        if !self.committed_at.is_ahead_of(now) {
            return Ok(now.since(self.committed_at));
        }
        if let Some(reading) = self.clock_reading {
            return Ok(now.since(reading));
        }
        // The entry was logged under the wrong clock, so all that is known is that it came before
        // the correction.
        let correction = rows.read(&correction())?.filter(|it| self.index < it.index);
        Ok(correction.map_or(0, |it| now.since(it.clock_reading)))
    }

    pub(crate) fn is_expired(self, rows: &dyn RowSource, now: UnixMs) -> Result<bool> {
        Ok(u128::from(self.age_ms(rows, now)?) > IDEMPOTENCY_WINDOW.as_millis())
    }
}

/// The first entry whose clock reading was behind the commit time, since the commit time last
/// advanced.
struct ClockCorrection {
    index: LogIndex,
    committed_at: UnixMs,
    clock_reading: UnixMs,
}
stored_struct!(ClockCorrection { index, committed_at, clock_reading });

pub(crate) struct StoredReceipt {
    pub(crate) logged_at: LogTime,
    pub(crate) receipt: Receipt,
}
stored_struct!(StoredReceipt { logged_at, receipt });

/// The bounds of a numbered queue of receipts, which lets the oldest be evicted without a scan.
#[derive(Default)]
struct ExpiryQueue {
    oldest: u64,
    next: u64,
    newest_decided_at: UnixMs,
}
stored_struct!(ExpiryQueue { oldest, next, newest_decided_at });

struct QueueItem {
    tenant: TenantName,
    key: IdempotencyKey,
    logged_at: LogTime,
}
stored_struct!(QueueItem { tenant, key, logged_at });

pub(crate) fn stored_receipt(tenant: &TenantName, key: &IdempotencyKey) -> TypedKey<StoredReceipt> {
    Key::new(b'R').text(tenant).text(key).typed()
}

fn queue() -> TypedKey<ExpiryQueue> {
    Key::new(b'r').typed()
}

fn queue_item(number: u64) -> TypedKey<QueueItem> {
    Key::new(b'E').number(number).typed()
}

fn correction() -> TypedKey<ClockCorrection> {
    Key::new(b'k').typed()
}

pub(super) fn record_clock_correction(
    entry: &Entry,
    clock_reading: UnixMs,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let Entry { index, committed_at, .. } = *entry;
    if rows.read(&correction())?.is_none_or(|it| it.committed_at != committed_at) {
        rows.write(correction(), &ClockCorrection { index, committed_at, clock_reading });
    }
    Ok(())
}

pub(super) fn store_receipt(
    entry: &Entry,
    key: &IdempotencyKey,
    receipt: &Receipt,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let mut bounds = rows.read(&queue())?.unwrap_or_default();
    // Eviction uses the earlier time of the last two receipts, or one write under a wrong clock
    // would evict live keys.
    let now = entry.decided_at().min(bounds.newest_decided_at);
    for number in (bounds.oldest..bounds.next).take(EVICTIONS_PER_RECEIPT) {
        let oldest = rows.require(&queue_item(number))?;
        if !rows.reading(|rows| oldest.logged_at.is_expired(rows, now))? {
            break;
        }
        // The key may have been used again since, and then has a later place in the queue too.
        let row_key = stored_receipt(&oldest.tenant, &oldest.key);
        if rows
            .read(&row_key)?
            .is_some_and(|current| current.logged_at.index == oldest.logged_at.index)
        {
            rows.remove(row_key);
        }
        rows.remove(queue_item(number));
        bounds.oldest = number + 1;
    }
    let tenant = &entry.tenant;
    let logged_at = LogTime::of(entry);
    rows.write(stored_receipt(tenant, key), &StoredReceipt { logged_at, receipt: receipt.clone() });
    rows.write(
        queue_item(bounds.next),
        &QueueItem { tenant: tenant.clone(), key: key.clone(), logged_at },
    );
    bounds.next = bounds.next.saturating_add(1);
    bounds.newest_decided_at = entry.decided_at();
    rows.write(queue(), &bounds);
    Ok(())
}
