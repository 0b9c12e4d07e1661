//! The rules for the events of keys and their leases, which the appliers take on trust.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use streambook_model::{Entry, Event, FenceToken, Key, Result, Rows, TenantName};

/// The row of a lease that has not ended.
#[derive(Serialize, Deserialize)]
struct LeaseRow {
    keys: u64,
    acquired_key: Option<String>,
}

struct EntryCheck<'a, 'rows> {
    tenant: &'a TenantName,
    /// These hold each lease, and the lease that each key is under.
    rows: &'a mut Rows<'rows>,
    /// The leases that have lost the key that they were acquired with, and have not ended yet.
    must_end: BTreeSet<FenceToken>,
    faults: Vec<String>,
}

/// Returns what is wrong with the entry's events of keys and leases.
pub(super) fn check(entry: &Entry, rows: &mut Rows<'_>) -> Result<Vec<String>> {
    let mut check =
        EntryCheck { tenant: &entry.tenant, rows, must_end: BTreeSet::new(), faults: Vec::new() };
    for event in &entry.events {
        match event {
            Event::KvPut { record, previous_lease } => {
                let (key, version) = (&record.key, record.version);
                if version != entry.index {
                    check.faults.push(format!("key {key:?} got the version {version}"));
                }
                check.move_key(key, *previous_lease, record.lease)?;
            }
            Event::KvDeleted { key, lease } => check.move_key(key, *lease, None)?,
            Event::KvLeaseGranted { lease, key } => {
                let granted = LeaseRow { keys: 0, acquired_key: key.clone() };
                check.rows.put(check.lease_row(lease.fence), &granted)?;
            }
            Event::KvLeaseEnded { fence, .. } => check.end_lease(*fence)?,
            _ => {}
        }
    }
    let outlasting =
        |fence| format!("the lease {fence} outlasts the key that it was acquired with");
    check.faults.extend(check.must_end.iter().map(outlasting));
    Ok(check.faults)
}

impl EntryCheck<'_, '_> {
    fn move_key(
        &mut self,
        key: &str,
        from: Option<FenceToken>,
        to: Option<FenceToken>,
    ) -> Result<()> {
        let key_row = Key::new(b'K').text(self.tenant).text(key);
        let actual = self.rows.get::<FenceToken>(&key_row)?;
        if actual != from {
            self.faults.push(format!("key {key:?} was under another lease than its event says"));
        }
        if actual == to {
            return Ok(());
        }
        if let Some(fence) = actual {
            self.rows.delete(key_row.clone());
            if let Some(mut lease) = self.require_lease(fence)? {
                if lease.acquired_key.as_deref() == Some(key) {
                    self.must_end.insert(fence);
                }
                lease.keys = lease.keys.saturating_sub(1);
                self.rows.put(self.lease_row(fence), &lease)?;
            }
        }
        if let Some(fence) = to
            && let Some(mut lease) = self.require_lease(fence)?
        {
            lease.keys += 1;
            self.rows.put(self.lease_row(fence), &lease)?;
            self.rows.put(key_row, &fence)?;
        }
        Ok(())
    }

    fn end_lease(&mut self, fence: FenceToken) -> Result<()> {
        if let Some(LeaseRow { keys: keys @ 1.., .. }) = self.require_lease(fence)? {
            self.faults.push(format!("{keys} keys outlast the lease {fence}"));
        }
        self.must_end.remove(&fence);
        self.rows.delete(self.lease_row(fence));
        Ok(())
    }

    /// Returns the lease's row, or notes a fault if it has none.
    fn require_lease(&mut self, fence: FenceToken) -> Result<Option<LeaseRow>> {
        let lease = self.rows.get(&self.lease_row(fence))?;
        if lease.is_none() {
            self.faults.push(format!("the lease {fence} has ended, or was never granted"));
        }
        Ok(lease)
    }

    fn lease_row(&self, fence: FenceToken) -> Key {
        Key::new(b'E').text(self.tenant).number(fence.get())
    }
}
