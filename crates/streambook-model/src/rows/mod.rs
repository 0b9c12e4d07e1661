//! The rows of one projection: how they are read, and how an applier changes them.

mod changes;
mod key;
mod parts;
mod run;

use std::{any::Any, collections::BTreeMap, fmt, ops::Bound, ops::ControlFlow, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::key::TypedKey;
pub use self::{
    changes::{Changes, Overlay},
    key::{Key, KeyInternals, KeyRange},
    parts::KeyParts,
    run::Run,
};
use crate::{
    check::check_limit,
    codec::{self, Stored},
    error::{Error, Result},
    limits::ENTRY_BYTES_MAX,
};

/// Bytes in a row's key.
const KEY_BYTES_MAX: usize = 64 * 1024;

/// Gets the key and value of each row of a scan, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>> + 'a;
/// A row's decoded value, which a cache can hand to many readers.
pub type SharedRow = Arc<dyn Any + Send + Sync>;
/// Turns a row's key and bytes into its decoded value.
pub type RowDecoder = fn(&[u8], &[u8]) -> Result<SharedRow>;

/// Rows in key order, wherever they are kept.
///
/// Only Streambook implements this, and a later release may add methods to it.
pub trait RowSource {
    /// The bytes under `key`.
    ///
    /// # Errors
    /// The storage failed. Damage is an error, never `None`.
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>>;

    /// Visits the rows of `range` in key order.
    ///
    /// # Errors
    /// The storage or the visitor failed.
    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()>;

    /// Unstable: only Streambook may call this. It returns the decoded value under `key`, and a
    /// source with a cache overrides it.
    ///
    /// # Errors
    /// The storage or the decoder failed.
    fn get_shared(&self, key: &Key, decode: RowDecoder) -> Result<Option<SharedRow>> {
        self.get(key)?.map(|bytes| decode(key, &bytes)).transpose()
    }
}

impl dyn RowSource + '_ {
    /// The value that [`Rows::put`] stored under `key`.
    ///
    /// # Errors
    /// The storage failed, or the row is not a `T`.
    pub fn value<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| from_json(key, &bytes)).transpose()
    }

    /// The first `limit` rows of `range`, as [`Rows::put`] stored them.
    ///
    /// # Errors
    /// The storage failed, or a row is not a `T`.
    pub fn values<T: DeserializeOwned>(
        &self,
        range: &KeyRange,
        limit: usize,
    ) -> Result<Vec<(Key, T)>> {
        self.collect(range, limit, |key, bytes| Ok((Key::from_bytes(key), from_json(key, bytes)?)))
    }

    pub(crate) fn collect<T>(
        &self,
        range: &KeyRange,
        limit: usize,
        mut convert: impl FnMut(&[u8], &[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        if limit > 0 {
            self.scan(range, &mut |key, bytes| {
                found.push(convert(key, bytes)?);
                Ok(if found.len() < limit {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
        }
        Ok(found)
    }

    pub(crate) fn read<T: Stored>(&self, row_key: &TypedKey<T>) -> Result<Option<T>> {
        self.get(&row_key.key)?.map(|bytes| decode_row(&row_key.key, &bytes)).transpose()
    }

    /// Reads a row through the cache, if the source has one.
    pub(crate) fn shared<T: Stored + Send + Sync + 'static>(
        &self,
        row_key: &TypedKey<T>,
    ) -> Result<Option<Arc<T>>> {
        let row =
            self.get_shared(&row_key.key, |key, bytes| Ok(Arc::new(decode_row::<T>(key, bytes)?)))?;
        let mistyped = |_| Error::damaged(row_key.key.place(), "it was cached as another type");
        row.map(|row| row.downcast().map_err(mistyped)).transpose()
    }
}

pub(crate) fn decode_row<T: Stored>(key: &[u8], bytes: &[u8]) -> Result<T> {
    codec::decode(bytes).map_err(|error| error.at(Key::from_bytes(key).place()))
}

fn from_json<T: DeserializeOwned>(key: &[u8], bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        let key = Key::from_bytes(key);
        let wanted = std::any::type_name::<T>();
        Error::invalid(format!("the row \"{key}\" is not a {wanted} (column {})", cause.column()))
    })
}

fn bounds(range: &KeyRange) -> (Bound<&Key>, Bound<&Key>) {
    (Bound::Included(range.start()), range.end().map_or(Bound::Unbounded, Bound::Excluded))
}

impl RowSource for BTreeMap<Key, Vec<u8>> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        for (key, bytes) in self.range::<Key, _>(bounds(range)) {
            if visit(key, bytes)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// An applier's own rows. What it writes here commits with its cursor, or not at all.
pub struct Rows<'a> {
    base: &'a dyn RowSource,
    changes: &'a mut Changes,
}

impl<'a> Rows<'a> {
    /// The value under `key`.
    ///
    /// # Errors
    /// The storage failed, or the row is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.reading(|rows| rows.value(key))
    }

    /// Stores `value` as JSON. Avoid hash maps in it: their order would change the digest.
    ///
    /// # Errors
    /// It does not serialize, or as [`put_bytes`](Self::put_bytes).
    pub fn put(&mut self, key: Key, value: &impl Serialize) -> Result<()> {
        let unserializable =
            |cause| Error::invalid(format!("the row \"{key}\" does not serialize: {cause}"));
        let bytes = serde_json::to_vec(value).map_err(unserializable)?;
        self.put_bytes(key, bytes)
    }

    /// Stores bytes as they are.
    ///
    /// # Errors
    /// The key is empty or above 64 KiB, or the value is above [`ENTRY_BYTES_MAX`].
    pub fn put_bytes(&mut self, key: Key, bytes: Vec<u8>) -> Result<()> {
        if key.is_empty() {
            return Err(Error::invalid("a row's key is empty"));
        }
        check_limit("bytes in a row's key", key.len(), KEY_BYTES_MAX)?;
        check_limit("bytes in a row", bytes.len(), ENTRY_BYTES_MAX)?;
        self.changes.put(&key, |out| out.extend(bytes));
        Ok(())
    }

    /// Removes the row under `key`, if there is one.
    pub fn delete(&mut self, key: Key) {
        if (1..=KEY_BYTES_MAX).contains(&key.len()) {
            self.changes.delete(&key);
        }
    }

    /// Calls `read` with the current rows, for scans and for reading raw bytes.
    pub fn reading<T>(&self, read: impl FnOnce(&dyn RowSource) -> T) -> T {
        read(&self.changes.over(self.base))
    }

    pub(crate) fn read<T: Stored>(&self, row_key: &TypedKey<T>) -> Result<Option<T>> {
        self.reading(|rows| rows.read(row_key))
    }

    /// Reads a row that earlier events must have written.
    pub(crate) fn require<T: Stored>(&self, row_key: &TypedKey<T>) -> Result<T> {
        let missing =
            || Error::invalid(format!("no earlier event wrote the row \"{}\"", row_key.key));
        self.read(row_key)?.ok_or_else(missing)
    }

    pub(crate) fn write<T: Stored>(&mut self, row_key: TypedKey<T>, value: &T) {
        self.write_with(row_key, |out| value.write(out));
    }

    pub(crate) fn write_with<T>(&mut self, row_key: TypedKey<T>, fill: impl FnOnce(&mut Vec<u8>)) {
        self.changes.put(&row_key.key, fill);
    }

    pub(crate) fn remove<T>(&mut self, row_key: TypedKey<T>) {
        self.delete(row_key.key);
    }
}

impl fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}

/// The methods of [`Rows`] that only Streambook's own crates may call.
pub trait RowsInternals<'a> {
    /// Reads `base` through `changes`, and writes to `changes`.
    fn new(base: &'a dyn RowSource, changes: &'a mut Changes) -> Self;
}

impl<'a> RowsInternals<'a> for Rows<'a> {
    fn new(base: &'a dyn RowSource, changes: &'a mut Changes) -> Self {
        Self { base, changes }
    }
}
