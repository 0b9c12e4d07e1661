//! Uploads the store's newest signed head, once the bucket has all of its entries.

use streambook_log::offload::OffloadedLog;
use streambook_model::{Error, LogIndex, Result};
use streambook_proof::{Origin, SignedHead};

use crate::engine::Engine;

#[derive(Default)]
pub(super) struct HeadUploader {
    uploaded: Option<SignedHead>,
    /// A head that was ahead of the bucket. In a busy store, the newest one may always be.
    waiting: Option<SignedHead>,
}

impl HeadUploader {
    /// `through` is the last entry that the bucket has.
    pub(super) fn run(
        &mut self,
        engine: &Engine,
        log: &OffloadedLog,
        through: LogIndex,
    ) -> Result<()> {
        let newest = match engine.files()?.directory.signed_head() {
            // The next head replaces it, and `verify` reports it until then.
            Err(Error::Damaged { .. }) => None,
            newest => newest?,
        };
        let origin = Origin::new(engine.state.store_id(), log.fork().0);
        let newest = newest.filter(|it| it.unverified().origin == origin);
        let is_ready = |head: &&SignedHead| head.unverified().size <= through;
        let ready = newest.iter().chain(&self.waiting).find(is_ready);
        if let Some(head) = ready.filter(|&it| Some(it) != self.uploaded.as_ref()) {
            log.keep_signed_head(head)?;
            self.uploaded = Some(head.clone());
        }
        if self.waiting.as_ref().is_none_or(|it| is_ready(&it)) {
            self.waiting = newest;
        }
        Ok(())
    }
}
