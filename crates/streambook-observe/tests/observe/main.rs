//! Tests through the public interface, on small synthetic files.
#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod cache;
mod containers;
mod declarations;
mod delimited;
mod exactness;
mod feather;
mod folders;
mod json;
mod live;
mod parquet_files;
mod times;

use std::{fs, io::Write, path::PathBuf};

use streambook_model::{Result, UnixMs};
use streambook_observe::{ObserveOptions, Report, WarningKind, observe};

/// 2024-03-15T10:00:00Z
const T: u64 = 1_710_496_800_000;

/// Symbol, rows, first and last time, and median gap.
type Row = (String, u64, u64, u64, u32);

const TRADES: &str = "symbol,timestamp,price
BTC-USD,1710496800000,61000.5
ETH-USD,1710496801000,3000.25
BTC-USD,1710496803000,61001.5
BTC-USD,1710496803001,61002.5
";

fn trades() -> Vec<Row> {
    vec![row("BTC-USD", 3, T, T + 3001, 1500), row("ETH-USD", 1, T + 1000, T + 1000, 0)]
}

fn row(symbol: &str, rows: u64, first: u64, last: u64, cadence: u32) -> Row {
    (symbol.to_owned(), rows, first, last, cadence)
}

fn options() -> ObserveOptions {
    ObserveOptions::default()
        .with_exchange("acme")
        .with_market_type("spot")
        .with_datatype("trades")
        .with_observed_at(UnixMs::new(T + 10_000))
}

fn mapped(columns: &[&str]) -> ObserveOptions {
    options().with_columns(columns.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>())
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn observe(&self, options: &ObserveOptions) -> Result<Report> {
        observe(&[self.0.path().into()], options)
    }
}

fn read(bytes: impl AsRef<[u8]>, options: &ObserveOptions) -> Result<Report> {
    let folder = Folder::new();
    observe(&[folder.write("events", bytes).into()], options)
}

fn rows(report: &Report) -> Vec<Row> {
    let observations = report.observations.iter();
    observations
        .map(|it| {
            row(
                &it.key.symbol,
                it.row_count,
                it.first_seen_ms.get(),
                it.last_seen_ms.get(),
                it.measured_cadence_ms,
            )
        })
        .collect()
}

fn warnings(report: &Report) -> Vec<WarningKind> {
    report.warnings.iter().map(|warning| warning.kind).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, parts: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// Checks that a file without its end is refused for `cause`, and that no changed byte panics.
fn assert_damage_is_survived(bytes: &[u8], cause: &str) {
    assert_refused(read(&bytes[..bytes.len() - 9], &options()), &[cause]);
    let refused = (0..bytes.len()).filter(|index| {
        let mut damaged = bytes.to_vec();
        damaged[*index] ^= 0x55;
        read(damaged, &options()).is_err()
    });
    assert!(refused.count() > 0);
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
