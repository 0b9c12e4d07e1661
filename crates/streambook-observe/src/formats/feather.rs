//! Reads event rows from Feather, which is the file format of Arrow, one record batch at a time.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    ops::ControlFlow,
    sync::Arc,
};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::{
    Block,
    convert::try_fb_to_schema,
    reader::{FileDecoder, read_footer_length},
};
use arrow_schema::{ArrowError, SchemaRef};
use streambook_text::{printable, quoted};

use super::{
    arrow_cells::{Cell, cells},
    columnar::{BATCH_ROWS, add_rows, check_rows, resolve_layout},
    job::FileJob,
};
use crate::{
    error::{FileError, catch_decoder_panic},
    meter::check_expansion,
    scan::{result::ScanResult, sink::RowSink},
};

/// A file ends in the length of its footer, and then its magic number.
const TRAILER_BYTES: usize = 10;

impl From<ArrowError> for FileError {
    fn from(error: ArrowError) -> Self {
        damaged(error)
    }
}

fn damaged(cause: impl ToString) -> FileError {
    FileError::new(format!(
        "it is damaged or unfinished Feather: {}",
        printable(&cause.to_string())
    ))
}

pub(crate) fn read(file: File, job: &FileJob) -> Result<ScanResult, FileError> {
    catch_decoder_panic(|| {
        let feather = Feather::open(file)?;
        let names = feather.schema.fields().iter().map(|field| field.name().clone());
        let layout =
            resolve_layout(names, job, |columns, rows| feather.first_values(columns, rows))?;
        let needed = layout.columns();
        let mut sink = RowSink::new(job.context, &layout);
        let mut next_row = 1;
        feather.visit_rows(&needed, usize::MAX, |batch, rows| {
            let mut columns = BTreeMap::new();
            for (index, array) in needed.iter().zip(batch.columns()) {
                let cells = cells(array, rows).ok_or_else(|| feather.unreadable_column(*index))?;
                columns.insert(*index, cells);
            }
            add_rows(|index| &columns[&index], next_row, &layout, &mut sink);
            next_row += rows.len() as u64;
            Ok(if sink.should_stop() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let mut result = sink.finish();
        result.warnings.extend(layout.warnings);
        Ok(result)
    })
}

/// An open file. Arrow's own reader would allocate whatever a damaged or crafted file asks for.
struct Feather {
    file: File,
    length: u64,
    schema: SchemaRef,
    version: arrow_ipc::MetadataVersion,
    dictionaries: Vec<Block>,
    batches: Vec<Block>,
}

impl Feather {
    fn open(file: File) -> Result<Self, FileError> {
        let length = file.metadata()?.len();
        let trailer_start = length.saturating_sub(TRAILER_BYTES as u64);
        let trailer = read_range(&file, trailer_start, TRAILER_BYTES as u64)?;
        let footer_length = read_footer_length(trailer[..].try_into().map_err(damaged)?)? as u64;
        let footer = read_range(&file, trailer_start.saturating_sub(footer_length), footer_length)?;
        let footer = arrow_ipc::root_as_footer(&footer).map_err(damaged)?;
        let schema = footer.schema().ok_or_else(|| damaged("it has no schema"))?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err(FileError::new("it has the byte order of another kind of processor"));
        }
        let dictionaries: Vec<_> = footer.dictionaries().into_iter().flatten().copied().collect();
        let batches: Vec<_> = footer.recordBatches().into_iter().flatten().copied().collect();
        // Blocks that overlap would be read over and over.
        if dictionaries.iter().chain(&batches).map(block_length).fold(0, u64::saturating_add)
            > length
        {
            return Err(damaged("its blocks are longer than the file"));
        }
        let schema = Arc::new(try_fb_to_schema(schema)?);
        Ok(Self { file, length, schema, version: footer.version(), dictionaries, batches })
    }

    /// Passes the first `rows_max` rows of some columns to `visit`, as a record batch and up to
    /// [`BATCH_ROWS`] of its row numbers at a time.
    fn visit_rows(
        &self,
        columns: &[usize],
        rows_max: usize,
        mut visit: impl FnMut(&RecordBatch, &[usize]) -> Result<ControlFlow<()>, FileError>,
    ) -> Result<(), FileError> {
        let mut decoder =
            FileDecoder::new(self.schema.clone(), self.version).with_projection(columns.to_vec());
        let mut dictionary_bytes = 0;
        for block in &self.dictionaries {
            decoder.read_dictionary(block, &self.read_block(block, &mut dictionary_bytes)?)?;
        }
        let mut visited = 0;
        for block in &self.batches {
            if visited == rows_max {
                break;
            }
            let mut held_bytes = dictionary_bytes;
            let bytes = self.read_block(block, &mut held_bytes)?;
            let Some(batch) = decoder.read_record_batch(block, &bytes)? else { continue };
            let rows = batch.num_rows().min(rows_max - visited);
            visited += rows;
            check_rows(self.length, visited as u64)?;
            for start in (0..rows).step_by(BATCH_ROWS) {
                if visit(&batch, &Vec::from_iter(start..rows.min(start + BATCH_ROWS)))?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Returns each column's first value that is not null within its first `rows`, as text.
    fn first_values(
        &self,
        columns: &[usize],
        rows: usize,
    ) -> Result<Vec<Option<Vec<u8>>>, FileError> {
        let mut values = vec![None; columns.len()];
        self.visit_rows(columns, rows, |batch, rows| {
            for (value, array) in values.iter_mut().zip(batch.columns()) {
                if value.is_none() {
                    *value = cells(array, rows).and_then(|cells| Cell::first_text(&cells));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(values)
    }

    /// Reads a block, and adds its memory to `held_bytes`, which must stay within the limit.
    fn read_block(&self, block: &Block, held_bytes: &mut u64) -> Result<Buffer, FileError> {
        let length = block_length(block);
        let bytes = read_range(&self.file, block.offset().cast_unsigned(), length)?;
        let (header, body) = bytes.split_at(block.metaDataLength().cast_unsigned() as usize);
        // The message follows its length, and in current files a marker before that.
        let message = header.strip_prefix(&[0xff; 4]).unwrap_or(header).get(4..);
        let message = arrow_ipc::root_as_message(message.unwrap_or_default()).map_err(damaged)?;
        let batch = message.header_as_record_batch();
        let batch = batch.or_else(|| message.header_as_dictionary_batch()?.data());
        let compressed = batch.filter(|it| it.compression().is_some()).and_then(|it| it.buffers());
        *held_bytes = held_bytes.saturating_add(length);
        for buffer in compressed.into_iter().flatten().filter(|buffer| buffer.length() > 0) {
            // A compressed buffer starts with the length that it expands to.
            let start = body.get(buffer.offset() as usize..).and_then(<[u8]>::first_chunk);
            let length = start.map_or(0, |start| i64::from_le_bytes(*start));
            *held_bytes = held_bytes.saturating_add_signed(length.max(0));
        }
        check_expansion(self.length, *held_bytes)?;
        Ok(bytes.into())
    }

    fn unreadable_column(&self, index: usize) -> FileError {
        let field = self.schema.field(index);
        FileError::new(format!(
            "the column {} has the type {}; choose another with --column",
            quoted(field.name()),
            quoted(field.data_type().to_string())
        ))
    }
}

fn block_length(block: &Block) -> u64 {
    block.bodyLength().cast_unsigned().saturating_add(block.metaDataLength().cast_unsigned().into())
}

fn read_range(mut file: &File, offset: u64, length: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == length { Ok(bytes) } else { Err(damaged("it ends too early")) }
}
