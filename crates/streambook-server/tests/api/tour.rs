//! Every route of the OpenAPI document, each with a right answer.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use streambook::{
    audit::{Audit, Verdict},
    proof::*,
};

use crate::{
    presence::{feed, seen},
    support::{Server, column, listed},
};

const CLICKS: &str = "namespaces/web/streams/clicks";
const NOTHING: Value = Value::Null;

#[test]
fn every_route_answers() {
    let server = Server::new();
    for part in
        [namespaces, streams, policies, partitions, feeds, on_call, consumers, keys, endings, store]
    {
        part(&server);
    }
    documents(&server);
    proofs(&server);
    let document = server.get("/openapi.json");
    // A cluster's routes need members, which the command line's tests start.
    let paths = document["paths"].as_object().unwrap().iter();
    let paths = paths.filter(|(path, _)| !path.starts_with("/v1/cluster"));
    let documented: BTreeSet<_> = paths
        .flat_map(|(path, it)| {
            it.as_object().unwrap().keys().map(move |verb| format!("{verb} {path}"))
        })
        .chain(["get /openapi.json".to_owned()])
        .collect();
    let answered = server.answered.lock();
    assert_eq!(Vec::from_iter(documented.symmetric_difference(&answered)), [""; 0]);
}

fn namespaces(server: &Server) {
    server.call("POST namespaces", json!({"name": "web", "properties": {"a": "1"}}));
    server.call("PATCH namespaces/web/properties", json!({"properties": {"b": "2"}}));
    server.call("POST namespaces/web/properties/remove", json!({"keys": ["a"]}));
    assert_eq!(server.get("namespaces/web"), json!({"name": "web", "properties": {"b": "2"}}));
    assert_eq!(listed(&server.get("namespaces?prefix=w"), "/name"), json!(["web"]));
    server.call("POST namespaces/loose/streams", json!({"name": "x"}));
    assert_eq!(server.get("unrecorded-namespaces")["items"], json!(["loose"]));
}

fn streams(server: &Server) {
    server.call("POST namespaces/web/streams", json!({"name": "clicks", "partitions": 2}));
    server.call(&format!("PUT {CLICKS}/partitions"), json!({"target": 3}));
    let renamed =
        json!({"properties": {"lakestream.source.logical.name": "c"}, "source_revision": 1});
    server.call(&format!("PUT {CLICKS}/properties"), renamed);
    assert_eq!(server.get(CLICKS)["metadata_version"], 3);
    assert_eq!(server.get(&format!("{CLICKS}/layout"))["log_ids"], json!([2, 3, 4]));
    assert_eq!(
        listed(&server.get("namespaces/web/streams"), "/identifier/name"),
        json!(["clicks"])
    );
    assert_eq!(server.get("namespaces/web/logical-names/c")[0]["name"], "clicks");
    assert_eq!(server.get("record?path=/streams/web/clicks"), server.get(CLICKS));
    assert_eq!(listed(&server.get("search?text=+CLICK"), "/identifier/name"), json!(["clicks"]));
    assert_eq!(
        server.get("entries?limit=1")["items"][0]["index"],
        server.get("/v1/log/head")["index"]
    );
    let children = server.send("GET paths?path=/streams", &[], "").lines();
    assert_eq!(column(&children, "/path"), json!(["/streams/loose/", "/streams/web/"]));
}

fn policies(server: &Server) {
    server.call("POST table-catalogs", json!({"name": "lake", "type": "iceberg"}));
    assert_eq!(server.get("table-catalogs")["items"][0], server.get("table-catalogs/lake"));
    let policy = json!({"policy": {"catalog_ref": "lake"}});
    let holders = ["default-policy", "namespaces/web/policy", &format!("{CLICKS}/policy")];
    holders.iter().for_each(|path| drop(server.call(&format!("PUT {path}"), policy.clone())));
    assert_eq!(server.get("default-policy")["catalog_ref"], "lake");
    assert_eq!(server.get("table-catalogs/lake/referrers")["items"].as_array().unwrap().len(), 3);
    assert_eq!(server.get(&format!("{CLICKS}/materialization"))["table_identifier"]["name"], "c");
    server.call("PATCH table-catalogs/lake", json!({"properties": {"p": "1"}}));
    let tables = server.send("GET tables?catalog=lake&skip=1&rows_max=1", &[], "").lines();
    assert_eq!(column(&tables, "/streams/0/name"), json!(["clicks"]));
    assert_eq!(
        server.call("DELETE table-catalogs/lake?dry_run=true", NOTHING)["effects"]["lost"],
        2
    );
    for protected in [true, false] {
        server.call(&format!("PUT {CLICKS}/protection"), json!({"protected": protected}));
        let dropped = server.send(&format!("DELETE {CLICKS}?dry_run=true"), &[], "");
        assert_eq!(dropped.status, if protected { 409 } else { 200 });
    }
    holders.iter().for_each(|path| drop(server.call(&format!("DELETE {path}"), NOTHING)));
    let explanation = server.get(&format!("{CLICKS}/materialization/explanation"));
    assert_eq!(explanation["unresolved"]["code"], "no_catalog_ref");
    assert_eq!(server.call("DELETE table-catalogs/lake", NOTHING)["result"], true);
    server.send("GET table-catalogs/lake", &[], "").fails(404, "not_found");
}

