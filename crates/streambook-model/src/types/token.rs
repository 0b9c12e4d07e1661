//! Bearer tokens. Only the hashes of their secrets are kept.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    check::{check_duration, check_limit},
    error::{Error, Result},
    ids::{Actor, TenantName, TokenHash, UnixMs},
    limits::{TOKEN_OLD_SECRETS_MAX, TOKEN_OVERLAP_MAX},
};

keyword_enum! {
    /// What a caller may do. Each grant includes those before it.
    pub enum Grant {
        /// Read and watch.
        Read,
        /// Change the catalog, declare, observe, append, and run consumers.
        Write,
        /// See secrets, and manage consumers and projections.
        Admin,
    }
}

/// A bearer token, with the hashes of the secrets that it accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TokenRecord {
    /// The actor that is recorded with its writes.
    pub name: Actor,
    /// The only tenant that it reaches. The operator's token has none, and reaches all.
    pub tenant: Option<TenantName>,
    /// How much it may do there.
    pub grant: Grant,
    /// When it was made. A rotation does not change this.
    pub created_at: UnixMs,
    /// The hash of its current secret.
    pub hash: TokenHash,
    /// The secrets that rotations replaced, oldest first. Some may have expired.
    pub old_secrets: Vec<OldSecret>,
}

/// A secret that a rotation replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OldSecret {
    /// Its hash.
    pub hash: TokenHash,
    /// From this time on it is refused.
    pub expires_at: UnixMs,
}

impl TokenRecord {
    /// Returns a token that has never been rotated.
    pub fn new(
        name: Actor,
        tenant: Option<TenantName>,
        grant: Grant,
        created_at: UnixMs,
        hash: TokenHash,
    ) -> Self {
        Self { name, tenant, grant, created_at, hash, old_secrets: Vec::new() }
    }

    /// Whether the secret with this hash is valid at the time `now`. The time taken does not depend
    /// on how near a guess is.
    pub fn accepts(&self, hash: TokenHash, now: UnixMs) -> bool {
        let matches = |own: TokenHash| blake3::Hash::from(*own.as_bytes()) == *hash.as_bytes();
        matches(self.hash)
            || self.old_secrets.iter().any(|old| matches(old.hash) && now < old.expires_at)
    }

    /// When the last of its old secrets expires, if one is still valid at the time `now`.
    pub fn overlap_ends_at(&self, now: UnixMs) -> Option<UnixMs> {
        self.old_secrets.iter().map(|old| old.expires_at).max().filter(|&end| now < end)
    }

    /// Unstable: gives the token a new secret. No earlier one stays valid for longer than `overlap`.
    ///
    /// # Errors
    /// `limit_exceeded` if the overlap is too long, or too many old secrets would be valid.
    pub fn rotated(mut self, hash: TokenHash, now: UnixMs, overlap: Duration) -> Result<Self> {
        check_duration("an overlap", overlap, TOKEN_OVERLAP_MAX)?;
        let end = now.plus(overlap);
        self.old_secrets.push(OldSecret { hash: self.hash, expires_at: end });
        for old in &mut self.old_secrets {
            old.expires_at = old.expires_at.min(end);
        }
        // After an overlap of 0 none is left, so no clock can make one valid again.
        self.old_secrets.retain(|old| now < old.expires_at);
        check_limit("old secrets of a token", self.old_secrets.len(), TOKEN_OLD_SECRETS_MAX)?;
        Ok(Self { hash, ..self })
    }
}

impl TokenHash {
    /// Hashes a secret. That is 256 random bits, so a slow or salted hash would add nothing.
    pub fn of(secret: &[u8]) -> Self {
        Self::from_bytes(blake3::derive_key("streambook bearer token 1", secret))
    }
}

/// The refusal of a new token whose name another has.
pub fn token_name_taken(name: &Actor) -> Error {
    Error::invalid(format!("a token is already named {:?}", name.as_str()))
}

/// The refusal of an unknown name. It is an error, because after a typo the intended token still works.
pub fn no_such_token(name: &Actor) -> Error {
    Error::invalid(format!("no token is named {:?}", name.as_str()))
}
