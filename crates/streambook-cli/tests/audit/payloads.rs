//! Damage under `data/`, as `verify`, `backup`, `restore` and `log salvage` meet it.

use std::{fs, iter, ops::Range, path::PathBuf};

use serde_json::{Value, json};

use crate::{files::*, support::*};

/// Returns a payload. It is random, so that compression leaves it as it is and a test can find it
/// in a table file.
fn payload(offset: u64) -> String {
    let mut random = fastrand::Rng::with_seed(offset);
    iter::repeat_with(|| random.alphanumeric()).take(1000).collect()
}

fn append(offset: u64) -> Value {
    let id = json!({"namespace": "md", "name": "btc"});
    json!({"op": "append", "id": id, "partition": 1, "payload": payload(offset)})
}

/// Returns a store in which partition 1 of `md/btc` is written to, and `md/eth` has one record.
fn with_streams() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create md/btc --partitions 2");
    sandbox.ok("stream create md/eth");
    sandbox.ok("stream append md/eth tick");
    sandbox
}

fn append_all(sandbox: &Sandbox, offsets: Range<u64>) {
    sandbox.batch(&offsets.map(append).collect::<Vec<_>>()).exits(0);
}

/// Returns a store with 200 records, half of them in each of two table files.
fn with_records() -> Sandbox {
    let sandbox = with_streams();
    append_all(&sandbox, 0..100);
    append_all(&sandbox, 100..200);
    sandbox
}

/// Returns a store with 20 records, each in its own record of the write-ahead log of a writer that
/// was killed.
fn killed() -> Sandbox {
    let sandbox = with_streams();
    let mut writer = sandbox.spawn("batch -");
    for offset in 0..20 {
        writer.send(&format!("{}\n", append(offset)));
        assert_eq!(writer.next_line()["result"]["offset"], offset);
    }
    sandbox
}

/// Returns the file that holds a payload, and a place within that payload.
fn locate(sandbox: &Sandbox, offset: u64) -> (PathBuf, usize) {
    let part = &payload(offset).into_bytes()[500..512];
    let find = |(path, bytes): (PathBuf, Vec<u8>)| {
        Some((path, bytes.windows(part.len()).position(|it| it == part)?))
    };
    contents(sandbox).into_iter().find_map(find).unwrap()
}

fn flip_payload(sandbox: &Sandbox, offset: u64) {
    let (path, at) = locate(sandbox, offset);
    edit(&path, |bytes| bytes[at] ^= 1);
}

/// Returns the offsets of a range in a report, which must be of the partition that was written to.
#[track_caller]
fn offsets(range: &Value) -> Range<u64> {
    let place = json!([range["tenant"], range["stream"]["name"], range["partition"]]);
    assert_eq!(place, json!(["default", "btc", 1]));
    range["offset"].as_u64().unwrap()..range["end"].as_u64().unwrap()
}

fn lost(salvaged: &Value) -> Vec<Range<u64>> {
    salvaged["lost_payloads"].as_array().into_iter().flatten().map(offsets).collect()
}

/// Returns each partition whose end a salvage could not know, with the offset that it goes on from.
fn unknown_ends(salvaged: &Value) -> Value {
    let ends = salvaged["unknown_ends"].as_array().into_iter().flatten();
    ends.map(|it| json!([it["stream"]["name"], it["partition"], it["offset"]])).collect()
}

#[track_caller]
fn assert_reads(sandbox: &Sandbox, dir: &str, range: Range<u64>) {
    let start = range.start;
    let count = range.end - range.start;
    let read = format!("stream read md/btc --partition 1 --offset {start} --max-records {count}");
    let entries = sandbox.json(&format!("{read} --dir {dir}"));
    assert!(column(&entries, "/payload") == range.map(payload).collect::<Value>());
}

fn next_offset(sandbox: &Sandbox, dir: &str) -> Value {
    sandbox.one(&format!("stream append md/btc x --partition 1 --dir {dir}"))["offset"].clone()
}

fn verify(sandbox: &Sandbox, arguments: &str, status: i32) -> Value {
    sandbox.run(&format!("--json verify {arguments}")).exits(status).lines().remove(0)
}

