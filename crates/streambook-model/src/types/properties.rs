//! String maps, whose secrets stay out of `Debug`.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
};

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    limits::{self, NAME_BYTES_MAX, PROPERTIES_BYTES_MAX, PROPERTIES_MAX},
    secrets,
};

/// A map from string to string, in key order. It derefs to a [`BTreeMap`].
///
/// `Debug` redacts [secrets]; everything else, serialization included, gives the real values.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(transparent)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// An empty map.
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys whose values are secrets written inline.
    pub fn secret_keys(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|(key, value)| secrets::is_secret(key, value)).map(|(key, _)| &**key)
    }

    /// The value under `key`, unless it is missing or only whitespace.
    pub(crate) fn non_blank(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str).filter(|value| !value.trim().is_empty())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        limits::check("keys in a property map", self.len(), PROPERTIES_MAX)?;
        let mut bytes = 0;
        for (key, value) in self {
            limits::check("bytes in a property key", key.len(), NAME_BYTES_MAX)?;
            bytes += key.len() + value.len();
        }
        limits::check("bytes in a property map", bytes, PROPERTIES_BYTES_MAX)
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(k, v)| (k, secrets::redact(k, v)))).finish()
    }
}

impl Deref for Properties {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Properties {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut map = BTreeMap::new();
        map.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        Self(map)
    }
}

impl<K: Into<String>, V: Into<String>, const N: usize> From<[(K, V); N]> for Properties {
    fn from(pairs: [(K, V); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl From<BTreeMap<String, String>> for Properties {
    fn from(map: BTreeMap<String, String>) -> Self {
        Self(map)
    }
}

impl<'a> IntoIterator for &'a Properties {
    type Item = (&'a String, &'a String);
    type IntoIter = std::collections::btree_map::Iter<'a, String, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
