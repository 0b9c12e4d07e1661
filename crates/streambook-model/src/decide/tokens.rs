//! Creating, rotating and revoking bearer tokens.

use std::{iter, sync::Arc, time::Duration};

use super::Decision;
use crate::{
    check::check_limit,
    command::Reply,
    error::{Error, Result},
    event::Event,
    ids::{Actor, TokenHash},
    limits::TOKENS_MAX,
    types::{TokenRecord, no_such_token, token_name_taken},
};

impl Decision<'_> {
    pub(super) fn create_token(&mut self, token: TokenRecord) -> Result<Reply> {
        if self.view.token(&token.name)?.is_some() {
            return Err(token_name_taken(&token.name));
        }
        self.require_room_for_token()?;
        let token = Arc::new(token);
        self.events.push(Event::TokenCreated { token: Arc::clone(&token) });
        Ok(Reply::Token(token))
    }

    pub(super) fn rotate_token(
        &mut self,
        name: &Actor,
        hash: TokenHash,
        overlap_ms: u64,
        in_file: Option<&TokenRecord>,
    ) -> Result<Reply> {
        let before = match (self.view.token(name)?, self.unless_revoked(in_file)?) {
            (Some(logged), None) => logged,
            (None, Some(in_file)) => {
                self.require_room_for_token()?;
                // Otherwise the files would keep the old secret valid after the overlap.
                self.revoke_file_token(in_file);
                in_file.clone()
            }
            (None, None) => return Err(no_such_token(name)),
            (Some(_), Some(_)) => {
                return Err(Error::invalid(format!(
                    "both the log and the token file have a token named {:?}; revoke the file's \
                     with --token-file first",
                    name.as_str()
                )));
            }
        };
        let token = Arc::new(before.rotated(hash, self.now, Duration::from_millis(overlap_ms))?);
        self.events.push(Event::TokenRotated { token: Arc::clone(&token) });
        Ok(Reply::Token(token))
    }

    pub(super) fn revoke_token(
        &mut self,
        name: Actor,
        in_file: Option<&TokenRecord>,
    ) -> Result<Reply> {
        let is_logged = self.view.token(&name)?.is_some();
        match self.unless_revoked(in_file)? {
            Some(in_file) => self.revoke_file_token(in_file),
            None if !is_logged => return Err(no_such_token(&name)),
            None => {}
        }
        if is_logged {
            self.events.push(Event::TokenRevoked { name });
        }
        Ok(Reply::Done)
    }

    /// A file still lists a token that was revoked or rotated through another member.
    fn unless_revoked<'t>(
        &self,
        in_file: Option<&'t TokenRecord>,
    ) -> Result<Option<&'t TokenRecord>> {
        let Some(token) = in_file else { return Ok(None) };
        Ok(if self.view.is_revoked_in_files(token.hash)? { None } else { Some(token) })
    }

    fn revoke_file_token(&mut self, token: &TokenRecord) {
        let old = token.old_secrets.iter().map(|old| old.hash);
        let hashes = iter::once(token.hash).chain(old).collect();
        self.events.push(Event::FileTokenRevoked { name: token.name.clone(), hashes });
    }

    fn require_room_for_token(&self) -> Result<()> {
        check_limit("tokens", self.view.token_count()?.unwrap_or(0).saturating_add(1), TOKENS_MAX)
    }
}
