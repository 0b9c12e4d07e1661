//! `offload.json`, in which a store remembers where its history went.

use std::path::Path;

use serde::{Deserialize, Serialize};
use streambook_model::{Error, Place, Position, Result};

use super::forks::ForkName;
use crate::{
    bucket::{BucketUrl, to_json},
    files::{read_if_present, remove_if_present},
    publish::replace_file,
};

const FILE: &str = "offload.json";

/// Where a store's entries are offloaded to, and how far that has got. Its size never grows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffloadState {
    /// The bucket.
    pub url: BucketUrl,
    /// The fork of history there that has the entries.
    pub fork: ForkName,
    /// The last entry that the bucket is known to have.
    pub through: Position,
    /// The entries through this one are only in the bucket.
    pub trimmed: Position,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    state: OffloadState,
    checksum: u32,
}

impl OffloadState {
    pub(crate) fn read(root: &Path) -> Result<Option<Self>> {
        let path = root.join(FILE);
        let Some(json) = read_if_present(&path)? else { return Ok(None) };
        match serde_json::from_slice(&json) {
            Ok(Stored { state, checksum }) if checksum == state.checksum() => Ok(Some(state)),
            _ => Err(Error::damaged(
                Place::File(path),
                "it is cut short or has been changed; remove it, and offload to the same URL again",
            )),
        }
    }

    pub(crate) fn write(&self, root: &Path) -> Result<()> {
        let stored = Stored { state: self.clone(), checksum: self.checksum() };
        replace_file(&root.join(FILE), &to_json(&stored)?)
    }

    pub(crate) fn remove(root: &Path) -> Result<()> {
        remove_if_present(&root.join(FILE))
    }

    fn checksum(&self) -> u32 {
        let Self { url, fork, through, trimmed } = self;
        crc32c::crc32c(format!("{url} {fork} {through} {trimmed}").as_bytes())
    }
}
