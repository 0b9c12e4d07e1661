//! Every route of the OpenAPI document, for every kind of token and for none.

use std::time::Duration;

use serde_json::{Map, Value, json};
use streambook::{
    Calendar, Catalog, Declaration, Family, FeedFilter, FeedKey, Namespace, NewStream, Observation,
    Policy, Store, TableCatalog, TableCatalogType, UnixMs, audit::EntryFilter,
};
use streambook_server::Grant::{self, Admin, Read, Write};

use crate::support::*;

/// This text is in the other tenant's name and in each of its records, and nowhere else.
const THEIRS: &str = "private";
const OTHER_TENANT: &str = "own-private";
const PASSWORD: &str = "7654321";
const GRANTS: [Grant; 3] = [Read, Write, Admin];

/// Who may call is stated here a second time. Otherwise a `GET` reads and the rest write; a path
/// under a tenant is that tenant's, and any other the operator's.
const NEEDS_ADMIN: [&str; 20] = [
    "KeepSignedHead",
    "GetCluster",
    "AddMember",
    "RemoveMember",
    "HandOver",
    "VerifyCluster",
    "ExportLog",
    "RemoveConsumer",
    "RebuildConsumer",
    "ResumeConsumer",
    "QuarantineEntry",
    "LiftQuarantine",
    "CreateTenant",
    "Rebuild",
    "Upgrade",
    "SetInlineSecrets",
    "ListTokens",
    "CreateToken",
    "RotateToken",
    "RevokeToken",
];
const POSTS_THAT_READ: [&str; 6] = [
    "LookUpFeeds",
    "PlanDocument",
    "Verify",
    "GetConsistencyPath",
    "ProveEntry",
    "ProveConsistency",
];
const FOR_ANY_TOKEN: [&str; 8] = [
    "ListTenants",
    "GetHead",
    "Metrics",
    "GetTreeHead",
    "GetSignedHead",
    "GetConsistencyPath",
    "ProveEntry",
    "ProveConsistency",
];

struct Route {
    name: String,
    method: String,
    path: String,
    query: String,
    /// The optional flags, which widen what is asked for.
    flags: Vec<String>,
    body: String,
}

impl Route {
    fn all(document: &Value) -> Vec<Self> {
        let metrics = json!({"get": {"operationId": "Metrics", "parameters": []}});
        let mut paths = document["paths"].as_object().unwrap().clone();
        paths.insert("/metrics".to_owned(), metrics);
        let mut routes: Vec<_> = (paths.iter())
            .flat_map(|(path, item)| item.as_object().unwrap().iter().map(move |it| (path, it)))
            .map(|(path, (method, operation))| Self::new(document, method, path, operation))
            .collect();
        // Reads come while there is still something to find.
        routes.sort_by_key(|it| (it.method != "GET", it.method == "DELETE"));
        routes
    }

    fn new(document: &Value, method: &str, path: &str, operation: &Value) -> Self {
        let mut path = path.to_owned();
        let mut query = String::new();
        let mut flags = Vec::new();
        for parameter in operation["parameters"].as_array().unwrap() {
            let name = parameter["name"].as_str().unwrap();
            let schema = &parameter["schema"];
            let value = || example(document, name, schema).to_string().replace('"', "");
            match (parameter["in"].as_str().unwrap(), name) {
                ("path", "tenant") => {}
                ("path", _) => path = path.replace(&format!("{{{name}}}"), &value()),
                ("query", "follow") => query += "follow=false&",
                ("query", "from") if path.ends_with("/diff") => query += "from=0&",
                ("query", _) if parameter["required"] == true => {
                    query += &format!("{name}={}&", value())
                }
                ("query", _) if schema["type"] == "boolean" => flags.push(format!("{name}=true")),
                ("query", "at_index") => flags.push("at_index=12".to_owned()),
                _ => {}
            }
        }
        let body = match &operation["requestBody"]["content"]["application/json"]["schema"] {
            Value::Null if method == "post" => json!({"op": "list_namespaces"}).to_string(),
            Value::Null => String::new(),
            schema => example(document, "", schema).to_string(),
        };
        let name = operation["operationId"].as_str().unwrap().to_owned();
        Self { name, method: method.to_uppercase(), path, query, flags, body }
    }

