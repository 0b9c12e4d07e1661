use std::sync::Arc;

use arrow_array::{types::Int8Type, *};
use arrow_ipc::{
    CompressionType,
    writer::{FileWriter, IpcWriteOptions, StreamWriter},
};
use streambook_model::ErrorCode;
use streambook_observe::TimeZone;

use super::*;

const SYMBOLS: [&str; 4] = ["BTC-USD", "ETH-USD", "BTC-USD", "BTC-USD"];

/// Returns the times of `TRADES`, in a unit of which a millisecond has `per_ms`.
fn times(per_ms: i64) -> Vec<i64> {
    [0, 1000, 3000, 3001].map(|ms| (T as i64 + ms) * per_ms).to_vec()
}

fn batch(columns: [(&str, ArrayRef); 2]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn plain() -> RecordBatch {
    let symbols = StringArray::from(SYMBOLS.to_vec());
    batch([("ts", Arc::new(Int64Array::from(times(1)))), ("symbol", Arc::new(symbols))])
}

/// Writes the first row and the others as two record batches.
fn file(batch: &RecordBatch, compression: Option<CompressionType>) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(&batch.slice(0, 1)).unwrap();
    writer.write(&batch.slice(1, batch.num_rows() - 1)).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_usual_type_and_codec_is_read() {
    let columns: [(ArrayRef, ArrayRef); 4] = [
        (
            Arc::new(StringArray::from(SYMBOLS.to_vec())),
            Arc::new(TimestampMillisecondArray::from(times(1)).with_timezone("Asia/Tokyo")),
        ),
        (
            Arc::new(LargeStringArray::from(SYMBOLS.to_vec())),
            Arc::new(TimestampMicrosecondArray::from(times(1_000))),
        ),
        (
            Arc::new(StringViewArray::from(SYMBOLS.to_vec())),
            Arc::new(TimestampNanosecondArray::from(times(1_000_000))),
        ),
        (
            Arc::new(DictionaryArray::<Int8Type>::from_iter(SYMBOLS)),
            Arc::new(Float64Array::from_iter_values(times(1).into_iter().map(|ms| ms as f64))),
        ),
    ];
    for (symbols, times) in columns {
        let batch = batch([("symbol", symbols), ("sent_at", times)]);
        for compression in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
            let report = read(file(&batch, compression), &options()).unwrap();
            assert_eq!((rows(&report), report.warnings), (trades(), vec![]), "{batch:?}");
        }
    }
    let folder = Folder::new();
    folder.write("a.zip", zip(&[("a.feather", &file(&plain(), None))]));
    assert_eq!(rows(&folder.observe(&options()).unwrap()), trades());
}

#[test]
fn a_date_is_joined_with_the_time_of_day_in_the_given_zone() {
    let batch = batch([
        ("date", Arc::new(Date32Array::from(vec![19_797; 2]))),
        ("time", Arc::new(Time32SecondArray::from(vec![39_600, 39_601]))),
    ]);
    let options = options().with_symbol("X").with_time_zone("+01:00".parse::<TimeZone>().unwrap());
    assert_eq!(
        rows(&read(file(&batch, None), &options).unwrap()),
        [row("X", 2, T, T + 1000, 1000)]
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    let options = options().with_symbol("X");
    let table = batch([
        ("ts", Arc::new(Int64Array::from(vec![Some(T as i64), Some(T as i64), None]))),
        ("flag", Arc::new(BooleanArray::from(vec![true; 3]))),
    ]);
    assert_refused(read(file(&table, None), &options), &["events, row 3", "empty"]);
    let from_flag = mapped(&["symbol=flag"]);
    assert_refused(read(file(&table, None), &from_flag), &["\"flag\"", "Boolean", "--column"]);
    let stream = StreamWriter::try_new(Vec::new(), &table.schema()).unwrap().into_inner().unwrap();
    assert_refused(read(stream, &options), &["Arrow streams", "Feather version 2"]);
}

#[test]
fn no_damaged_byte_panics() {
    let bytes = file(&plain(), Some(CompressionType::ZSTD));
    assert_damage_is_survived(&bytes, "unfinished Feather");
}

#[test]
fn a_bomb_meets_the_limit() {
    let symbols = StringArray::from(vec!["X".to_owned(), "X".repeat(70 << 20)]);
    let bomb = batch([
        ("ts", Arc::new(Int64Array::from(times(1)).slice(0, 2))),
        ("symbol", Arc::new(symbols)),
    ]);
    let error = read(file(&bomb, Some(CompressionType::ZSTD)), &options()).unwrap_err();
    assert!(error.to_string().contains("decompressed bytes"), "{error}");
    assert_eq!(error.code(), ErrorCode::LimitExceeded);
}
