//! What `scripts/compatibility/write-stores.sh` recorded of each release, unpacked.

use std::{fs, path::Path};

use liblzma::read::XzDecoder;
use serde_json::{Value, json};
use streambook::Format;

use crate::{
    support::{Run, Sandbox, column},
    wait::eventually,
};

/// Returns a fresh copy of each release's files.
pub fn unpack_each() -> Vec<Sandbox> {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/releases");
    let unpack = |release: &Path| {
        let sandbox = Sandbox::empty();
        let packed = fs::read(release.join("stores.tar.xz")).unwrap();
        tar::Archive::new(XzDecoder::new(&packed[..])).unpack(sandbox.path("")).unwrap();
        sandbox
    };
    let unpacked: Vec<_> =
        fs::read_dir(releases).unwrap().map(|it| unpack(&it.unwrap().path())).collect();
    assert!(!unpacked.is_empty());
    unpacked
}

/// Leaves out the first release, which could not write most of what the later ones have.
pub fn unpack_since_format_2() -> Vec<Sandbox> {
    let mut unpacked = unpack_each();
    unpacked.retain(|sandbox| format_of(sandbox) >= Format::V2);
    assert!(!unpacked.is_empty());
    unpacked
}

/// Returns the format of the release's stores. Call it before anything is upgraded.
pub fn format_of(sandbox: &Sandbox) -> Format {
    serde_json::from_value(read_json(sandbox, "closed/store.json")["format"].take()).unwrap()
}

pub fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(name)).unwrap()).unwrap()
}

/// Returns the flag that has `verify` check that the log still holds the head which the release
/// left.
pub fn anchor_flag(sandbox: &Sandbox, name: &str) -> String {
    format!("--anchor {}", read_json(sandbox, &format!("{name}.head"))["anchor"])
}

/// Upgrades what a release left, which must then take keys, and continue from an older cursor.
pub fn assert_upgrades(from: Format, run: impl Fn(&str) -> Vec<Value>) {
    let cursor = run("watch").remove(0)["cursor"].take();
    let resume = format!("watch --after {cursor}");
    let events = |mut lines: Vec<Value>| {
        lines.retain(|line| line["kind"] != "progress");
        lines
    };
    let before = events(run(&resume));
    assert_eq!(run("status")[0]["format"], from.get());
    assert_eq!(run("upgrade")[0]["format"], Format::LATEST.get());
    run("kv put upgraded yes --idempotency-key upgraded");
    let after = events(run(&resume));
    let (old, new) = after.split_at(before.len());
    assert!(!old.is_empty() && old == before);
    let raised = if from < Format::LATEST { &["format_raised"][..] } else { &[] };
    assert_eq!(column(new, "/kind"), json!([raised, &["kv_put"]].concat()));
}

/// Requires that the server at `url` accepts the secrets in `NAME.tokens`, and refuses those in
/// `NAME.void-tokens`.
pub fn assert_same_tokens(sandbox: &Sandbox, name: &str, url: &str) {
    for (file, code) in [("tokens", Value::Null), ("void-tokens", json!("unauthorized"))] {
        let issued = sandbox.read(&format!("{name}.{file}"));
        assert!(!issued.is_empty());
        for line in issued.lines() {
            let token: Value = serde_json::from_str(line).unwrap();
            let mut list = sandbox.command(&format!("--json --url {url} namespace list"));
            list.env("STREAMBOOK_TOKEN", token["token"].as_str().unwrap());
            // A loaded machine may cause an election, during which nothing can be done.
            let run = eventually(|| {
                let run = Run::from(list.output().unwrap());
                if run.status == Some(3) { Err(run) } else { Ok(run) }
            });
            assert_eq!(run.lines()[0]["error"]["code"], code, "{line}: {run:?}");
        }
    }
}

/// Repeats the commands of `NAME.answers` with `run`, and requires the release's answers.
pub fn assert_same_answers(sandbox: &Sandbox, name: &str, run: impl Fn(&str) -> Vec<Value>) {
    let recorded = fs::read_to_string(sandbox.path(&format!("{name}.answers"))).unwrap();
    for exchange in recorded.strip_prefix("$ ").unwrap().split("\n$ ") {
        let mut lines = exchange.lines();
        let command = lines.next().unwrap();
        let expected: Vec<Value> = lines.map(|it| serde_json::from_str(it).unwrap()).collect();
        let actual = run(&format!("--show-secrets {command}"));
        let [expected, actual] = [expected, actual].map(|mut lines| {
            // A progress mark names the head, which a member's own entries may have moved.
            lines.retain(|line| line["kind"] != "progress");
            Value::Array(lines)
        });
        assert!(extends(&actual, &expected), "{name}: {command}\nwas {expected}\nis  {actual}");
    }
}

/// Returns whether the two are equal but for fields that were added since.
fn extends(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, expected)| actual.get(key).is_some_and(|it| extends(it, expected))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(actual, expected)| extends(actual, expected))
        }
        _ => actual == expected,
    }
}
