//! Tells whether the files of a Delta table can be read without following its log.

use std::{fs, path::Path};

use crate::{error::FileError, messages::path_name};

/// The directory that makes its parent a Delta table.
pub(crate) const LOG_DIRECTORY: &str = "_delta_log";

/// Refuses a table unless its log shows that files were only ever added. A file that the table has
/// removed stays on disk, and its rows would be counted.
pub(crate) fn check_table(table: &Path) -> Result<(), FileError> {
    for version in 0_u64.. {
        match fs::read(table.join(LOG_DIRECTORY).join(format!("{version:020}.json"))) {
            // Quotes within a string are escaped, so this finds only the key of an action.
            Ok(commit) if memchr::memmem::find(&commit, b"\"remove\"").is_none() => {}
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && version > 0 => {
                return Ok(());
            }
            _ => break,
        }
    }
    Err(FileError::new(format!(
        "it is in the Delta table {}, which may have removed it; name the table's current files \
         as arguments, or export it",
        path_name(table)
    )))
}
