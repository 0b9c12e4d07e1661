//! Recognises the values that say where a secret is kept.
//!
//! A reference is logged and shown as it is, so a password must never pass for one. Any word can
//! precede a colon in a password, and therefore only a few fixed beginnings count.

use super::{
    embedded::embeds_secret,
    keys::{is_location_name, is_secret_name},
};

/// A value that names a secret instead of holding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    /// The source that has the secret, such as `env`.
    pub scheme: &'a str,
    /// What that source knows the secret by.
    pub name: &'a str,
}

impl<'a> Reference<'a> {
    /// Returns the reference that `value` is under `key`, if it is one.
    pub fn under(key: &str, value: &'a str) -> Option<Self> {
        // `warehouse=file:/data` and `credentials.location=file:/key.json` mean the path itself.
        let is_location =
            || value.starts_with("file:") && (!is_secret_name(key) || is_location_name(key));
        Self::parse(value).filter(|_| !is_location())
    }

    /// Whether `value` begins as a reference does, whatever follows.
    pub fn may_be(value: &str) -> bool {
        ["env:", "file:", "vault:", "ref+"].iter().any(|it| value.starts_with(it))
    }

    pub(super) fn parse(value: &'a str) -> Option<Self> {
        if !Self::may_be(value) {
            return None;
        }
        let (scheme, name) = value.split_once(':')?;
        let is_well_formed = match scheme {
            "env" => is_made_of(name, "_"),
            "file" => name.starts_with('/') && !name.contains(char::is_control),
            "vault" => name.contains('/') && is_made_of(name, "/#._-"),
            _ => !name.is_empty() && !name.contains(char::is_whitespace),
        };
        let scheme = scheme.strip_prefix("ref+").unwrap_or(scheme);
        (is_well_formed && is_made_of(scheme, "-") && !embeds_secret(value))
            .then_some(Self { scheme, name })
    }
}

/// Whether `text` is one or more ASCII letters, digits and characters of `punctuation`.
fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