    fn grant(&self) -> Grant {
        match self.name.as_str() {
            name if NEEDS_ADMIN.contains(&name) => Admin,
            name if self.method == "GET" || POSTS_THAT_READ.contains(&name) => Read,
            _ => Write,
        }
    }

    fn is_of_a_tenant(&self) -> bool {
        self.path.contains("{tenant}")
    }

    fn ask(&self, server: &TestServer, tenant: &str, flag: &str, token: Option<&str>) -> Answer {
        let path = self.path.replace("{tenant}", tenant);
        let line = format!("{} {path}?{}{flag}", self.method, self.query);
        let bearer = token.map(|token| format!("Bearer {token}"));
        let headers: Vec<_> = bearer.iter().map(|it| ("authorization", it.as_str())).collect();
        if self.name == "Tail" {
            let status = server.open(&line, &headers, "").status().as_u16();
            return Answer { status, text: String::new() };
        }
        server.ask(&line, &headers, &self.body)
    }

    /// The caller must be authorized, and a read must succeed.
    #[track_caller]
    fn expect_let_in(&self, answer: &Answer) {
        let finds_nothing =
            ["GetTombstone", "GetCluster", "GetSignedHead"].contains(&self.name.as_str());
        let is_fine = match self.method.as_str() {
            "GET" if !finds_nothing => answer.status == 200,
            _ => answer.status < 500 && ![401, 403, 405].contains(&answer.status),
        };
        // An archive is the log's own bytes.
        let is_discreet = self.name == "ExportLog" || !answer.text.contains(PASSWORD);
        assert!(is_fine && is_discreet, "{}: {answer:?}", self.name);
    }
}

/// The least value that fits. Every name is `it`, as is one record of each kind.
fn example(document: &Value, name: &str, schema: &Value) -> Value {
    if let Some(reference) = schema["$ref"].as_str() {
        return example(document, name, document.pointer(&reference[1..]).unwrap());
    }
    if let Some(first) = schema["anyOf"].get(0) {
        return example(document, name, first);
    }
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let field =
        |name: &str| (name.to_owned(), example(document, name, &schema["properties"][name]));
    match (name, schema["type"].as_str()) {
        ("partition" | "since", _) => json!(0),
        ("path", _) => json!("/streams/it/it"),
        _ if schema["const"].is_string() => schema["const"].clone(),
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        (_, Some("object")) => required.map(field).collect::<Map<_, _>>().into(),
        (_, Some("array")) => json!([example(document, "", &schema["items"])]),
        // A lease that lapsed would log an entry in the middle of a test.
        ("ttl_ms", _) => json!(3_600_000),
        (_, Some("integer")) => json!(1),
        _ => json!("it"),
    }
}

