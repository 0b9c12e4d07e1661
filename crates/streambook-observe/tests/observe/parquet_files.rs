use std::sync::Arc;

use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};

use super::*;

/// Writes the rows of `TRADES`, two to a row group, with the time column that `time` declares.
fn file(time: &str, compression: Compression, value: impl Fn(i64) -> Option<i64>) -> Vec<u8> {
    let schema = format!("message m {{ required binary symbol (UTF8); optional int64 {time}; }}");
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut writer = SerializedFileWriter::new(
        Vec::new(),
        parse_message_type(&schema).unwrap().into(),
        properties,
    )
    .unwrap();
    let rows: Vec<Vec<_>> = TRADES.lines().skip(1).map(|line| line.split(',').collect()).collect();
    for rows in rows.chunks(2) {
        let mut group = writer.next_row_group().unwrap();
        let symbols: Vec<_> = rows.iter().map(|row| row[0].into()).collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&symbols, None, None).unwrap();
        column.close().unwrap();
        let times: Vec<_> = rows.iter().map(|row| value(row[1].parse().unwrap())).collect();
        let levels: Vec<_> = times.iter().map(|time| time.is_some().into()).collect();
        let times: Vec<_> = times.into_iter().flatten().collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int64Type>().write_batch(&times, Some(&levels), None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn every_usual_codec_is_read() {
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ] {
        assert_eq!(rows(&read(file("ts", codec, Some), &options()).unwrap()), trades(), "{codec}");
    }
    assert_eq!(
        rows(&read(gzip(file("ts", Compression::SNAPPY, Some)), &options()).unwrap()),
        trades()
    );
}

#[test]
fn every_type_of_time_is_read() {
    for (time, per_ms) in [
        ("ts (TIMESTAMP(MILLIS,true))", 1),
        ("ts (TIMESTAMP(MICROS,false))", 1_000),
        ("sent_at (TIMESTAMP(NANOS,true))", 1_000_000),
        ("ts (DECIMAL(18,3))", 1),
        ("sent_at", 1_000),
    ] {
        let bytes = file(time, Compression::SNAPPY, |ms| Some(ms * per_ms));
        assert_eq!(rows(&read(bytes, &options()).unwrap()), trades(), "{time}");
    }
}

#[test]
fn a_column_that_is_not_needed_is_not_read() {
    let schema = "message m {
        required int64 ts; required binary symbol (UTF8); required binary copy (UTF8);
    }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let properties = Arc::new(WriterProperties::builder().build());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    let cells: Vec<Vec<_>> = TRADES.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let times: Vec<i64> = cells.iter().map(|row| row[1].parse().unwrap()).collect();
    let symbols: Vec<ByteArray> = cells.iter().map(|row| row[0].into()).collect();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int64Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        column.typed::<ByteArrayType>().write_batch(&symbols, None, None).unwrap();
        column.close().unwrap();
    }
    let (start, length) = group.close().unwrap().column(2).byte_range();
    let mut bytes: Vec<u8> = writer.into_inner().unwrap();
    let from_copy = mapped(&["symbol=copy"]);
    assert_eq!(rows(&read(&bytes, &from_copy).unwrap()), trades());

    bytes[start as usize..][..length as usize].fill(0xff);
    assert_eq!(rows(&read(&bytes, &options()).unwrap()), trades());
    assert_refused(read(&bytes, &from_copy), &["damaged"]);
}

#[test]
fn a_null_time_is_named_by_its_row() {
    let bytes = file("ts", Compression::SNAPPY, |ms| Some(ms).filter(|ms| ms % 2 == 0));
    assert_refused(read(bytes, &options()), &["events, row 4", "empty"]);
}

#[test]
fn no_damaged_byte_panics() {
    let bytes = file("ts", Compression::SNAPPY, Some);
    assert_refused(read(&bytes[..bytes.len() - 9], &options()), &["unfinished Parquet"]);
    let refused = (0..bytes.len()).filter(|index| {
        let mut damaged = bytes.clone();
        damaged[*index] ^= 0x55;
        read(damaged, &options()).is_err()
    });
    assert!(refused.count() > 0);
}

#[test]
fn a_time_of_day_is_not_taken_for_a_time_in_1970() {
    let bytes =
        file("time (TIME(MICROS,false))", Compression::SNAPPY, |ms| Some(ms % 86_400_000 * 1000));
    assert_refused(read(bytes, &options()), &["row 1", "\"10:00:00\" is not a time"]);
}
