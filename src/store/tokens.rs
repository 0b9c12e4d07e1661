//! The bearer tokens in a store's log.

use std::{sync::Arc, time::Duration};

use streambook_model::{
    Actor, Command, Format, Grant, Result, TenantName, TokenHash, TokenRecord,
    internal::{LoggedTokens, UpkeepCommand, whole_ms},
};

use super::Store;
use crate::{
    engine::Freshness,
    mutation::{
        Mutation,
        reply::{self, Extract},
    },
};

/// The methods of [`Store`] with which a server keeps and checks its tokens. They take only hashes,
/// so no secret can reach the log or another member.
pub trait TokenInternals {
    /// Whether this is a running member of a cluster.
    fn is_member(&self) -> bool;

    /// Whether this handle's reads ask no other member.
    fn has_local_reads(&self) -> bool;

    /// Whether the log may hold tokens, here or on another member. An upgrade raises the manifest
    /// of every member before it is logged, so this asks no other.
    fn may_have_logged_tokens(&self) -> bool;

    /// Returns the logged tokens, as fresh as this handle promises.
    ///
    /// # Errors
    /// As any read.
    fn logged_tokens(&self) -> Result<Arc<LoggedTokens>>;

    /// Returns the tokens that this store has applied, if that takes no read of the disk.
    fn cached_tokens(&self) -> Option<Arc<LoggedTokens>>;

    /// Logs a token for a tenant, or for the operator.
    fn create_token(
        &self,
        name: Actor,
        tenant: Option<TenantName>,
        grant: Grant,
        hash: TokenHash,
    ) -> Mutation<Arc<TokenRecord>>;

    /// Gives a token a new secret. One that is `in_file` moves into the log.
    fn rotate_token(
        &self,
        name: Actor,
        hash: TokenHash,
        overlap: Duration,
        in_file: Option<TokenRecord>,
    ) -> Mutation<Arc<TokenRecord>>;

    /// Revokes the logged token of this name, and the secrets of the one that is `in_file`.
    fn revoke_token(&self, name: Actor, in_file: Option<TokenRecord>) -> Mutation<()>;
}

impl TokenInternals for Store {
    fn is_member(&self) -> bool {
        self.engine().replication.is_some()
    }

    fn has_local_reads(&self) -> bool {
        self.freshness != Freshness::Linearizable
    }

    fn may_have_logged_tokens(&self) -> bool {
        let files = self.engine().files();
        !files.is_ok_and(|files| files.directory.manifest().format == Format::V1)
    }

    fn logged_tokens(&self) -> Result<Arc<LoggedTokens>> {
        self.read_barrier()?;
        self.engine().state.tokens()
    }

    fn cached_tokens(&self) -> Option<Arc<LoggedTokens>> {
        self.engine().state.cached_tokens()
    }

    fn create_token(
        &self,
        name: Actor,
        tenant: Option<TenantName>,
        grant: Grant,
        hash: TokenHash,
    ) -> Mutation<Arc<TokenRecord>> {
        mutation(self, UpkeepCommand::CreateToken { name, tenant, grant, hash }, reply::token)
    }

    fn rotate_token(
        &self,
        name: Actor,
        hash: TokenHash,
        overlap: Duration,
        in_file: Option<TokenRecord>,
    ) -> Mutation<Arc<TokenRecord>> {
        let (overlap_ms, in_file) = (whole_ms(overlap), in_file.map(Arc::new));
        mutation(self, UpkeepCommand::RotateToken { name, hash, overlap_ms, in_file }, reply::token)
    }

    fn revoke_token(&self, name: Actor, in_file: Option<TokenRecord>) -> Mutation<()> {
        let in_file = in_file.map(Arc::new);
        mutation(self, UpkeepCommand::RevokeToken { name, in_file }, reply::done)
    }
}

fn mutation<T>(store: &Store, command: UpkeepCommand, extract: Extract<T>) -> Mutation<T> {
    Mutation::by_store(store.engine(), &TenantName::default(), Command::Upkeep(command), extract)
}
