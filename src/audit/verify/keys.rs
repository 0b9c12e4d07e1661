//! The rules for the events of keys and their leases, which the appliers take on trust.

use streambook_model::{Entry, Event, FenceToken, Key, Result, Rows};

/// Returns what is wrong with `event`, if anything. `rows` keep the lease that each key is under, and
/// how many keys each lease has.
pub(super) fn check(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<Option<String>> {
    match event {
        Event::KvPut { record, previous_lease } => {
            let fault = move_key(entry, &record.key, *previous_lease, record.lease, rows)?;
            if record.version != entry.index {
                return Ok(Some(format!(
                    "key {:?} got the version {}",
                    record.key, record.version
                )));
            }
            Ok(fault)
        }
        Event::KvDeleted { key, lease } => move_key(entry, key, *lease, None, rows),
        Event::KvLeaseEnded { fence, .. } => {
            let keys_left = rows.get::<u64>(&key_count(entry, *fence))?.unwrap_or(0);
            rows.delete(key_count(entry, *fence));
            Ok((keys_left > 0).then(|| format!("{keys_left} keys outlive the lease {fence}")))
        }
        _ => Ok(None),
    }
}

fn move_key(
    entry: &Entry,
    key: &str,
    from: Option<FenceToken>,
    to: Option<FenceToken>,
    rows: &mut Rows<'_>,
) -> Result<Option<String>> {
    let lease_of_key = Key::new(b'K').text(&entry.tenant).text(key);
    let actual = rows.get::<FenceToken>(&lease_of_key)?;
    if actual != to {
        for (lease, change) in [(actual, -1), (to, 1)] {
            let Some(row_key) = lease.map(|fence| key_count(entry, fence)) else { continue };
            let count = rows.get::<u64>(&row_key)?.unwrap_or(0);
            rows.put(row_key, &count.saturating_add_signed(change))?;
        }
        match to {
            Some(fence) => rows.put(lease_of_key, &fence)?,
            None => rows.delete(lease_of_key),
        }
    }
    Ok((actual != from).then(|| format!("key {key:?} was under another lease than its event says")))
}

fn key_count(entry: &Entry, fence: FenceToken) -> Key {
    Key::new(b'E').text(&entry.tenant).number(fence.get())
}
