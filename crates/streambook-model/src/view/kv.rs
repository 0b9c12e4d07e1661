//! Queries on a node's own keys, and on their leases.

use std::ops::{Bound, RangeBounds};

use super::{Page, PageRequest, View};
use crate::{
    codec,
    error::{Error, Result},
    ids::{FenceToken, LogIndex},
    limits::KV_KEY_BYTES_MAX,
    projections::{
        BuiltIn::Catalog,
        kv::{self, GrantedLease},
    },
    rows::{KeyInternals, KeyRange, decode_row},
    types::{KvLease, KvRecord},
};

impl View<'_> {
    /// The record of this key.
    pub fn kv_record(&self, key: &str) -> Result<Option<KvRecord>> {
        if key.len() > KV_KEY_BYTES_MAX {
            return Ok(None);
        }
        self.rows[Catalog].read(&kv::record(self.tenant, key))
    }

    /// The records of the keys in `keys`.
    pub fn kv_records(
        &self,
        keys: &impl RangeBounds<String>,
        page: &PageRequest,
    ) -> Result<Page<KvRecord>> {
        let row_key = |key: &str| kv::record(self.tenant, key).key;
        let narrow = |range: KeyRange| {
            let range = match keys.start_bound() {
                Bound::Included(first) => range.from(row_key(first)),
                Bound::Excluded(before) => range.after(&row_key(before)),
                Bound::Unbounded => range,
            };
            match keys.end_bound() {
                Bound::Included(last) => range.before(row_key(last).bytes(&[0])),
                Bound::Excluded(next) => range.before(row_key(next)),
                Bound::Unbounded => range,
            }
        };
        let select = |key: &[u8], bytes: &[u8]| decode_row(key, bytes).map(Some);
        self.page_within(Catalog, kv::records(self.tenant), narrow, page, select)
    }

    /// The records of the keys that start with both `prefix` and the page's own prefix.
    pub fn kv_records_starting_with(
        &self,
        prefix: &str,
        page: &PageRequest,
    ) -> Result<Page<KvRecord>> {
        if page.name_prefix.starts_with(prefix) {
            self.kv_records(&.., page)
        } else if prefix.starts_with(&page.name_prefix) {
            self.kv_records(&.., &page.clone().with_name_prefix(prefix))
        } else {
            Ok(self.empty_page())
        }
    }

    /// The lease with this token, unless its end is logged.
    pub fn kv_lease(&self, fence: FenceToken) -> Result<Option<GrantedLease>> {
        self.rows[Catalog].read(&kv::lease(self.tenant, fence))
    }

    /// The lease with this token, which must be neither ended nor void.
    pub(crate) fn live_kv_lease(&self, fence: FenceToken) -> Result<GrantedLease> {
        match self.kv_lease(fence)? {
            Some(granted) if granted.granted_at > self.last_fork()? => Ok(granted),
            _ => Err(Error::NoSuchLease(fence)),
        }
    }

    /// The tenant's leases, oldest first.
    pub fn kv_leases(&self, page: &PageRequest) -> Result<Page<KvLease>> {
        page.refuse_name_prefix("leases")?;
        self.page_of(Catalog, kv::all_leases().text(self.tenant), page, |key, bytes| {
            Ok(Some(decode_row::<GrantedLease>(key, bytes)?.lease))
        })
    }

    /// The leases of the whole store.
    pub fn kv_leases_of_all_tenants(&self, page: &PageRequest) -> Result<Page<GrantedLease>> {
        self.page(Catalog, kv::all_leases(), page)
    }

    /// The last entry that recorded a fork of history, or zero. A lease from before it is void,
    /// since the lost entries may have ended it and given its keys to another.
    pub fn last_fork(&self) -> Result<LogIndex> {
        Ok(self.forks()?.last().map_or(LogIndex::ZERO, |&(index, _)| index))
    }

    /// The version of this key. It is the first field of the record, so the value is not decoded.
    pub(crate) fn kv_version(&self, key: &str) -> Result<Option<LogIndex>> {
        let row_key = kv::record(self.tenant, key).key;
        let Some(bytes) = self.rows[Catalog].get(&row_key)? else { return Ok(None) };
        codec::decode_start(&bytes).map(Some).map_err(|error| error.at(row_key.place()))
    }

    pub(crate) fn lease_of_key(&self, key: &str) -> Result<Option<FenceToken>> {
        self.rows[Catalog].read(&kv::lease_of_key(self.tenant, key))
    }

    pub(crate) fn kv_lease_count(&self) -> Result<usize> {
        Ok(self.rows[Catalog].read(&kv::lease_count(self.tenant))?.unwrap_or(0))
    }

    /// The keys under a lease, in order.
    pub(crate) fn leased_keys(&self, fence: FenceToken) -> Result<Vec<String>> {
        let range = KeyRange::under(&kv::leased_keys(self.tenant, fence));
        self.rows[Catalog].collect(&range, usize::MAX, decode_row)
    }
}
