//! A damaged log as its tables and write-ahead logs have it, for a salvage to read.

use std::path::Path;

use streambook_model::{Error, Place, Result};

use super::{SourceLog, tuning};
use crate::{
    Directory,
    database::{repair_tables, replay_logs},
};

impl SourceLog {
    /// Repairs a copy of the log in the empty directory `scratch`. It may have entries that
    /// [`open`](Self::open) does not find, but it lacks all of any table that has a damaged block.
    ///
    /// # Errors
    /// The file system refused.
    pub fn repaired(directory: &Directory, scratch: &Path) -> Result<Self> {
        let path = directory.log_path();
        let db = repair_tables(&path, scratch, tuning::strict(), &[])?;
        // Any earlier gap shows as entries that are missing from the chain.
        let mut last_gap = None;
        replay_logs(&path, &db, || last_gap = Some(db.latest_sequence_number()))?;
        let is_torn = last_gap == Some(db.latest_sequence_number());

        let mut log = Self::over(db, directory);
        let cause = "its write-ahead log is missing, or ends in a record that is not whole";
        log.torn = is_torn.then(|| Error::damaged(Place::File(path), cause));
        log.damage = log.find_head().err().or_else(|| log.torn.clone());
        log.unwitnessed = directory.witness().and_then(|it| log.check_witness(it)).err();
        Ok(log)
    }
}
