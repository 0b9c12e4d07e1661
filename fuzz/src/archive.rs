//! Reads the input as an archive, as one block with a valid seal, and as damage to a valid archive.

use std::{fs, path::Path};

use streambook_log::{ArchiveHeader, ArchiveReader, DataLocation, Record, write_archive};
use streambook_model::{ErrorCode, Format, Position, Result, StoreId, internal::PositionInternals};

const HEADER_BYTES: usize = 149;
/// The most that one uncompressed block of a zstd frame holds.
const RAW_BLOCK_BYTES_MAX: usize = 128 * 1024;

pub fn check(bytes: &[u8]) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("archive");
    let bytes = &bytes[..bytes.len().min(RAW_BLOCK_BYTES_MAX)];
    let (records, valid) = write(&path, bytes);
    assert_eq!(read(&path, &valid), (records.clone(), Ok(())));

    let header = &valid[..HEADER_BYTES];
    let hash = blake3::hash(bytes);
    let [low, high, flip, ..] = *hash.as_bytes();
    let at = usize::from(u16::from_le_bytes([low, high])) % valid.len();
    let mut changed = valid.clone();
    changed[at] ^= flip.max(1);
    let as_content = sealed(header, &raw_frame(bytes), bytes.len());
    let as_frame = sealed(
        header,
        bytes.get(1..).unwrap_or_default(),
        bytes.first().map_or(0, |&it| it.into()),
    );
    for wrong in
        [&changed[..], &valid[..at], &[&valid[..], &[0], bytes].concat(), &as_content, &as_frame]
    {
        let (records_read, outcome) = read(&path, wrong);
        assert!(outcome.is_err(), "a changed archive passed for a whole one");
        assert!(
            wrong.starts_with(header) || records_read.is_empty(),
            "entries came from a bad header"
        );
    }
    assert!(records.starts_with(&read(&path, &changed).0), "a wrong entry was shown");
    read(&path, bytes).1.is_ok()
}

/// Each line of `bytes` becomes an entry. An archive does not look inside them.
fn write(path: &Path, bytes: &[u8]) -> (Vec<Record>, Vec<u8>) {
    let store_id = StoreId::default();
    let base = Position::genesis(store_id);
    let mut records = Vec::<Record>::new();
    let last = |records: &[Record]| records.last().map_or(base, Record::position);
    for body in bytes.split(|&byte| byte == b'\n') {
        records.push(Record::chained(last(&records), body.to_vec()));
    }
    let header = ArchiveHeader {
        format: Format::ALL[bytes.len() % Format::ALL.len()],
        store_id,
        data: DataLocation::Local,
        base,
        head: last(&records),
    };
    write_archive(path, &header, records.iter().cloned().map(Ok)).unwrap();
    (records, fs::read(path).unwrap())
}

fn read(path: &Path, file: &[u8]) -> (Vec<Record>, Result<()>) {
    fs::write(path, file).unwrap();
    let mut records_read = Vec::new();
    let outcome = ArchiveReader::open(path).and_then(|reader| {
        for record in reader {
            records_read.push(record?);
        }
        Ok(())
    });
    if let Err(error) = &outcome {
        use ErrorCode::{Damaged, InvalidArgument, NewerFormat};
        assert!(matches!(error.code(), Damaged | InvalidArgument | NewerFormat), "{error}");
    }
    (records_read, outcome)
}

fn sealed(header: &[u8], frame: &[u8], content_bytes: usize) -> Vec<u8> {
    let lengths = [frame.len(), content_bytes].map(|length| (length as u32).to_be_bytes());
    let block = [lengths.as_flattened(), frame].concat();
    let seal = blake3::keyed_hash(header.last_chunk().unwrap(), &block);
    [header, &block, seal.as_bytes()].concat()
}

/// A zstd frame that holds `content` uncompressed, so that the fuzzer's changes reach it.
fn raw_frame(content: &[u8]) -> Vec<u8> {
    let last_raw_block = ((content.len() as u32) << 3 | 1).to_le_bytes();
    [b"\x28\xb5\x2f\xfd\x00\x38", &last_raw_block[..3], content].concat()
}
