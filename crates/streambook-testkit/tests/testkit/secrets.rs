//! A secret reaches the typed API and the log, and nothing that is printed.

use streambook_model::{
    internal::{EntryInternals, MemoryState, Salt, digest, may_need_redaction},
    secrets::*,
    *,
};
use streambook_testkit::LogBuilder;

use crate::{create, id, name, request, view};

const SECRET: &str = "hunter2";
/// Values that are secrets under any key. Each has `hunter2` in it, or that as Base64.
const EMBEDDING: &[&str] = &[
    "postgres://app:hunter2@db/prod",
    "postgres://app:a/b @hunter2@db/prod",
    "redis://:hunter2@cache",
    "jdbc:clickhouse://db/prod?user=app&password=hunter2",
    "Server=db;Pwd=hunter2",
    "Server=db; Password = a hunter2",
    "host=db\npassword=hunter2",
    "app/hunter2@//db:1521/prod",
    "app/hunter2@db:1521:prod",
    "app/\"hunter2\"@(DESCRIPTION=(ADDRESS=(HOST=db)))",
    "jdbc:oracle:thin:app/hunter2@prod",
    "app:hunter2@tcp(db:3306)/prod",
    "app:hunter2@/prod",
    "app:hunter2@account/prod?warehouse=main",
    "https://hunter2@git.example/lake.git",
    "git+https://hunter2@git.example/lake.git",
    "amqp://hunter2hunter2hunter2@broker",
    r#"{"user":"app","password":"hunter2"}"#,
    "{\n  \"client_secret\" :\n    \"a hunter2\"\n}",
    r#"{"config":"{\"dbPass\":\"hunter2\"}"}"#,
    r#"{"docs":"https://lake.example/help","dsn":"app:hunter2@tcp(db)/prod"}"#,
    "{'api_key': 'hunter2'}",
    "user: app\npassword: hunter2\nhost: db",
    "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    "PRIVATE+KEY+example.com/catalog+62a281fb+hunter2",
    "Bearer hunter2",
    "bearer hunter2",
    "Basic YTpodW50ZXIy",
    "Authorization: Token hunter2",
    "Accept: */*\r\nX-Api-Key: hunter2\r\nHost: db",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.hunter2",
    "https://lake.example/box?sv=1&sig=hunter2",
    "https://lake.example/box?Expires=1&Signature=hunter2",
    "https://lake.example/box?X-Goog-Signature=hunter2",
    "https://lake.example/box?key=hunter2",
    "password[prod]=hunter2",
    "passwords[0]=hunter2",
    "https://lake.example/login?user%5Bpassword%5D=hunter2",
    "secret/key=hunter2",
    "token:prod=hunter2",
    "db.password.source=hunter2",
    "https://lake.example/box?token_type=hunter2",
    "token.ttl=60;password=hunter2",
    r#"{"api_key_provider":"hunter2"}"#,
    "postgres://app:1234/hunter2@db",
    "app:hunter2@db:3306",
    "app:hunter2@[::1]:3306",
    "app:hunter2@tcp(db)/prod?owner=ops@lake.example",
    "ops@lake.example:hunter2@account/prod",
    "user: app\npass: hunter2",
    "{user: app, pass: hunter2, host: db}",
    "the password: hunter2, and the user: app",
];

fn shows_secret(text: &str) -> bool {
    text.contains(SECRET) || text.contains("odW50ZXIy")
}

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
        "dbPass",
        "DBPASS",
        "smtp_pass2",
        "adminPw",
        "s3.sse.key",
        "fs.s3a.sse-c.key",
        "ssl.key",
        "delegation.token.master.key",
        "http.header.Cookie",
        "secret.url",
        "azure.SaS",
    ];
    for key in keys {
        assert_eq!(redact(key, SECRET), REDACTED, "{key}");
    }
    for value in EMBEDDING {
        assert_eq!(redact("uri", value), REDACTED, "{value}");
    }
}

