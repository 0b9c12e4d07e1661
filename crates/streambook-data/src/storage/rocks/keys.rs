//! The keys of the database, and its column families.

use rocksdb::{AsColumnFamilyRef, DB};
use streambook_model::{Error, Place, Result};

pub(super) use crate::storage::rows::keys::*;

pub(super) const CONTENTS: &str = "contents";

/// The column family of cursors and entries.
pub(super) fn contents(db: &DB) -> Result<impl AsColumnFamilyRef> {
    let place = || Place::File(db.path().to_owned());
    db.cf_handle(CONTENTS).ok_or_else(|| Error::damaged(place(), "a column family is missing"))
}