#[test]
fn verify_names_each_damaged_stretch_offline_and_through_a_server() {
    let sandbox = with_records();
    assert_eq!(verify(&sandbox, "--payloads", 0)["payloads_read"], 201);
    // The check of the structure now and then reads a table's first block, so that stays sound.
    let damaged = [120, 150, 199];
    for offset in damaged {
        flip_payload(&sandbox, offset);
    }
    let before = contents(&sandbox);
    let report = verify(&sandbox, "--payloads", 1);
    assert!(before == contents(&sandbox));

    let findings = report["findings"].as_array().unwrap();
    assert_eq!(column(findings, "/code"), json!(vec!["payloads_damaged"; 3]));
    for (finding, offset) in findings.iter().zip(damaged) {
        // A block of 16 KiB is lost as a whole.
        let range = offsets(&finding["payloads"]);
        assert!(range.contains(&offset) && range.end - range.start <= 17, "{range:?}");
    }

    let server = sandbox.spawn("--json serve --listen 127.0.0.1:0");
    let url = server.next_line()["url"].as_str().unwrap().to_owned();
    let served = verify(&sandbox, &format!("--payloads --url {url}"), 1);
    assert_eq!(
        column(served["findings"].as_array().unwrap(), "/payloads"),
        column(findings, "/payloads")
    );
}

#[test]
fn verify_notices_what_is_missing_without_reading_payloads() {
    type Damage = fn(&Sandbox);
    let damages: [Damage; 5] = [
        |sandbox| fs::remove_dir_all(sandbox.path("store/data")).unwrap(),
        |sandbox| files(sandbox, "data", "").iter().for_each(|it| fs::remove_file(it).unwrap()),
        |sandbox| cut(&newest(sandbox, "data", "MANIFEST"), 170),
        |sandbox| fs::remove_file(locate(sandbox, 50).0).unwrap(),
        |sandbox| cut(&locate(sandbox, 50).0, 1),
    ];
    for damage in damages {
        let sandbox = with_records();
        damage(&sandbox);
        assert_eq!(verify(&sandbox, "", 1)["findings"][0]["code"], "data_damaged");
        sandbox.fails("backup saved", 3, "damaged");
    }
}

fn flip_length_of_third_record(sandbox: &Sandbox) {
    edit(&newest(sandbox, "data", ".log"), |bytes| {
        // A record is a checksum of 4 bytes, a length of 2, a type of 1, and its content.
        let next =
            |at: usize| at + 7 + usize::from(u16::from_le_bytes([bytes[at + 4], bytes[at + 5]]));
        let third = next(next(0));
        bytes[third + 5] ^= 0x40;
    });
}

#[track_caller]
fn assert_append_is_refused(sandbox: &Sandbox) {
    let data = || contents(sandbox).into_iter().filter(|it| it.0.iter().any(|it| it == "data"));
    let before = Vec::from_iter(data());
    sandbox.fails("stream append md/btc x --partition 1", 3, "damaged");
    assert!(data().eq(before), "data/ was changed");
}

#[test]
fn an_append_after_a_cut_manifest_is_refused() {
    let sandbox = with_records();
    cut(&newest(&sandbox, "data", "MANIFEST"), 170);
    assert_append_is_refused(&sandbox);
}

#[test]
fn an_append_after_a_flipped_length_is_refused() {
    let sandbox = killed();
    flip_length_of_third_record(&sandbox);
    assert_append_is_refused(&sandbox);
}

#[test]
fn an_append_after_a_lost_write_ahead_log_is_refused() {
    let sandbox = killed();
    fs::remove_file(newest(&sandbox, "data", ".log")).unwrap();
    assert_append_is_refused(&sandbox);
}

