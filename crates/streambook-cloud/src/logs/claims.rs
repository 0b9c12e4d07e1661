//! Who may open the database.
//!
//! SlateDB lets whoever opened it last write, even a leader that was paused and has been replaced. So a
//! writer first creates the next numbered object under `claims/`, which it may only do if the last one
//! yields to it. It serves only if its claim is still the last after it has opened the database.

use std::sync::Arc;

use object_store::{ObjectStoreExt, PutMode, path::Path};
use serde::{Deserialize, Serialize};
use streambook::{
    Error, Format, Position, Result, StoreId,
    internal::{create_private_dir, from_versioned_json},
};
use streambook_data::Claim;
use tokio::time::Instant;

use super::{clock::BucketClock, location::Location};

/// The name of a claim. A later one has a higher number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimNumber(u64);

/// A claim that this process has stored.
#[derive(Clone)]
pub(super) struct OwnClaim {
    number: ClaimNumber,
    pub(super) clock: Arc<BucketClock>,
}

#[derive(Serialize, Deserialize)]
struct StoredClaim {
    /// The first format that has this layout of the claims and of the database. The database's own
    /// marker comes too late, since only an open can read it, and that fences the writer.
    format: Format,
    store_id: StoreId,
    fork: Position,
    term: u64,
    /// The forks that have had the logs before, and never get them back.
    replaced_forks: Vec<Position>,
}

impl Location {
    pub(super) async fn owner(&self) -> Result<Option<StoreId>> {
        self.require_conditional_writes().await?;
        let last = self.read_last(&self.claim_numbers().await?).await?;
        Ok(last.map(|it| it.store_id))
    }

    /// Stores `claim` as the last one.
    pub(super) async fn store_claim(&self, claim: &Claim) -> Result<OwnClaim> {
        self.require_conditional_writes().await?;
        loop {
            let numbers = self.claim_numbers().await?;
            let stored = self.successor(self.read_last(&numbers).await?, claim)?;
            let bytes =
                serde_json::to_vec(&stored).map_err(|it| Error::io("encode a claim", it))?;
            let number = ClaimNumber(numbers.last().map_or(1, |last| last.0.saturating_add(1)));
            let path = self.claim_path(number);
            if let Some(directory) = self.url.directory().filter(|_| numbers.is_empty()) {
                create_private_dir(&directory.join("partitions"))?;
            }
            let sent = Instant::now();
            match self.objects.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
                Ok(_) => {}
                Err(object_store::Error::AlreadyExists { .. }) => continue,
                Err(cause) => return Err(self.unavailable(&cause)),
            }
            let stored = self.objects.head(&path).await.map_err(|it| self.unavailable(&it))?;
            let clock = BucketClock::new(stored.last_modified, sent);
            // The claim before this one stays, since someone may have listed it and not read it yet.
            for old in numbers.iter().rev().skip(1) {
                let _ = self.objects.delete(&self.claim_path(*old)).await;
            }
            return Ok(OwnClaim { number, clock });
        }
    }

    /// Checks that nobody has claimed the logs since `claim` was stored.
    pub(super) async fn require_last(&self, claim: &Claim, own_claim: &OwnClaim) -> Result<()> {
        let numbers = self.claim_numbers().await?;
        if numbers.last() == Some(&own_claim.number) {
            return Ok(());
        }
        if numbers.is_empty() {
            return Err(self.claim_is_gone());
        }
        self.successor(self.read_last(&numbers).await?, claim)?;
        // Otherwise two processes on copies of one directory would take the logs from each other
        // for ever.
        Err(Error::WritesStopped(format!(
            "another process has taken over the partition logs in {}",
            self.url
        )))
    }

    /// Fails if a claim is known to be gone. A PUT does not notice that, and would acknowledge writes
    /// to the mount point of a volume that is away, or to a prefix that has been emptied.
    pub(super) async fn require_in_place(&self, own_claim: &OwnClaim) -> Result<()> {
        match self.objects.head(&self.claim_path(own_claim.number)).await {
            Err(object_store::Error::NotFound { .. }) => Err(self.claim_is_gone()),
            _ => Ok(()),
        }
    }

    fn claim_is_gone(&self) -> Error {
        Error::StorageUnavailable(format!("the partition logs are gone from {}", self.url))
    }

    /// Returns what to store for `claim`, provided that `last` yields to it.
    fn successor(&self, last: Option<StoredClaim>, claim: &Claim) -> Result<StoredClaim> {
        claim.check(last.as_ref().map(|it| it.store_id))?;
        let Claim { store: store_id, fork, term, .. } = *claim;
        let format = Format::V2;
        let Some(last) = last else {
            return Ok(StoredClaim { format, store_id, fork, term, replaced_forks: Vec::new() });
        };
        let url = &self.url;
        let mut replaced_forks = last.replaced_forks;
        if replaced_forks.contains(&fork) {
            return Err(Error::invalid(format!(
                "a restored copy of this store has taken over the partition logs in {url}; to take \
                 them back, restore this store and serve that"
            )));
        }
        if fork != last.fork {
            replaced_forks.push(last.fork);
        } else if term == 0 && last.term > 0 {
            return Err(Error::invalid(format!(
                "a cluster that was made from this store has taken over the partition logs in {url}"
            )));
        } else if term < last.term {
            return Err(Error::Unavailable("a later leader has the partition logs".to_owned()));
        }
        Ok(StoredClaim { format, store_id, fork, term, replaced_forks })
    }

    /// Lists the claims, in order.
    async fn claim_numbers(&self) -> Result<Vec<ClaimNumber>> {
        Ok(self.numbers_in(&self.path("claims")).await?.into_iter().map(ClaimNumber).collect())
    }

    async fn read_last(&self, numbers: &[ClaimNumber]) -> Result<Option<StoredClaim>> {
        let Some(&number) = numbers.last() else { return Ok(None) };
        let bytes = async { self.objects.get(&self.claim_path(number)).await?.bytes().await };
        let bytes = bytes.await.map_err(|it| self.unavailable(&it))?;
        let path = format!("{}/partitions/claims/{:020}", self.url, number.0);
        from_versioned_json(&bytes, path.as_ref()).map(Some)
    }

    fn claim_path(&self, number: ClaimNumber) -> Path {
        self.path("claims").join(format!("{:020}", number.0))
    }
}
