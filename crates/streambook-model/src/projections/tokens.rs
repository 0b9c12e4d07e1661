//! The rows of bearer tokens, which are part of `bookkeeping`.
//!
//! A store logs its tokens in the tenant `default`, whichever tenant they reach.

use crate::{
    error::Result,
    ids::{Actor, TenantName, TokenHash},
    rows::{Key, Rows, TypedKey},
    types::TokenRecord,
};

pub(crate) fn records(tenant: &TenantName) -> Key {
    Key::new(b'T').text(tenant)
}

pub(crate) fn record(tenant: &TenantName, name: &Actor) -> TypedKey<TokenRecord> {
    records(tenant).text(name).typed()
}

/// How many tokens there are. Every event about a token writes this row, and none removes it.
pub(crate) fn count(tenant: &TenantName) -> TypedKey<usize> {
    Key::new(b't').text(tenant).typed()
}

/// The prefix of the hashes that no token file may make valid.
pub(crate) fn revoked_hashes(tenant: &TenantName) -> Key {
    Key::new(b'V').text(tenant)
}

pub(crate) fn revoked_hash(tenant: &TenantName, hash: TokenHash) -> TypedKey<TokenHash> {
    revoked_hashes(tenant).bytes(hash.as_bytes()).typed()
}

/// Writes the token of this name, or removes it.
pub(super) fn set(
    tenant: &TenantName,
    name: &Actor,
    token: Option<&TokenRecord>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let row_key = record(tenant, name);
    let existed = rows.read(&row_key)?.is_some();
    let others = rows.read(&count(tenant))?.unwrap_or(0).saturating_sub(existed.into());
    rows.write(count(tenant), &(others + usize::from(token.is_some())));
    match token {
        Some(token) => rows.write(row_key, token),
        None => rows.remove(row_key),
    }
    Ok(())
}

pub(super) fn revoke_hashes(
    tenant: &TenantName,
    hashes: &[TokenHash],
    rows: &mut Rows<'_>,
) -> Result<()> {
    for hash in hashes {
        rows.write(revoked_hash(tenant, *hash), hash);
    }
    let unchanged = rows.read(&count(tenant))?.unwrap_or(0);
    rows.write(count(tenant), &unchanged);
    Ok(())
}
