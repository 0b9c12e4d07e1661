//! The cases that are only a list of steps, each of which is sent as one batch.

use serde_json::{Value, json};
use streambook::{Store, TenantName, data::FaultyLogStorage};

use super::{
    library::Embedder,
    script::{Answer, Expected, Step, answer_of, steps, timeless},
    stage::{each_way_on, provisioning},
};
use crate::{served::Served, support::Sandbox};

/// Each is a tenant of its own.
struct Case {
    name: TenantName,
    steps: Vec<Step>,
}

fn lifecycle() -> Vec<Case> {
    let cases = include_str!("lifecycle.txt").split("\n\n[").skip(1).map(|case| {
        let (name, script) = case.split_once("]\n").unwrap();
        Case { name: name.parse().unwrap(), steps: steps(script) }
    });
    cases.collect()
}

fn resolution(line: &str) -> Case {
    let case: Value = serde_json::from_str(line).unwrap();
    let id = json!({"namespace": case["namespace"], "name": case["stream"]});
    let catalogs = case["catalogs"].as_array().unwrap().iter();
    let default = Some(&case["cluster_default"]).filter(|policy| !policy.is_null());
    let set_up = (catalogs.map(|it| json!({"op": "register_table_catalog", "catalog": it})))
        .chain(default.map(|it| json!({"op": "set_cluster_default_materialization", "policy": it})))
        .chain([
            json!({"op": "create_namespace", "name": case["namespace"],
                "materialization": case["namespace_policy"]}),
            json!({"op": "create_stream", "id": id, "properties": case["properties"],
                "materialization": case["stream_policy"]}),
        ]);
    let expected = match &case["expect"] {
        Value::Null => Expected::Result(Value::Null),
        expect if expect["error"] == true => Expected::Refusal("invalid_argument".to_owned()),
        expect => {
            let mut parts =
                json!({"/catalog/name": expect["catalog"], "/table_identifier": expect["table"]});
            for (field, value) in expect["policy"].as_object().unwrap() {
                parts[format!("/effective_policy/{field}")] = value.clone();
            }
            Expected::Result(parts)
        }
    };
    let resolve = (json!({"op": "resolve_materialization", "id": id}), expected);
    let steps = set_up.map(|step| (step, Expected::Success)).chain([resolve]).collect();
    Case { name: case["name"].as_str().unwrap().parse().unwrap(), steps }
}

fn with_tenants(cases: &[Case]) -> (Sandbox, Store) {
    let sandbox = Sandbox::empty();
    let store = Store::open(sandbox.path("store")).unwrap();
    cases.iter().for_each(|case| store.create_tenant(&case.name).run().unwrap());
    (sandbox, store)
}

fn through_the_library(cases: &[Case]) -> Vec<Answer> {
    let (_sandbox, store) = with_tenants(cases);
    let answers = cases.iter().flat_map(|case| {
        let mut embedder = Embedder::new(store.tenant(&case.name).unwrap());
        case.steps.iter().map(move |(step, _)| embedder.answer(step).map(timeless))
    });
    answers.collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Dir,
    DirBesideServer,
    Url,
}

fn through_the_binary(cases: &[Case], way: Way) -> Vec<Value> {
    let (sandbox, store) = with_tenants(cases);
    store.close().unwrap();
    let served = (way != Way::Dir).then(|| Served::start(&sandbox, ""));
    let url = served.as_ref().filter(|_| way == Way::Url).map(|it| it.url.as_str());
    let lines = cases.iter().flat_map(|case| {
        let steps = case.steps.iter().map(|(step, _)| format!("{step}\n"));
        sandbox.write("case.jsonl", steps.collect::<String>());
        let mut command = sandbox.command("batch case.jsonl --show-secrets --tenant");
        command.arg(case.name.as_str());
        if let Some(url) = url {
            command.env_remove("STREAMBOOK_DIR").args(["--url", url]);
        }
        let is_refused = case.steps.iter().any(|(_, it)| matches!(it, Expected::Refusal(_)));
        crate::support::Run::from(command.output().unwrap()).exits(is_refused.into()).lines()
    });
    // A purge ends with an entry from the background, so which index a drop reports is a race.
    let without_position = |mut line: Value| {
        line["index"] = line["index"].is_u64().into();
        line["result"] = timeless(line["result"].take());
        line
    };
    lines.map(without_position).collect()
}

fn check(cases: &[Case]) {
    let steps = cases.iter().flat_map(|case| case.steps.iter().map(|step| (&case.name, step)));
    let (answers, lines) = (through_the_library(cases), through_the_binary(cases, Way::Dir));
    assert_eq!(lines.len(), answers.len());
    for (((name, (step, expected)), answer), line) in steps.zip(answers).zip(&lines) {
        assert!(expected.is_met_by(&answer), "{name}: {step} gave {answer:?}");
        assert_eq!(answer_of(line), answer, "{name}: {step}");
    }
    // These must also agree on each message, and on which lines are writes.
    for way in [Way::DirBesideServer, Way::Url] {
        let others = through_the_binary(cases, way);
        assert_eq!(others.len(), lines.len(), "{way:?}");
        others.iter().zip(&lines).for_each(|(other, line)| assert_eq!(other, line, "{way:?}"));
    }
}

#[test]
fn the_lifecycle_is_the_same_every_way() {
    let cases = lifecycle();
    assert_eq!(cases.len(), 37);
    check(&cases);
}

/// There a create, a growth or a drop takes several entries, and the next line must not come between.
#[test]
fn the_lifecycle_is_the_same_every_way_on_external_storage() {
    for storage in [FaultyLogStorage::default, provisioning] {
        each_way_on(storage, |stage, _| {
            for Case { name, steps } in lifecycle() {
                stage.store().create_tenant(&name).run().unwrap();
                stage.tenant = name;
                // The finish of a staged change is a version of its own.
                let unversioned = |(step, mut expected): Step| {
                    if let Expected::Result(Value::Object(parts)) = &mut expected {
                        parts.remove("/metadata_version");
                    }
                    (step, expected)
                };
                stage.run_steps(steps.into_iter().map(unversioned).collect());
            }
        });
    }
}

#[test]
fn resolution_is_the_same_every_way() {
    let lines = include_str!("../../../../../tests/catalog/resolution.jsonl").lines();
    let cases: Vec<_> = lines.map(resolution).collect();
    assert_eq!(cases.len(), 62);
    check(&cases);
}
