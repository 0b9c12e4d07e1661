//! Reads event rows from Parquet. Only the needed columns are read, each row group by one thread.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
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
use streambook_text::{normalize_name, printable, quoted};

use super::job::FileJob;
use crate::{
    error::{FileError, catch_decoder_panic},
    layout::{Layout, SourceColumn},
    meter::check_expansion,
    parallel::on_threads,
    scan::{result::ScanResult, sink::RowSink},
    time::reader::{ParsedTime, TimeError, TimeReader},
};

const BATCH_ROWS: usize = 8192;

impl From<ParquetError> for FileError {
    fn from(error: ParquetError) -> Self {
        Self::new(format!("it is damaged or unfinished Parquet: {}", printable(&error.to_string())))
    }
}

pub(crate) fn read(file: File, job: &FileJob) -> Result<ScanResult, FileError> {
    let length = file.metadata()?.len();
    let shared = SharedFile { file: Arc::new(Mutex::new(file)), offset: 0, length };
    let reader = catch_decoder_panic(|| Ok(SerializedFileReader::new(shared)?))?;
    let layout = catch_decoder_panic(|| resolve_layout(&reader, job))?;
    let groups = reader.metadata().row_groups();
    // Runs of one value take no room, so rows count toward the limit as well as bytes.
    let sizes = groups.iter().flat_map(|group| {
        layout.columns().map(|it| group.column(it).uncompressed_size().max(group.num_rows()))
    });
    check_expansion(length, sizes.fold(0, u64::saturating_add_signed))?;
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

/// Finds the layout. It samples every column only if the names alone do not determine the layout.
fn resolve_layout(reader: &impl FileReader, job: &FileJob) -> Result<Layout, FileError> {
    let schema = reader.metadata().file_metadata().schema_descr();
    let named =
        |it: &ColumnDescPtr| SourceColumn { name: Some(it.path().string()), sample: Vec::new() };
    let mut columns: Vec<_> = schema.columns().iter().map(named).collect();
    let by_name = Layout::resolve(&columns, job.path_identity, job.context.options);
    let Some(first_with_rows) =
        reader.metadata().row_groups().iter().position(|it| it.num_rows() > 0)
    else {
        return by_name;
    };
    let group = reader.get_row_group(first_with_rows)?;
    let is_date =
        |it: &SourceColumn| it.name.as_deref().is_some_and(|name| normalize_name(name) == "date");
    let needed: Vec<_> = match by_name {
        Ok(layout) if !columns.iter().any(is_date) => layout.columns().collect(),
        _ => (0..columns.len()).collect(),
    };
    for index in needed {
        if let Ok(mut column) = Column::open(&*group, index)
            && column.advance(1)? == 1
        {
            columns[index].sample = column.cells[0].text(&mut Vec::new()).to_vec();
        }
    }
    Layout::resolve(&columns, job.path_identity, job.context.options)
}

/// Reads one row group, whose first row has the number `row`.
fn read_group(
    group: &dyn RowGroupReader,
    mut row: u64,
    layout: &Layout,
    sink: &mut RowSink,
) -> Result<(), FileError> {
    let mut time = Column::open(group, layout.time)?;
    let open = |index: &Option<usize>| index.map(|index| Column::open(group, index)).transpose();
    let mut others =
        layout.identity.iter().chain([&layout.date]).map(open).collect::<Result<Vec<_>, _>>()?;
    let mut scratch: [Vec<u8>; 6] = Default::default();
    while !sink.should_stop() {
        let rows = time.advance(BATCH_ROWS)?;
        for column in others.iter_mut().flatten() {
            if column.advance(BATCH_ROWS)? != rows {
                return Err(FileError::new("it is damaged Parquet: its columns differ in length"));
            }
        }
        if rows == 0 {
            break;
        }
        for (index, cell) in time.cells.iter().enumerate() {
            let [time_scratch, scratch @ ..] = &mut scratch;
            let mut texts = [&[][..]; 5];
            for ((text, column), scratch) in texts.iter_mut().zip(&others).zip(scratch) {
                *text = column.as_ref().map_or(&[], |column| column.cells[index].text(scratch));
            }
            let [identity @ .., date] = texts;
            let times = &sink.context.times;
            if layout.date.is_some() {
                let text = [date, cell.text(time_scratch)].join(&b' ');
                sink.row(row, identity, times.read(&text), &text);
            } else if let Some(Ok(parsed)) = cell.typed_time(times) {
                sink.row(row, identity, Ok(parsed), &[]);
            } else {
                let text = cell.text(time_scratch);
                sink.row(
                    row,
                    identity,
                    cell.typed_time(times).unwrap_or_else(|| times.read(text)),
                    text,
                );
            }
            row = row.saturating_add(1);
        }
    }
    Ok(())
}

/// One value of a column.
#[derive(Clone)]
enum Cell {
    Null,
    Text(ByteArray),
    Integer(i64),
    Float(f64),
    Decimal { unscaled: i128, scale: i32 },
    Time { ms: i64, is_utc: bool },
    Date { days: i64 },
    TimeOfDay { ms: i64 },
}

impl Cell {
    /// Returns the value as a CSV file would have it. `scratch` holds the text if it must be
    /// formatted.
    fn text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        // Writing to a vector cannot fail.
        let _ = match *self {
            Self::Null => Ok(()),
            Self::Text(ref text) => return text.data().trim_ascii(),
            Self::Integer(number) => write!(scratch, "{number}"),
            Self::Float(number) => write!(scratch, "{number}"),
            Self::Decimal { unscaled, scale } => {
                let scale = scale.clamp(0, 80) as usize;
                let width = scale + 1;
                let digits = format!("{unscaled:0width$}");
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                write!(scratch, "{whole}{}{fraction}", if scale > 0 { "." } else { "" })
            }
            Self::Time { ms, .. } => write_time(scratch, ms, "%FT%T%.fZ"),
            Self::Date { days } => write_time(scratch, days.saturating_mul(86_400_000), "%F"),
            Self::TimeOfDay { ms } => write_time(scratch, ms, "%T%.f"),
        };
        scratch
    }

    /// Returns the time, if it can be read without formatting the value as text.
    fn typed_time(&self, times: &TimeReader) -> Option<Result<ParsedTime, TimeError>> {
        match *self {
            Self::Time { ms, is_utc } => Some(times.read_typed(ms, is_utc)),
            Self::Integer(number) => {
                // A number that fits no unit may be a date such as 20240315, which is read as text.
                let parsed = times.read_number(u64::try_from(number).ok()?.into()).ok()?;
                Some(Ok(parsed))
            }
            _ => None,
        }
    }
}

