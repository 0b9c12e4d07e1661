//! Reading all of a small database, so that RocksDB verifies the checksum of every block.

use std::path::Path;

use rocksdb::{DB, DBRecoveryMode, IteratorMode, Options};
use streambook_model::{Place, Result};

use super::{
    check::{require_openable, require_table_files},
    files::fault,
};

/// Reads every row of a database that has passed [`check`](super::check()), has one column family, and
/// has no writer. It writes nothing.
///
/// # Errors
/// It is damaged, or a file could not be read.
pub fn read_all(path: &Path) -> Result<()> {
    require_openable(path)?;
    let failed = |cause| fault(Place::File(path.to_owned()), &cause);
    let mut options = Options::default();
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    let db = DB::open_for_read_only(&options, path, false).map_err(failed)?;
    require_table_files(&db)?;
    for row in db.iterator(IteratorMode::Start) {
        row.map_err(failed)?;
    }
    Ok(())
}
