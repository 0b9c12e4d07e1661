//! Tells which files of a Delta table are current. A file that the table has removed stays on disk
//! until a vacuum, and its rows would be counted.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use parquet::{
    file::reader::SerializedFileReader,
    record::{Field, Row},
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    error::{FileError, catch_decoder_panic},
    messages::path_name,
};

/// The directory that makes its parent a Delta table.
pub(crate) const LOG_DIRECTORY: &str = "_delta_log";

/// What the log of a table says about its files.
pub(crate) struct DeltaLog {
    table: PathBuf,
    /// Whether all rows of each file that the log names are in the table.
    is_current: HashMap<PathBuf, bool>,
    /// Whether the log starts at version 0, and so names every file that was ever removed.
    is_complete: bool,
}

#[derive(Deserialize)]
struct Action {
    add: Option<DataFile>,
    /// A file of change data (`cdc`) repeats rows, so it counts as removed too.
    #[serde(alias = "cdc")]
    remove: Option<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    path: String,
    /// It is present if the table has removed some of the file's rows.
    #[serde(rename = "deletionVector")]
    deletion_vector: Option<IgnoredAny>,
}

impl DeltaLog {
    /// Replays the log of `table`. A log that cannot be read shows no file to be current.
    pub fn read(table: &Path) -> Self {
        let empty =
            || Self { table: table.to_owned(), is_current: HashMap::default(), is_complete: false };
        let mut log = empty();
        if catch_decoder_panic(|| log.replay()).is_ok() { log } else { empty() }
    }

    /// Refuses a file under the table if the table may have removed rows of it.
    pub fn check(&self, path: &Path) -> Result<(), FileError> {
        let is_current = self.is_current.get(path).copied().unwrap_or(self.is_complete);
        if is_current || !path.starts_with(&self.table) {
            return Ok(());
        }
        Err(FileError::new(format!(
            "the Delta table {} may have removed its rows; vacuum or export the table, or name \
             its current files as arguments",
            path_name(&self.table)
        )))
    }

    fn replay(&mut self) -> Result<(), FileError> {
        let directory = self.table.join(LOG_DIRECTORY);
        let mut names = Vec::new();
        for entry in fs::read_dir(&directory)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        // Each name starts with its version, padded to 20 digits.
        names.sort_unstable();
        for name in names {
            let Some((version, kind)) = name.split_once('.') else { continue };
            let Ok(version) = version.parse::<u64>() else { continue };
            if kind == "json" {
                self.is_complete |= version == 0;
                self.replay_commit(&fs::read(directory.join(&name))?)?;
            } else if !self.is_complete
                && kind.starts_with("checkpoint")
                && kind.ends_with("parquet")
            {
                self.replay_checkpoint(File::open(directory.join(&name))?)?;
            }
        }
        Ok(())
    }

    fn replay_commit(&mut self, commit: &[u8]) -> Result<(), FileError> {
        let actions = serde_json::Deserializer::from_slice(commit).into_iter();
        let actions: Vec<Action> = actions.collect::<Result<_, _>>().map_err(FileError::new)?;
        // A commit may remove a file and add it again, in either order.
        for file in actions.iter().filter_map(|action| action.remove.as_ref()) {
            self.record(&file.path, false);
        }
        for file in actions.iter().filter_map(|action| action.add.as_ref()) {
            self.record(&file.path, file.deletion_vector.is_none());
        }
        Ok(())
    }

    /// A checkpoint lists the files that were current at its version.
    fn replay_checkpoint(&mut self, file: File) -> Result<(), FileError> {
        for row in SerializedFileReader::new(file)? {
            if let Some(Field::Group(add)) = field(&row?, "add")
                && let Some(Field::Str(path)) = field(add, "path")
            {
                self.record(path, matches!(field(add, "deletionVector"), None | Some(Field::Null)));
            }
        }
        Ok(())
    }

    fn record(&mut self, url: &str, is_current: bool) {
        let path = percent_decode_str(url).decode_utf8_lossy();
        self.is_current.insert(self.table.join(&*path), is_current);
    }
}

fn field<'a>(row: &'a Row, name: &str) -> Option<&'a Field> {
    row.get_column_iter().find(|(known, _)| *known == name).map(|(_, field)| field)
}
