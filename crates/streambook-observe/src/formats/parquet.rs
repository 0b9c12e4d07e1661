//! Reads event rows from Parquet. Only the needed columns are read, each row group by one thread.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::{ByteArray, DataType},
    errors::ParquetError,
    file::reader::{ChunkReader, FileReader, Length, RowGroupReader, SerializedFileReader},
    schema::types::ColumnDescPtr,
};
use streambook_text::{printable, quoted};

use super::{
    columnar::{self, BATCH_ROWS, add_rows, check_rows, resolve_layout},
    job::FileJob,
};
use crate::{
    error::{FileError, catch_decoder_panic},
    layout::Layout,
    meter::check_expansion,
    parallel::on_threads,
    scan::{result::ScanResult, sink::RowSink},
};

/// A cell may take this many bytes before it counts toward the expansion limit. Regular values
/// compress far better than that limit allows, and the limit on rows bounds them.
const CELL_FREE_BYTES: i64 = 64;

type Cell = columnar::Cell<ByteArray>;

impl From<ParquetError> for FileError {
    fn from(error: ParquetError) -> Self {
        Self::new(format!("it is damaged or unfinished Parquet: {}", printable(&error.to_string())))
    }
}

pub(crate) fn read(file: File, job: &FileJob) -> Result<ScanResult, FileError> {
    let length = file.metadata()?.len();
    let shared = SharedFile { file: Arc::new(Mutex::new(file)), offset: 0, length };
    let reader = catch_decoder_panic(|| Ok(SerializedFileReader::new(shared)?))?;
    let groups = reader.metadata().row_groups();
    check_rows(
        length,
        groups.iter().fold(0, |rows, it| rows.saturating_add_signed(it.num_rows())),
    )?;
    let schema = reader.metadata().file_metadata().schema_descr();
    let names = schema.columns().iter().map(|column| column.path().string());
    let layout = catch_decoder_panic(|| {
        resolve_layout(names, job, |columns, rows| {
            columns.iter().map(|column| first_value(&reader, *column, rows)).collect()
        })
    })?;
    let mut expanded = 0_u64;
    for group in groups {
        let free = group.num_rows().saturating_mul(CELL_FREE_BYTES);
        for column in layout.columns() {
            let size = group.column(column).uncompressed_size();
            expanded = expanded.saturating_add_signed(size.saturating_sub(free).max(0));
        }
    }
    check_expansion(length, expanded)?;
    let next = AtomicUsize::new(0);
    let parts = on_threads(job.threads.min(groups.len()), || {
        let mut sink = RowSink::new(job.context, &layout);
        while !sink.should_stop() {
            let index = next.fetch_add(1, Relaxed);
            if index >= groups.len() {
                break;
            }
            let row = groups[..index]
                .iter()
                .fold(1_u64, |row, it| row.saturating_add_signed(it.num_rows()));
            let read = catch_decoder_panic(|| {
                read_group(&*reader.get_row_group(index)?, row, &layout, &mut sink)
            });
            if let Err(error) = read {
                sink.result.fail(error);
            }
            job.meter.add_raw(length / groups.len() as u64);
        }
        sink.finish()
    });
    let mut result = ScanResult::default();
    for part in parts {
        result.merge(part);
    }
    result.warnings.extend(layout.warnings);
    Ok(result)
}

/// Returns the first value that is not null within a column's first `rows`, as text.
fn first_value(
    reader: &impl FileReader,
    index: usize,
    mut rows: usize,
) -> Result<Option<Vec<u8>>, FileError> {
    for group in 0..reader.num_row_groups() {
        // A list has no value that could stand for it.
        let Ok(mut column) = Column::open(&*reader.get_row_group(group)?, index) else { break };
        while column.advance(rows.min(BATCH_ROWS))? > 0 {
            rows -= column.cells.len();
            let text = Cell::first_text(&column.cells);
            if text.is_some() || rows == 0 {
                return Ok(text);
            }
        }
    }
    Ok(None)
}

/// Reads one row group, whose first row has the number `row`.
fn read_group(
    group: &dyn RowGroupReader,
    mut row: u64,
    layout: &Layout,
    sink: &mut RowSink,
) -> Result<(), FileError> {
    let mut columns = BTreeMap::new();
    for index in layout.columns() {
        columns.insert(index, Column::open(group, index)?);
    }
    while !sink.should_stop() {
        for column in columns.values_mut() {
            column.advance(BATCH_ROWS)?;
        }
        let rows = columns[&layout.time].cells.len();
        if columns.values().any(|column| column.cells.len() != rows) {
            return Err(FileError::new("it is damaged Parquet: its columns differ in length"));
        }
        if rows == 0 {
            break;
        }
        add_rows(|index| &columns[&index].cells, row, layout, sink);
        row = row.saturating_add(rows as u64);
    }
    Ok(())
}

/// One column of one row group, and its current batch.
struct Column {
    reader: ColumnReader,
    description: ColumnDescPtr,
    cells: Vec<Cell>,
}

