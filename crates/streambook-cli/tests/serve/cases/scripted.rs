//! Runs the cases that are only a list of steps. The binary gets each case as one batch.

use serde_json::{Map, Value, json};
use streambook::{Store, TenantName, data::FaultyLogStorage};

use super::{
    cluster::{self, ELECTION_TIMEOUT, FLUSH_INTERVAL, Role},
    harness::{Way, on_external_storage, provisioning},
    library::Embedder,
    script::{Answer, Expected, Step, answer_of, normalize, parse_script},
};
use crate::{
    bucket::new_bucket,
    members::Members,
    server_process::ServerProcess,
    support::{Run, Sandbox},
};

/// A list of steps, which runs in a tenant of its own.
struct Case {
    name: TenantName,
    steps: Vec<Step>,
}

fn lifecycle_cases() -> Vec<Case> {
    let cases = include_str!("lifecycle.txt").split("\n\n[").skip(1).map(|case| {
        let (name, script) = case.split_once("]\n").unwrap();
        Case { name: name.parse().unwrap(), steps: parse_script(script) }
    });
    cases.collect()
}

/// Turns a line of `resolution.jsonl` into steps.
fn resolution_case(line: &str) -> Case {
    let case: Value = serde_json::from_str(line).unwrap();
    let id = json!({"namespace": case["namespace"], "name": case["stream"]});
    let mut steps = Vec::new();
    let mut set_up = |call| steps.push(Step { call, expected: Expected::Success });
    for catalog in case["catalogs"].as_array().unwrap() {
        set_up(json!({"op": "register_table_catalog", "catalog": catalog}));
    }
    let default = &case["cluster_default"];
    if !default.is_null() {
        set_up(json!({"op": "set_cluster_default_materialization", "policy": default}));
    }
    set_up(json!({"op": "create_namespace", "name": case["namespace"],
        "materialization": case["namespace_policy"]}));
    set_up(json!({"op": "create_stream", "id": id, "properties": case["properties"],
        "materialization": case["stream_policy"]}));

    let expected = match &case["expect"] {
        Value::Null => Expected::Whole(Value::Null),
        expect if expect["error"] == true => Expected::Refusal("invalid_argument".to_owned()),
        expect => {
            let mut parts = Map::new();
            parts.insert("/catalog/name".to_owned(), expect["catalog"].clone());
            parts.insert("/table_identifier".to_owned(), expect["table"].clone());
            for (field, value) in expect["policy"].as_object().unwrap() {
                parts.insert(format!("/effective_policy/{field}"), value.clone());
            }
            Expected::Parts(parts)
        }
    };
    steps.push(Step { call: json!({"op": "resolve_materialization", "id": id}), expected });
    Case { name: case["name"].as_str().unwrap().parse().unwrap(), steps }
}

fn store_with_tenants(cases: &[Case]) -> (Sandbox, Store) {
    let sandbox = Sandbox::empty();
    let store = Store::open(sandbox.path("store")).unwrap();
    for case in cases {
        store.create_tenant(&case.name).run().unwrap();
    }
    (sandbox, store)
}

fn through_the_library(cases: &[Case]) -> Vec<Answer> {
    let (_sandbox, store) = store_with_tenants(cases);
    let mut answers = Vec::new();
    for case in cases {
        let mut embedder = Embedder::new(store.tenant(&case.name).unwrap());
        for step in &case.steps {
            answers.push(embedder.answer(step).map(normalize));
        }
    }
    answers
}

/// Returns the lines that the batches print. The socket and the URL are those of a real `serve`.
fn through_the_binary(cases: &[Case], way: Way) -> Vec<Value> {
    let (sandbox, store) = store_with_tenants(cases);
    store.close().unwrap();
    let server = if way == Way::Dir { None } else { Some(ServerProcess::start(&sandbox, "")) };
    let url = server.as_ref().filter(|_| way == Way::Url).map(|it| it.url.as_str());
    run_batches(cases, &sandbox, url)
}

