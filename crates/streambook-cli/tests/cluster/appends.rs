//! Appends through every member, and the check of what the partitions hold afterwards.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use streambook::{
    LogId, Store,
    bucket::BucketUrl,
    data::{Claim, Entry, LogKey, LogStorage, Offset, ReadRequest, SingleWriter},
};
use streambook_cloud::{BucketLogStorage, Cloud};
use ureq::http::Method;

use crate::{
    clients::{Clients, assert_transient, code},
    members::Members,
};

/// What a client knows of one append, whose payload is a number that no other has.
#[derive(Clone, Debug)]
pub struct Append {
    stream: String,
    records: u64,
    epoch: Option<u64>,
    expected_offset: Option<u64>,
    began: Duration,
    ended: Duration,
    outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Outcome {
    At(LogId, u64),
    /// It certainly did not land, for the reason with this code.
    Refused(String),
    Unknown,
}

/// All that the clients have done and seen.
#[derive(Clone, Default)]
pub struct Seen {
    appends: BTreeMap<u64, Append>,
    /// The end of a stream's log, and when the read of it began.
    ends: Vec<(String, Duration, u64)>,
    /// When each drop was acknowledged.
    drops: BTreeMap<String, Duration>,
}

/// The offset, the number of records and the payload of each entry of a log.
type Entries = Vec<(u64, u64, u64)>;
pub type Stored = BTreeMap<LogId, Entries>;

pub struct Appenders<'a> {
    clients: &'a Clients<'a>,
    highest_epoch: AtomicU64,
    /// The member that acknowledged the last append, and so is likely to work.
    last_node: AtomicU64,
    pub seen: Mutex<Seen>,
}

impl<'a> Appenders<'a> {
    pub fn new(clients: &'a Clients<'a>) -> Self {
        Self {
            clients,
            highest_epoch: AtomicU64::new(1),
            last_node: AtomicU64::new(1),
            seen: Mutex::default(),
        }
    }

    /// Makes one append. A writer keeps its `epoch` until it is fenced, or chooses to fence the others.
    pub fn append(&self, node: u64, stream: &str, epoch: &mut u64, rng: &mut Rng) {
        if rng.u8(..8) == 0 {
            *epoch = self.highest_epoch.fetch_add(1, SeqCst) + 1;
        }
        let expected_offset = rng.bool().then(|| self.read_end(node, stream)).flatten();
        let (value, records) = (self.clients.fresh_value(), rng.u64(1..=3));
        let sent_epoch = (rng.u8(..4) > 0).then_some(*epoch);
        let body = json!({"payload": value.to_string(), "records": records, "epoch": sent_epoch,
            "expected_offset": expected_offset});
        let began = self.clients.now();
        let answer = self.clients.request(node, Method::POST, &format!("{stream}/entries"), &body);
        let outcome = match (code(&answer), answer["offset"].as_u64()) {
            ("", Some(offset)) => {
                self.last_node.store(node, SeqCst);
                Outcome::At(LogId::new(answer["log_id"].as_u64().unwrap()), offset)
            }
            ("" | "outcome_unknown", _) => Outcome::Unknown,
            (code, _) => Outcome::Refused(code.to_owned()),
        };
        if !["outcome_unknown", "version_conflict", "log_fenced"].contains(&code(&answer)) {
            assert_dropped_or_transient(&answer);
        }
        if code(&answer) == "log_fenced" {
            *epoch = self.highest_epoch.load(SeqCst);
        }
        let (stream, ended) = (stream.to_owned(), self.clients.now());
        let append =
            Append { stream, records, epoch: sent_epoch, expected_offset, began, ended, outcome };
        self.seen.lock().appends.insert(value, append);
    }

    fn read_end(&self, node: u64, stream: &str) -> Option<u64> {
        let began = self.clients.now();
        let path = format!("{stream}/entries?max_records=0");
        let answer = self.clients.request(node, Method::GET, &path, &Value::Null);
        assert_dropped_or_transient(&answer);
        let end = answer["end_offset"].as_u64()?;
        self.seen.lock().ends.push((stream.to_owned(), began, end));
        Some(end)
    }

    /// Tries to drop a stream, and keep its records. Returns whether that was acknowledged.
    pub fn drop_stream(&self, stream: &str) -> bool {
        let node = self.last_node.load(SeqCst);
        let answer = self.clients.request(node, Method::DELETE, stream, &Value::Null);
        let is_dropped = answer["index"].is_u64();
        if is_dropped {
            self.seen.lock().drops.insert(stream.to_owned(), self.clients.now());
        }
        is_dropped
    }

    /// Returns when each append that began after `moment` was acknowledged.
    pub fn acknowledged_since(&self, moment: Duration) -> Vec<Duration> {
        let seen = self.seen.lock();
        let recent = seen.appends.values().filter(|it| it.began > moment);
        recent.filter(|it| matches!(it.outcome, Outcome::At(..))).map(|it| it.ended).collect()
    }
}

fn assert_dropped_or_transient(answer: &Value) {
    let dropped = ["no_such_stream", "stream_permanently_deleted", "log_fenced", "writes_stopped"];
    if !dropped.contains(&code(answer)) {
        assert_transient(answer);
    }
}

