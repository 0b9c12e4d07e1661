//! The RocksDB storage's directory: its format, damage, copies, and failing processes.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use streambook_data::{Entry, LogKey, LogState, RocksLogStorage};
use streambook_model::{Error, ErrorCode, LogId, Place};

use crate::support::*;

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn flip_a_bit(dir: &Path, extension: &str, needle: &[u8]) {
    let mut of_kind = (files(dir).into_iter())
        .filter(|(path, _)| path.extension().is_some_and(|it| it == extension));
    let holder = of_kind.find_map(|(path, bytes)| Some((path, find(&bytes, needle)?, bytes)));
    let (path, position, mut bytes) = holder.unwrap();
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn find(bytes: &[u8], needle: &[u8]) -> Option<usize> {
    bytes.windows(needle.len()).position(|window| window == needle)
}

/// Returns bytes that do not compress.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.u8(..)).take(length).collect()
}

fn entry_key(last_record: u64) -> Vec<u8> {
    [&[1][..], STORE.as_bytes(), &LOG.get().to_be_bytes(), &[2], &last_record.to_be_bytes()]
        .concat()
}

/// Changes the database of a filled log behind the storage's back.
fn tampered(change: impl FnOnce(&rocksdb::DB)) -> tempfile::TempDir {
    let node = Node::new();
    node.filled_log().open_cursor("c", Some(at(2))).wait().unwrap();
    let dir = node.stop();
    change(
        &rocksdb::DB::open_cf(&Default::default(), dir.path().join("data"), ["contents"]).unwrap(),
    );
    dir
}

fn contents(db: &rocksdb::DB) -> impl rocksdb::AsColumnFamilyRef {
    db.cf_handle("contents").unwrap()
}

/// Copies the files of a running node, as a crash would leave them: its recent writes are only in
/// the WAL.
fn crashed(node: &Node) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("data")).unwrap();
    for (path, bytes) in files(&node.path()) {
        fs::write(dir.path().join("data").join(path.file_name().unwrap()), bytes).unwrap();
    }
    dir
}

#[track_caller]
fn damaged_place(error: Error) -> Place {
    let Error::Damaged { place, .. } = error else { panic!("not damage: {error}") };
    place
}

#[test]
fn the_stored_bytes_never_change() {
    tampered(|db| {
        let start = rocksdb::IteratorMode::Start;
        let rows =
            db.iterator(start).chain(db.iterator_cf(&contents(db), start)).map(Result::unwrap);
        let lines =
            rows.map(|(key, value)| format!("{} {}\n", hex::encode(key), hex::encode(value)));
        assert_eq!(lines.collect::<String>(), include_str!("format-1.hex"));
    });
}

#[test]
fn no_changed_or_cut_byte_decodes() {
    let key = LogKey::new(STORE, LOG);
    let bytes = Node::new().filled_log().read_entry(at(3)).wait().unwrap().unwrap().encode(key);
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[position] ^= 0x40;
        for bytes in [&changed, &bytes[..position]] {
            let error = Entry::decode(key, at(3), bytes).unwrap_err();
            assert_eq!(damaged_place(error), Place::Payload(LOG, 3));
        }
    }
    assert!(Entry::decode(LogKey::new(STORE, LogId::new(2)), at(3), &bytes).is_err());
    assert!(LogState::decode(key, &bytes).is_err());
    assert_eq!(Entry::decode(key, at(3), &bytes).unwrap().payload, "de");
}

#[test]
fn a_damaged_or_missing_entry_names_its_log_and_offset() {
    let changes: [fn(&rocksdb::DB); 2] = [
        |db| db.put_cf(&contents(db), entry_key(4), "junk").unwrap(),
        |db| db.delete_cf(&contents(db), entry_key(4)).unwrap(),
    ];
    for change in changes {
        let node = Node::open(tampered(change));
        let log = node.log();
        let error = log.read_entries(at(0), 99, 0).wait().unwrap_err();
        assert_eq!(damaged_place(error), Place::Payload(LOG, 3));
        let tail = log.tail(at(0));
        assert_eq!(tail.next_entry().wait().unwrap().unwrap().payload, "abc");
        assert_eq!(code(tail.next_entry()), ErrorCode::Damaged);
        log.hard_trim(at(5)).wait().unwrap();
        assert_eq!(all(&log), [5]);
    }
}

