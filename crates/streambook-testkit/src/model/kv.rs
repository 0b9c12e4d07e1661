//! A node's own keys, and their leases.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, internal::UpkeepCommand, *};

use super::{Catalog, Execution, Outcome, require};

#[derive(Clone, Debug)]
pub(crate) struct KeyState {
    pub(super) value: Vec<u8>,
    pub(crate) version: LogIndex,
    lease: Option<FenceToken>,
}

#[derive(Clone, Debug)]
pub(crate) struct KeyLease {
    ttl_ms: u64,
    acquired_key: Option<String>,
    /// History has forked since it was granted.
    pub(super) is_void: bool,
}

impl KeyState {
    pub(super) fn to_record(&self, key: &str) -> KvRecord {
        let mut record = KvRecord::new(key, self.value.clone(), self.version);
        record.lease = self.lease;
        record
    }
}

impl KeyLease {
    pub(super) fn to_json(&self, fence: FenceToken) -> Value {
        json!({ "fence": fence, "ttl_ms": self.ttl_ms })
    }
}

impl Catalog {
    pub(super) fn live_key_lease(&self, fence: FenceToken) -> Outcome {
        let lease = self.key_leases.get(&fence).filter(|it| !it.is_void);
        Ok(lease.ok_or(NoSuchLease)?.to_json(fence))
    }
}

impl Execution<'_> {
    pub(super) fn kv_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::KvPut { key, value, if_version, lease } => {
                self.put_key(key, value, *if_version, *lease)
            }
            Command::KvDelete { key, if_version } => {
                self.expect_key(key, *if_version).and_then(|()| {
                    let deleted = self.catalog.keys.remove(key);
                    self.end_leases_without_their_key();
                    self.found(deleted)
                })
            }
            Command::KvCheck { key, if_version } => {
                self.expect_key(key, Some(*if_version)).map(|()| Value::Null)
            }
            Command::KvGrantLease { ttl_ms } => {
                self.grant(*ttl_ms, None).and_then(|fence| self.live_lease(fence))
            }
            Command::KvAcquire { key, value, ttl_ms } => {
                self.grant(*ttl_ms, Some(key)).and_then(|fence| {
                    self.put_key(key, value, Some(LogIndex::ZERO), Some(fence))?;
                    self.live_lease(fence)
                })
            }
            Command::KvKeepAlive(fence) => self.live_lease(*fence),
            Command::KvCheckLease(fence) => self.live_lease(*fence).map(|_| Value::Null),
            Command::KvRevokeLease(fence)
            | Command::Upkeep(UpkeepCommand::EndLapsedLease(fence)) => self.end_lease(*fence),
            _ => return None,
        })
    }

    fn put_key(
        &mut self,
        key: &str,
        value: &[u8],
        expected: Option<LogIndex>,
        lease: Option<FenceToken>,
    ) -> Outcome {
        self.expect_key(key, expected)?;
        lease.map(|fence| self.live_lease(fence)).transpose()?;
        let version = self.head.next();
        self.change()
            .keys
            .insert(key.to_owned(), KeyState { value: value.to_vec(), version, lease });
        self.end_leases_without_their_key();
        Ok(json!({ "version": version }))
    }

    fn expect_key(&self, key: &str, expected: Option<LogIndex>) -> Outcome<()> {
        self.require_format_2()?;
        require(!key.is_empty(), InvalidArgument)?;
        require(key.len() <= 16 * 1024, LimitExceeded)?;
        let actual = self.catalog.keys.get(key).map_or(LogIndex::ZERO, |it| it.version);
        require(expected.is_none_or(|it| it == actual), VersionConflict)
    }

    fn grant(&mut self, ttl_ms: u64, key: Option<&String>) -> Outcome<FenceToken> {
        self.require_format_2()?;
        require(ttl_ms > 0, InvalidArgument)?;
        require(ttl_ms <= 9_000_000_000_000, LimitExceeded)?;
        self.issued.fence += 1;
        let fence = FenceToken::new(self.issued.fence);
        self.change()
            .key_leases
            .insert(fence, KeyLease { ttl_ms, acquired_key: key.cloned(), is_void: false });
        Ok(fence)
    }

    fn live_lease(&self, fence: FenceToken) -> Outcome {
        self.require_format_2()?;
        self.catalog.live_key_lease(fence)
    }

    fn end_leases_without_their_key(&mut self) {
        let Catalog { keys, key_leases, .. } = self.catalog;
        key_leases.retain(|&fence, lease| {
            let is_held = |key| keys.get(key).is_some_and(|it| it.lease == Some(fence));
            lease.acquired_key.as_ref().is_none_or(is_held)
        });
        keys.retain(|_, it| it.lease.is_none_or(|fence| key_leases.contains_key(&fence)));
    }

    fn end_lease(&mut self, fence: FenceToken) -> Outcome {
        self.require_format_2()?;
        self.catalog.keys.retain(|_, it| it.lease != Some(fence));
        let ended = self.catalog.key_leases.remove(&fence);
        self.found(ended)
    }
}