impl Seen {
    /// Checks the logs against what the clients were told.
    pub fn check(&self, stored: &Stored) -> Result<(), String> {
        let mut landed = BTreeMap::new();
        for (&log, entries) in stored {
            let (mut end, mut highest_epoch, mut latest_begin) = (0, 0, Duration::ZERO);
            for &(offset, records, value) in entries {
                let append = self.appends.get(&value).ok_or(format!("nobody appended {value}"))?;
                let is_acknowledged = matches!(append.outcome, Outcome::At(..));
                let faults = [
                    (
                        offset != end || records != append.records,
                        "has a gap or an overlap before it",
                    ),
                    (landed.insert(value, Outcome::At(log, offset)).is_some(), "is there twice"),
                    (matches!(append.outcome, Outcome::Refused(_)), "was refused"),
                    (append.expected_offset.is_some_and(|it| it != offset), "missed its offset"),
                    (append.epoch.is_some_and(|it| it < highest_epoch), "is from an old epoch"),
                    (
                        self.drops.get(&append.stream).is_some_and(|it| *it < append.began),
                        "followed the drop",
                    ),
                    (
                        is_acknowledged && append.ended < latest_begin,
                        "was overtaken by a later one",
                    ),
                ];
                if let Some((_, fault)) = faults.iter().find(|(holds, _)| *holds) {
                    return Err(format!("the entry at {offset} {fault}: {append:?}"));
                }
                end += records;
                highest_epoch = highest_epoch.max(append.epoch.unwrap_or_default());
                latest_begin = latest_begin.max(append.began);
            }
        }
        for (value, append) in &self.appends {
            let Outcome::At(_, offset) = append.outcome else { continue };
            if landed.get(value) != Some(&append.outcome) {
                return Err(format!("an acknowledged append is lost: {append:?}"));
            }
            let misses_it = |(stream, began, end): &&(String, Duration, u64)| {
                *stream == append.stream && *began > append.ended && *end <= offset
            };
            if let Some(read) = self.ends.iter().find(misses_it) {
                return Err(format!("the read {read:?} is stale: {append:?}"));
            }
        }
        Ok(())
    }

    /// Shows that [`check`](Self::check) can fail, by giving it each kind of wrong history.
    pub fn assert_lies_are_rejected(&self, stored: &Stored) {
        let is_acknowledged = |value: &u64| matches!(self.appends[value].outcome, Outcome::At(..));
        let (log, at, value) = (stored.iter())
            .find_map(|(log, entries)| {
                let at =
                    entries.iter().rposition(|it| is_acknowledged(&it.2)).filter(|at| *at > 0)?;
                Some((*log, at, entries[at].2))
            })
            .unwrap();
        let append = &self.appends[&value];
        let rejects = |fault: &str, lie: &dyn Fn(&mut Self, &mut Entries)| {
            let (mut seen, mut stored) = (self.clone(), stored.clone());
            lie(&mut seen, stored.get_mut(&log).unwrap());
            let found = seen.check(&stored).unwrap_err();
            assert!(found.contains(fault), "{found}");
        };
        rejects("is lost", &|_, entries| entries.truncate(at));
        rejects("a gap", &|_, entries| entries[at].0 += 1);
        rejects("followed the drop", &|seen, _| {
            seen.drops.insert(append.stream.clone(), Duration::ZERO);
        });
        rejects("old epoch", &|seen, entries| {
            seen.appends.get_mut(&entries[at - 1].2).unwrap().epoch = Some(u64::MAX);
            seen.appends.get_mut(&value).unwrap().epoch = Some(1);
        });
        rejects("is stale", &|seen, _| seen.ends.push((append.stream.clone(), Duration::MAX, 0)));
    }

    /// Counts the appends by their outcome, or by the code of their refusal.
    pub fn tally(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for append in self.appends.values() {
            let name = match &append.outcome {
                Outcome::At(..) => "acknowledged",
                Outcome::Refused(code) => code,
                Outcome::Unknown => "unknown",
            };
            *counts.entry(name).or_default() += 1;
        }
        counts
    }
}

/// Reads every log of a cluster that has stopped, dropped ones too, from the bucket itself.
pub fn read_bucket(members: &Members, bucket: &str, logs: u64) -> Stored {
    let url = bucket.parse().or_else(|_| BucketUrl::of_directory(members.sandbox.path(bucket)));
    let storage = BucketLogStorage::new(&Cloud::from_env(), &url.unwrap(), Default::default());
    let storage = storage.unwrap();
    let mut claim = Claim::new(Store::open_read_only(members.dir(1)).unwrap().id());
    (claim.term, claim.is_new) = (u64::MAX, false);
    storage.take_over(claim).wait().unwrap();
    let entries = |log| {
        let read = storage.read(LogKey::new(claim.store, log), ReadRequest::new(Offset::ZERO));
        let fields = |Entry { header, payload, .. }| {
            let value = str::from_utf8(&payload).unwrap().parse().unwrap();
            (header.offset.get(), header.number_of_records.into(), value)
        };
        (log, read.wait().unwrap().into_iter().map(fields).collect())
    };
    (1..=logs).map(LogId::new).map(entries).collect()
}
