//! Ed25519 keys, in the text forms of C2SP's `signed-note` and Go's `sumdb/note`.

use std::{fmt, str::FromStr, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    rand::{SystemRandom, generate},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use streambook_model::{
    Error, Result,
    internal::{check_limit, check_name},
};

use crate::{
    head::{Signature, SignedHead, TreeHead},
    tree::sha256,
};

pub(crate) const SIGNING_KEY_PREFIX: &str = "PRIVATE+KEY+";
const ED25519_TAG: u8 = 1;

/// The first bytes of a hash of a key and its name. Each signature starts with them.
pub(crate) type KeyId = [u8; 4];

/// The public half of a key, which checks signed heads. Its text form is `NAME+ID+BASE64`.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
#[debug("VerifierKey({self})")]
pub struct VerifierKey {
    name: String,
    public: [u8; 32],
}

/// The private half of a key. Only [`to_secret_text`](Self::to_secret_text) shows it.
#[derive(Clone, derive_more::Debug)]
#[debug("SigningKey({verifier})")]
pub struct SigningKey {
    verifier: VerifierKey,
    seed: [u8; 32],
    pair: Arc<Ed25519KeyPair>,
}

impl VerifierKey {
    /// The name that the key was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> KeyId {
        let input = [self.name.as_bytes(), b"\n", &[ED25519_TAG], &self.public].concat();
        let [a, b, c, d, ..] = sha256(&input);
        [a, b, c, d]
    }

    /// Returns whether `signature` claims to be by this key.
    pub(crate) fn is_named_by(&self, signature: &Signature) -> bool {
        signature.name == self.name && signature.id == self.id()
    }

    pub(crate) fn has_signed(&self, text: &str, signature: &Signature) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.public);
        key.verify(text.as_bytes(), &signature.bytes).is_ok()
    }

    /// Prints the name and the id of this key, with `bytes` as the key itself.
    fn text_with(&self, bytes: &[u8; 32]) -> String {
        let tagged = [&[ED25519_TAG], &bytes[..]].concat();
        format!("{}+{}+{}", self.name, hex::encode(self.id()), STANDARD.encode(tagged))
    }

    fn require_id(&self, what: &str, id: KeyId) -> Result<()> {
        if self.id() == id {
            return Ok(());
        }
        Err(Error::invalid(format!("the {what} has been changed: its id does not fit the rest")))
    }
}

impl SigningKey {
    /// The text of a key is never longer than this.
    pub const BYTES_MAX: usize = 4096;

    /// Makes a key from the system's random bytes. Its `name` says whose it is, such as
    /// `example.com/catalog`.
    ///
    /// # Errors
    /// The name is empty or too long, or has a space, a `+` or a control character.
    pub fn generate(name: &str) -> Result<Self> {
        let seed =
            generate(&SystemRandom::new()).map_err(|it| Error::io("get random bytes", it))?;
        Self::from_seed(name, seed.expose())
    }

    fn from_seed(name: &str, seed: [u8; 32]) -> Result<Self> {
        check_key_name(name)?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed)
            .map_err(|cause| Error::invalid(format!("the signing key is unusable: {cause}")))?;
        let mut public = [0; 32];
        public.copy_from_slice(pair.public_key().as_ref());
        Ok(Self {
            verifier: VerifierKey { name: name.to_owned(), public },
            seed,
            pair: pair.into(),
        })
    }

    /// The key that checks this one's signatures.
    pub fn verifier_key(&self) -> &VerifierKey {
        &self.verifier
    }

    /// The text that this key is parsed from. Whoever has it can sign.
    pub fn to_secret_text(&self) -> String {
        format!("{SIGNING_KEY_PREFIX}{}", self.verifier.text_with(&self.seed))
    }
}

/// The methods of [`SigningKey`] that only Streambook's own crates may call.
pub trait SigningKeyInternals {
    /// Signs any head, even one that contradicts an earlier one.
    fn sign_unchecked(&self, head: TreeHead) -> SignedHead;
}

impl SigningKeyInternals for SigningKey {
    fn sign_unchecked(&self, head: TreeHead) -> SignedHead {
        SignedHead::new(head, |text| Signature {
            name: self.verifier.name.clone(),
            id: self.verifier.id(),
            bytes: self.pair.sign(text.as_bytes()).as_ref().to_vec(),
        })
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text_with(&self.public))
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const WHAT: &str = "verifier key";
        let text = trimmed(text)?;
        if text.starts_with(SIGNING_KEY_PREFIX) {
            return Err(Error::invalid(
                "this is a signing key, which must stay private; give its verifier key instead",
            ));
        }
        let (name, id, public) = split(text).ok_or_else(|| malformed(WHAT, ""))?;
        check_key_name(name)?;
        let key = Self { name: name.to_owned(), public };
        key.require_id(WHAT, id)?;
        Ok(key)
    }
}

impl FromStr for SigningKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const WHAT: &str = "signing key";
        let parts = trimmed(text)?.strip_prefix(SIGNING_KEY_PREFIX).and_then(split);
        let (name, id, seed) = parts.ok_or_else(|| malformed(WHAT, SIGNING_KEY_PREFIX))?;
        let key = Self::from_seed(name, seed)?;
        key.verifier.require_id(WHAT, id)?;
        Ok(key)
    }
}

fn trimmed(text: &str) -> Result<&str> {
    check_limit("bytes in a key", text.len(), SigningKey::BYTES_MAX)?;
    Ok(text.trim_ascii())
}

/// Splits `NAME+ID+BASE64`. The last part may itself hold a `+`.
fn split(text: &str) -> Option<(&str, KeyId, [u8; 32])> {
    let (name, rest) = text.split_once('+')?;
    let (id, key) = rest.split_once('+')?;
    let key = STANDARD.decode(key).ok()?.strip_prefix(&[ED25519_TAG])?.try_into().ok()?;
    Some((name, hex::decode(id).ok()?.try_into().ok()?, key))
}

fn malformed(what: &str, prefix: &str) -> Error {
    Error::invalid(format!(
        "this is not a {what}, which is an Ed25519 key in one line: {prefix}NAME+ID+BASE64"
    ))
}

pub(crate) fn check_key_name(name: &str) -> Result<()> {
    check_name("name of a key", name)?;
    if name.contains(|it: char| it == '+' || it.is_whitespace() || it.is_control()) {
        return Err(Error::invalid("the name of a key has no space, '+' or control character"));
    }
    Ok(())
}
