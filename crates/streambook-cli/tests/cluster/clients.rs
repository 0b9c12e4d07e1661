//! HTTP clients that record every call and its answer.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use streambook::{Clock, Envelope, Event, Family, OpenMode, Options, Start, Store, SystemClock};
use ureq::http::{Method, Request, Response};

use crate::{
    history::{Call, Content, Outcome, Seen},
    members::{Members, agent},
    wait::eventually,
};

pub struct Clients<'a> {
    members: &'a Members,
    agent: ureq::Agent,
    started: Instant,
    last_value: AtomicU64,
    /// The log index that each version of a key stands for. A key's value holds that version too.
    key_versions: Mutex<BTreeMap<(String, u64), u64>>,
    pub calls: Mutex<Vec<Call>>,
}

impl<'a> Clients<'a> {
    /// Creates clients that give up on a call after `timeout`.
    pub fn new(members: &'a Members, timeout: Duration) -> Self {
        let last_value = AtomicU64::new(0);
        let calls = Mutex::default();
        let key_versions = Mutex::default();
        Self {
            members,
            agent: agent(timeout),
            started: Instant::now(),
            last_value,
            key_versions,
            calls,
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn create(&self, node: u64, stream: &str) {
        let body = json!({"name": stream, "properties": {"value": "0"}}).to_string();
        eventually(|| {
            let post =
                self.agent.post(self.streams(node).unwrap()).header("Idempotency-Key", stream);
            let answer = answer(post.content_type("application/json").send(&body));
            if answer["index"].is_u64() { Ok(()) } else { Err(answer) }
        });
    }

    pub fn read(&self, node: u64, stream: &str) -> Option<Content> {
        let url = format!("{}/{stream}", self.streams(node)?);
        let began = self.now();
        let answer = answer(self.agent.get(url).call());
        let Some(version) = answer["metadata_version"].as_u64() else {
            assert_transient(&answer);
            return None;
        };
        let content = (version, answer["properties"]["value"].as_str().unwrap().parse().unwrap());
        self.record(stream, began, Seen::Read(content));
        Some(content)
    }

    pub fn write(&self, node: u64, stream: &str, expected: u64) -> Option<Outcome> {
        let url = format!("{}/{stream}/properties", self.streams(node)?);
        let began = self.now();
        let value = self.fresh_value();
        let body = json!({"properties": {"value": value.to_string()}, "source_revision": expected});
        let put = self.agent.put(url).header("If-Match", format!("\"{expected}\""));
        let answer = answer(put.content_type("application/json").send(body.to_string()));
        let outcome = outcome_of(&answer);
        self.record(stream, began, Seen::Write { expected, value, outcome });
        Some(outcome)
    }

    /// Like [`read`](Self::read), for a key. One that does not exist is at version 1.
    pub fn read_key(&self, node: u64, key: &str) -> Option<Content> {
        let url = format!("{}/kv/{key}", self.tenant(node)?);
        let began = self.now();
        let answer = answer(self.agent.get(url).call());
        let content = match answer["version"].as_u64() {
            Some(index) => {
                let content: Content = serde_json::from_str(answer["value"].as_str()?).unwrap();
                self.learn_version(key, content.0, index);
                content
            }
            None if code(&answer) == "not_found" => (1, 0),
            None => {
                assert_transient(&answer);
                return None;
            }
        };
        self.record(key, began, Seen::Read(content));
        Some(content)
    }

    /// Like [`write`](Self::write), for a key whose `expected` version some client has seen.
    pub fn write_key(&self, node: u64, key: &str, expected: u64) -> Option<Outcome> {
        let url = format!("{}/kv/{key}", self.tenant(node)?);
        let if_version = self.key_versions.lock().get(&(key.to_owned(), expected)).copied();
        let began = self.now();
        let value = self.fresh_value();
        let content = json!([expected + 1, value]).to_string();
        let body = json!({"value": content, "if_version": if_version.unwrap_or(0)});
        let outcome = outcome_of(&answer(self.agent.put(url).send(body.to_string())));
        if let Outcome::Written(index) = outcome {
            self.learn_version(key, expected + 1, index);
        }
        self.record(key, began, Seen::Write { expected, value, outcome });
        Some(outcome)
    }

    /// Sends one atomic write, and returns its outcome and its results.
    pub fn atomic(&self, node: u64, operations: &[Value]) -> (Outcome, Value) {
        let Some(tenant) = self.tenant(node) else { return (Outcome::Unavailable, Value::Null) };
        let body = json!({"operations": operations}).to_string();
        let answer = answer(self.agent.post(tenant + "/atomic").send(body));
        (outcome_of(&answer), answer["result"].clone())
    }

    /// Sends a request about a stream, and returns its answer, or null if none came.
    pub fn request(&self, node: u64, method: Method, path: &str, body: &Value) -> Value {
        let Some(streams) = self.streams(node) else { return json!({"code": "unavailable"}) };
        let request = Request::builder().method(method).uri(format!("{streams}/{path}"));
        match body {
            Value::Null => answer(self.agent.run(request.body(()).unwrap())),
            _ => answer(self.agent.run(request.body(body.to_string()).unwrap())),
        }
    }

    /// Returns a value that no other write has.
    pub fn fresh_value(&self) -> u64 {
        self.last_value.fetch_add(1, Relaxed) + 1
    }

    /// Reads and writes until a write is acknowledged.
    pub fn write_once(&self, node: u64, stream: &str) {
        eventually(|| {
            match self.read(node, stream).and_then(|it| self.write(node, stream, it.0)) {
                Some(Outcome::Written(_)) => Ok(()),
                other => Err(other),
            }
        });
    }

    /// Returns when each write that began after `moment` was acknowledged.
    pub fn acknowledged_since(&self, moment: Duration) -> Vec<Duration> {
        let calls = self.calls.lock();
        let recent = calls.iter().rev().take_while(|it| it.ended > moment);
        let is_written =
            |it: &&Call| matches!(it.seen, Seen::Write { outcome: Outcome::Written(_), .. });
        recent.filter(|it| it.began > moment).filter(is_written).map(|it| it.ended).collect()
    }

    /// Verifies the cluster and stops it. Returns the index of each value in the logs, which are
    /// all equal.
    pub fn verify_and_stop(&self) -> BTreeMap<u64, u64> {
        let members = self.members;
        members.wait_until_healthy();
        let verified = eventually(|| {
            let [report] =
                members.sandbox.run("--json --dir 1 verify --cluster").lines().try_into().unwrap();
            if report["verdict"] == "could_not_check" { Err(report) } else { Ok(report) }
        });
        assert_eq!(verified["verdict"], "ok", "{verified:#}");
        members.kill(&members.nodes);
        let index = &verified["head"]["index"];
        for node in &members.nodes {
            let replayed = members.sandbox.one(&format!("--dir {node} replay --to {index}"));
            assert_eq!(
                (&replayed["digests"], &replayed["hash"]),
                (&verified["digests"], &verified["head"]["hash"])
            );
        }
        self.logged_by(1)
    }

    /// Returns the index of each value in the log of a member that has stopped.
    pub fn logged_by(&self, node: u64) -> BTreeMap<u64, u64> {
        let mut logged = BTreeMap::new();
        for envelope in self.log_of(node) {
            assert!(envelope.emitted_at <= SystemClock.now(), "a wrong clock stamped {envelope:?}");
            let value = match &envelope.event {
                Event::StreamPropertiesReplaced { stream, .. } => {
                    stream.properties.get("value").unwrap().parse().unwrap()
                }
                Event::KvPut { record, .. } => record.json::<Content>().unwrap().1,
                _ => continue,
            };
            assert_eq!(logged.insert(value, envelope.index.get()), None, "{value} is there twice");
        }
        logged
    }

    /// Returns the events in the log of a member that has stopped.
    pub fn log_of(&self, node: u64) -> Vec<Envelope> {
        let options = Options::default().with_mode(OpenMode::ReadOnly);
        #[cfg(feature = "cloud")]
        let options = options.with_connector(streambook_cloud::Cloud::from_env());
        let store = Store::open_with(self.members.dir(node), options).unwrap();
        let watch = store.catalog().watch(Family::All, Start::Beginning).unwrap();
        watch.until_head().unwrap().flat_map(|it| it.unwrap().envelopes().to_vec()).collect()
    }

    fn tenant(&self, node: u64) -> Option<String> {
        Some(self.members.url(node)? + "/v1/tenants/default")
    }

    fn streams(&self, node: u64) -> Option<String> {
        Some(self.tenant(node)? + "/namespaces/md/streams")
    }

    fn learn_version(&self, key: &str, version: u64, index: u64) {
        let known = *self.key_versions.lock().entry((key.to_owned(), version)).or_insert(index);
        assert_eq!(known, index, "two swaps made version {version} of {key}");
    }

    fn record(&self, register: &str, began: Duration, seen: Seen) {
        let mut calls = self.calls.lock();
        calls.push(Call { register: register.to_owned(), began, ended: self.now(), seen });
    }
}

fn outcome_of(answer: &Value) -> Outcome {
    match code(answer) {
        "" => answer["index"].as_u64().map_or(Outcome::Unknown, Outcome::Written),
        "version_conflict" | "no_such_lease" => Outcome::Conflict,
        "unavailable" | "closed" | "writes_stopped" => Outcome::Unavailable,
        "outcome_unknown" => Outcome::Unknown,
        _ => panic!("{answer}"),
    }
}

#[track_caller]
pub fn assert_transient(answer: &Value) {
    assert!(matches!(code(answer), "" | "unavailable" | "lagging" | "closed"), "{answer}");
}

/// Returns the body as JSON, or null if no answer came.
fn answer(response: Result<Response<ureq::Body>, ureq::Error>) -> Value {
    let text = response.and_then(|it| it.into_body().read_to_string());
    text.map_or(Value::Null, |text| serde_json::from_str(&text).expect(&text))
}

pub fn code(answer: &Value) -> &str {
    answer["code"].as_str().unwrap_or_default()
}
