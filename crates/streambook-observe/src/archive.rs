//! Lists and opens the members of a zip or a tar.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use streambook_text::printable;

use crate::{
    error::FileError,
    file_names::is_hidden,
    input::Reader,
    meter::{ByteMeter, MeteredReader},
};

/// An archive, of which one member is read at a time.
pub(crate) struct Archive<'a> {
    source: Source<'a>,
    meter: &'a ByteMeter<'a>,
    /// The number of each regular file, by its path.
    numbers: BTreeMap<String, usize>,
    /// Whether a member is left out because a later one has its path, as unpacking would do.
    pub has_repeated_paths: bool,
}

enum Source<'a> {
    Zip(zip::ZipArchive<BufReader<MeteredReader<'a, File>>>),
    /// The file, and where each member lies in it.
    Tar(File, Vec<Range<u64>>),
}

fn damaged_zip(error: zip::result::ZipError) -> FileError {
    FileError::new(format!("cannot be unzipped: {error}"))
}

fn damaged_tar(error: io::Error) -> FileError {
    FileError::new(format!("it is a damaged or unfinished tar: {}", printable(&error.to_string())))
}

impl<'a> Archive<'a> {
    pub fn zip(file: File, meter: &'a ByteMeter<'a>) -> Result<Self, FileError> {
        let zip = zip::ZipArchive::new(BufReader::new(meter.raw(file))).map_err(damaged_zip)?;
        if zip.index_for_name("[Content_Types].xml").is_some() {
            return Err(FileError::new("events are not read from workbooks; save it as CSV"));
        }
        let mut numbers = BTreeMap::new();
        for (number, path) in zip.file_names().enumerate() {
            let path = path.map_err(damaged_zip)?;
            if !path.ends_with(['/', '\\']) {
                numbers.insert(path.into_owned(), number);
            }
        }
        let has_repeated_paths = zip.has_duplicate_names();
        Ok(Self { source: Source::Zip(zip), meter, numbers, has_repeated_paths })
    }

    pub fn tar(file: File, meter: &'a ByteMeter<'a>) -> Result<Self, FileError> {
        let length = file.metadata()?.len();
        let mut numbers = BTreeMap::new();
        let mut has_repeated_paths = false;
        let mut ranges = Vec::new();
        for entry in tar::Archive::new(&file).entries_with_seek().map_err(damaged_tar)? {
            let entry = entry.map_err(damaged_tar)?;
            let kind = entry.header().entry_type();
            if kind.is_gnu_sparse() {
                return Err(FileError::new("a tar with sparse files is not read; unpack it"));
            }
            let end = entry.raw_file_position().saturating_add(entry.size());
            if end > length {
                return Err(damaged_tar(io::ErrorKind::UnexpectedEof.into()));
            }
            if kind.is_file() {
                let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                has_repeated_paths |= numbers.insert(path, ranges.len()).is_some();
            }
            ranges.push(entry.raw_file_position()..end);
        }
        Ok(Self { source: Source::Tar(file, ranges), meter, numbers, has_repeated_paths })
    }

    /// Returns the path and the number of each regular file that is not hidden.
    pub fn members(&self) -> BTreeMap<String, usize> {
        let mut members = self.numbers.clone();
        members.retain(|path, _| {
            path.split('/').all(|part| part == "." || !is_hidden(part.as_ref(), false))
        });
        members
    }

    pub fn open(&mut self, number: usize) -> Result<Reader<'_>, FileError> {
        Ok(match &mut self.source {
            Source::Zip(zip) => {
                Box::new(self.meter.expanded(zip.by_index(number).map_err(damaged_zip)?))
            }
            Source::Tar(file, ranges) => {
                let Range { start, end } = ranges[number];
                file.seek(SeekFrom::Start(start))?;
                Box::new(self.meter.raw(file.take(end - start)))
            }
        })
    }
}
