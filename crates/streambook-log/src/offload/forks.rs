//! The forks of history in a bucket. Each has a record under `forks/`, and a prefix of its own.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Error, Format, LogIndex, Position, Result, StoreId, UnixMs, internal::PositionInternals,
};

use crate::{
    bucket::{BucketUrl, Buckets, Objects},
    manifest::DataLocation,
    versioned::from_versioned_json,
};

const DIRECTORY: &str = "forks";

/// Names a fork of history by the entry that logged it. The first is named by the log's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ForkName(pub Position);

/// What a bucket records about a fork before its first segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForkRecord {
    /// The store's format when the record was written.
    pub format: Format,
    /// The store.
    pub store_id: StoreId,
    /// Where the store kept its partition logs when the record was written.
    pub data: DataLocation,
    /// The commit time of the entry that logged the fork, or zero.
    pub started_at: UnixMs,
    /// The fork that has the first entries, unless this one has them all.
    pub parent: Option<Parent>,
}

/// The entries that a fork shares with an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    /// The earlier fork.
    pub fork: ForkName,
    /// The last of the entries.
    pub through: Position,
}

impl ForkName {
    /// Returns the fork in a bucket that was logged at `index`.
    ///
    /// # Errors
    /// There is not exactly one, or the bucket is unreadable.
    pub fn only_at(index: LogIndex, buckets: &Buckets, url: &BucketUrl) -> Result<Self> {
        let mut forks = Self::list(&buckets.connect(url)?)?;
        forks.retain(|it| it.0.index == index);
        match forks[..] {
            [only] => Ok(only),
            _ => Err(Error::invalid(format!(
                "{url} does not hold exactly one fork at index {index}"
            ))),
        }
    }

    pub(super) fn list(bucket: &Objects) -> Result<Vec<Self>> {
        let objects = bucket.within(DIRECTORY).list()?;
        Ok(objects.iter().filter_map(|it| it.name.strip_suffix(".json")?.parse().ok()).collect())
    }

    pub(super) fn read_record(self, bucket: &Objects) -> Result<Option<ForkRecord>> {
        let (forks, name) = (bucket.within(DIRECTORY), format!("{self}.json"));
        let Some(json) = forks.get(&name)? else { return Ok(None) };
        let record: ForkRecord = from_versioned_json(&json, forks.path(&name).as_ref())?;
        let is_first = self.0.index == LogIndex::ZERO;
        if (is_first && self.0 != Position::genesis(record.store_id))
            || record.parent.is_some_and(|it| it.through.index >= self.0.index)
        {
            return Err(forks.damaged(&name, "it is not the record of that fork"));
        }
        Ok(Some(record))
    }

    pub(super) fn write_record(self, bucket: &Objects, record: &ForkRecord) -> Result<()> {
        bucket.within(DIRECTORY).put_json(&format!("{self}.json"), record)
    }
}

impl fmt::Display for ForkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0.index, self.0.hash)
    }
}

impl FromStr for ForkName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let position = text.replacen('-', ":", 1).parse();
        position.map(Self).map_err(|_| Error::invalid("the name of a fork is INDEX-HASH"))
    }
}
