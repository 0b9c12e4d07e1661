//! Noticing that a part of the write-ahead log is lost.
//!
//! SlateDB finds the end of that log by probing, so it can take a missing object for the end, and
//! it takes an empty one for a fence. Either would drop acknowledged records, and issue their
//! offsets again.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use slatedb::{Db, WriteBatch, admin::Admin};
use streambook::Result;

use super::location::Location;

const GROUP: &[u8] = b"\0group";
/// The last groups each have a row. There are more of them than groups between two tables.
const GROUP_ROWS: u64 = 1024;

/// Counts the groups that a database has ever had written to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct GroupCount(u64);

impl GroupCount {
    /// Counts one more group, and adds its row to its batch.
    pub(super) fn add(&mut self, batch: &mut WriteBatch) {
        self.0 += 1;
        batch.put([GROUP, &(self.0 % GROUP_ROWS).to_be_bytes()].concat(), self.0.to_be_bytes());
    }

    /// Reads the count, and checks that none of the last groups is missing.
    pub(super) async fn read(location: &Location, db: &Db) -> Result<Self> {
        let mut rows = db.scan_prefix(GROUP, ..).await.map_err(|it| location.failure(&it))?;
        let mut numbers = Vec::new();
        while let Some(row) = rows.next().await.map_err(|it| location.failure(&it))? {
            numbers.extend(row.value.as_ref().try_into().map(u64::from_be_bytes));
        }
        let count = numbers.iter().copied().max().unwrap_or_default();
        let recent = numbers.iter().filter(|number| count - **number < GROUP_ROWS).count();
        match count.min(GROUP_ROWS).saturating_sub(recent as u64) {
            0 => Ok(Self(count)),
            lost => {
                Err(location.damaged(format!("{lost} of its last groups of writes are missing")))
            }
        }
    }
}

/// Checks that the objects which an open must replay have no gap. It writes nothing, since an open would
/// put its fence into the gap.
pub(super) async fn require_whole_log(location: &Location) -> Result<()> {
    let directory = location.path("db").join("wal");
    let numbers = location.numbers_in(&directory).await?;
    // This comes after the listing, so whatever the last writer has deleted meanwhile is not needed.
    let admin = Admin::builder(location.path("db"), Arc::clone(&location.objects)).build();
    let manifest = admin.read_manifest(None).await.map_err(|it| location.failure(&it))?;
    let first = manifest.map_or(0, |it| it.replay_after_wal_id()).saturating_add(1);
    let last = numbers.last().copied().unwrap_or_default();
    for unlisted in (first..last).filter(|it| numbers.binary_search(it).is_err()) {
        // A listing may miss an object that is written while it runs.
        let name = format!("{unlisted:020}.sst");
        match location.objects.head(&directory.clone().join(&*name)).await {
            Ok(_) => {}
            Err(object_store::Error::NotFound { .. }) => {
                return Err(location.damaged(format!("db/wal/{name} is missing")));
            }
            Err(cause) => return Err(location.unavailable(&cause)),
        }
    }
    Ok(())
}
