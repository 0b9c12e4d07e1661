//! Moving rows between a generation and the table files of a snapshot.

use std::{
    fs,
    ops::{ControlFlow, Range},
    path::Path,
};

use rocksdb::{Options, SstFileWriter};
use streambook_log::scratch;
use streambook_model::{BoxError, Error, KeyRange, LogIndex, Result, RowSource};

use super::{directory::SnapshotDir, manifest::Layer};
use crate::database::Table;

/// A file ends at about this size, since it passes through memory whole.
const FILE_BYTES: u64 = 8 * 1024 * 1024;

impl SnapshotDir {
    /// Writes `rows` as the layer for `entries`. `options` are those of the projection's tables.
    pub(super) fn write_layer(
        &self,
        rows: &dyn RowSource,
        entries: Range<LogIndex>,
        options: &Options,
        check_wanted: &dyn Fn() -> Result<()>,
    ) -> Result<Layer> {
        let scratch = scratch::directory()?;
        let path = scratch.path().join("rows");
        let (after, through) = (entries.start, entries.end);
        let mut layer = Layer { after, through, rows: 0, row_bytes: 0, files: Vec::new() };
        let mut open: Option<SstFileWriter<'_>> = None;
        rows.scan(&KeyRange::all(), &mut |key, value| {
            check_wanted()?;
            let mut file = match open.take() {
                Some(file) => file,
                None => {
                    let file = SstFileWriter::create(options);
                    file.open(&path).map_err(write_failed)?;
                    file
                }
            };
            file.put(key, value).map_err(write_failed)?;
            layer.rows += 1;
            layer.row_bytes += (key.len() + value.len()) as u64;
            if file.file_size() >= FILE_BYTES {
                self.finish(file, &path, &mut layer)?;
            } else {
                open = Some(file);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some(file) = open {
            self.finish(file, &path, &mut layer)?;
        }
        Ok(layer)
    }

    fn finish(&self, mut file: SstFileWriter<'_>, path: &Path, layer: &mut Layer) -> Result<()> {
        file.finish().map_err(write_failed)?;
        layer.files.push(self.write_file(fs::read(path).map_err(write_failed)?)?);
        Ok(())
    }

    /// Adds the rows of a layer to a generation. Each file is checked against its hash first.
    ///
    /// # Errors
    /// A file is missing, damaged or unreadable, or the storage failed.
    pub fn load_layer(&self, layer: &Layer, into: &Table) -> Result<()> {
        let mut paths = Vec::new();
        let mut load = || {
            for &hash in &layer.files {
                let path = into.incoming_path().with_added_extension(paths.len().to_string());
                paths.push(path.clone());
                fs::write(&path, self.read_file(hash)?)
                    .map_err(|cause| Error::io_from("unpack a snapshot", cause))?;
            }
            if paths.is_empty() { Ok(()) } else { into.ingest_files(&paths) }
        };
        let loaded = load();
        for path in paths {
            // An ingest has moved the file.
            let _ = fs::remove_file(path);
        }
        loaded
    }
}

fn write_failed(cause: impl Into<BoxError>) -> Error {
    Error::io_from("write a snapshot", cause)
}
