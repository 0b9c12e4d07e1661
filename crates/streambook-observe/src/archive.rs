//! Lists and opens the members of a zip or a tar.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use foldhash::HashSet;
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
    /// The path of each member, by its number. It is `None` for what is not a regular file.
    paths: Vec<Option<String>>,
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
        let mut paths = Vec::new();
        for path in zip.file_names() {
            let path = path.map_err(damaged_zip)?;
            paths.push((!path.ends_with(['/', '\\'])).then(|| path.into_owned()));
        }
        let has_repeated_paths = zip.has_duplicate_names();
        Ok(Self { source: Source::Zip(zip), meter, paths, has_repeated_paths })
    }

    pub fn tar(file: File, meter: &'a ByteMeter<'a>) -> Result<Self, FileError> {
        let length = file.metadata()?.len();
        let mut paths = Vec::new();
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
            ranges.push(entry.raw_file_position()..end);
            paths.push(
                kind.is_file().then(|| String::from_utf8_lossy(&entry.path_bytes()).into_owned()),
            );
        }
        let mut seen = HashSet::default();
        let mut has_repeated_paths = false;
        for path in paths.iter_mut().rev() {
            has_repeated_paths |= path.take_if(|path| !seen.insert(path.clone())).is_some();
        }
        Ok(Self { source: Source::Tar(file, ranges), meter, paths, has_repeated_paths })
    }

    /// Returns the number and the path of each regular file that is not hidden.
    pub fn members(&self) -> Vec<(usize, String)> {
        let is_visible = |path: &String| {
            path.split('/').all(|part| part == "." || !is_hidden(part.as_ref(), false))
        };
        let paths = self.paths.iter().map(|path| path.clone().filter(is_visible));
        paths.enumerate().filter_map(|(number, path)| Some((number, path?))).collect()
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