impl Column {
    fn open(group: &dyn RowGroupReader, index: usize) -> Result<Self, FileError> {
        let description = group.metadata().column(index).column_descr_ptr();
        if description.max_rep_level() > 0 {
            let name = quoted(description.path().string());
            return Err(FileError::new(format!(
                "the column {name} is a list; choose another with --column"
            )));
        }
        Ok(Self { reader: group.get_column_reader(index)?, description, cells: Vec::new() })
    }

    /// Reads up to `rows` cells, and returns how many there were.
    fn advance(&mut self, rows: usize) -> Result<usize, FileError> {
        let description = &self.description;
        // `units_per_ms` is 0 for a column that does not hold times.
        let (units_per_ms, is_utc) =
            match (description.logical_type_ref(), description.converted_type()) {
                (Some(LogicalType::Timestamp(it) | LogicalType::Time(it)), _) => match it.unit {
                    TimeUnit::MILLIS => (1, it.is_adjusted_to_u_t_c),
                    TimeUnit::MICROS => (1_000, it.is_adjusted_to_u_t_c),
                    TimeUnit::NANOS => (1_000_000, it.is_adjusted_to_u_t_c),
                },
                (_, ConvertedType::TIMESTAMP_MILLIS) => (1, true),
                (_, ConvertedType::TIMESTAMP_MICROS) => (1_000, true),
                _ => (0, true),
            };
        let is_time_of_day = matches!(description.logical_type_ref(), Some(LogicalType::Time(_)));
        let is_uuid = matches!(description.logical_type_ref(), Some(LogicalType::Uuid));
        let decimal = |unscaled| Cell::Decimal { unscaled, scale: description.type_scale() };
        let integer = |number: i64| match description.converted_type() {
            _ if is_time_of_day => Cell::TimeOfDay { ms: number / units_per_ms },
            _ if units_per_ms > 0 => Cell::Time { ms: number.div_euclid(units_per_ms), is_utc },
            ConvertedType::DATE => Cell::Date { days: number },
            ConvertedType::DECIMAL => decimal(number.into()),
            ConvertedType::UINT_32 => Cell::integer(number as u32),
            ConvertedType::UINT_64 => Cell::integer(number.cast_unsigned()),
            _ => Cell::Integer(number),
        };
        let bytes = |bytes: ByteArray| match description.converted_type() {
            ConvertedType::DECIMAL => {
                let sign = -i128::from(bytes.data().first().is_some_and(|byte| *byte >= 0x80));
                decimal(
                    bytes.data().iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)),
                )
            }
            _ if is_uuid && let Ok(bits) = bytes.data().try_into() => {
                Cell::Uuid(u128::from_be_bytes(bits))
            }
            _ => Cell::Text(bytes),
        };
        let mut batch =
            Batch { cells: &mut self.cells, rows, non_null_level: description.max_def_level() };
        match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => batch.fill(it, |flag| Cell::Integer(flag.into())),
            ColumnReader::Int32ColumnReader(it) => batch.fill(it, |number| integer(number.into())),
            ColumnReader::Int64ColumnReader(it) => batch.fill(it, integer),
            ColumnReader::Int96ColumnReader(it) => {
                // This type does not say whether it is in UTC, so `--time-zone` applies to it.
                batch.fill(it, |time| Cell::Time { ms: time.to_millis(), is_utc: false })
            }
            ColumnReader::FloatColumnReader(it) => batch.fill(it, Cell::ShortFloat),
            ColumnReader::DoubleColumnReader(it) => batch.fill(it, Cell::Float),
            ColumnReader::ByteArrayColumnReader(it) => batch.fill(it, bytes),
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                batch.fill(it, |fixed| bytes(fixed.into()))
            }
        }
    }
}

/// The destination of one batch of a column's values.
struct Batch<'a> {
    cells: &'a mut Vec<Cell>,
    rows: usize,
    /// The definition level of a value that is not null.
    non_null_level: i16,
}

impl Batch<'_> {
    fn fill<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        convert: impl Fn(T::T) -> Cell,
    ) -> Result<usize, FileError> {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        let (rows, ..) = reader.read_records(self.rows, Some(&mut levels), None, &mut values)?;
        levels.resize(rows, self.non_null_level);
        let mut values = values.into_iter().map(convert);
        self.cells.clear();
        for level in levels {
            let value = if level == self.non_null_level { values.next() } else { None };
            self.cells.push(value.unwrap_or(Cell::Null));
        }
        Ok(rows)
    }
}

/// A reader with its own offset into a file that threads share. Clones of a `File` would share one
/// offset.
#[derive(Clone)]
struct SharedFile {
    file: Arc<Mutex<File>>,
    offset: u64,
    length: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Self { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        if offset.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page lies past the end of the file".to_owned()));
        }
        let mut bytes = vec![0; length];
        Self { offset, ..self.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
