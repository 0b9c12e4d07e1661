//! A secret reaches the typed API and the log, and nothing that is printed.

use streambook_model::{secrets::*, *};
use streambook_testkit::LogBuilder;

use crate::{create, id, name, request, view};

const SECRET: &str = "hunter2";

#[test]
fn secrets_are_recognised_by_key_or_by_value() {
    let keys = [
        "password",
        "db.Password",
        "s3.secret-access-key",
        "AWS_SESSION_TOKEN",
        "apiKey",
        "sasl.jaas.config",
        "basic.auth.user.info",
        "credential",
        "db_pwd",
        "header.Authorization",
        "ssl.keystore.key",
        "fs.azure.account.key.lake",
    ];
    for key in keys {
        assert_eq!(redact(key, SECRET), REDACTED, "{key}");
    }
    let values = [
        "postgres://app:hunter2@db/prod",
        "postgres://app:hun/ter@2@db/prod",
        "redis://:hunter2@cache",
        "jdbc:clickhouse://db/prod?user=app&password=hunter2",
        "Server=db;Pwd=hunter2",
        "Server=db; Password = hunter2",
        "host=db\npassword=hunter2",
        "https://lake.example/box?sv=1&sig=hunter2",
    ];
    for value in values {
        assert_eq!(redact("uri", value), REDACTED, "{value}");
    }
}

#[test]
fn references_and_plain_settings_are_shown() {
    for (key, value) in [
        ("password", "env:LAKE_PASSWORD"),
        ("password", ""),
        ("author", "a"),
        ("bypass", "true"),
        ("primary_key", "id"),
        ("uri", "https://lake.example:8181/v1?warehouse=prod"),
        ("uri", "abfss://box@lake.example/path"),
    ] {
        assert_eq!(redact(key, value), value, "{key}");
    }
    assert_eq!(redact("password", "env:not a variable"), REDACTED);
}

/// One command for each place that holds a property map.
fn commands(map: &Properties) -> Vec<Command> {
    let policy = Policy::for_catalog("lake").with_connection_overrides(map.clone());
    let boxed = || Some(Box::new(policy.clone()));
    let catalog = || TableCatalog::new("other", TableCatalogType::Iceberg);
    let (stream, namespace) = (|| NewStream::new(id("new")), || Namespace::new("new"));
    vec![
        Command::RegisterTableCatalog(catalog().with_connection(map.clone())),
        Command::RegisterTableCatalog(catalog().with_properties(map.clone())),
        Command::SetDefaultPolicy(boxed()),
        Command::CreateNamespace(Box::new(namespace().with_properties(map.clone()))),
        Command::CreateNamespace(Box::new(namespace().with_materialization(policy.clone()))),
        Command::SetNamespaceProperties { name: "md".into(), properties: map.clone() },
        Command::SetNamespacePolicy { name: "md".into(), policy: boxed() },
        create(stream().with_properties(map.clone())),
        create(stream().with_config(StreamConfig::default().with_properties(map.clone()))),
        create(stream().with_schema(SchemaConfig::default().with_properties(map.clone()))),
        create(stream().with_partitioning(Partitioning::default().with_config(map.clone()))),
        create(stream().with_materialization(policy.clone())),
        Command::ReplaceStreamProperties {
            id: id("btc"),
            properties: map.clone(),
            source_revision: 0,
        },
        Command::SetStreamPolicy { id: id("btc"), policy: boxed() },
    ]
}

fn prepared() -> LogBuilder {
    let mut log = LogBuilder::new();
    log.request(request([Command::CreateNamespace(Box::new("md".into())), create(id("btc"))]))
        .unwrap();
    log
}

