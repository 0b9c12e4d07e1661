//! The head of a tree, and its signed form: a C2SP `tlog-checkpoint` in a C2SP `signed-note`.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use streambook_model::{
    Error, LogIndex, Position, Result, StoreId,
    internal::{check_limit, check_name},
};

use crate::{
    key::{KeyId, VerifierKey, check_key_name},
    text::Lines,
    tree::{TreeHash, is_consistent, sha256},
};

const SIGNATURE_PREFIX: &str = "\u{2014} ";
const SIGNATURES_MAX: usize = 100;

/// Names one history of one store. A restored store has another origin than its original.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct Origin(String);

impl Origin {
    /// The origin of a store whose last fork was logged at `fork`. Before any, that is the log's base.
    pub fn new(store_id: StoreId, fork: Position) -> Self {
        Self(format!("{}{}-{}", Self::prefix(store_id), fork.index, fork.hash))
    }

    /// Returns whether this names any history of that store.
    pub fn is_of(&self, store_id: StoreId) -> bool {
        self.0.starts_with(&Self::prefix(store_id))
    }

    /// Unstable: the SHA-256 hash of the origin in hex, which is safe as the name of a file.
    pub fn to_file_name(&self) -> String {
        hex::encode(sha256(self.0.as_bytes()))
    }

    fn prefix(store_id: StoreId) -> String {
        format!("streambook/{store_id}/")
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        check_name("origin", text)?;
        if text.contains(char::is_control) || text.trim_ascii() != text {
            return Err(Error::invalid(
                "an origin has no control character, and no space around it",
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

/// The root of the tree over the first entries of a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TreeHead {
    /// The log.
    pub origin: Origin,
    /// How many entries the tree has, which is the index of the last.
    pub size: LogIndex,
    /// The tree's root.
    pub root: TreeHash,
}

impl TreeHead {
    /// Describes a tree.
    pub fn new(origin: Origin, size: LogIndex, root: TreeHash) -> Self {
        Self { origin, size, root }
    }

    /// Checks that this head is of the same log as `old`, and that `path` shows it to start with all of
    /// that one's entries.
    ///
    /// # Errors
    /// `proof_failed`.
    pub fn require_extends(&self, old: &Self, path: &[TreeHash]) -> Result<()> {
        self.require_comparable(old)?;
        let is_proven = match old.size.get() {
            // Every tree starts with the empty one.
            0 => {
                let is_empty = |head: &Self| head.root == TreeHash::of_empty_tree();
                path.is_empty() && is_empty(old) && (self.size > old.size || is_empty(self))
            }
            size => is_consistent(
                size,
                old.root.as_bytes(),
                path,
                self.size.get(),
                self.root.as_bytes(),
            ),
        };
        if is_proven {
            return Ok(());
        }
        let (size, old_size) = (self.size, old.size);
        Err(Error::ProofFailed(match size == old_size {
            true => format!("two heads have different histories through index {size}"),
            false => format!(
                "the history through index {size} does not start with the one through {old_size}"
            ),
        }))
    }

    /// Checks what [`require_extends`](Self::require_extends) can without a path.
    ///
    /// # Errors
    /// `proof_failed`, if the origins differ or this head is the smaller.
    pub fn require_comparable(&self, old: &Self) -> Result<()> {
        let cause = if self.origin != old.origin {
            format!(
                "the origin has changed from {} to {}: the store was restored or otherwise forked, \
                 or is another one",
                old.origin, self.origin
            )
        } else if self.size < old.size {
            format!("the history ends at index {}, and had reached {}", self.size, old.size)
        } else {
            return Ok(());
        };
        Err(Error::ProofFailed(cause))
    }
}

/// A [`TreeHead`] with its signatures. Parsing checks only its form, and [`verify`](Self::verify) checks
/// a signature.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct SignedHead {
    head: TreeHead,
    /// The lines that are signed. Any after the head's three are extensions, which mean nothing here.
    text: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) id: KeyId,
    pub(crate) bytes: Vec<u8>,
}

impl SignedHead {
    /// The text of a signed head is never longer than this, which leaves room for others' signatures.
    pub const BYTES_MAX: usize = 128 * 1024;

    pub(crate) fn new(head: TreeHead, sign: impl FnOnce(&str) -> Signature) -> Self {
        let text = lines_of(&head);
        Self { signatures: vec![sign(&text)], head, text }
    }

    /// Returns the head, if `key` has signed it. The signatures of other keys are ignored.
    ///
    /// # Errors
    /// `proof_failed`.
    pub fn verify(&self, key: &VerifierKey) -> Result<&TreeHead> {
        let mut own = self.signatures.iter().filter(|it| key.is_named_by(it)).peekable();
        let cause = if own.peek().is_none() {
            format!("the head has no signature by the key {key}")
        } else if !own.all(|it| key.has_signed(&self.text, it)) {
            "the head or its signature has been changed".to_owned()
        } else {
            return Ok(&self.head);
        };
        Err(Error::ProofFailed(cause))
    }

    /// Returns what the head claims, whoever may have signed it.
    pub fn unverified(&self) -> &TreeHead {
        &self.head
    }

    /// Reads a head from the last lines of a file.
    pub(crate) fn read(mut lines: Lines<'_>) -> Result<Self> {
        let origin = lines.require("its origin")?.parse().map_err(|it| lines.malformed(it))?;
        let size = LogIndex::new(lines.number("", "the size of its tree")?);
        let root = lines.require("its root")?;
        let head = TreeHead { origin, size, root: lines.hash(root)? };
        let check_bytes = |bytes| check_limit("bytes in a signed head", bytes, Self::BYTES_MAX);

        let mut text = lines_of(&head);
        loop {
            match lines.require("its signatures")? {
                "" => break,
                line if line.contains(char::is_control) => {
                    return Err(lines.malformed("it holds a control character"));
                }
                extension => {
                    check_bytes(text.len() + extension.len())?;
                    text.extend([extension, "\n"]);
                }
            }
        }
        let mut bytes = text.len() + "\n".len();
        let mut signatures = Vec::new();
        while let Some(line) = lines.next() {
            bytes += line.len() + "\n".len();
            check_bytes(bytes)?;
            let cause = "a signature is not an em dash, a name and Base64; is the file UTF-8?";
            signatures.push(Signature::parse(line).ok_or_else(|| lines.malformed(cause))?);
            check_limit("signatures on a head", signatures.len(), SIGNATURES_MAX)?;
        }
        Ok(Self { head, text, signatures })
    }
}

fn lines_of(head: &TreeHead) -> String {
    format!("{}\n{}\n{}\n", head.origin, head.size, head.root)
}

impl Signature {
    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
        check_key_name(name).ok()?;
        let decoded = STANDARD.decode(encoded).ok()?;
        let (&id, bytes) = decoded.split_first_chunk().filter(|(_, bytes)| !bytes.is_empty())?;
        Some(Self { name: name.to_owned(), id, bytes: bytes.to_vec() })
    }
}

impl fmt::Display for SignedHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        for Signature { name, id, bytes } in &self.signatures {
            writeln!(f, "{SIGNATURE_PREFIX}{name} {}", STANDARD.encode([&id[..], bytes].concat()))?;
        }
        Ok(())
    }
}

impl FromStr for SignedHead {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(Lines::of("a signed head", text, Self::BYTES_MAX)?)
    }
}
