//! Choosing among the forks of history in a bucket, for a reader who has no store.

use streambook_model::{Error, LogIndex, Result, UnixMs};

use super::{
    forks::ForkName,
    log::{OffloadedLog, no_history},
};
use crate::bucket::{BucketUrl, Buckets};

impl OffloadedLog {
    /// Finds the fork that `url` names or, if it names none, the one that replaced all the others.
    ///
    /// # Errors
    /// The bucket holds no history, or it is not certain which fork that is.
    pub fn find(buckets: &Buckets, url: &BucketUrl, now: UnixMs) -> Result<Self> {
        if let Some(fork) = url.fork() {
            return Ok(Self::new(buckets, url, fork.parse()?));
        }
        let names = ForkName::list(&buckets.connect(url)?)?;
        let mut forks = Vec::new();
        for &name in &names {
            let log = Self::new(buckets, url, name);
            forks.push((log.record()?, log));
        }
        forks.sort_by_key(|(record, log)| (record.started_at, log.fork().0.index));
        let (newest, log) = forks.pop().ok_or_else(|| no_history(url))?;
        let ambiguous = |why: &str| {
            let choices: Vec<_> = names.iter().map(|name| format!("{url}#{name}")).collect();
            Err(Error::invalid(format!("{url} holds {why}; name one of {}", choices.join(", "))))
        };
        if log.head()?.index < log.fork().0.index {
            return ambiguous("a fork whose first upload did not finish");
        }
        for (record, other) in forks {
            let head = other.head()?;
            if record.store_id != newest.store_id {
                return ambiguous("the histories of several stores");
            }
            if newest.started_at.is_ahead_of(now) {
                return ambiguous("a fork that began under a wrong clock");
            }
            if head.index > LogIndex::ZERO
                && other.entry(head.index, head)?.header()?.committed_at > newest.started_at
            {
                return ambiguous("forks of history that were in use at the same time");
            }
        }
        Ok(log)
    }
}