#[test]
fn a_purge_of_a_damaged_stream_leaves_the_appends_of_others_alone() {
    let sandbox = with_streams();
    let id = json!({"namespace": "md", "name": "eth"});
    let other = json!({"op": "append", "id": id, "payload": "tock"});
    sandbox.batch(&Vec::from_iter((0..100).map(append).chain([other]))).exits(0);
    flip_payload(&sandbox, 50);
    let server = sandbox.spawn("--json serve --listen 127.0.0.1:0");
    server.next_line();
    sandbox.fails("stream drop md/btc --purge", 3, "damaged");
    assert_eq!(sandbox.one("stream append md/eth tick")["offset"], 2);
    assert!(sandbox.one("status")["data_damage"].is_string());
    drop(server);
    assert_eq!(sandbox.one("stream append md/eth tick")["offset"], 3);
}

#[test]
fn a_salvage_accepts_an_older_copy_of_data_and_keeps_the_other_history_out() {
    let sandbox = with_records();
    let older = contents(&sandbox).into_iter().filter(|it| it.0.iter().any(|it| it == "data"));
    let older = Vec::from_iter(older);
    append_all(&sandbox, 200..203);
    sandbox.ok("backup saved");
    for it in files(&sandbox, "data", "").iter() {
        fs::remove_file(it).unwrap();
    }
    for (path, bytes) in older.iter() {
        fs::write(path, bytes).unwrap();
    }
    assert_append_is_refused(&sandbox);

    let ends = unknown_ends(&sandbox.one("log salvage new"));
    assert_eq!(ends, json!([["btc", 0, 0], ["btc", 1, 200], ["eth", 0, 1]]));
    assert_eq!(next_offset(&sandbox, "new"), 200);
    fs::remove_dir_all(sandbox.path("new/data")).unwrap();
    sandbox.ok("log salvage --dir new --with saved newer");
    assert_eq!(next_offset(&sandbox, "newer"), 0);
}

#[test]
fn verify_notices_a_file_that_a_running_store_has_lost() {
    let sandbox = with_records();
    let server = sandbox.spawn("--json serve --listen 127.0.0.1:0");
    server.next_line();
    verify(&sandbox, "", 0);
    fs::remove_file(locate(&sandbox, 50).0).unwrap();
    assert_eq!(verify(&sandbox, "", 1)["findings"][0]["code"], "data_damaged");
}

#[test]
fn payloads_that_cannot_be_looked_at_are_not_ok() {
    let sandbox = with_streams();
    sandbox.ok("log export archive");
    assert_eq!(verify(&sandbox, "--payloads --archive archive", 3)["verdict"], "could_not_check");
}