fn partitions(server: &Server) {
    let append = |entry| server.call(&format!("POST {CLICKS}/entries"), entry);
    append(json!({"partition": 1, "payload": "a,b", "records": 2}));
    assert_eq!(
        append(json!({"partition": 1, "payload_base64": "/w=="})),
        json!({"log_id": 3, "offset": 2})
    );
    let first = server.events(&format!("{CLICKS}/tail?partition=1&offset=0"), &[]).next().unwrap();
    assert_eq!(first["payload"], "a,b");
    let trimmed = server.call(&format!("POST {CLICKS}/trim"), json!({"partition": 1, "before": 2}));
    let read = server.get(&format!("{CLICKS}/entries?partition=1"));
    let facts =
        [&trimmed["trim_mark"], &read["entries"][0]["payload_base64"], &read["next_offset"]];
    assert_eq!(json!(facts), json!([2, "/w==", 3]));
}

fn feeds(server: &Server) {
    let swept = feed("a", json!({"stream": {"namespace": "web", "name": "clicks"}}));
    server.call(
        "POST declarations",
        json!({"declarations": [swept, feed("b", json!({}))], "sync": "v1"}),
    );
    server.call("POST observations", json!({"observations": [seen("z", 0)]}));
    assert_eq!(server.call("POST observations/refresh", NOTHING)["logged"], 1);
    assert_eq!(listed(&server.get("presence"), "/presence"), json!(["present", "absent"]));
    assert_eq!(listed(&server.get("presence/undeclared"), "/symbol"), json!(["z"]));
    assert_eq!(server.get("presence/check")["absent"], 1);
    let absence = server.get("presence/absence?exchange=x&market_type=spot&symbol=z&datatype=d");
    assert_eq!(absence, json!({"since": null}));
    let released = server.call("POST declarations/release", json!({"binding_id": "v1"}));
    assert_eq!(
        json!([released["result"]["released"], server.get("presence/summary")["absent"]]),
        json!([2, 0])
    );
    let found = server
        .call("POST feeds/lookup", json!({"keys": [feed("b", json!({})), feed("q", json!({}))]}));
    assert_eq!(json!([found[0]["declaration"]["deleted"], found[1]]), json!([true, null]));
}

fn on_call(server: &Server) {
    server.call("POST declarations", json!({"declarations": [feed("b", json!({}))]}));
    server.call("PUT calendars/c", json!({"zone": "UTC", "hours": ["Th 00:01-24:00"]}));
    server.call("POST calendars/c/closed", json!({"closed": ["2024-01-01"]}));
    assert_eq!(server.get("calendars/c")["closed"], json!(["2024-01-01"]));
    assert_eq!(server.get("calendars")["items"], json!([server.get("calendars/c")]));
    server.call("POST declarations/amend", json!({"symbol": "b", "set": {"calendar": "c"}}));
    server.call("POST observations", json!({"observations": [seen("b", 60_001)]}));
    let b = || server.get("presence?symbol=b")["items"][0].clone();
    assert_eq!((&b()["presence"], &b()["age_ms"]), (&json!("present"), &json!(6)));
    server.send("DELETE calendars/c", &[], "").fails(409, "calendar_in_use");
    server.send("GET calendars/d", &[], "").fails(404, "no_such_calendar");

    let uptime = server.get("uptime?symbol=b&since=0&until=100000")["items"][0].clone();
    let totals = ["closed_ms", "unobserved_ms", "up_ms"].map(|name| uptime[name].clone());
    assert_eq!(totals, [60_000, 6, 39_994]);

    server.call("POST declarations/amend", json!({"symbol": "b", "set": {"stale_after_ms": 9}}));
    assert_eq!(b()["calendar"], "c");
    server.call("POST declarations/amend", json!({"symbol": "b", "set": {"calendar": null}}));
    assert_eq!((&b()["presence"], &b()["calendar"]), (&json!("stale"), &Value::Null));

    let silence = json!({"symbol": "b", "until": 4_000_000_000_000_u64});
    server.send("POST silences", &[], silence.to_string()).fails(422, "invalid_argument");
    server.call("POST silences?reason=why", silence);
    assert_eq!(
        (listed(&server.get("silences"), "/reason"), &b()["silenced"]),
        (json!(["why"]), &json!(true))
    );
    for record in ["silences/1", "calendars/c"] {
        assert_eq!(server.call(&format!("DELETE {record}"), NOTHING)["result"], true);
    }
}

