//! Row keys that sort like their parts, and in which no text part is a prefix of another.

use std::{borrow::Borrow, fmt, marker::PhantomData, ops::Deref};

use smallvec::{SmallVec, smallvec};

use super::KeyParts;
use crate::{
    error::Place,
    types::{FeedKey, StreamIdentifier},
};

/// This byte ends a text part. It sorts before every byte that a part can hold.
pub(super) const END: u8 = 0;
/// This byte precedes an `END` or an `ESCAPE` within a part, which is then stored one higher.
pub(super) const ESCAPE: u8 = 1;

/// The key of a row: a table's tag, then any parts.
///
/// ```
/// use streambook_model::Key;
///
/// let in_a = Key::new(1).text("a");
/// assert!(Key::new(1).text("a").number(7).starts_with(&in_a));
/// assert!(!Key::new(1).text("ab").starts_with(&in_a));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(SmallVec<[u8; 64]>);

impl Key {
    /// Starts a key in the table with this tag.
    #[inline]
    pub fn new(table: u8) -> Self {
        Self(smallvec![table])
    }

    /// A key from its stored bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    /// Adds a text part.
    #[must_use]
    #[inline]
    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.push_text(text.as_ref());
        self.0.push(END);
        self
    }

    /// Adds a number, which sorts by value.
    #[must_use]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// Adds a stream's namespace and name.
    #[must_use]
    #[inline]
    pub fn stream(self, id: &StreamIdentifier) -> Self {
        self.text(&id.namespace).text(&id.name)
    }

    /// Adds a feed's four fields.
    #[must_use]
    pub fn feed(self, key: &FeedKey) -> Self {
        key.fields().into_iter().fold(self, Self::text)
    }

    /// Returns a reader of the parts that follow the table's tag.
    pub fn parts(&self) -> KeyParts<'_> {
        KeyParts::new(self)
    }

    /// Adds a text part without its end, so that the key is a prefix of every part that starts with
    /// `text`.
    pub(crate) fn text_start(mut self, text: &str) -> Self {
        self.push_text(text);
        self
    }

    fn push_text(&mut self, text: &str) {
        // Unlike `all`, a fold does not stop early, so the compiler can vectorize it.
        if text.bytes().fold(u8::MAX, u8::min) > ESCAPE {
            self.0.extend_from_slice(text.as_bytes());
            return;
        }
        for byte in text.bytes() {
            match byte {
                END | ESCAPE => self.0.extend([ESCAPE, byte + 1]),
                _ => self.0.push(byte),
            }
        }
    }

    #[inline]
    pub(crate) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(crate) fn typed<T>(self) -> TypedKey<T> {
        TypedKey { key: self, value: PhantomData }
    }
}

/// A key displays as printable ASCII, with every other byte escaped.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.escape_ascii().fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key(\"{self}\")")
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        self
    }
}

/// A key that knows the type of its value.
pub(crate) struct TypedKey<T> {
    pub(crate) key: Key,
    value: PhantomData<fn() -> T>,
}

/// The keys from `start` on, up to but not including `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    start: Key,
    end: Option<Key>,
}

impl KeyRange {
    /// Every row. The empty key is not one: a store keeps the projection's cursor there.
    pub fn all() -> Self {
        Self { start: Key::new(0), end: None }
    }

    /// The keys that start with `prefix`.
    pub fn under(prefix: &Key) -> Self {
        let end = prefix
            .iter()
            .rposition(|&byte| byte < u8::MAX)
            .map(|last| Key::from_bytes(&prefix[..last]).bytes(&[prefix[last] + 1]));
        Self { start: prefix.clone().max(Key::new(0)), end }
    }

    /// The part of this range that lies after `key`.
    #[must_use]
    pub fn after(self, key: &[u8]) -> Self {
        self.from(Key::from_bytes(key).bytes(&[0]))
    }

    pub(crate) fn from(mut self, start: Key) -> Self {
        self.start = self.start.max(start);
        if let Some(end) = &self.end
            && *end < self.start
        {
            self.start = end.clone();
        }
        self
    }

    /// The part of this range that lies before `end`.
    pub(crate) fn before(self, end: Key) -> Self {
        let end = self.end.map_or(end.clone(), |own| own.min(end));
        Self { start: self.start.min(end.clone()), end: Some(end) }
    }

    /// The first key of the range.
    pub fn start(&self) -> &Key {
        &self.start
    }

    /// The first key past the range, if it has an end.
    pub fn end(&self) -> Option<&Key> {
        self.end.as_ref()
    }
}

/// The methods of [`Key`] that only Streambook's own crates may call.
pub trait KeyInternals {
    /// Names this row in an error.
    fn place(&self) -> Place;
}

impl KeyInternals for Key {
    fn place(&self) -> Place {
        Place::Row(self.to_string())
    }
}
