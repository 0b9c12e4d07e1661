//! Reads a row's key back into the parts that it was built from.

use super::key::{END, ESCAPE, Key};
use crate::{
    error::{Error, Result},
    types::{FeedKey, StreamIdentifier},
};

/// The parts of a [`Key`] that have not been read yet. A key does not record the types of its parts,
/// so read them in the order in which they were added.
///
/// Each method fails with `invalid_argument` if no such part comes next.
///
/// ```
/// use streambook_model::Key;
///
/// let key = Key::new(b'o').text("orders").number(7);
/// let mut parts = key.parts();
/// assert_eq!((parts.text()?.as_str(), parts.number()?), ("orders", 7));
/// assert!(parts.is_empty());
/// # Ok::<(), streambook_model::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
pub struct KeyParts<'a> {
    key: &'a Key,
    #[debug(skip)]
    rest: &'a [u8],
}

impl<'a> KeyParts<'a> {
    pub(super) fn new(key: &'a Key) -> Self {
        Self { key, rest: key.get(1..).unwrap_or_default() }
    }

    /// Whether every part has been read.
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads what [`Key::text`] added.
    pub fn text(&mut self) -> Result<String> {
        let mut text = Vec::new();
        let mut rest = self.rest;
        loop {
            let (byte, after) = match rest {
                [END, after @ ..] => {
                    let text = String::from_utf8(text).map_err(|_| self.lacks("text"))?;
                    self.rest = after;
                    return Ok(text);
                }
                [ESCAPE, escaped @ (1 | 2), after @ ..] => (escaped - 1, after),
                [] | [ESCAPE, ..] => return Err(self.lacks("text")),
                [byte, after @ ..] => (*byte, after),
            };
            text.push(byte);
            rest = after;
        }
    }

    /// Reads what [`Key::number`] added.
    pub fn number(&mut self) -> Result<u64> {
        let (number, rest) = self.rest.split_first_chunk().ok_or_else(|| self.lacks("number"))?;
        self.rest = rest;
        Ok(u64::from_be_bytes(*number))
    }

    /// Reads what [`Key::stream`] added.
    pub fn stream(&mut self) -> Result<StreamIdentifier> {
        Ok(StreamIdentifier::new(self.text()?, self.text()?))
    }

    /// Reads what [`Key::feed`] added.
    pub fn feed(&mut self) -> Result<FeedKey> {
        Ok(FeedKey::new(self.text()?, self.text()?, self.text()?, self.text()?))
    }

    fn lacks(&self, what: &str) -> Error {
        let offset = self.key.len() - self.rest.len();
        Error::invalid(format!("the key \"{}\" has no {what} at byte {offset}", self.key))
    }
}