#[test]
fn references_and_plain_settings_are_shown() {
    for (key, value) in [
        ("password", "env:LAKE_PASSWORD"),
        ("password", "file:/run/secrets/lake"),
        ("password", "file:///run/secrets/lake"),
        ("password", "vault:kv/lake#password"),
        ("password", "ref+aws-sm:arn:aws:secretsmanager:eu-west-1:1:secret:lake"),
        ("credentials.location", "file:/etc/lake.json"),
        ("password", ""),
        ("author", "a"),
        ("bypass", "true"),
        ("primary_key", "id"),
        ("uri", "https://lake.example:8181/v1?warehouse=prod"),
        ("uri", "abfss://box@lake.example/path"),
        ("uri", "postgres://app@db/prod"),
        ("uri", "ssh://git@git.example/lake.git"),
        ("uri", "https://cdn.example/npm/reader@1.0/index.js"),
        ("uri", "jdbc:oracle:thin:@//db:1521/prod"),
        ("uri", "app@tcp(db:3306)/prod"),
        ("delegation.token.max.lifetime.ms", "604800000"),
        ("token-refresh-enabled", "true"),
        ("sasl.oauthbearer.token.endpoint.url", "https://login.example/token"),
        ("basic.auth.credentials.source", "USER_INFO"),
        ("password.file", "/run/secrets/lake"),
        ("ssl.keystore.location", "/etc/lake.jks"),
        ("s3.sse.type", "kms"),
        ("partition.key", "id"),
        ("owner", "ops@lake.example"),
        ("owner", "mailto:ops@lake.example"),
        ("owner", r#"{"at":"09:30","mail":"ops@lake.example"}"#),
        ("principal", "kafka/broker.example@EXAMPLE.COM"),
        ("image", "library/reader:1.2@sha256:0a1b"),
        ("servers", "auth:8080,token-service:8080"),
        ("reference", "arn:aws:secretsmanager:eu-west-1:1:secret:lake"),
        ("schema", r#"{"type":"record","fields":[{"name":"password","type":"string"}]}"#),
        ("ca", "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----"),
        ("about", "Basic plan, for bearer bonds"),
        ("about", "could not read the password: no such file"),
        ("about", "second pass: done, moved 40 streams"),
        ("member", "user:alice@example.com"),
        ("members", "user:alice@example.com,group:a/b"),
        ("member", "serviceAccount:etl@proj.iam.gserviceaccount.com"),
        ("principal", "User:kafka@EXAMPLE.COM"),
        ("role", "arn:aws:sts::1:assumed-role/x/bob@corp.com"),
        ("channel", "binance:btcusdt@trade"),
        ("channels", "btcusdt@trade/ethusdt@trade/solusdt@trade"),
        ("path", "capture/spot/btcusdt@trade/2026.csv"),
        ("token.ttl", "15m"),
        ("mail.smtp.auth", "true"),
        ("fs.s3a.aws.credentials.provider", "org.lake.FromProfile,org.lake.Chain$Default"),
        ("uri", "jdbc:lake://db?useAuth=true&token.ttl=60"),
        ("options", r#"{"token_ttl": 60, "password_file": "/run/secrets/lake"}"#),
    ] {
        assert_eq!(redact(key, value), value, "{key}");
    }
}

#[test]
fn a_password_that_only_resembles_a_reference_is_a_secret() {
    for value in [
        "admin:hunter2",
        "admin:Xk3/9a#Qz",
        "x-access-token:hunter2",
        "env:not a variable",
        "env:",
        "ENV:NAME",
        "file:hunter2",
        "file://app:hunter2@db/x",
        "vault:hunter2",
        "vault:p@ss/w0rd!",
        "ref+:hunter2",
        "ref+hunter2",
        "ref+db:postgres://app:hunter2@db",
    ] {
        assert_eq!(redact("password", value), REDACTED, "{value}");
    }
}

#[test]
fn a_settings_key_does_not_uncover_a_secret_in_its_value() {
    for value in EMBEDDING {
        assert_eq!(redact("credentials.file", value), REDACTED, "{value}");
    }
}

#[test]
fn a_settings_key_shows_only_a_value_of_that_setting() {
    let words = "ms seconds ttl timeout enabled length size iterations type algorithm mechanism \
                 class provider source file path location endpoint tokenizer token.url";
    let keys = words.split(' ').map(|word| format!("db.password.{word}"));
    for key in keys.chain(["SOURCE_DB_PASSWORD_SOURCE", "api_key_provider"].map(String::from)) {
        assert_eq!(redact(&key, SECRET), REDACTED, "{key}");
        assert_eq!(redact("options", &format!("a=1;{key}={SECRET}")), REDACTED, "{key}");
    }
    for (key, value) in [
        ("password.source", "1234"),
        ("password.file", "1234"),
        ("secret.endpoint", "https://hooks.example/hunter2"),
        ("uri", "postgres://app:1234 hunter2@db"),
    ] {
        assert_eq!(redact(key, value), REDACTED, "{key}");
    }
}

#[test]
fn prose_keeps_all_that_is_no_secret() {
    for text in [
        "see https://jira.corp:8443/browse/OPS-1 for why, approved by bob@corp.com",
        "see https://jira.corp:8443, approved by bob@corp.com",
        "see https://jira.corp for why. Approved: bob@corp.com",
        "see http://[::1]/status and ask bob@corp.com",
        "second pass: done, moved 40 streams",
        "fixed auth: works",
    ] {
        assert_eq!(redact_text(text), text);
    }
    assert_eq!(
        redact_text("new password: hunter2, moved 40 streams, old token: hunter2"),
        "new password: <redacted>, moved 40 streams, old token: <redacted>"
    );
    assert_eq!(
        redact_text("https://jira.corp:8443/OPS-1 says postgres://app:hunter2@db"),
        "https://jira.corp:8443/OPS-1 says postgres://<redacted>@db"
    );
}

#[test]
fn a_message_loses_its_secrets_and_keeps_what_led_up_to_them() {
    for value in EMBEDDING {
        let message = format!("could not connect with {value}\nand again: {value}");
        let shown = redact_text(&message);
        assert!(shown.starts_with("could not connect with ") && !shows_secret(&shown), "{shown}");
        assert_eq!(redact_text(&shown), shown);
    }
    assert_eq!(
        redact_text("GET https://lake.example/box?sig=hunter2 and app:hunter2@tcp(db) gave 403"),
        "GET https://lake.example/box?sig=<redacted> and <redacted>@tcp(db) gave 403"
    );
}

#[test]
fn an_error_does_not_repeat_a_secret_of_its_cause() {
    let cause = format!("postgres://app:{SECRET}@db is down");
    let follower = Follower::Consumer(name("mirror"));
    let poisoned = Error::Poisoned { follower, index: LogIndex::new(1), cause: cause.clone() };
    for error in [poisoned, Error::io("append", cause)] {
        let shown = format!("{error} {error:?}");
        assert!(shown.contains("@db is down") && !shown.contains(SECRET), "{shown}");
    }
}

/// A search that is quadratic would take hours on these.
#[test]
fn long_repetitive_text_is_searched_to_its_end() {
    let marks = ["@", "a=", "a:", "a: ", "\":", "://", "://a@/", "?a=", "a/", " ", "eyJ", "basic "];
    for unit in marks.into_iter().chain(["a@b/", "://a:1/ ", "token.file=/", "a token: b, "]) {
        let text = unit.repeat(500_000 / unit.len()) + "@ pwd=" + SECRET;
        assert!(!redact_text(&text).contains(SECRET), "{unit}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::config(256))]

    #[test]
    fn any_text_around_a_secret_is_safe_to_search(
        before in "[a@:=/?&\"' \n\\\\é-]{0,12}",
        value in proptest::sample::select(EMBEDDING),
    ) {
        let message = format!("{before} {value}");
        assert!(!shows_secret(&redact_text(&message)), "{message}");
    }
}

/// One command for each place that holds a property map.
fn commands(map: &Properties) -> Vec<Command> {
    let policy = Policy::for_catalog("lake").with_connection_overrides(map.clone());
    let boxed = || Some(Box::new(policy.clone()));
    let catalog = || TableCatalog::new("other", TableCatalogType::Iceberg);
    let stream = || NewStream::new(id("new"));
    let namespace = || Namespace::new("new");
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
    assert!(may_need_redaction(&json.to_string()), "the quick check misses it: {json}");
    redact_json(&mut json);
    for shown in [json.to_string(), format!("{value:?}")] {
        assert!(shown.contains(REDACTED) && !shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn the_quick_check_passes_only_text_that_redaction_would_not_change() {
    let values = EMBEDDING.iter().chain(&[SECRET, "line\none", "\"quoted\"", ""]);
    for (value, key) in
        values.flat_map(|it| ["note", "password", "pass\tword"].map(|key| (it, key)))
    {
        for json in [
            serde_json::json!({"properties": {"a": "b", key: value}}),
            serde_json::json!({"config": {"properties": {key: value}}}),
            serde_json::json!({"config": {"list": [1], "properties": {}, key: value}}),
        ] {
            let mut shown = json.clone();
            redact_json(&mut shown);
            assert!(shown == json || may_need_redaction(&json.to_string()), "{json}");
        }
    }
    let stream = NewStream::new(id("btc")).with_partitions(4).with_properties([("tier", "gold")]);
    let mut log = LogBuilder::new();
    let accepted = log.command(create(stream)).unwrap();
    assert!(!may_need_redaction(&serde_json::to_string(&accepted.replies).unwrap()));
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
        assert!(entry.salt().is_some(), "{command:?}");
        assert_hidden(entry);
    }
}

#[test]
fn a_secret_in_a_diagnostic_or_a_reason_is_salted_and_is_not_shown() {
    let text = format!("postgres://app:{SECRET}@db is down");
    let diagnostic = request([Command::RecordDiagnostic {
        follower: Follower::Projection(name("mirror")),
        severity: Severity::Error,
        index: LogIndex::new(1),
        message: text.clone(),
    }]);
    let mut explained = request([create(id("new"))]);
    explained.reason = Some(text);
    for request in [diagnostic, explained] {
        assert!(!format!("{request:?}").contains(SECRET));
        let mut log = prepared();
        log.request(request).unwrap();
        assert!(log.entries()[1].salt().is_some());
        assert_hidden(&log.entries()[1]);
    }
}

#[test]
fn only_a_put_that_looks_secret_is_salted() {
    for (key, is_salted) in [("db/password", true), ("db/host", false)] {
        let (key, value) = (key.to_owned(), b"hunter2".to_vec());
        let mut log = LogBuilder::new();
        log.command(Command::KvPut { key, value, if_version: None, lease: None }).unwrap();
        assert_eq!(log.entries()[0].salt().is_some(), is_salted);
    }
}

fn refuse_inline_secrets(log: &mut LogBuilder) {
    let setting = internal::UpkeepCommand::SetInlineSecrets { refused: true };
    log.command(Command::Upkeep(setting)).unwrap();
}

#[test]
fn wherever_a_secret_would_be_stored_it_can_be_refused() {
    for command in commands(&[("password", SECRET)].into()) {
        let mut log = prepared();
        refuse_inline_secrets(&mut log);
        let refusal = log.command(command.clone()).unwrap_err();
        let Error::InlineSecretRefused { field, .. } = &refusal else { panic!("{refusal}") };
        assert!(field.ends_with(".password"), "{field}");
        assert!(!format!("{refusal} {refusal:?}").contains(SECRET));
        assert_eq!(log.entries().len(), 2, "{command:?}");
    }
}

#[test]
fn a_reference_is_neither_refused_nor_warned_about_nor_salted() {
    let references = [
        ("password", "env:LAKE"),
        ("token", "file:/run/secrets/lake"),
        ("secret", "vault:kv/lake#password"),
        ("api.key", "ref+keyring:lake"),
    ];
    for command in commands(&references.into()) {
        let mut log = prepared();
        refuse_inline_secrets(&mut log);
        let warnings = log.command(command).unwrap().warnings;
        assert!(!warnings.iter().any(|it| matches!(it, Warning::InlineSecret(_))), "{warnings:?}");
        assert_eq!(log.entries()[2].salt(), None);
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
        let mut entry = log.entries()[0].clone();
        let mut state = MemoryState::default();
        entry.set_salt(Some(Salt::from_bytes([salt; 16])));
        state.apply(&entry).unwrap();
        let holders = [BuiltIn::Catalog, BuiltIn::Materialization, BuiltIn::Bookkeeping];
        let digests = holders.map(|it| digest(state.rows(it)).unwrap());
        [&digests[..], &[Entry::payload_hash(&entry.encode())]].concat()
    };
    assert!(hashes(1).into_iter().zip(hashes(2)).all(|(one, other)| one != other));
    assert_eq!(serde_json::to_value(&log.entries()[0]).unwrap().get("salt"), None);
}

fn named_after_url(prefix: &str, url: &str) -> LogBuilder {
    named_after(prefix, "url", url)
}

fn named_after(prefix: &str, key: &str, value: &str) -> LogBuilder {
    let naming = TableNaming::new(format!("{prefix}${{stream.property.{key}}}"));
    let policy = Policy::for_catalog("lake").with_table_naming(naming);
    let mut log = LogBuilder::new();
    log.request(request([
        Command::RegisterTableCatalog(TableCatalog::new("lake", TableCatalogType::Iceberg)),
        Command::SetDefaultPolicy(Some(Box::new(policy))),
        create(NewStream::new(id("btc")).with_properties([(key, value)])),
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
    let proxied = "https://proxy/?to=postgres://me:hunter2@db";
    let values = EMBEDDING.iter().chain([&proxied]);
    for (value, prefix) in
        values.flat_map(|it| ["", "x", "x://a/", "a=b@"].map(|prefix| (it, prefix)))
    {
        let log = named_after_url(prefix, value);
        let resolved = view(&log, |view| view.resolve(&id("btc")));
        let mut shown = serde_json::json!([
            resolved,
            view(&log, |view| view.explain(&id("btc"))),
            log.entries()
        ]);
        assert!(shows_secret(&shown[0].to_string()));
        assert!(!shows_secret(&format!("{resolved:?}")), "{value}");
        secrets::redact_json(&mut shown);
        assert!(!shows_secret(&shown.to_string()), "{shown}");
    }
}

#[test]
fn a_template_does_not_uncover_a_password_under_a_settings_key() {
    let log = named_after("", "password.source", SECRET);
    assert_hidden(&view(&log, |view| view.resolve(&id("btc"))));
}

/// Returns a log whose stream has this logical name, and goes to a table that `naming` names.
fn logically_named(logical_name: &str, naming: Option<TableNaming>) -> LogBuilder {
    let mut policy = Policy::for_catalog("lake");
    policy.table_naming = naming;
    let stream = NewStream::new(id("btc")).with_properties([(LOGICAL_NAME_PROPERTY, logical_name)]);
    let mut log = LogBuilder::new();
    log.command(Command::RegisterTableCatalog(TableCatalog::new("lake", TableCatalogType::Delta)))
        .unwrap();
    log.request(request([Command::SetDefaultPolicy(Some(Box::new(policy))), create(stream)]))
        .unwrap();
    log
}

#[test]
fn a_resolution_hides_a_logical_name_only_if_it_embeds_a_secret() {
    let templates = [
        "${stream.logicalName}",
        "x${stream.logicalName}_v2",
        "${stream.namespace}x://a/${stream.logicalName}@${stream.name}",
    ];
    for naming in templates.map(|it| Some(TableNaming::new(it))).into_iter().chain([None]) {
        for value in EMBEDDING {
            let log = logically_named(value, naming.clone());
            let explained = view(&log, |view| view.explain(&id("btc")));
            let mut shown = serde_json::json!(explained);
            assert!(shows_secret(&shown.to_string()) && may_need_redaction(&shown.to_string()));
            redact_json(&mut shown);
            assert!(!shows_secret(&format!("{shown} {explained:?}")), "{shown}");
        }
        let log = logically_named("btcusdt@trade", naming);
        let mut shown = serde_json::json!(view(&log, |view| view.resolve(&id("btc"))));
        redact_json(&mut shown);
        assert!(!shown.to_string().contains(REDACTED), "{shown}");
    }
}

#[test]
fn a_template_does_not_replace_characters_of_a_secret_in_a_logical_name() {
    let naming =
        TableNaming::new("${stream.logicalName}").with_replace(Replacement::new(":/@", "_"));
    let log = logically_named("postgres://app:hunter2@db", Some(naming));
    let cause = view(&log, |view| view.explain(&id("btc"))).unresolved.unwrap().to_string();
    assert!(cause.ends_with("would alter the secret in the logical name"), "{cause}");
}

#[test]
fn a_logical_name_that_is_replaced_stays_hidden() {
    let mut log = logically_named(&format!("postgres://app:{SECRET}@db"), None);
    let rename = Command::OverrideStreamProperties { id: id("btc"), properties: Properties::new() };
    let warning = Warning::LogicalNameChanged { from: REDACTED.into(), to: "btc".into() };
    assert_eq!(log.command(rename).unwrap().warnings, [warning]);
    assert_hidden(&log.entries()[2]);
    assert!(log.entries()[2].salt().is_some());
}

#[test]
fn a_refusal_hides_an_exclusive_logical_name_with_a_secret() {
    let named = |name| {
        let properties = [(LOGICAL_NAME_PROPERTY, "postgres://app:hunter2@db")];
        create(
            NewStream::new(id(name)).with_properties(properties).with_exclusive_logical_name(true),
        )
    };
    let mut log = LogBuilder::new();
    log.command(named("btc")).unwrap();
    let rename = Command::OverrideStreamProperties { id: id("btc"), properties: Properties::new() };
    for command in [named("eth"), rename] {
        let refusal = log.command(command).unwrap_err().to_string();
        assert!(refusal.contains(REDACTED) && !refusal.contains(SECRET), "{refusal}");
    }
}
