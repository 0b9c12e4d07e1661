//! Bearer tokens.

use std::time::Duration;

use serde_json::{Value, json};
use streambook_model::{ErrorCode::InvalidArgument, internal::LoggedTokens, *};

use super::{Catalog, Execution, Outcome, require};

impl Catalog {
    pub(super) fn logged_tokens(&self) -> LoggedTokens {
        LoggedTokens {
            is_in_use: self.has_used_tokens,
            records: self.tokens.values().cloned().collect(),
            revoked_in_files: self.revoked_in_files.clone(),
        }
    }
}

impl Execution<'_> {
    pub(super) fn create_token(&mut self, token: TokenRecord) -> Outcome {
        require(!self.catalog.tokens.contains_key(&token.name), InvalidArgument)?;
        self.put_token(token)
    }

    pub(super) fn rotate_token(
        &mut self,
        name: &Actor,
        hash: TokenHash,
        overlap_ms: u64,
        in_file: Option<&TokenRecord>,
    ) -> Outcome {
        let (logged, in_file) = self.take_tokens(name, in_file);
        let token = logged.xor(in_file).ok_or(InvalidArgument)?;
        let rotated = token.rotated(hash, self.now, Duration::from_millis(overlap_ms));
        self.put_token(rotated.map_err(|error| error.code())?)
    }

    pub(super) fn revoke_token(&mut self, name: &Actor, in_file: Option<&TokenRecord>) -> Outcome {
        let (logged, in_file) = self.take_tokens(name, in_file);
        require(logged.or(in_file).is_some(), InvalidArgument)?;
        self.require_format_2()?;
        self.change().has_used_tokens = true;
        Ok(Value::Null)
    }

    /// Revokes the logged token and the file's, and returns those that were valid until now.
    fn take_tokens(
        &mut self,
        name: &Actor,
        in_file: Option<&TokenRecord>,
    ) -> (Option<TokenRecord>, Option<TokenRecord>) {
        let in_file = in_file.filter(|it| self.catalog.revoked_in_files.insert(it.hash));
        let old_secrets = in_file.iter().flat_map(|it| &it.old_secrets);
        self.catalog.revoked_in_files.extend(old_secrets.map(|old| old.hash));
        (self.catalog.tokens.remove(name), in_file.cloned())
    }

    fn put_token(&mut self, token: TokenRecord) -> Outcome {
        self.require_format_2()?;
        let catalog = self.change();
        catalog.has_used_tokens = true;
        catalog.tokens.insert(token.name.clone(), token.clone());
        Ok(json!(token))
    }
}