#[track_caller]
fn assert_hidden(value: &(impl serde::Serialize + std::fmt::Debug)) {
    let mut json = serde_json::to_value(value).unwrap();
    assert!(json.to_string().contains(SECRET), "the typed API keeps it: {json}");
    redact_json(&mut json);
    for shown in [json.to_string(), format!("{value:?}")] {
        assert!(shown.contains(REDACTED) && !shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn wherever_a_secret_is_stored_it_warns_is_salted_and_is_not_shown() {
    for command in commands(&[("password", SECRET)].into()) {
        assert!(!format!("{command:?}").contains(SECRET));
        let mut log = prepared();
        let accepted = log.command(command.clone()).unwrap();
        assert!(
            accepted.warnings.contains(&Warning::InlineSecret("password".into())),
            "{command:?}"
        );
        assert!(!format!("{accepted:?} {log:?}").contains(SECRET), "{command:?}");
        let entry = &log.entries()[1];
        assert!(entry.salt.is_some(), "{command:?}");
        assert_hidden(entry);
    }
}

#[test]
fn a_reference_neither_warns_nor_is_salted() {
    for command in commands(&[("password", "env:LAKE")].into()) {
        let mut log = prepared();
        let warnings = log.command(command).unwrap().warnings;
        assert!(!warnings.iter().any(|it| matches!(it, Warning::InlineSecret(_))), "{warnings:?}");
        assert_eq!(log.entries()[1].salt, None);
    }
}

#[test]
fn a_resolution_hides_the_connection_and_its_overrides() {
    let map = Properties::from([("password", SECRET)]);
    let catalog = TableCatalog::new("lake", TableCatalogType::Iceberg).with_connection(map.clone());
    let policy = Policy::for_catalog("lake").with_connection_overrides(map);
    let stream = NewStream::new(id("btc")).with_materialization(policy);
    let mut log = LogBuilder::new();
    log.request(request([Command::RegisterTableCatalog(catalog), create(stream)])).unwrap();
    assert_hidden(&view(&log, |view| view.explain(&id("btc"))));
}

#[test]
fn a_receipt_is_never_shown() {
    let mut keyed =
        request([create(NewStream::new(id("btc")).with_properties([("password", SECRET)]))]);
    keyed.idempotency_key = Some(name("k"));
    let mut log = LogBuilder::new();
    log.request(keyed).unwrap();
    let event = log.entries()[0].events.last().unwrap();
    assert_eq!(serde_json::to_string(event).unwrap(), r#"{"kind":"reply_recorded","key":"k"}"#);
    assert!(format!("{event:?}").ends_with("receipt: Receipt(..) }"));
}

#[test]
fn no_hash_over_a_secret_can_be_computed_without_the_salt() {
    let mut keyed = request(commands(&[("password", SECRET)].into()).into_iter().take(1));
    keyed.idempotency_key = Some(name("k"));
    let mut log = LogBuilder::new();
    log.request(keyed).unwrap();
    let hashes = |salt| {
        let (mut entry, mut state) = (log.entries()[0].clone(), MemoryState::default());
        entry.salt = Some(Salt::from_bytes([salt; 16]));
        state.apply(&entry).unwrap();
        let holders = [BuiltIn::Catalog, BuiltIn::Materialization, BuiltIn::Bookkeeping];
        let digests = holders.map(|it| digest(state.rows(it)).unwrap());
        [&digests[..], &[Entry::payload_hash(&entry.encode())]].concat()
    };
    assert!(hashes(1).into_iter().zip(hashes(2)).all(|(one, other)| one != other));
    assert_eq!(serde_json::to_value(&log.entries()[0]).unwrap().get("salt"), None);
}

fn named_after_url(prefix: &str, url: &str) -> LogBuilder {
    let naming = TableNaming::new(format!("{prefix}${{stream.property.url}}"));
    let policy = Policy::for_catalog("lake").with_table_naming(naming);
    let mut log = LogBuilder::new();
    log.request(request([
        Command::RegisterTableCatalog(TableCatalog::new("lake", TableCatalogType::Iceberg)),
        Command::SetDefaultPolicy(Some(Box::new(policy))),
        create(NewStream::new(id("btc")).with_properties([("url", url)])),
    ]))
    .unwrap();
    log
}

#[test]
fn a_templates_own_text_does_not_hide_a_table_name() {
    let resolved = view(&named_after_url("v2@dt=", "today"), |view| view.resolve(&id("btc")));
    let mut shown = serde_json::json!(resolved);
    secrets::redact_json(&mut shown);
    assert_eq!(shown["table_identifier"]["name"], "v2@dt=today");
    assert!(format!("{resolved:?}").contains("v2@dt=today"));
}

#[test]
fn the_text_around_a_property_does_not_uncover_its_password() {
    let values = [
        format!("postgres://me:{SECRET}@db"),
        format!("pwd={SECRET}"),
        format!("https://proxy/?to=postgres://me:{SECRET}@db"),
    ];
    for (value, prefix) in
        values.iter().flat_map(|it| ["", "x", "x://a/", "a=b@"].map(|prefix| (it, prefix)))
    {
        let log = named_after_url(prefix, value);
        let resolved = view(&log, |view| view.resolve(&id("btc")));
        let mut shown = serde_json::json!([
            resolved,
            view(&log, |view| view.explain(&id("btc"))),
            log.entries()
        ]);
        assert!(shown[0].to_string().contains(SECRET));
        assert!(!format!("{resolved:?}").contains(SECRET));
        secrets::redact_json(&mut shown);
        assert!(!shown.to_string().contains(SECRET), "{shown}");
    }
}