fn write_time(to: &mut Vec<u8>, ms: i64, format: &str) -> io::Result<()> {
    match jiff::Timestamp::from_millisecond(ms) {
        Ok(time) => write!(to, "{}", time.strftime(format)),
        Err(_) => write!(to, "{ms} ms"),
    }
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
        let decimal = |unscaled| Cell::Decimal { unscaled, scale: description.type_scale() };
        let integer = |number: i64| match description.converted_type() {
            _ if is_time_of_day => Cell::TimeOfDay { ms: number / units_per_ms },
            _ if units_per_ms > 0 => Cell::Time { ms: number.div_euclid(units_per_ms), is_utc },
            ConvertedType::DATE => Cell::Date { days: number },
            ConvertedType::DECIMAL => decimal(number.into()),
            _ => Cell::Integer(number),
        };
        let bytes = |bytes: ByteArray| match description.converted_type() {
            ConvertedType::DECIMAL => {
                let sign = -i128::from(bytes.data().first().is_some_and(|byte| *byte >= 0x80));
                decimal(
                    bytes.data().iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)),
                )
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
                batch.fill(it, |time| Cell::Time { ms: time.to_millis(), is_utc })
            }
            ColumnReader::FloatColumnReader(it) => {
                batch.fill(it, |number| Cell::Float(number.into()))
            }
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
