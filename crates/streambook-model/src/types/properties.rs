//! String maps, whose secrets stay out of `Debug`.

use std::{collections::BTreeMap, fmt, ops::Index};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::{
    check::check_limit,
    error::Result,
    limits::{NAME_BYTES_MAX, PROPERTIES_BYTES_MAX, PROPERTIES_MAX},
    secrets,
};

/// A length is written as ASCII digits in this base, highest first. The base is added to each
/// digit but the last.
const LENGTH_BASE: usize = 64;

/// A map from string to string, in key order.
///
/// `Debug` redacts [secrets]; everything else, serialization included, gives the real values.
///
/// It is made for a few keys: each lookup or change scans all of them. Build a large map with
/// `collect` or `extend`.
///
/// ```
/// # use streambook_model::Properties;
/// let mut properties = Properties::from([("tier", "gold")]);
/// properties.insert("owner", "web");
/// assert_eq!(properties.get("tier"), Some("gold"));
/// assert_eq!(Vec::from_iter(&properties), [("owner", "web"), ("tier", "gold")]);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Properties(
    // The string holds keys and values in turn, each after its length. Every record holds several
    // maps, and allocating a string for each part would dominate the cost of decoding one.
    String,
);

/// The keys and values of [`Properties`], in key order.
#[derive(Clone)]
pub struct PropertiesIter<'a>(&'a str);

impl Properties {
    /// An empty map.
    pub const fn new() -> Self {
        Self(String::new())
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.iter().count()
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|&(other, _)| other == key).map(|(_, value)| value)
    }

    /// Whether there is a value under `key`.
    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The keys and values, in key order.
    pub fn iter(&self) -> PropertiesIter<'_> {
        PropertiesIter(&self.0)
    }

    /// Sets the value under `key`.
    pub fn insert(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        *self = self.iter().chain([(key.as_ref(), value.as_ref())]).collect();
    }

    /// Removes `key`, if it is there.
    pub fn remove(&mut self, key: &str) {
        self.retain(|other, _| other != key);
    }

    /// Keeps only the keys and values that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        *self = self.iter().filter(|(key, value)| keep(key, value)).collect();
    }

    /// The keys whose values are secrets written inline.
    pub fn secret_keys(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|(key, value)| secrets::is_secret(key, value)).map(|(key, _)| key)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_limit("keys in a property map", self.len(), PROPERTIES_MAX)?;
        let mut bytes = 0;
        for (key, value) in self {
            check_limit("bytes in a property key", key.len(), NAME_BYTES_MAX)?;
            bytes += key.len() + value.len();
        }
        check_limit("bytes in a property map", bytes, PROPERTIES_BYTES_MAX)
    }

    /// Takes `count` stored pairs from the front of `input` with one copy. That is possible if the
    /// keys are in order and each length is one digit, since they are then laid out as in memory.
    #[inline]
    pub(crate) fn take_short_pairs(count: usize, input: &mut &[u8]) -> Option<Self> {
        let mut rest = *input;
        let mut take_text = || {
            let length = usize::from(*rest.split_off_first()?);
            if length < LENGTH_BASE { rest.split_off(..length) } else { None }
        };
        let mut previous_key = None;
        for _ in 0..count {
            let key = Some(take_text()?);
            take_text()?;
            if key <= previous_key {
                return None;
            }
            previous_key = key;
        }
        // The lengths are ASCII, so the whole is UTF-8 only if each text is.
        let pairs = str::from_utf8(&input[..input.len() - rest.len()]).ok()?;
        *input = rest;
        Some(Self(pairs.to_owned()))
    }

    fn push(&mut self, text: &str) {
        for place in (0..=text.len().checked_ilog(LENGTH_BASE).unwrap_or(0)).rev() {
            let digit = text.len() / LENGTH_BASE.pow(place) % LENGTH_BASE;
            self.0.push(char::from(if place > 0 { LENGTH_BASE + digit } else { digit } as u8));
        }
        self.0.push_str(text);
    }
}

impl<'a> PropertiesIter<'a> {
    #[inline]
    fn take_text(&mut self) -> Option<&'a str> {
        let mut length = 0;
        for (at, digit) in self.0.bytes().map(usize::from).enumerate() {
            length = length * LENGTH_BASE + digit % LENGTH_BASE;
            if digit < LENGTH_BASE {
                let (text, rest) = self.0[at + 1..].split_at(length);
                self.0 = rest;
                return Some(text);
            }
        }
        None
    }
}

impl<'a> Iterator for PropertiesIter<'a> {
    type Item = (&'a str, &'a str);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.take_text()?, self.take_text()?))
    }
}

impl fmt::Debug for PropertiesIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.clone().map(|(k, v)| (k, secrets::redact(k, v)))).finish()
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}

/// Panics if the key is missing, as a map of the standard library does.
impl Index<&str> for Properties {
    type Output = str;

    fn index(&self, key: &str) -> &str {
        self.get(key).unwrap_or_else(|| panic!("there is no property {key:?}"))
    }
}

/// Of several values for one key, the last counts.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: SmallVec<[(K, V); 8]> = pairs.into_iter().collect();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let bytes = pairs.iter().map(|(key, value)| 2 + key.as_ref().len() + value.as_ref().len());
        let mut properties = Self(String::with_capacity(bytes.sum()));
        for same_key in pairs.chunk_by(|a, b| a.0.as_ref() == b.0.as_ref()) {
            let (key, value) = &same_key[same_key.len() - 1];
            properties.push(key.as_ref());
            properties.push(value.as_ref());
        }
        properties
    }
}

impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for Properties {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        *self = self.iter().chain(&Self::from_iter(pairs)).collect();
    }
}

impl<K: AsRef<str>, V: AsRef<str>, const N: usize> From<[(K, V); N]> for Properties {
    fn from(pairs: [(K, V); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl From<BTreeMap<String, String>> for Properties {
    fn from(map: BTreeMap<String, String>) -> Self {
        map.into_iter().collect()
    }
}

impl From<&Properties> for BTreeMap<String, String> {
    fn from(properties: &Properties) -> Self {
        properties.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

impl<'a> IntoIterator for &'a Properties {
    type Item = (&'a str, &'a str);
    type IntoIter = PropertiesIter<'a>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let mut map = serializer.serialize_map(Some(self.len()))?;
        self.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(feature = "utoipa")]
impl utoipa::PartialSchema for Properties {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        BTreeMap::<String, String>::schema()
    }
}

#[cfg(feature = "utoipa")]
impl utoipa::ToSchema for Properties {}
