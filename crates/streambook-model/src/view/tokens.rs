//! Queries on bearer tokens.

use std::collections::BTreeSet;

use serde::Serialize;

use super::View;
use crate::{
    error::Result,
    ids::{Actor, TokenHash},
    projections::{BuiltIn, tokens as keys},
    rows::{KeyRange, decode_row},
    types::TokenRecord,
};

/// All that a log says about bearer tokens, at one index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LoggedTokens {
    /// Whether any entry is about a token. This stays true after the last token is revoked.
    pub is_in_use: bool,
    /// The tokens, by name.
    pub records: Vec<TokenRecord>,
    /// The hashes that no token file may make valid.
    pub revoked_in_files: BTreeSet<TokenHash>,
}

impl View<'_> {
    /// A logged token.
    pub fn token(&self, name: &Actor) -> Result<Option<TokenRecord>> {
        self.rows[BuiltIn::Bookkeeping].read(&keys::record(self.tenant, name))
    }

    /// Every logged token and revocation.
    pub fn tokens(&self) -> Result<LoggedTokens> {
        if self.token_count()?.is_none() {
            return Ok(LoggedTokens::default());
        }
        let rows = self.rows[BuiltIn::Bookkeeping];
        let records = KeyRange::under(&keys::records(self.tenant));
        let revoked = KeyRange::under(&keys::revoked_hashes(self.tenant));
        Ok(LoggedTokens {
            is_in_use: true,
            records: rows.collect(&records, usize::MAX, decode_row)?,
            revoked_in_files: rows
                .collect(&revoked, usize::MAX, decode_row::<TokenHash>)?
                .into_iter()
                .collect(),
        })
    }

    /// Returns `None` until an entry is about a token.
    pub(crate) fn token_count(&self) -> Result<Option<usize>> {
        self.rows[BuiltIn::Bookkeeping].read(&keys::count(self.tenant))
    }

    pub(crate) fn is_revoked_in_files(&self, hash: TokenHash) -> Result<bool> {
        Ok(self.rows[BuiltIn::Bookkeeping].read(&keys::revoked_hash(self.tenant, hash))?.is_some())
    }
}
