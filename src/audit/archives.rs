//! Reads a series of archives as one log.

use std::{
    cmp::Reverse,
    fs, iter,
    path::{Path, PathBuf},
};

use streambook_log::{ArchiveHeader, ArchiveReader};
use streambook_model::{Error, LogIndex, Place, Result};

use super::source::{Records, is_at_or_before, until_error};

/// Archives of which each starts where the one before it ends.
#[derive(Clone)]
pub(super) struct Series(Vec<(PathBuf, ArchiveHeader)>);

impl Series {
    /// Opens files, or directories of them. Also returns the header that all would have as one.
    pub(super) fn open(paths: &[PathBuf]) -> Result<(Self, ArchiveHeader)> {
        let mut archives = Vec::new();
        for path in paths {
            if path.is_dir() {
                archives.extend(in_directory(path)?);
            } else {
                archives.push(with_header(path.clone())?);
            }
        }
        let ((_, first), rest) =
            archives.split_first().ok_or(Error::invalid("no archive was given"))?;
        let mut whole = *first;
        for (path, next) in rest {
            if (next.store_id, next.base) != (whole.store_id, whole.head) {
                return Err(Error::invalid(format!(
                    "{} goes on from {}, but the archive before it ends at {}",
                    path.display(),
                    next.base,
                    whole.head
                )));
            }
            whole.head = next.head;
            whole.data = next.data;
            whole.format = whole.format.max(next.format);
        }
        Ok((Self(archives), whole))
    }

    /// Reads the entries after `after`, to the end of the last archive.
    pub(super) fn records(&self, after: LogIndex) -> Records {
        let wanted = self.0.clone().into_iter().filter(move |(_, it)| it.head.index >= after);
        let records = wanted.flat_map(|(path, _)| match ArchiveReader::open(&path) {
            Ok(reader) => Box::new(reader) as Records,
            Err(fault) => Box::new(iter::once(Err(fault))),
        });
        Box::new(until_error(records.skip_while(is_at_or_before(after))))
    }
}

fn with_header(path: PathBuf) -> Result<(PathBuf, ArchiveHeader)> {
    let header = *ArchiveReader::open(&path)?.header();
    Ok((path, header))
}

/// Orders the archives in a directory by their entries, and leaves out those that another contains.
/// Any other file is refused, unless it is hidden, since it may be what is left of the last archive.
fn in_directory(dir: &Path) -> Result<Vec<(PathBuf, ArchiveHeader)>> {
    let failed = |cause| Error::io_from(format_args!("list {}", dir.display()), cause);
    let mut all = Vec::new();
    for file in fs::read_dir(dir).map_err(failed)? {
        let file = file.map_err(failed)?;
        if !file.file_name().as_encoded_bytes().starts_with(b".") && !file.path().is_dir() {
            all.push(with_header(file.path())?);
        }
    }
    all.sort_by_key(|(_, it)| (it.base.index, Reverse(it.head.index)));

    let mut series: Vec<(PathBuf, ArchiveHeader)> = Vec::new();
    for (path, next) in all {
        match series.last().filter(|(_, last)| last.store_id == next.store_id) {
            Some((_, last)) if next.head.index < last.head.index || next.head == last.head => {}
            Some((_, last)) if next.base.index > last.head.index => {
                let (first, last) = (last.head.index.next(), next.base.index);
                let cause =
                    format!("no archive in {} has entries {first} to {last}", dir.display());
                return Err(Error::damaged(Place::Entry(first), cause));
            }
            _ => series.push((path, next)),
        }
    }
    if series.is_empty() {
        return Err(Error::invalid(format!("{} holds no archive", dir.display())));
    }
    Ok(series)
}
