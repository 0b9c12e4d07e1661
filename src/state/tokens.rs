//! Keeps the logged tokens in memory, because a server checks every request against them.

use std::sync::Arc;

use parking_lot::RwLock;
use streambook_model::{
    BuiltIn, Key, Result,
    internal::{LoggedTokens, PerBuiltIn, Run, token_count_key},
};

pub(super) struct TokenCache {
    /// Every change to a token writes this row.
    watched_key: Key,
    cached: RwLock<Cached>,
}

#[derive(Default)]
struct Cached {
    /// This counts the invalidations, so that a read which one overtook is not cached.
    epoch: u64,
    tokens: Option<Arc<LoggedTokens>>,
}

impl TokenCache {
    pub(super) fn new() -> Self {
        Self { watched_key: token_count_key(), cached: RwLock::default() }
    }

    pub(super) fn get(&self) -> Option<Arc<LoggedTokens>> {
        self.cached.read().tokens.clone()
    }

    /// `read` must take the current image when it is called. It delays no writer.
    pub(super) fn get_or_read(
        &self,
        read: impl FnOnce() -> Result<LoggedTokens>,
    ) -> Result<Arc<LoggedTokens>> {
        if let Some(tokens) = self.get() {
            return Ok(tokens);
        }
        let epoch = self.cached.read().epoch;
        let tokens = Arc::new(read()?);
        let mut cached = self.cached.write();
        if cached.epoch == epoch {
            cached.tokens = Some(Arc::clone(&tokens));
        }
        Ok(tokens)
    }

    pub(super) fn invalidate(&self, changed: &PerBuiltIn<Run>) {
        if changed[BuiltIn::Bookkeeping].get(&self.watched_key).is_some() {
            self.clear();
        }
    }

    pub(super) fn clear(&self) {
        let mut cached = self.cached.write();
        *cached = Cached { epoch: cached.epoch + 1, tokens: None };
    }
}