fn consumers(server: &Server) {
    let lease = json!({"family": "streams", "owner": "me", "duration_ms": 600_000});
    let fence = server.call("POST consumers/c/lease", lease)["result"]["fence"].clone();
    server.call("PUT consumers/c/lease", json!({"fence": fence, "duration_ms": 600_000}));
    let first = server.events("watch?family=streams", &[]).next().unwrap();
    server.call(
        "PUT consumers/c/checkpoint",
        json!({"fence": fence, "cursor": first["cursor"], "receipt": "out-1"}),
    );
    server.call(
        "POST consumers/c/diagnostics",
        json!({"severity": "error", "index": 5, "message": "no"}),
    );
    server.call(&format!("DELETE consumers/c/lease?fence={fence}"), NOTHING);
    let consumer = server.get("consumers/c");
    assert_eq!(json!([consumer["state"], consumer["applied"]]), json!(["stopped", first["index"]]));
    assert_eq!(consumer["checkpoint"]["receipt"], "out-1");
    assert_eq!(listed(&server.get("diagnostics?severity=error"), "/message"), json!(["no"]));

    server.call("POST quarantines?reason=known", json!({"consumer": "c", "index": 5}));
    assert_eq!(listed(&server.get("quarantines"), "/reason"), json!(["known"]));
    assert_eq!(server.call("DELETE quarantines?consumer=c&index=5", NOTHING)["result"], true);
    server.call("POST consumers/c/resume?reason=checked", NOTHING);
    server.call("POST consumers/c/rebuild?reason=again", NOTHING);
    assert_eq!(listed(&server.get("consumers"), "/applied"), json!([0]));
    server.send("POST consumers/c/run?family=tombstones", &[], "").lines();
    assert_eq!(server.get("consumers/c")["subject"]["family"], "tombstones");
    assert_eq!(server.call("DELETE consumers/c", NOTHING)["result"], true);
}

fn keys(server: &Server) {
    let lease = server.call("POST kv-leases", json!({"ttl_ms": 600_000}))["result"].take();
    let fence = json!({"fence": lease["fence"]});
    let put = server.call("PUT kv/a%2F1", json!({"value": "x", "lease": lease["fence"]}));
    let record =
        json!({"key": "a/1", "value": "x", "version": put["index"], "lease": lease["fence"]});
    assert_eq!((server.get("kv/a%2F1"), &put["result"]["version"]), (record, &put["index"]));
    assert_eq!(server.call("POST kv-leases/keep-alive", fence.clone())["result"], lease);
    assert_eq!(server.get("kv-leases")["items"], json!([lease]));
    server.call("POST kv/b/acquire", json!({"value_base64": "/w==", "ttl_ms": 600_000}));
    assert_eq!(server.call("POST kv-leases/revoke", fence)["result"], true);
    assert_eq!(listed(&server.get("kv"), "/value_base64"), json!(["/w=="]));
    assert_eq!(server.call("DELETE kv/b", NOTHING)["result"], true);
    assert_eq!(server.get("streams?namespace=web")["items"], json!([server.get(CLICKS)]));
}

fn endings(server: &Server) {
    let dropped = server.call(&format!("DELETE {CLICKS}?purge=true&reason=done"), NOTHING);
    server.send(&format!("GET {CLICKS}"), &[], "").fails(410, "stream_permanently_deleted");
    assert_eq!(
        server.get("tombstones")["items"][0],
        server.get("namespaces/web/tombstones/clicks")
    );
    let history = server.get(&format!("{CLICKS}/history?limit=1"));
    assert_eq!(listed(&history, "/kind"), json!(["stream_created"]));
    let rest = server.get(&format!(
        "{CLICKS}/history?page_token={}",
        history["next_page_token"].as_str().unwrap()
    ));
    assert_eq!(rest["items"][0]["kind"], "stream_grown");
    let entries = server.send("GET log?kinds=stream_dropped", &[], "").lines();
    assert_eq!(json!([dropped["result"], column(&entries, "/reason")]), json!([true, ["done"]]));
    assert_eq!(server.call("DELETE namespaces/web", NOTHING)["result"], true);
    let changes = server.send("GET diff?from=0&at_index=1", &[], "").lines();
    assert_eq!(column(&changes, "/change"), json!(["added"]));
}