/// Records named `it` that hold `mark`, and records named `mark`.
fn fill(catalog: &Catalog, mark: &str) {
    let catalog = catalog.acting_as(mark.parse().unwrap());
    for name in ["it", mark] {
        let id = format!("it/{name}").parse().unwrap();
        let properties = [(mark, mark)];
        let policy = Policy::for_catalog(name);
        let table = TableCatalog::new(name, TableCatalogType::Iceberg).with_properties(properties);
        let table = table.with_connection([("password", PASSWORD)]);
        let key = FeedKey::new(name, name, name, name);
        let steps = [
            catalog.register_table_catalog(table).into_step(),
            catalog.set_cluster_default_materialization(policy).into_step(),
            catalog.create_namespace(Namespace::new(name).with_properties(properties)).into_step(),
            catalog.create_stream(NewStream::new(&id).with_properties(properties)).into_step(),
            catalog.drop_stream(&format!("{name}/{mark}-2").parse().unwrap(), false).into_step(),
            catalog
                .declare([Declaration::new(key).with_binding_id(mark.parse().unwrap())])
                .into_step(),
            catalog
                .set_calendar(Calendar::new(name.parse().unwrap(), "UTC", ["Mo 01:00-02:00"]))
                .into_step(),
            catalog
                .add_silence(
                    FeedFilter::default().with_symbol(name),
                    None,
                    UnixMs::new(1 << 50),
                    mark,
                )
                .into_step(),
            catalog.kv_acquire(name, mark, Duration::from_hours(1)).into_step(),
            catalog.observe([Observation::new(FeedKey::new(name, mark, mark, "-"))]).into_step(),
        ];
        catalog.atomically(steps.map(Result::unwrap)).reason(mark).run().unwrap();
        let consumer = name.parse().unwrap();
        let owner = mark.parse().unwrap();
        catalog
            .acquire_lease(&consumer, Family::All, owner, Duration::from_hours(1))
            .run()
            .unwrap();
        let follower = streambook::Follower::Consumer(consumer);
        catalog.quarantine(follower, catalog.store().head().unwrap().index, mark).run().unwrap();
        let writer = catalog.open_writer(&id).wait().unwrap();
        writer.write(Some(0).into(), 1, mark.to_owned()).wait().unwrap();
    }
}

fn two_tenants() -> (TestServer, Vec<Route>) {
    let server = TestServer::new();
    // One name is a prefix of the other.
    for (tenant, mark) in [(OTHER_TENANT, THEIRS), ("own", "ours"), ("default", THEIRS)] {
        fill(&server.store.initialize(&tenant.parse().unwrap()).unwrap(), mark);
    }
    let routes =
        Route::all(&serde_json::from_str(&server.ask("GET /openapi.json", &[], "").text).unwrap());
    assert!(routes.len() > 60, "only {} routes", routes.len());
    (server, routes)
}

fn head(store: &Store) -> u64 {
    store.head().unwrap().index.get()
}

#[test]
fn no_route_takes_a_missing_unknown_or_revoked_token() {
    let (server, routes) = two_tenants();
    let revoked = server.token("gone", None, Admin);
    let before = head(&server.store);
    server.tokens.revoke(&"gone".parse().unwrap()).unwrap();
    for route in &routes {
        for token in [None, Some("sbk_unknown"), Some(&revoked)] {
            assert_eq!(route.ask(&server, "own", "", token).status, 401, "{}", route.name);
        }
    }
    assert_eq!(head(&server.store), before);
}

#[test]
fn a_tenants_token_does_what_its_grant_allows_and_learns_nothing_of_others() {
    let (server, routes) = two_tenants();
    let tokens = GRANTS.map(|it| server.token(&it.to_string(), Some("own"), it));
    let start = head(&server.store);
    for route in &routes {
        for (grant, token) in GRANTS.into_iter().zip(&tokens) {
            let name = route.name.as_str();
            let before = head(&server.store);
            let ask = |tenant, flag| route.ask(&server, tenant, flag, Some(token));
            if route.is_of_a_tenant() {
                let [other, default, none] =
                    [OTHER_TENANT, "default", "none"].map(|it| ask(it, ""));
                assert_eq!((other.status, &other, &other), (403, &default, &none), "{name}");
                assert_eq!(head(&server.store), before, "{name}");
            }
            let answer = ask("own", "");
            assert!(!answer.text.contains(THEIRS), "{name}: {answer:?}");
            if grant < route.grant() || !(route.is_of_a_tenant() || FOR_ANY_TOKEN.contains(&name)) {
                assert_eq!(
                    (answer.status, head(&server.store)),
                    (403, before),
                    "{name} for {grant}"
                );
                continue;
            }
            route.expect_let_in(&answer);
            for flag in &route.flags {
                let text = ask("own", flag).text;
                assert!(!text.contains(THEIRS), "{name}?{flag}: {text}");
                let may_see_secrets = grant == Admin && flag == "show_secrets=true";
                assert!(may_see_secrets || !text.contains(PASSWORD), "{name}?{flag}: {text}");
            }
        }
    }
    let filter = EntryFilter::default().with_from(streambook::LogIndex::new(start + 1));
    let written: Vec<_> =
        server.store.audit().entries(filter).unwrap().map(|it| it.unwrap().entry).collect();
    assert!(written.len() > 10 && written.iter().all(|it| it.tenant.as_str() == "own"));
    assert!(written.iter().all(|it| it.actor.as_str() != "read"));
}

