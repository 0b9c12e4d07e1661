use std::sync::Arc;

use parquet::{
    basic::{Compression, Encoding},
    data_type::{
        ByteArray, ByteArrayType, DataType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
        Int96, Int96Type,
    },
    file::{
        properties::{WriterProperties, WriterPropertiesBuilder},
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::parser::parse_message_type,
};
use streambook_observe::{TimeUnit, TimeZone};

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
    assert_damage_is_survived(&bytes, "unfinished Parquet");
}

#[test]
fn a_time_of_day_is_not_taken_for_a_time_in_1970() {
    let bytes =
        file("time (TIME(MICROS,false))", Compression::SNAPPY, |ms| Some(ms % 86_400_000 * 1000));
    assert_refused(read(bytes, &options()), &["row 1", "\"10:00:00\" is not a time"]);
}

type Group<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

/// Writes a file of one row group, whose columns `fill` adds.
fn one_group(
    columns: &str,
    properties: WriterPropertiesBuilder,
    fill: impl Fn(&mut Group),
) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    fill(&mut group);
    group.close().unwrap();
    writer.into_inner().unwrap()
}

fn add_column<T: DataType>(group: &mut Group, values: &[Option<T::T>]) {
    let levels: Vec<_> = values.iter().map(|value| value.is_some().into()).collect();
    let values: Vec<_> = values.iter().flatten().cloned().collect();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&values, Some(&levels), None).unwrap();
    column.close().unwrap();
}

/// Writes one row, with a time in milliseconds after a column of another type.
fn beside_time<V: DataType>(columns: &str, value: V::T, ms: u64) -> Vec<u8> {
    one_group(columns, WriterProperties::builder(), |group| {
        add_column::<V>(group, &[Some(value.clone())]);
        add_column::<Int64Type>(group, &[Some(ms as i64)]);
    })
}

#[test]
fn an_identity_is_spelled_as_its_type_says() {
    let columns = |symbol: &str| format!("optional {symbol}; optional int64 ts;");
    let uuid = ByteArray::from(Vec::from_iter(240..=255)).into();
    for (bytes, symbol) in [
        (
            beside_time::<Int32Type>(&columns("int32 symbol (INTEGER(32,false))"), -1, T),
            "4294967295",
        ),
        (
            beside_time::<Int64Type>(&columns("int64 symbol (UINT_64)"), -1, T),
            "18446744073709551615",
        ),
        (
            beside_time::<FixedLenByteArrayType>(
                &columns("fixed_len_byte_array(16) symbol (UUID)"),
                uuid,
                T,
            ),
            "f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfeff",
        ),
    ] {
        assert_eq!(rows(&read(bytes, &options()).unwrap()), [row(symbol, 1, T, T, 0)]);
    }
}

#[test]
fn a_date_that_is_stored_as_midnight_is_joined_with_the_time_of_day() {
    let midnight = (T - 36_000_000) as i64;
    let bytes = one_group(
        "optional int64 date (TIMESTAMP(MILLIS,false)); optional int64 time (TIME(MICROS,false));",
        WriterProperties::builder(),
        |group| {
            add_column::<Int64Type>(group, &[Some(midnight)]);
            add_column::<Int64Type>(group, &[Some(36_000_000_000)]);
        },
    );
    assert_eq!(rows(&read(bytes, &options().with_symbol("X")).unwrap()), [row("X", 1, T, T, 0)]);
}

#[test]
fn a_time_in_a_32_bit_float_is_refused_as_rounded() {
    let bytes =
        beside_time::<FloatType>("optional float ts; optional int64 symbol;", 1.710_496_8e9, 7);
    assert_refused(read(&bytes, &options()), &["row 1", "rounded", "--time-unit"]);
    let accepted = read(&bytes, &options().with_time_unit(TimeUnit::Seconds)).unwrap();
    assert_eq!(rows(&accepted)[0].2, T - 32_000);
}

#[test]
fn a_zone_applies_to_int96_times() {
    let mut time = Int96::new();
    let nanoseconds: u64 = 36_000_000_000_000;
    // The last part is the Julian day of 2024-03-15.
    time.set_data(nanoseconds as u32, (nanoseconds >> 32) as u32, 2_460_385);
    let bytes = beside_time::<Int96Type>("optional int96 ts; optional int64 symbol;", time, 7);
    assert_eq!(rows(&read(&bytes, &options()).unwrap())[0].2, T);
    let in_zone = options().with_time_zone("+01:00".parse::<TimeZone>().unwrap());
    assert_eq!(rows(&read(&bytes, &in_zone).unwrap())[0].2, T - 3_600_000);
}

#[test]
fn a_time_column_that_starts_with_nulls_is_found_unless_another_does_not() {
    let file = |first_sent| {
        let columns = "optional int64 sent_at (TIMESTAMP(MILLIS,true)); optional int64 filled_at;";
        one_group(columns, WriterProperties::builder(), |group| {
            add_column::<Int64Type>(group, &[first_sent, Some(T as i64)]);
            add_column::<Int64Type>(group, &[None, first_sent]);
        })
    };
    let options = options().with_symbol("X");
    assert_refused(read(file(None), &options), &["row 1", "the time is empty"]);
    let skipping = read(file(None), &options.clone().with_skip_bad_rows(true)).unwrap();
    assert_eq!(rows(&skipping), [row("X", 1, T, T, 0)]);
    assert_eq!(rows(&read(file(Some(T as i64)), &options).unwrap()), [row("X", 2, T, T, 0)]);
}

#[test]
fn regular_rows_that_compress_well_are_no_bomb() {
    const ROWS: u64 = 1_200_000;
    let symbol = "X".repeat(56);
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::PLAIN)
        .set_column_encoding("ts".into(), Encoding::DELTA_BINARY_PACKED)
        .set_compression(Compression::ZSTD(Default::default()));
    let bytes =
        one_group("optional int64 ts; optional binary symbol (UTF8);", properties, |group| {
            add_column::<Int64Type>(
                group,
                &Vec::from_iter((0..ROWS).map(|row| Some((T + row) as i64))),
            );
            add_column::<ByteArrayType>(group, &vec![Some(symbol.as_str().into()); ROWS as usize]);
        });
    assert!((bytes.len() as u64) * streambook_observe::limits::EXPANSION_MAX < ROWS * 56);
    assert_eq!(rows(&read(bytes, &options()).unwrap()), [row(&symbol, ROWS, T, T + ROWS - 1, 1)]);
}
