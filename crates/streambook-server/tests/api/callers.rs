//! What each kind of caller is shown.

use serde_json::json;
use streambook::{Command, Error, Follower, LogIndex, Place, Severity};
use streambook_server::Problem;

use crate::support::{AS, Server, column, listed};

const PASSWORD: &str = "7654321";

#[test]
fn a_refusal_says_nothing_of_what_exists() {
    let server = Server::new();
    server.call("POST /v1/tenants", json!({"name": "acme"}));
    let ask = |line: &str, who| server.send(line, &[(AS, who)], "");
    ask("GET presence", "nobody").fails(401, "unauthorized");
    let [real, unreal] = ["acme", "nobody"].map(|it| {
        ask(&format!("GET /v1/tenants/{it}/presence?junk"), "default:admin").fails(403, "forbidden")
    });
    assert_eq!(real, unreal);
    for (line, who) in [
        ("DELETE namespaces/a", "operator:read"),
        ("POST batch", "default:read"),
        ("DELETE consumers/c", "default:write"),
        ("GET table-catalogs?show_secrets=true", "operator:write"),
        ("GET status?digests=true", "default:admin"),
        ("DELETE quarantines?projection=p&index=1", "default:admin"),
        ("POST /v1/verify", "default:admin"),
        ("GET /v1/log/archive", "operator:write"),
        ("POST /v1/backup", "operator:admin"),
    ] {
        ask(line, who).fails(403, "forbidden");
    }
    server.send("POST /v1/backup", &[], r#"{"dest":"anywhere"}"#).fails(403, "forbidden");
}

#[test]
fn a_tenant_sees_nothing_of_another() {
    let server = Server::new();
    for name in ["ac", "acme"] {
        server.call("POST /v1/tenants", json!({"name": name}));
    }
    server.call(
        "POST /v1/tenants/acme/consumers/acme-mirror/lease",
        json!({"owner": "o", "duration_ms": 9}),
    );
    let follower = Follower::Projection("p".parse().unwrap());
    let message = "acme's row".to_owned();
    let severity = Severity::Error;
    let index = LogIndex::new(1);
    let diagnostic = Command::RecordDiagnostic { follower, severity, index, message };
    server.store.catalog().execute(diagnostic).run().unwrap();

    for path in ["/v1/tenants", "status?all_tenants=true", "log?all_tenants=true", "diagnostics"] {
        let [own, all] = ["default:admin", "operator:read"]
            .map(|who| server.send(&format!("GET {path}"), &[(AS, who)], ""));
        assert!(own.status == 200 && !own.text.contains("acme"), "{own:#?}");
        assert!(all.text.contains("acme"), "{all:#?}");
    }
    assert_eq!(server.get("status")["consumers"], json!([]));
    for (who, names) in
        [("ac:read", json!(["ac"])), ("a:read", json!([])), ("default:read", json!(["default"]))]
    {
        assert_eq!(listed(&server.send("GET /v1/tenants", &[(AS, who)], "").ok(), "/name"), names);
    }
}

#[test]
fn only_a_caller_without_a_token_names_its_actor() {
    let server = Server::new();
    let named = ("streambook-actor", "zo%C3%AB");
    server.send("POST namespaces", &[named], r#"{"name":"a"}"#).ok();
    server.send("POST namespaces", &[named, (AS, "default:write")], r#"{"name":"b"}"#).ok();
    server
        .send(
            "POST batch",
            &[named, (AS, "default:write")],
            r#"{"op":"drop_namespace","name":"b"}"#,
        )
        .ok();
    assert_eq!(
        column(&server.send("GET log", &[], "").lines(), "/actor"),
        json!(["zoë", "tester", "tester"])
    );
}

#[test]
fn a_password_comes_back_only_to_an_admin_who_asks() {
    let server = Server::new();
    let secret = json!({"password": PASSWORD});
    let lake = server
        .call("POST table-catalogs", json!({"name": "lake", "type": "none", "connection": secret}));
    assert!(lake["warnings"][0].as_str().unwrap().contains("never erased"));
    let policy = json!({"catalog_ref": "lake", "connection_overrides": secret});
    let stream =
        json!({"name": "b", "partitioning": {"config": secret}, "materialization": policy});
    let mistyped = json!({"name": "c", "properties": {"password": 7_654_321}}).to_string();
    let created = server.call("POST namespaces/a/streams", stream).to_string();
    let refused =
        server.send("POST namespaces/a/streams", &[], mistyped).fails(422, "invalid_argument");
    assert!(!created.contains(PASSWORD) && !refused.contains(PASSWORD));

    for line in [
        "GET table-catalogs?",
        "GET namespaces/a/streams/b?",
        "GET namespaces/a/streams/b/materialization?",
        "GET namespaces/a/streams/b/history?",
        "GET record?path=/streams/a/b&",
        "GET watch?follow=false&",
        "GET log?",
        "GET diff?from=0&",
        "POST batch?",
    ] {
        let body = if line.starts_with("POST") { r#"{"op":"list_table_catalogs"}"# } else { "" };
        let [hidden, shown] = [false, true]
            .map(|it| server.send(&format!("{line}show_secrets={it}"), &[], body).text);
        assert!(hidden.contains("<redacted>") && !hidden.contains(PASSWORD), "{line}: {hidden}");
        assert!(shown.contains(PASSWORD), "{line}: {shown}");
    }
}

#[test]
fn a_fault_names_no_path_and_no_row() {
    let cause = "/srv/store/log/000008.log: checksum mismatch";
    for error in [
        Error::io("read /srv/store/witness", "denied"),
        Error::damaged(Place::File("/srv/store".into()), "gone"),
        Error::damaged(Place::Row("/srv of another tenant".into()), "short"),
        Error::damaged(Place::Entry(LogIndex::new(7)), cause),
        Error::OutcomeUnknown(cause.into()),
        Error::WritesStopped(cause.into()),
    ] {
        let problem = Problem::from(error.clone());
        assert!(
            problem.status >= 500 && !json!(problem).to_string().contains("/srv"),
            "{problem:?}"
        );
        assert_eq!(problem.to_string(), error.to_string());
    }
}

#[test]
fn only_the_operator_sees_rebuilds() {
    let server = Server::new();
    server.store.rebuild().run().unwrap();
    for line in ["GET log", "GET watch?follow=false"] {
        let sees = |who| server.send(line, &[(AS, who)], "").text.contains("projection_rebuilt");
        assert_eq!((sees("operator:read"), sees("default:admin")), (true, false), "{line}");
    }
}

#[test]
fn a_template_does_not_reveal_a_secret_property() {
    use streambook::{NewStream, Policy, TableCatalog, TableCatalogType, TableNaming};
    let server = Server::new();
    let catalog = server.store.catalog();
    let id = streambook::StreamIdentifier::new("web", "a");
    let naming = TableNaming::new("${stream.property.password}");
    let policy = Policy::for_catalog("lake").with_table_naming(naming);
    catalog
        .register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg))
        .run()
        .unwrap();
    catalog.set_cluster_default_materialization(policy).run().unwrap();
    catalog
        .create_stream(NewStream::new(id).with_properties([("password", "hunter2")]))
        .run()
        .unwrap();
    let shows = |query: &str| {
        let resolved = server.get(&format!("namespaces/web/streams/a/materialization{query}"));
        resolved.to_string().contains("hunter2")
    };
    assert_eq!((shows(""), shows("?show_secrets=true")), (false, true));
}
