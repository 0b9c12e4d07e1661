//! A node's own keys, and the leases that they can be put under.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::keyword_enum;
use crate::{
    error::{Error, Result},
    ids::{FenceToken, LogIndex},
    secrets::{is_secret, redact},
};

/// A key with its value.
///
/// Its JSON form has `value` if the bytes are UTF-8, and otherwise `value_base64`. Only `Debug`
/// redacts a value: a program must be able to read back what it has put.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KvRecord {
    /// The key.
    pub key: String,
    /// The value.
    #[debug("{:?}", redact(key, &String::from_utf8_lossy(value)))]
    #[serde(flatten, serialize_with = "serialize_value", deserialize_with = "deserialize_value")]
    #[cfg_attr(feature = "utoipa", schema(value_type = JsonValueFields, inline))]
    pub value: Vec<u8>,
    /// The entry that last put it.
    pub version: LogIndex,
    /// The lease whose end deletes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<FenceToken>,
}

impl KvRecord {
    /// The record of a key that the entry at `version` has put, under no lease.
    pub fn new(key: impl Into<String>, value: impl Into<Vec<u8>>, version: LogIndex) -> Self {
        Self { key: key.into(), value: value.into(), version, lease: None }
    }

    /// Parses the value as JSON.
    ///
    /// # Errors
    /// `invalid_argument`: the value is not a `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        // The parser's own message would quote the value.
        serde_json::from_slice(&self.value).map_err(|cause| {
            let wanted = std::any::type_name::<T>();
            let place = format!("line {}, column {}", cause.line(), cause.column());
            Error::invalid(format!("the value of {:?} is not a {wanted} ({place})", self.key))
        })
    }

    pub(crate) fn looks_secret(&self) -> bool {
        // Enough random bytes would match any form, so only its key can mark a binary value.
        is_secret(&self.key, str::from_utf8(&self.value).unwrap_or("\u{fffd}"))
    }
}

/// Exactly one of two forms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub struct JsonValueFields<'a> {
    /// The value, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Cow<'a, str>>,
    /// Otherwise, the value in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
}

impl<'a> JsonValueFields<'a> {
    /// Returns the bytes as text if they are UTF-8, and otherwise in Base64.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self { value: Some(text.into()), value_base64: None },
            Err(_) => Self::base64(bytes),
        }
    }

    /// Returns the bytes in Base64.
    pub fn base64(bytes: &[u8]) -> Self {
        Self { value: None, value_base64: Some(BASE64_STANDARD.encode(bytes)) }
    }

    /// Returns the bytes.
    ///
    /// # Errors
    /// There are both forms or neither, or the Base64 is malformed.
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match (self.value, self.value_base64) {
            (Some(text), None) => Ok(text.into_owned().into_bytes()),
            (None, Some(encoded)) => (BASE64_STANDARD.decode(encoded))
                .map_err(|cause| Error::invalid(format!("value_base64: {cause}"))),
            (Some(_), Some(_)) => Err(Error::invalid("give value or value_base64, not both")),
            (None, None) => Err(Error::invalid("missing field `value`")),
        }
    }
}

fn serialize_value<S: Serializer>(value: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    JsonValueFields::from_bytes(value).serialize(serializer)
}

fn deserialize_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    JsonValueFields::deserialize(deserializer)?.into_bytes().map_err(de::Error::custom)
}

/// A lease on keys. It lasts until it is revoked, or until a whole term passes without a keep-alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct KvLease {
    /// The token that names it. A later lease has a higher one.
    pub fence: FenceToken,
    /// The length of a term.
    pub ttl_ms: u64,
}

impl KvLease {
    /// The lease with this token and this length of a term.
    pub fn new(fence: FenceToken, ttl_ms: u64) -> Self {
        Self { fence, ttl_ms }
    }
}

keyword_enum! {
    /// Why a lease on keys ended.
    pub enum LeaseEnd {
        /// A term passed without a keep-alive, or history forked.
        Lapsed,
        /// A caller ended it, or took from it the key that it was acquired with.
        Revoked,
    }
}
