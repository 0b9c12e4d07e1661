//! Tests that a bucket honours conditional writes. Some accept the headers and ignore them, and two
//! writers could then each acknowledge the same offset.

use object_store::{Error::*, ObjectStoreExt, PutMode, PutResult, path::Path};
use streambook::{Error, Result};

use super::location::Location;

impl Location {
    /// Probes the bucket, unless it has passed already. A directory needs no probe, since the
    /// kernel keeps the one condition that is used there.
    pub(super) async fn require_conditional_writes(&self) -> Result<()> {
        if self.is_directory() {
            return Ok(());
        }
        self.probed.get_or_try_init(|| self.probe()).await.map(drop)
    }

    async fn probe(&self) -> Result<()> {
        let number = getrandom::u64().map_err(|cause| Error::io("get random bytes", cause))?;
        let path = self.path("probes").join(format!("{number:016x}"));
        let first = self.objects.put(&path, "first".into()).await;
        let outcome = self.overwrite(&path, first.map_err(|it| self.unavailable(&it))?).await;
        // A probe that stays behind does no harm.
        let _ = self.objects.delete(&path).await;
        outcome
    }

    async fn overwrite(&self, path: &Path, first: PutResult) -> Result<()> {
        self.expect_refusal(path, PutMode::Create, "If-None-Match").await?;
        self.objects.put(path, "second".into()).await.map_err(|it| self.unavailable(&it))?;
        self.expect_refusal(path, PutMode::Update(first.into()), "If-Match").await
    }

    async fn expect_refusal(&self, path: &Path, mode: PutMode, header: &str) -> Result<()> {
        match self.objects.put_opts(path, "unwanted".into(), mode.into()).await {
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(()),
            Ok(_) | Err(NotImplemented { .. } | NotSupported { .. }) => {
                Err(Error::Unsupported(format!(
                    "{} ignores conditional writes ({header}), so it cannot hold partition logs",
                    self.url
                )))
            }
            Err(cause) => Err(self.unavailable(&cause)),
        }
    }
}
