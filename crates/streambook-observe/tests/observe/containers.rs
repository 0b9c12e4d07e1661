use streambook_model::ErrorCode;
use streambook_observe::PathPattern;

use super::*;

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

#[test]
fn compression_changes_nothing() {
    let (start, end) = TRADES.split_at(60);
    for bytes in [
        gzip(TRADES),
        gzip(utf16(TRADES, u16::to_le_bytes)),
        [gzip(start), gzip(end)].concat(),
        [zstd(start), zstd(end)].concat(),
        zip(&[("day/trades.csv", TRADES.as_bytes()), ("__MACOSX/day/._trades.csv", b"\0\x05")]),
        zip(&[("trades.csv.gz", &gzip(TRADES))]),
    ] {
        let report = read(bytes, &options()).unwrap();
        assert_eq!((rows(&report), report.warnings), (trades(), vec![]));
    }
}

#[test]
fn a_compressed_file_that_is_still_growing_gives_its_whole_rows() {
    let mut gz = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut zst = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for encoder in [&mut gz as &mut dyn Write, &mut zst] {
        write!(encoder, "{TRADES}BTC-USD,1710496809000,6").and_then(|()| encoder.flush()).unwrap();
    }
    for bytes in [gz.get_ref(), zst.get_ref()] {
        let report = read(bytes, &options()).unwrap();
        assert_eq!((rows(&report), warnings(&report)), (trades(), vec![WarningKind::HalfWritten]));
    }
}

#[test]
fn damage_is_refused() {
    let mut bytes = gzip(TRADES);
    let checksum = bytes.len() - 6;
    bytes[checksum] ^= 1;
    assert_refused(read(bytes, &options()), &["events", "cannot be read"]);
    assert_refused(read(&zip(&[("a.csv", TRADES.as_bytes())])[..40], &options()), &["unzipped"]);
    assert_refused(read(b"BZh91AY&SY", &options()), &["bzip2"]);
}

#[test]
fn a_bomb_meets_the_limit() {
    let megabyte = zstd(format!("X,1710496800000,\"{}\"\n", "0".repeat(1 << 20)));
    let bomb = [zstd("symbol,ts,note\n"), megabyte.repeat(10_000)].concat();
    assert_eq!(read(bomb, &mapped(&["time=2"])).unwrap_err().code(), ErrorCode::LimitExceeded);
}

#[test]
fn the_members_of_an_archive_have_paths_and_errors_of_their_own() {
    let mut members = vec![
        ("A.csv", &b"ts\n1710496800\n"[..]),
        ("B.csv", b"ts\n1710496801\n"),
        ("README.md", b"Hello"),
    ];
    let options = options().with_path_pattern("{symbol}.csv".parse::<PathPattern>().unwrap());
    let report = read(zip(&members), &options).unwrap();
    assert_eq!(rows(&report), [row("A", 1, T, T, 0), row("B", 1, T + 1000, T + 1000, 0)]);
    assert_eq!(warnings(&report), [WarningKind::SkippedFiles]);
    members.push(("C.csv", b"ts\nnever\n"));
    assert_refused(read(zip(&members), &options), &["events/C.csv, line 2"]);
}