/// Returns the lines that the batches print, through one of three real `serve --data`.
fn through_a_cluster(cases: &[Case], role: Role) -> Vec<Value> {
    let bucket = new_bucket();
    let members = Members::formed(&format!(
        "--data {bucket} --data-flush-interval {}ms --election-timeout {}ms --cluster-timeout 1m",
        FLUSH_INTERVAL.as_millis(),
        ELECTION_TIMEOUT.as_millis(),
    ));
    let [leader, follower, _] = members.wait_until_healthy();
    let url = members.url(if role == Role::Leader { leader } else { follower }).unwrap();
    for case in cases {
        let name = shlex::try_quote(case.name.as_str()).unwrap();
        members.sandbox.ok(&format!("--url {url} tenant create {name}"));
    }
    let lines = run_batches(cases, &members.sandbox, Some(&url));
    cluster::report_run(&bucket);
    lines
}

/// Runs each case as one batch, on the server at `url` or else on the sandbox's store.
fn run_batches(cases: &[Case], sandbox: &Sandbox, url: Option<&str>) -> Vec<Value> {
    let mut lines = Vec::new();
    for case in cases {
        let calls = case.steps.iter().map(|step| format!("{}\n", step.call));
        sandbox.write("case.jsonl", calls.collect::<String>());
        let mut command = sandbox.command("batch case.jsonl --show-secrets --tenant");
        command.arg(case.name.as_str());
        if let Some(url) = url {
            command.env_remove("STREAMBOOK_DIR").args(["--url", url]);
        }
        let is_refused = case.steps.iter().any(|it| matches!(it.expected, Expected::Refusal(_)));
        lines.extend(Run::from(command.output().unwrap()).exits(is_refused.into()).lines());
    }
    // A purge ends with an entry from the background, so which index a drop reports is a race.
    for line in &mut lines {
        line["index"] = line["index"].is_u64().into();
        line["result"] = normalize(line["result"].take());
    }
    lines
}

fn check(cases: &[Case]) {
    let steps = cases.iter().flat_map(|case| case.steps.iter().map(|step| (&case.name, step)));
    let answers = through_the_library(cases);
    let runs = if cluster::is_selected() {
        let run = |role| (format!("{role:?}"), through_a_cluster(cases, role));
        Vec::from([Role::Follower, Role::Leader].map(run))
    } else {
        let run = |way| (format!("{way:?}"), through_the_binary(cases, way));
        Vec::from([Way::Dir, Way::Socket, Way::Url].map(run))
    };
    let (_, lines) = &runs[0];
    assert_eq!(lines.len(), answers.len());
    let mut previous = None;
    for (((name, Step { call, expected }), answer), line) in steps.zip(&answers).zip(lines) {
        assert!(expected.is_met_by(answer, previous), "{name}: {call} gave {answer:?}");
        assert_eq!(answer_of(line), *answer, "{name}: {call}");
        previous = Some(answer);
    }
    // These must also agree on each message, and on which lines are writes.
    for (way, others) in &runs[1..] {
        assert_eq!(others.len(), lines.len(), "{way}");
        for (other, line) in others.iter().zip(lines) {
            assert_eq!(other, line, "{way}");
        }
    }
}

#[test]
fn the_lifecycle_is_the_same_every_way() {
    let cases = lifecycle_cases();
    assert_eq!(cases.len(), 37);
    check(&cases);
}

/// On external storage a create, a growth or a drop takes several entries, and the next line of a
/// batch must not run between them.
#[test]
fn the_lifecycle_is_the_same_every_way_on_external_storage() {
    for storage in [FaultyLogStorage::default, provisioning] {
        on_external_storage(storage, |harness, _| {
            for Case { name, mut steps } in lifecycle_cases() {
                harness.store().create_tenant(&name).run().unwrap();
                harness.tenant = name;
                // The entry that confirms a change raises the version once more.
                for step in &mut steps {
                    if let Expected::Parts(parts) = &mut step.expected {
                        parts.remove("/metadata_version");
                    }
                }
                harness.run_steps(steps);
            }
        });
    }
}

#[test]
fn resolution_is_the_same_every_way() {
    let lines = include_str!("../../../../../tests/catalog/resolution.jsonl").lines();
    let cases: Vec<_> = lines.map(resolution_case).collect();
    assert_eq!(cases.len(), 62);
    check(&cases);
}
