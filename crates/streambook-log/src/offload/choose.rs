//! Listing the forks of history in a bucket, and choosing one for a reader who has no store.

use streambook_model::{Error, LogIndex, Result, UnixMs, internal::format_time};

use super::{
    forks::{ForkName, ForkRecord},
    log::{OffloadedLog, no_history},
};
use crate::bucket::{BucketUrl, Buckets};

impl OffloadedLog {
    /// Lists the forks in a bucket, in the order in which they began.
    ///
    /// # Errors
    /// The bucket or a fork's record is unreadable.
    pub fn list(buckets: &Buckets, url: &BucketUrl) -> Result<Vec<(ForkRecord, Self)>> {
        let mut forks = Vec::new();
        for name in ForkName::list(&buckets.connect(url)?)? {
            let log = Self::new(buckets, url, name);
            forks.push((log.record()?, log));
        }
        forks.sort_by_key(|(record, log)| (record.started_at, log.fork().0.index));
        Ok(forks)
    }

    /// Finds the fork that `url` names or, if it names none, the one that replaced all the others.
    ///
    /// # Errors
    /// The bucket holds no history, or it is not certain which fork that is.
    pub fn find(buckets: &Buckets, url: &BucketUrl, now: UnixMs) -> Result<Self> {
        if let Some(fork) = url.fork() {
            return Ok(Self::new(buckets, url, fork.parse()?));
        }
        let forks = Self::list(buckets, url)?;
        let ((newest, log), others) = forks.split_last().ok_or_else(|| no_history(url))?;
        let ambiguous = |why: &str| {
            let choices: Vec<_> = forks.iter().map(|(_, log)| log.describe()).collect();
            Err(Error::invalid(format!("{url} holds {why}; name one of {}", choices.join(", "))))
        };
        if log.head()?.index < log.fork().0.index {
            return ambiguous("a fork whose first upload did not finish");
        }
        for (record, other) in others {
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
        Ok(Self::new(buckets, url, log.fork()))
    }

    /// Returns the URL that names this fork to a reader.
    pub fn url_with_fork(&self) -> String {
        format!("{}#{}", self.url(), self.fork())
    }

    /// Returns this fork's URL, with what an operator needs to tell it from the others.
    fn describe(&self) -> String {
        let first = self.fork().0.index.max(LogIndex::new(1));
        let extent = self.head().and_then(|head| {
            if head.index < first {
                return Ok("no entries of its own".to_owned());
            }
            let time = format_time(self.entry(head.index, head)?.header()?.committed_at);
            Ok(format!("entries {first} to {}; last written at {time}", head.index))
        });
        let extent =
            extent.unwrap_or_else(|_| format!("from entry {first}; its end is unreadable"));
        format!("{} ({extent})", self.url_with_fork())
    }
}
