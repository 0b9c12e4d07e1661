//! Refusing inline secrets and rotating references, over HTTP.

use serde_json::json;

use crate::support::{AS, Server};

const SETTING: &str = "PUT /v1/inline-secrets";

#[test]
fn only_an_operator_sets_the_refusal_and_it_covers_every_way_to_write() {
    let server = Server::new();
    let refuse = json!({"refused": true});
    server.send(SETTING, &[(AS, "default:admin")], refuse.to_string()).fails(403, "forbidden");
    assert_eq!(server.call(SETTING, refuse)["result"], true);
    assert_eq!(server.get("status")["refuses_inline_secrets"], true);

    let properties = json!({"password": "hunter2"});
    let namespace = json!({"name": "web", "properties": properties});
    let line = json!({"op": "create_namespace", "name": "web", "properties": properties});
    for (route, body) in [
        ("POST namespaces", &namespace),
        ("POST namespaces?dry_run=true", &namespace),
        ("POST atomic", &json!({"operations": [line]})),
        ("POST apply", &json!({"document": {"namespaces": [namespace]}})),
    ] {
        let detail = server.send(route, &[], body.to_string()).fails(422, "invalid_argument");
        assert!(detail.contains("properties.password") && !detail.contains("hunter2"), "{detail}");
    }
    let answer = server.send("POST batch", &[], line.to_string()).ok();
    assert_eq!(answer["error"]["code"], "invalid_argument");
    assert_eq!(server.get("/v1/log/head")["index"], 1);
}

#[test]
fn a_connection_is_rotated_in_one_entry() {
    let server = Server::new();
    let connection = json!({"password": "hunter2"});
    let lake = json!({"name": "lake", "type": "iceberg", "connection": connection});
    server.call("POST table-catalogs", lake);
    server.call(SETTING, json!({"refused": true}));
    for (index, set, removed) in [
        (3, json!({"password": "env:OLD"}), json!([])),
        (4, json!({"password": "env:NEW"}), json!([])),
        (5, json!({"token": "file:/run/secrets/lake"}), json!(["password"])),
    ] {
        let update = json!({"connection": set, "remove_connection": removed});
        assert_eq!(server.call("PATCH table-catalogs/lake", update)["index"], index);
        assert_eq!(server.get("table-catalogs/lake")["connection"], set);
    }
}