#[test]
fn a_flipped_bit_in_a_table_names_its_log_and_offset() {
    let node = Node::new();
    for seed in 0..3 {
        node.log().append(1, noise(seed, 40_000)).wait().unwrap();
    }
    let dir = node.restart().stop();
    flip_a_bit(&dir.path().join("data"), "sst", &noise(1, 200)[100..]);
    let node = Node::open(dir);
    let error = node.log().read_entries(at(0), 99, 0).wait().unwrap_err();
    assert_eq!(damaged_place(error), Place::Payload(LOG, 1));
    assert_eq!(offsets(node.log().read_entries(at(2), 99, 0)), [2]);
}

#[test]
fn a_damaged_table_allows_a_fence_and_fails_a_purge_with_an_error() {
    let node = Node::new();
    node.log().append(1, noise(0, 50)).wait().unwrap();
    let dir = node.stop();
    flip_a_bit(&dir.path().join("data"), "sst", &noise(0, 50)[20..30]);
    let node = Node::open(dir);
    let error = node.log().read_entry(at(0)).wait().unwrap_err();
    assert_eq!(damaged_place(error), Place::Payload(LOG, 0));
    node.plane.fence(&[LOG]).wait().unwrap();
    assert_eq!(code(node.plane.delete(&[LOG])), ErrorCode::Damaged);
}

#[test]
fn a_read_racing_hard_trims_sees_no_damage() {
    let node = Node::new();
    let log = node.log();
    for _ in 0..200 {
        drop(log.append(1, "x"));
    }
    log.append(1, "last").wait().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for end in 1..=200 {
                log.hard_trim(at(end)).wait().unwrap();
            }
        });
        while offsets(log.read_entries(at(0), 1, 0)) != [200] {}
    });
}

#[test]
fn a_directory_that_is_not_sound_does_not_open() {
    let refusal = |dir: &tempfile::TempDir| {
        let path = dir.path().join("data");
        let read_only = RocksLogStorage::open_read_only(&path).unwrap_err().code();
        assert_eq!(RocksLogStorage::open(path).unwrap_err().code(), read_only);
        read_only
    };
    let newer = tampered(|db| db.put(b"\0format", 2u32.to_be_bytes()).unwrap());
    assert_eq!(refusal(&newer), ErrorCode::NewerFormat);
    assert_eq!(refusal(&tampered(|db| db.delete(b"\0format").unwrap())), ErrorCode::Damaged);
    let without_current = tampered(|_| ());
    fs::remove_file(without_current.path().join("data/CURRENT")).unwrap();
    assert_eq!(refusal(&without_current), ErrorCode::Damaged);

    let node = Node::new();
    drop(node.filled_log());
    assert_eq!(RocksLogStorage::open(node.path()).unwrap_err().code(), ErrorCode::Locked);
    let torn = crashed(&node);
    flip_a_bit(&torn.path().join("data"), "log", b"abc");
    assert_eq!(refusal(&torn), ErrorCode::Damaged);
}

#[test]
fn a_read_only_open_writes_nothing_and_can_be_copied() {
    let node = Node::new();
    drop(node.filled_log());
    let dir = crashed(&node);
    let path = dir.path().join("data");
    let before = files(&path);
    let copy = dir.path().join("copy");
    let typo = dir.path().join("typo");
    let storage = RocksLogStorage::open_read_only(&path).unwrap();
    storage.checkpoint(&copy).unwrap();
    let plane = plane_on(storage);
    let log = plane.open_log(LOG).wait().unwrap();
    assert_eq!(all(&log), [0, 3, 5]);
    assert_eq!(code(log.append(1, "x")), ErrorCode::ReadOnly);
    assert_eq!(code(plane.delete(&[LOG])), ErrorCode::ReadOnly);
    drop((log, plane));
    let copied = plane_on(RocksLogStorage::open(copy).unwrap()).open_log(LOG).wait().unwrap();
    assert_eq!(copied.append(1, "g").wait().unwrap().offset, at(6));
    assert!(files(&path) == before);

    assert_eq!(RocksLogStorage::open_read_only(&typo).unwrap_err().code(), ErrorCode::NoSuchStore);
    assert!(!typo.exists());
}

