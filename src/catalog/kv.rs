//! Operations on a node's own keys, and on their leases.

use std::{ops::RangeBounds, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use streambook_model::{
    Command, Error, FenceToken, KvLease, KvRecord, LogIndex, Result, internal::whole_ms,
};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Keys
///
/// A key is text, and its value is bytes. Its version is the index of the entry that last put it.
/// Each write here can be a step of [`atomically`](Self::atomically), and is refused with
/// `upgrade_required` in a store of format 1.
impl Catalog {
    /// Puts a key, and returns its new version. [`if_version`](Mutation::if_version) makes it a
    /// compare-and-swap. The key leaves its lease, unless it is put
    /// [under](Mutation::under_lease) it again. If the lease was [acquired](Self::kv_acquire) with this
    /// key, that ends it.
    ///
    /// ```
    /// use streambook::{ErrorCode, LogIndex, Store};
    ///
    /// let catalog = Store::temporary()?.catalog();
    /// let first = catalog.kv_put("leaders/orders/0", "broker-1").if_version(LogIndex::ZERO).run()?;
    /// catalog.kv_put("leaders/orders/0", "broker-2").if_version(first).run()?;
    ///
    /// let late = catalog.kv_put("leaders/orders/0", "broker-3").if_version(first).run();
    /// assert_eq!(late.unwrap_err().code(), ErrorCode::VersionConflict);
    /// assert_eq!(catalog.kv_get("leaders/orders/0")?.unwrap().value, b"broker-2");
    /// # Ok::<(), streambook::Error>(())
    /// ```
    pub fn kv_put(&self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Mutation<LogIndex> {
        let command =
            Command::KvPut { key: key.into(), value: value.into(), if_version: None, lease: None };
        self.mutate(command, reply::version)
    }

    /// Like [`kv_put`](Self::kv_put), with the value as JSON.
    pub fn kv_put_json(
        &self,
        key: impl Into<String>,
        value: &(impl Serialize + ?Sized),
    ) -> Mutation<LogIndex> {
        match serde_json::to_vec(value) {
            Ok(json) => self.kv_put(key, json),
            Err(cause) => {
                let refusal = Error::invalid(format!("the value does not serialize: {cause}"));
                Mutation::refused(self.engine(), refusal)
            }
        }
    }

    /// Deletes a key, and returns whether there was one. It takes
    /// [`if_version`](Mutation::if_version) too.
    pub fn kv_delete(&self, key: impl Into<String>) -> Mutation<bool> {
        self.mutate(Command::KvDelete { key: key.into(), if_version: None }, reply::found)
    }

    /// A guard for the other steps of an atomic write: it is refused with `version_conflict` unless
    /// the key is at this version. [`LogIndex::ZERO`] means that the key must not exist.
    pub fn kv_check(&self, key: impl Into<String>, if_version: LogIndex) -> Mutation<()> {
        self.mutate(Command::KvCheck { key: key.into(), if_version }, reply::done)
    }

    /// Returns the record of a key.
    pub fn kv_get(&self, key: &str) -> Result<Option<KvRecord>> {
        self.lookup(|view| view.kv_record(key))
    }

    /// Returns the value of a key, parsed as JSON, and its version.
    ///
    /// # Errors
    /// `invalid_argument`: the value is not a `T`.
    pub fn kv_get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, LogIndex)>> {
        self.kv_get(key)?.map(|record| Ok((record.json()?, record.version))).transpose()
    }

    /// Lists the records whose keys start with `prefix`, in the order of their bytes.
    pub fn kv_list(&self, prefix: &str) -> Result<Listing<KvRecord>> {
        let prefix = prefix.to_owned();
        self.list(move |view, page| view.kv_records_starting_with(&prefix, page))
    }

    /// Lists the records whose keys lie in a range, such as `"a".."c"`.
    pub fn kv_range<'a>(&self, keys: impl RangeBounds<&'a str>) -> Result<Listing<KvRecord>> {
        let owned = |key: &&str| (*key).to_owned();
        let keys = (keys.start_bound().map(owned), keys.end_bound().map(owned));
        self.list(move |view, page| view.kv_records(&keys, page))
    }
}

/// # Leases on keys
///
/// A lease lasts for `ttl` at least from when its grant, or the last keep-alive that succeeded, was
/// sent. When it ends, its keys are deleted in one entry, and its token is refused for ever with
/// `no_such_lease`. After a restart or a change of leader, every lease gets a full term.
impl Catalog {
    /// Grants a lease, which keys can then be put [under](Mutation::under_lease).
    pub fn kv_grant_lease(&self, ttl: Duration) -> Mutation<KvLease> {
        self.mutate(Command::KvGrantLease { ttl_ms: whole_ms(ttl) }, reply::kv_lease)
    }

    /// Puts a key under a new lease, or is refused with `version_conflict` if the key exists.
    ///
    /// This is an election: a candidate that loses writes nothing, and each winner of a key has a
    /// higher fence token than the one before it. The lease also ends when the key is deleted, or put
    /// without [`under_lease`](Mutation::under_lease).
    pub fn kv_acquire(
        &self,
        key: impl Into<String>,
        value: impl Into<Vec<u8>>,
        ttl: Duration,
    ) -> Mutation<KvLease> {
        let command =
            Command::KvAcquire { key: key.into(), value: value.into(), ttl_ms: whole_ms(ttl) };
        self.mutate(command, reply::kv_lease)
    }

    /// Starts a new term of a lease. It adds nothing to the log.
    pub fn kv_keep_alive(&self, fence: FenceToken) -> Mutation<KvLease> {
        self.mutate(Command::KvKeepAlive(fence), reply::kv_lease)
    }

    /// A guard for the other steps of an atomic write: it is refused once the lease has ended.
    pub fn kv_check_lease(&self, fence: FenceToken) -> Mutation<()> {
        self.mutate(Command::KvCheckLease(fence), reply::done)
    }

    /// Ends a lease and deletes its keys, and returns whether there was one.
    pub fn kv_revoke_lease(&self, fence: FenceToken) -> Mutation<bool> {
        self.mutate(Command::KvRevokeLease(fence), reply::found)
    }

    /// Returns a lease, unless it has ended.
    pub fn kv_lease(&self, fence: FenceToken) -> Result<Option<KvLease>> {
        self.lookup(|view| Ok(view.kv_lease(fence)?.map(|granted| granted.lease)))
    }

    /// Lists the leases that have not ended, oldest first.
    pub fn kv_leases(&self) -> Result<Listing<KvLease>> {
        self.list(|view, page| view.kv_leases(page))
    }
}
