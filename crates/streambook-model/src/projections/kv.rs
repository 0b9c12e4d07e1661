//! The part of `catalog` that holds a node's own keys, and the leases on them.

use crate::{
    codec::stored_struct,
    entry::Entry,
    error::Result,
    ids::{FenceToken, LogIndex, TenantName},
    rows::{Key, Rows, TypedKey},
    types::{KvLease, KvRecord},
};

/// A lease on keys that has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrantedLease {
    /// The tenant whose keys it can hold.
    pub tenant: TenantName,
    /// Its token and its term.
    pub lease: KvLease,
    /// The entry that granted it.
    pub granted_at: LogIndex,
    /// The key that it was acquired with, and cannot outlast.
    pub(crate) acquired_key: Option<String>,
    /// How many keys it holds.
    pub(crate) keys: usize,
    /// The bytes of those keys.
    pub(crate) key_bytes: usize,
}
stored_struct!(GrantedLease { tenant, lease, granted_at, acquired_key, keys, key_bytes });

pub(crate) fn records(tenant: &TenantName) -> Key {
    Key::new(b'K').text(tenant)
}

pub(crate) fn record(tenant: &TenantName, key: &str) -> TypedKey<KvRecord> {
    records(tenant).text(key).typed()
}

pub(crate) fn all_leases() -> Key {
    Key::new(b'E')
}

pub(crate) fn lease(tenant: &TenantName, fence: FenceToken) -> TypedKey<GrantedLease> {
    all_leases().text(tenant).number(fence.get()).typed()
}

pub(crate) fn lease_count(tenant: &TenantName) -> TypedKey<usize> {
    Key::new(b'e').text(tenant).typed()
}

/// The prefix of the rows that list the keys under a lease.
pub(crate) fn leased_keys(tenant: &TenantName, fence: FenceToken) -> Key {
    Key::new(b'k').text(tenant).number(fence.get())
}

/// The row that a key has while it is under a lease. A put without a condition reads only this row,
/// and a store knows most absent rows without a search. The key comes first because that filter
/// ignores the table, and would take this row for the key's record.
pub(crate) fn lease_of_key(tenant: &TenantName, key: &str) -> TypedKey<FenceToken> {
    Key::new(b'l').text(key).text(tenant).typed()
}

pub(super) fn put(
    tenant: &TenantName,
    new: &KvRecord,
    previous_lease: Option<FenceToken>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    rows.write(record(tenant, &new.key), new);
    change_lease(tenant, &new.key, previous_lease, new.lease, rows)
}

pub(super) fn delete(
    tenant: &TenantName,
    key: &str,
    lease: Option<FenceToken>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    rows.remove(record(tenant, key));
    change_lease(tenant, key, lease, None, rows)
}

fn change_lease(
    tenant: &TenantName,
    key: &str,
    from: Option<FenceToken>,
    to: Option<FenceToken>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    if from == to {
        return Ok(());
    }
    if let Some(fence) = from {
        let mut granted = rows.require(&lease(tenant, fence))?;
        granted.keys = granted.keys.saturating_sub(1);
        granted.key_bytes = granted.key_bytes.saturating_sub(key.len());
        rows.write(lease(tenant, fence), &granted);
        rows.delete(leased_keys(tenant, fence).text(key));
        rows.remove(lease_of_key(tenant, key));
    }
    if let Some(fence) = to {
        let mut granted = rows.require(&lease(tenant, fence))?;
        granted.keys += 1;
        granted.key_bytes += key.len();
        rows.write(lease(tenant, fence), &granted);
        rows.write(leased_keys(tenant, fence).text(key).typed(), &key.to_owned());
        rows.write(lease_of_key(tenant, key), &fence);
    }
    Ok(())
}

pub(super) fn grant_lease(
    entry: &Entry,
    new: KvLease,
    acquired_key: Option<String>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let tenant = &entry.tenant;
    let granted = GrantedLease {
        tenant: tenant.clone(),
        lease: new,
        granted_at: entry.index,
        acquired_key,
        keys: 0,
        key_bytes: 0,
    };
    rows.write(lease(tenant, new.fence), &granted);
    let count = rows.read(&lease_count(tenant))?.unwrap_or(0);
    rows.write(lease_count(tenant), &(count + 1));
    Ok(())
}

pub(super) fn end_lease(tenant: &TenantName, fence: FenceToken, rows: &mut Rows<'_>) -> Result<()> {
    rows.remove(lease(tenant, fence));
    let count = rows.require(&lease_count(tenant))?;
    rows.write(lease_count(tenant), &count.saturating_sub(1));
    Ok(())
}
