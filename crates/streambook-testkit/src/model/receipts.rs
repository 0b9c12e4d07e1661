//! Idempotency keys, and when each is forgotten.

use std::collections::BTreeMap;

use serde_json::Value;
use streambook_model::{IdempotencyKey, LogIndex, Step, TenantName, UnixMs};

use super::{DAY_MS, is_ahead};

#[derive(Clone, Debug)]
pub(super) struct Receipt {
    pub(super) key: (TenantName, IdempotencyKey),
    pub(super) steps: Vec<Step>,
    pub(super) index: LogIndex,
    pub(super) committed_at: UnixMs,
    /// The clock, if the commit time was ahead of it.
    pub(super) clock: Option<UnixMs>,
    pub(super) replies: Vec<Value>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Receipts {
    /// The receipts, oldest first. Evicting the expired ones matters only if the clock then goes
    /// back.
    receipts: Vec<Receipt>,
    /// For each commit time, the first entry that found the clock behind it, and the clock then.
    corrections: BTreeMap<UnixMs, (LogIndex, UnixMs)>,
}

impl Receipts {
    pub(super) fn get(&self, key: &(TenantName, IdempotencyKey), now: UnixMs) -> Option<&Receipt> {
        self.receipts.iter().rfind(|it| it.key == *key).filter(|it| !self.is_expired(it, now))
    }

    pub(super) fn note_entry(
        &mut self,
        index: LogIndex,
        committed_at: UnixMs,
        clock: Option<UnixMs>,
    ) {
        if let Some(clock) = clock {
            self.corrections.entry(committed_at).or_insert((index, clock));
        }
    }

    pub(super) fn push(&mut self, new: Receipt) {
        if let Some(previous) = self.receipts.last() {
            let decided_at = |it: &Receipt| it.clock.unwrap_or(it.committed_at);
            let now = decided_at(previous).min(decided_at(&new));
            let expired = self.receipts.iter().take(4).take_while(|it| self.is_expired(it, now));
            self.receipts.drain(..expired.count());
        }
        self.receipts.push(new);
    }

    fn is_expired(&self, first: &Receipt, now: UnixMs) -> bool {
        let corrected_at =
            self.corrections.values().last().filter(|it| first.index < it.0).map(|it| it.1);
        let start = if is_ahead(first.committed_at, now) {
            first.clock.or(corrected_at)
        } else {
            Some(first.committed_at)
        };
        start.is_some_and(|start| now.get().saturating_sub(start.get()) > DAY_MS)
    }
}
