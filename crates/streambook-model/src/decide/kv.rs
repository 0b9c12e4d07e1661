//! Commands on a node's own keys, and on their leases.
//!
//! A lease lasts until its end is logged, so nothing here needs the time. The store's leader keeps
//! the timers, and sends the command that ends a lapsed lease.

use std::{sync::Arc, time::Duration};

use super::Decision;
use crate::{
    check::{check_duration, check_limit, require_format},
    command::Reply,
    error::{Error, Result},
    event::Event,
    format::Format,
    ids::{FenceToken, LogIndex},
    limits::{
        KV_KEY_BYTES_MAX, KV_LEASE_KEY_BYTES_MAX, KV_LEASE_KEYS_MAX, KV_LEASE_TTL_MAX,
        KV_LEASES_MAX, KV_VALUE_BYTES_MAX,
    },
    projections::kv::GrantedLease,
    types::{KvLease, KvRecord, LeaseEnd},
};

impl Decision<'_> {
    pub(super) fn kv_put(
        &mut self,
        key: String,
        value: Vec<u8>,
        if_version: Option<LogIndex>,
        lease: Option<FenceToken>,
    ) -> Result<Reply> {
        check_limit("bytes in a value", value.len(), KV_VALUE_BYTES_MAX)?;
        self.check_key(&key)?;
        if if_version.is_some() {
            self.read_version(&key, if_version)?;
        }
        let previous_lease = self.view.lease_of_key(&key)?;
        if let Some(fence) = lease {
            let granted = self.live_lease(fence)?;
            if previous_lease != lease {
                check_limit("keys under one lease", granted.keys + 1, KV_LEASE_KEYS_MAX)?;
                let bytes = granted.key_bytes + key.len();
                check_limit("bytes in the keys under one lease", bytes, KV_LEASE_KEY_BYTES_MAX)?;
            }
        }
        let ending = self.end_without(&key, previous_lease.filter(|_| previous_lease != lease))?;
        let version = self.emit_put(key, value, lease, previous_lease);
        self.events.extend(ending);
        Ok(Reply::Version { version })
    }

    pub(super) fn kv_delete(&mut self, key: String, if_version: Option<LogIndex>) -> Result<Reply> {
        self.check_key(&key)?;
        if self.read_version(&key, if_version)?.is_none() {
            return Ok(Reply::Found(false));
        }
        let lease = self.view.lease_of_key(&key)?;
        let ending = self.end_without(&key, lease)?;
        self.events.push(Event::KvDeleted { key, lease });
        self.events.extend(ending);
        Ok(Reply::Found(true))
    }

    pub(super) fn kv_check(&self, key: &str, if_version: LogIndex) -> Result<Reply> {
        self.check_key(key)?;
        self.read_version(key, Some(if_version)).map(|_| Reply::Done)
    }

    pub(super) fn kv_grant_lease(&mut self, ttl_ms: u64) -> Result<Reply> {
        self.emit_grant(ttl_ms, None).map(Reply::KvLease)
    }

    pub(super) fn kv_acquire(&mut self, key: String, value: Vec<u8>, ttl_ms: u64) -> Result<Reply> {
        check_limit("bytes in a value", value.len(), KV_VALUE_BYTES_MAX)?;
        let lease = self.emit_grant(ttl_ms, Some(&key))?;
        self.check_key(&key)?;
        self.read_version(&key, Some(LogIndex::ZERO))?;
        self.emit_put(key, value, Some(lease.fence), None);
        Ok(Reply::KvLease(lease))
    }

    pub(super) fn kv_keep_alive(&self, fence: FenceToken) -> Result<Reply> {
        self.live_lease(fence).map(|granted| Reply::KvLease(granted.lease))
    }

    pub(super) fn kv_check_lease(&self, fence: FenceToken) -> Result<Reply> {
        self.live_lease(fence).map(|_| Reply::Done)
    }

    pub(super) fn kv_end_lease(&mut self, fence: FenceToken, cause: LeaseEnd) -> Result<Reply> {
        require_format(Format::V2, self.format)?;
        if self.view.kv_lease(fence)?.is_none() {
            return Ok(Reply::Found(false));
        }
        self.events.extend(ending(fence, self.view.leased_keys(fence)?, cause));
        Ok(Reply::Found(true))
    }

    /// Returns the events that end the lease which `key` is leaving, if it was acquired with that
    /// key. Otherwise its holder would still pass its guards after another has won the key.
    fn end_without(&self, key: &str, lease: Option<FenceToken>) -> Result<Vec<Event>> {
        let Some(fence) = lease else { return Ok(Vec::new()) };
        let acquired_key = self.view.kv_lease(fence)?.and_then(|granted| granted.acquired_key);
        if acquired_key.as_deref() != Some(key) {
            return Ok(Vec::new());
        }
        let mut other_keys = self.view.leased_keys(fence)?;
        other_keys.retain(|other| other != key);
        Ok(ending(fence, other_keys, LeaseEnd::Revoked))
    }

    fn check_key(&self, key: &str) -> Result<()> {
        require_format(Format::V2, self.format)?;
        if key.is_empty() {
            return Err(Error::invalid("the key is empty"));
        }
        check_limit("bytes in a key", key.len(), KV_KEY_BYTES_MAX)
    }

    /// Returns a key's version if the key exists, and refuses one that is not the `expected` one.
    fn read_version(&self, key: &str, expected: Option<LogIndex>) -> Result<Option<LogIndex>> {
        let actual = self.view.kv_version(key)?;
        match expected {
            Some(expected) if expected != actual.unwrap_or(LogIndex::ZERO) => {
                Err(Error::KeyVersionConflict { key: key.to_owned(), expected, actual })
            }
            _ => Ok(actual),
        }
    }

    fn live_lease(&self, fence: FenceToken) -> Result<GrantedLease> {
        require_format(Format::V2, self.format)?;
        self.view.live_kv_lease(fence)
    }

    fn emit_put(
        &mut self,
        key: String,
        value: Vec<u8>,
        lease: Option<FenceToken>,
        previous_lease: Option<FenceToken>,
    ) -> LogIndex {
        let version = self.view.index().next();
        let record = Arc::new(KvRecord { key, value, version, lease });
        self.events.push(Event::KvPut { record, previous_lease });
        version
    }

    fn emit_grant(&mut self, ttl_ms: u64, key: Option<&str>) -> Result<KvLease> {
        require_format(Format::V2, self.format)?;
        if ttl_ms == 0 {
            return Err(Error::invalid("a lease must last 1 ms at least"));
        }
        check_duration("a lease", Duration::from_millis(ttl_ms), KV_LEASE_TTL_MAX)?;
        check_limit("leases in a tenant", self.view.kv_lease_count()? + 1, KV_LEASES_MAX)?;
        let lease = KvLease { fence: self.new_fence()?, ttl_ms };
        self.events.push(Event::KvLeaseGranted { lease, key: key.map(str::to_owned) });
        Ok(lease)
    }
}

/// Returns the events that end a lease which still holds `keys`.
fn ending(fence: FenceToken, keys: Vec<String>, cause: LeaseEnd) -> Vec<Event> {
    let deletions = keys.into_iter().map(|key| Event::KvDeleted { key, lease: Some(fence) });
    deletions.chain([Event::KvLeaseEnded { fence, cause }]).collect()
}