#[test]
fn a_checkpoint_holds_what_was_acknowledged_and_overwrites_nothing() {
    let node = Node::new();
    let log = node.filled_log();
    node.plane.fence(&[LogId::new(2)]).wait().unwrap();
    let target = node.dir.path().join("backup");
    let staging = node.dir.path().join("backup.tmp");
    fs::create_dir(&staging).unwrap();
    assert_eq!(node.rocks.checkpoint(&target).unwrap_err().code(), ErrorCode::AlreadyExists);
    fs::remove_dir(staging).unwrap();
    node.rocks.checkpoint(&target).unwrap();
    assert_eq!(node.rocks.checkpoint(&target).unwrap_err().code(), ErrorCode::AlreadyExists);
    log.append(1, "later").wait().unwrap();

    let copy = plane_on(RocksLogStorage::open(target).unwrap());
    assert_eq!(all(&copy.open_log(LOG).wait().unwrap()), [0, 3, 5]);
    assert_eq!(code(copy.open_log(LogId::new(2))), ErrorCode::LogFenced);
}

#[test]
fn a_delete_leaves_no_payload_in_any_file() {
    let write = |node: &Node| {
        for id in 1..=3 {
            let log = node.plane.open_log(LogId::new(id)).wait().unwrap();
            log.append(1, noise(id, 200_000)).wait().unwrap();
        }
    };
    // One copy of each payload is in a table, and one only in the WAL.
    let node = Node::new();
    write(&node);
    let node = node.restart();
    write(&node);
    node.plane.delete(&[1, 3].map(LogId::new)).wait().unwrap();

    let bytes = files(&node.path()).into_values().collect::<Vec<_>>().concat();
    assert_eq!(
        [1, 2, 3].map(|id| find(&bytes, &noise(id, 99)[50..]).is_some()),
        [false, true, false]
    );
    assert!(bytes.len() < 600_000, "{} bytes are left", bytes.len());
}

const CHILD_DIR: &str = "STREAMBOOK_TEST_CHILD_DIR";

/// Runs the calling test again in a process of its own, after `set_up` in a shell.
fn child(set_up: &str, dir: &Path) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{set_up}\nexec \"$@\""), "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture"]).env(CHILD_DIR, dir.join("data"));
    command
}

/// In a child, appends and reports each acknowledgement until an append fails.
#[expect(clippy::print_stdout, reason = "the parent reads it")]
fn append_if_child() -> bool {
    let Some(dir) = env::var_os(CHILD_DIR) else { return false };
    let log = plane_on(RocksLogStorage::open(dir).unwrap()).open_log(LOG).wait().unwrap();
    let error = loop {
        match log.append(1, vec![7; 10_000]).wait() {
            Ok(header) => println!("\nend {}", header.end()),
            Err(error) => break error,
        }
    };
    println!("then {} {}", error.code(), code(log.append(1, "x")));
    true
}

fn last_end(output: &str) -> usize {
    output.lines().rev().find_map(|line| line.strip_prefix("end ")?.parse().ok()).unwrap()
}

#[cfg(unix)]
#[test]
fn a_killed_process_keeps_every_acknowledged_append() {
    if append_if_child() {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let mut writer = child("", dir.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut output: Vec<_> = lines.by_ref().take(100).collect();
    writer.kill().unwrap();
    writer.wait().unwrap();
    output.extend(lines);
    assert!(all(&Node::open(dir).log()).len() >= last_end(&output.join("\n")));
}

#[cfg(unix)]
#[test]
fn a_failed_write_stops_all_writes_until_a_restart() {
    if append_if_child() {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let output = child("trap '' XFSZ; ulimit -f 1024", dir.path()).output().unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(output.contains("then outcome_unknown writes_stopped"), "{output}");
    let node = Node::open(dir);
    assert_eq!(all(&node.log()).len(), last_end(&output));
    node.log().append(1, "x").wait().unwrap();
}
