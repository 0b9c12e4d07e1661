use streambook_model::ErrorCode;
use streambook_observe::PathPattern;

use super::*;

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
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
        tar(&[("./._trades.csv", b"\0\x05"), ("./trades.csv", TRADES.as_bytes())]),
        gzip(tar(&[(&format!("{}.csv", "long".repeat(40)), TRADES.as_bytes())])),
        zstd(tar(&[("PAR1.csv.gz", &gzip(TRADES))])),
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
    let cut = &tar(&[("a.csv", TRADES.as_bytes())])[..550];
    assert_refused(read(cut, &options()), &["unfinished tar"]);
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
    for pack in [zip, tar] {
        let mut members = vec![
            ("A.csv", &b"ts\n1710496800\n"[..]),
            ("B.csv", b"ts\n1710496801\n"),
            ("B.txt", b"A report"),
            ("README.md", b"Hello"),
        ];
        let options = options().with_path_pattern("{symbol}.csv".parse::<PathPattern>().unwrap());
        let report = read(pack(&members), &options).unwrap();
        assert_eq!(rows(&report), [row("A", 1, T, T, 0), row("B", 1, T + 1000, T + 1000, 0)]);
        assert_eq!(warnings(&report), [WarningKind::SkippedFiles]);
        members.push(("C.csv", b"ts\nnever\n"));
        assert_refused(read(pack(&members), &options), &["events/C.csv, line 2"]);
    }
}

#[test]
fn a_member_that_a_later_one_replaces_gets_a_warning() {
    let earlier = b"symbol,ts\nX,1710496800\n";
    // The writer of zips refuses a repeated name, so one is renamed afterwards.
    let mut zip = zip(&[("a.csv", earlier), ("b.csv", TRADES.as_bytes())]);
    while let Some(at) = zip.windows(5).position(|name| name == b"b.csv") {
        zip[at] = b'a';
    }
    for bytes in [zip, tar(&[("a.csv", earlier), ("a.csv", TRADES.as_bytes())])] {
        let report = read(bytes, &options()).unwrap();
        assert_eq!((rows(&report), warnings(&report)), (trades(), vec![WarningKind::RepeatedFile]));
    }
}

#[test]
fn a_zstd_window_that_is_too_large_names_the_remedy() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(TRADES.as_bytes()).unwrap();
    let mut bytes = encoder.finish().unwrap();
    // This byte of the frame's header gives the window's size, as a power of two above 2^10.
    bytes[5] = (31 - 10) << 3;
    assert_refused(read(bytes, &options()), &["zstd -dc --long=31"]);
}