fn documents(server: &Server) {
    let mut document = server.get("export");
    assert_eq!(document["streams"], json!([{"namespace": "loose", "name": "x", "partitions": 1}]));
    document["streams"][0]["name"] = json!("y");
    let mut request = json!({"document": document, "prune": true});
    let plan = server.call("POST plan", request.clone());
    assert_eq!(column(plan["changes"].as_array().unwrap(), "/action"), json!(["create", "remove"]));
    server.send("POST apply", &[], request.to_string()).fails(422, "invalid_argument");
    request["revision"] = plan["revision"].clone();
    assert_eq!(server.call("POST apply", request.clone())["result"], plan);
    server.send("POST apply", &[], request.to_string()).fails(412, "version_conflict");
    assert_eq!(server.get("export"), document);

    let dropped = json!({"text": "[[streams]]\nnamespace = 'loose'\nname = 'x'"}).to_string();
    let detail = server.send("POST plan", &[], dropped).fails(410, "stream_permanently_deleted");
    assert!(detail.starts_with("line 3: streams[0].name: "), "{detail}");
}

fn store(server: &Server) {
    server.call("POST /v1/tenants", json!({"name": "acme"}));
    assert_eq!(listed(&server.get("/v1/tenants"), "/name"), json!(["default", "acme"]));
    let create = json!({"op": "create_namespace", "name": "n"});
    assert_eq!(
        server.call("POST atomic", json!({"operations": [create]}))["result"],
        json!([null])
    );
    assert_eq!(
        server.send("POST batch", &[], create.to_string()).ok()["error"]["code"],
        "already_exists"
    );
    assert_eq!(
        server.call("POST /v1/upgrade", NOTHING)["result"],
        json!({"format": 2, "raised": false})
    );
    assert_eq!(server.call("PUT /v1/inline-secrets", json!({"refused": false}))["result"], false);
    tokens(server);
    let rebuilt = server.call("POST /v1/rebuild", json!({"projection": "catalog"}));
    assert_eq!(rebuilt[0]["digest"], server.get("/v1/replay")["digests"]["catalog"]);
    assert_eq!(server.get("/v1/progress"), json!([]));
    let head = server.get("/v1/log/head");
    assert_eq!(server.get("status")["head"]["hash"], head["hash"]);
    let report = server.call("POST /v1/verify", json!({"anchors": [head["anchor"]]}));
    assert_eq!(
        json!([report["verdict"], report["anchored_through"]]),
        json!(["ok", head["index"]])
    );

    let archive = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&archive, server.download("/v1/log/archive")).unwrap();
    let anchor = head["anchor"].as_str().unwrap().parse().unwrap();
    assert_eq!(Audit::of_archive(&archive).verify(&[anchor]).verdict, Verdict::Ok);
}

fn tokens(server: &Server) {
    let new = json!({"name": "ops", "operator": true, "grant": "read"});
    assert_eq!(server.call("POST /v1/tokens", new)["token"]["name"], "ops");
    let rotated = server.call("POST /v1/tokens/ops/rotate", json!({"overlap_ms": 60_000}));
    assert!(rotated["token"]["overlap_ends_at"].is_u64());
    assert_eq!(server.get("/v1/tokens")["items"], json!([rotated["token"]]));
    assert_eq!(server.call("DELETE /v1/tokens/ops", NOTHING), json!({"warnings": []}));
}

fn proofs(server: &Server) {
    let state = tempfile::tempdir().unwrap();
    let signer = Signer::new(SigningKey::generate("example.com/catalog").unwrap(), state.path());
    let key = signer.verifier_key();
    server.send("GET /v1/log/signed-head", &[], "").fails(404, "not_found");
    let old = signer.sign(&server.store.audit()).unwrap();
    server.call("POST namespaces", json!({"name": "later"}));
    let new = signer.sign(&server.store.audit()).unwrap();
    let head = server.get("/v1/log/tree/head");
    assert_eq!(server.call("PUT /v1/log/signed-head", json!({"signed_head": new})), head);
    assert_eq!(server.get("/v1/log/signed-head")["signed_head"], new.to_string());

    let text = |answer: Value| answer["proof"].as_str().unwrap().to_owned();
    let entry = server.call("POST /v1/log/proofs/entry", json!({"index": 1, "signed_head": new}));
    assert_eq!(
        text(entry).parse::<EntryProof>().unwrap().verify(key).unwrap().entry.index.get(),
        1
    );
    let both = json!({"since": old, "signed_head": new});
    let proof: ConsistencyProof =
        text(server.call("POST /v1/log/proofs/consistency", both)).parse().unwrap();
    assert_eq!(json!(proof.verify(&old, key).unwrap()), head);
    let sizes = json!({"old_size": old.unverified().size, "head": head});
    assert_eq!(server.call("POST /v1/log/tree/path", sizes), json!(proof.path()));
    let report = server.call("POST /v1/verify", json!({"signed_head": new, "verifier_key": key}));
    assert_eq!(
        json!([report["anchored_through"], report["tree_through"]]),
        json!([head["size"], head["size"]])
    );
}