#[test]
fn a_backup_or_a_restore_names_a_damaged_payload_and_leaves_no_store() {
    let sandbox = with_records();
    flip_payload(&sandbox, 0);
    for line in ["backup copy", "restore store --dir copy"] {
        let refusal = sandbox.fails(line, 3, "damaged");
        assert_has(&refusal, "offsets 0 to ");
        assert_has(&refusal, r#"partition 1 of "md/btc""#);
        sandbox.fails("status --dir copy", 3, "no_such_store");
    }
}

#[test]
fn a_salvage_keeps_the_payloads_around_a_flipped_bit_and_marks_the_rest() {
    let sandbox = with_records();
    flip_payload(&sandbox, 150);
    let before = contents(&sandbox);
    let salvaged = sandbox.one("log salvage new");
    assert!(before == contents(&sandbox));
    let [gap] = lost(&salvaged).try_into().unwrap();
    assert!(gap.contains(&150) && gap.end - gap.start <= 17, "{gap:?}");
    assert_eq!(unknown_ends(&salvaged), json!([]));

    assert_reads(&sandbox, "new", 0..gap.start);
    assert_reads(&sandbox, "new", gap.end..200);
    let read =
        sandbox.fails("stream read md/btc --partition 1 --offset 150 --dir new", 3, "damaged");
    assert_has(&read, &format!("goes on at offset {}", gap.end));
    assert_eq!(next_offset(&sandbox, "new"), 200);

    // The loss is on record, so it keeps neither a verification nor a backup from passing.
    sandbox.ok("backup saved --dir new");
    let report = verify(&sandbox, "--payloads --dir saved", 0);
    assert_eq!(report["warnings"][0]["code"], "payloads_lost");
    assert_eq!(offsets(&report["warnings"][0]["payloads"]), gap);
    sandbox.ok(&format!("stream trim md/btc --partition 1 --before {} --hard --dir new", gap.end));
    assert_eq!(verify(&sandbox, "--payloads --dir new", 0)["warnings"], json!(null));
}

#[test]
fn a_salvage_finds_the_payloads_that_the_manifest_lost() {
    for count in [170, 400] {
        let sandbox = with_records();
        cut(&newest(&sandbox, "data", "MANIFEST"), count);
        let salvaged = sandbox.one("log salvage new");
        assert_eq!((lost(&salvaged), unknown_ends(&salvaged)), (vec![], json!([])));
        assert_reads(&sandbox, "new", 0..200);
        assert_eq!(next_offset(&sandbox, "new"), 200);
    }
}

#[test]
fn a_salvage_keeps_the_records_after_a_damaged_one_of_the_write_ahead_log() {
    let sandbox = killed();
    flip_length_of_third_record(&sandbox);
    let salvaged = sandbox.one("log salvage new");
    assert_eq!(lost(&salvaged), [Range { start: 2, end: 3 }]);
    // The lost record might also have held the last append to any other partition.
    assert_eq!(unknown_ends(&salvaged), json!([["btc", 0, 0], ["eth", 0, 1]]));
    assert_reads(&sandbox, "new", 0..2);
    assert_reads(&sandbox, "new", 3..20);
    assert_eq!(next_offset(&sandbox, "new"), 20);
}

#[test]
fn a_salvage_gets_past_records_that_look_recycled() {
    let sandbox = killed();
    for database in ["log", "data"] {
        edit(&newest(&sandbox, database, "MANIFEST"), |bytes| {
            let second = 7 + usize::from(bytes[4]);
            bytes[second + 6] ^= 4;
        });
    }
    assert_eq!(lost(&sandbox.one("log salvage new")), []);
    assert_reads(&sandbox, "new", 0..20);
}

#[test]
fn a_salvage_says_that_it_cannot_know_the_ends_after_a_damaged_last_record() {
    let sandbox = killed();
    flip_payload(&sandbox, 19);
    let salvaged = sandbox.one("log salvage new");
    assert_eq!(unknown_ends(&salvaged), json!([["btc", 0, 0], ["btc", 1, 19], ["eth", 0, 1]]));
    assert_reads(&sandbox, "new", 0..19);
}

#[test]
fn a_salvage_works_without_data_and_takes_what_a_backup_has() {
    let sandbox = with_streams();
    append_all(&sandbox, 0..100);
    sandbox.ok("backup saved");
    append_all(&sandbox, 100..200);
    fs::remove_dir_all(sandbox.path("store/data")).unwrap();

    let alone = sandbox.one("log salvage a");
    assert_eq!(unknown_ends(&alone), json!([["btc", 0, 0], ["btc", 1, 0], ["eth", 0, 0]]));
    verify(&sandbox, "--payloads --dir a", 0);
    assert_has(&sandbox.ok("log salvage b").stderr, "may be issued again");

    let helped = sandbox.one("log salvage c --with saved");
    assert_eq!(unknown_ends(&helped), json!([["btc", 0, 0], ["btc", 1, 100], ["eth", 0, 1]]));
    assert_reads(&sandbox, "c", 0..100);
}

#[test]
fn a_backup_fills_the_damaged_stretch_unless_history_forked_after_it() {
    let sandbox = with_records();
    sandbox.ok("backup saved");
    append_all(&sandbox, 200..210);
    flip_payload(&sandbox, 150);
    assert_eq!(lost(&sandbox.one("log salvage new --with saved")), []);
    assert_reads(&sandbox, "new", 0..210);

    // The restored store gives offset 200 to another record than the original did.
    sandbox.ok("backup later --dir new");
    sandbox.ok("restore saved --dir forked");
    assert_eq!(next_offset(&sandbox, "forked"), 200);
    fs::remove_dir_all(sandbox.path("forked/data")).unwrap();
    sandbox.ok("log salvage --dir forked --with later kept");
    assert_eq!(next_offset(&sandbox, "kept"), 0);
}