#[test]
fn an_operators_token_does_what_its_grant_allows_in_any_tenant() {
    let (server, routes) = two_tenants();
    let tokens = GRANTS.map(|it| server.token(&it.to_string(), None, it));
    let mut seen = 0;
    for route in &routes {
        for (grant, token) in GRANTS.into_iter().zip(&tokens) {
            let before = head(&server.store);
            let answer = route.ask(&server, OTHER_TENANT, "", Some(token));
            if grant < route.grant() {
                assert_eq!((answer.status, head(&server.store)), (403, before), "{}", route.name);
            } else {
                route.expect_let_in(&answer);
                seen += usize::from(grant == Read && answer.text.contains(THEIRS));
            }
        }
    }
    // This shows that the mark would have been found if it had leaked.
    assert!(seen > 20, "only {seen} routes show the mark");
}

#[test]
fn without_tokens_every_route_is_open_to_this_machine() {
    let (server, routes) = two_tenants();
    routes.iter().for_each(|route| route.expect_let_in(&route.ask(&server, "own", "", None)));
}

#[test]
fn a_reader_can_plan_but_cannot_test_a_guess_of_a_secret() {
    let (server, _) = two_tenants();
    let reader = format!("Bearer {}", server.token("reader", Some("own"), Read));
    let plan = |password: &str| {
        let lake = json!({"name": "it", "type": "iceberg", "connection": {"password": password}});
        let body = json!({"document": {"table_catalogs": [lake]}}).to_string();
        server.ask("POST /v1/tenants/own/plan", &[("authorization", &reader)], &body)
    };
    let kept = plan("<redacted>");
    assert!(kept.status == 200 && !kept.text.contains(PASSWORD), "{kept:?}");
    assert_eq!((plan(PASSWORD).status, plan(PASSWORD)), (403, plan("wrong")));
}

#[test]
fn a_readers_batch_cannot_write_and_nobody_on_the_network_can_name_a_path() {
    let server = TestServer::new();
    let dir = tempfile::tempdir().unwrap();
    let backup = json!({"dest": dir.path().join("copy")}).to_string();
    assert_eq!(server.ask("POST /v1/backup", &[], &backup).status, 403);
    let [reader, admin] =
        [Read, Admin].map(|it| format!("Bearer {}", server.token(&it.to_string(), None, it)));
    assert_eq!(server.ask("POST /v1/backup", &[("authorization", &admin)], &backup).status, 403);
    let url = format!("file://{}", dir.path().join("copy").display());
    let offload = json!({"url": url}).to_string();
    assert_eq!(
        server.ask("POST /v1/log/offload", &[("authorization", &admin)], &offload).status,
        403
    );
    assert!(!dir.path().join("copy").exists());

    let catalog = server.store.catalog();
    catalog
        .create_stream(NewStream::new(streambook::StreamIdentifier::new("a", "b")))
        .run()
        .unwrap();
    let append = json!({"op": "append", "id": {"namespace": "a", "name": "b"}, "payload": "x"});
    let lines = format!("{append}\n{}\n", json!({"op": "create_namespace", "name": "x"}));
    let answer =
        server.ask("POST /v1/tenants/default/batch", &[("authorization", &reader)], &lines);
    assert!(
        answer.text.contains("forbidden") && !answer.text.contains(r#""ok":true"#),
        "{answer:?}"
    );
    assert_eq!(head(&server.store), 1);
}
