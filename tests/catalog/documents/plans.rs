//! What a plan shows, refuses and writes.

use std::sync::{Arc, Mutex};

use serde_json::json;
use streambook::{
    Clock, Declaration, ErrorCode, FeedKey, Format, LOGICAL_NAME_PROPERTY, Mutation, NewStream,
    StreamIdentifier, UnixMs,
    data::{Fault, StorageOp},
    document::{Document, NamespaceSpec, StreamSpec},
    limits::{ATOMIC_COMMANDS_MAX, PARTITIONS_MAX},
};
use streambook_text::document_to_toml;

use super::{apply, assert_starts, parsed, pruning, reasons};
use crate::support::{Outcome, Rig, START, on_each_storage};

const LAKE: &str = "
    table_catalogs = [{ name = 'lake', type = 'iceberg', connection.password = 'hunter2' }]
    default_policy.catalog_ref = 'lake'
    namespaces = [{ name = 'web', properties = { owner = 'ann', tier = 'gold' } }]
    calendars = [{ name = 'fx', zone = 'UTC', hours = ['Mo 01:00-02:00'] }]
    streams = [
        { namespace = 'web', name = 'clicks', partitions = 2 },
        { namespace = 'web', name = 'views', protected = true, exclusive_logical_name = true },
    ]";

fn web(name: &str) -> StreamIdentifier {
    StreamIdentifier::new("web", name)
}

fn many(count: usize, partitions: usize) -> Document {
    let stream = |at| StreamSpec::new(web(&format!("{at:05}"))).with_partitions(partitions as u32);
    Document::default().with_streams(Vec::from_iter((0..count).map(stream)))
}

#[test]
fn a_plan_shows_each_field_and_the_effects_and_is_one_entry() -> Outcome {
    let rig = Rig::built_in()?;
    assert_eq!(apply(&rig, &parsed(LAKE), false).summary.effects.gained, 2);
    let edited = LAKE
        .replace("partitions = 2", "partitions = 3, policy.enabled = false")
        .replace("owner = 'ann', tier = 'gold'", "owner = 'bo', 'a.b' = 'c'")
        .replace("hunter2", "hunter3")
        .replace("calendars", "# calendars");

    let plan = rig.plan(&parsed(&edited), pruning(false))?;
    let summary = plan.summary().clone();
    let field = |field, from, to| json!({"field": field, "from": from, "to": to});
    let update = |kind, name, fields| json!({"action": "update", "kind": kind, "name": name, "fields": fields});
    let expected = [
        update(
            "table_catalog",
            "lake",
            vec![field("connection.password", json!("<redacted>"), json!("<redacted>"))],
        ),
        update(
            "namespace",
            "web",
            vec![
                field("properties.a.b", json!(null), json!("c")),
                field("properties.owner", json!("ann"), json!("bo")),
                field("properties.tier", json!("gold"), json!(null)),
            ],
        ),
        update(
            "stream",
            "web/clicks",
            vec![
                field("partitions", json!(2), json!(3)),
                field("policy.enabled", json!(null), json!(false)),
            ],
        ),
    ];
    assert_eq!(json!(summary.changes), json!(expected));
    assert_eq!((summary.effects.lost, summary.unlisted, rig.head()), (1, 1, 1));
    assert!(!format!("{plan:?}").contains("hunter"));

    assert_eq!(plan.apply()?.index.get(), 2);
    assert_eq!(rig.export()?.calendars.len(), 1);
    assert_eq!(rig.plan(&parsed(&edited), pruning(false))?.summary().changes, []);
    Ok(())
}

#[test]
fn all_that_cannot_be_done_is_refused_at_once() -> Outcome {
    let rig = Rig::built_in()?;
    apply(&rig, &parsed(LAKE), false);
    rig.drop_stream(&web("gone"), false).run()?;
    let mut feed = Declaration::new(FeedKey::new("x", "m", "s", "d"));
    feed.calendar = Some("fx".parse()?);
    rig.declare([feed]).run()?;

    let text = "streams = [
        { namespace = 'web', name = 'clicks', schema.schema_type = 'AVRO' },
        { namespace = 'web', name = 'gone' },
        { namespace = 'web', name = 'new', properties.token = '<redacted>' },
    ]";
    let expected = [
        "invalid_argument line 2: streams[0].partitions: stream \"web/clicks\" has 2 partitions",
        "invalid_argument line 2: streams[0].schema: this differs from what",
        "namespace_not_empty line 2: streams[0].namespace: cannot prune the namespace \"web\"",
        "stream_permanently_deleted line 3: streams[1].name: ",
        "invalid_argument line 4: streams[2].properties.token: <redacted> keeps a stored value",
        "calendar_in_use cannot prune: calendar \"fx\"",
        "stream_protected cannot prune: stream \"web/views\"",
    ];
    assert_starts(&reasons(&rig, text, true), &expected);
    assert_starts(
        &reasons(&rig, "# nothing", true),
        &["invalid_argument the document lists nothing"],
    );

    let taken = format!(
        "streams = [{{ namespace = 'web', name = 'a' }},
            {{ namespace = 'web', name = 'b', properties.{LOGICAL_NAME_PROPERTY} = 'views' }}]"
    );
    assert_starts(
        &reasons(&rig, &taken, false),
        &["already_exists line 2: streams[1]: logical name"],
    );
    Ok(())
}

#[test]
fn a_redacted_value_keeps_the_stored_one() -> Outcome {
    let rig = Rig::built_in()?;
    let with_secrets = "
        table_catalogs = [{ name = 'lake', type = 'iceberg', connection.password = 'hunter2' }]
        default_policy.connection_overrides.token = 'hunter2'
        namespaces = [{ name = 'web', properties.url = 'postgres://app:hunter2@db', policy.connection_overrides.token = 'hunter2' }]
        [[streams]]
        namespace = 'web'
        name = 'clicks'
        properties = { password = 'hunter2', secret = 'env:KEPT', tier = 'gold' }
        config.properties.password = 'hunter2'
        schema.properties.password = 'hunter2'
        partitioning.config.password = 'hunter2'
        policy.connection_overrides.password = 'hunter2'";
    assert!(
        !json!(apply(&rig, &parsed(with_secrets), false).summary).to_string().contains("hunter2")
    );
    let exported = document_to_toml(&rig.export()?)?;
    assert!(!exported.contains("hunter2") && exported.contains("env:KEPT"), "{exported}");

    let edit = |text: &str| text.replace("gold", "silver").replace("iceberg", "delta");
    assert_eq!(apply(&rig, &parsed(&edit(&exported)), true).summary.changes.len(), 2);
    assert_eq!(rig.plan(&parsed(&edit(with_secrets)), pruning(true))?.summary().changes, []);

    let partly = with_secrets.replace("app:hunter2", "<redacted>");
    let expected =
        "invalid_argument line 4: namespaces[0].properties.url: <redacted> can stand only";
    assert_starts(&reasons(&rig, &partly, false), &[expected]);
    Ok(())
}

#[test]
fn a_source_keeps_its_revisions() -> Outcome {
    let rig = Rig::built_in()?;
    let id = web("clicks");
    rig.create_stream(NewStream::new(&id).with_source_revision(6)).run()?;
    for (revision, tier) in [(7, "a"), (u64::MAX, "b")] {
        let mut document = rig.export()?;
        document.streams[0].properties = [("tier", "from the file")].into();
        apply(&rig, &document, false);
        assert_eq!(&rig.load_stream(&id)?.properties["tier"], "from the file");

        let stream = rig.replace_stream_properties(&id, [("tier", tier)], revision).run()?;
        assert_eq!(&stream.properties["tier"], tier);
    }
    apply(&rig, &Document::default().with_streams([StreamSpec::new(&id)]), false);
    let stream = rig.load_stream(&id)?;
    assert_eq!((stream.properties.len(), stream.source_revision), (0, Some(u64::MAX)));
    Ok(())
}

#[test]
fn a_stream_takes_the_exclusive_name_of_one_that_is_pruned() -> Outcome {
    on_each_storage(|rig| {
        let topic = |name| {
            let stream = StreamSpec::new(web(name)).with_exclusive_logical_name(true);
            Document::default()
                .with_streams([stream.with_properties([(LOGICAL_NAME_PROPERTY, "t")])])
        };
        apply(rig, &topic("old"), false);
        apply(rig, &topic("new"), true);
        assert_eq!(rig.find_streams_by_logical_name("web", "t")?, [web("new")]);
        assert!(rig.get_tombstone(&web("old"))?.is_some_and(|it| !it.purge_requested));
        Ok(())
    })
}

#[test]
fn a_plan_fails_if_the_catalog_changed_but_not_for_other_writes() -> Outcome {
    let rig = Rig::built_in()?;
    let [stale, fresh] =
        [rig.plan(&many(1, 1), pruning(false))?, rig.plan(&parsed(LAKE), pruning(false))?];
    rig.kv_put("key", "value").run()?;
    fresh.apply()?;
    let failure = stale.apply().unwrap_err();
    assert_eq!((failure.error.code(), failure.written), (ErrorCode::VersionConflict, 0));
    assert_eq!(rig.export()?.streams.len(), 2);
    Ok(())
}

#[test]
fn a_plan_takes_another_entry_only_beyond_the_limits() -> Outcome {
    let rig = Rig::built_in()?;
    let entries = |document| rig.plan(&document, pruning(false)).map(|it| it.summary().entries);
    assert_eq!(entries(many(ATOMIC_COMMANDS_MAX - 1, 1))?, 1);
    let refusal = entries(many(1000, PARTITIONS_MAX)).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::LimitExceeded);
    assert_eq!(apply(&rig, &many(ATOMIC_COMMANDS_MAX, 1), false).summary.entries, 2);
    assert_eq!((rig.head(), rig.export()?), (2, many(ATOMIC_COMMANDS_MAX, 1)));
    Ok(())
}

/// A document of two entries. The second has only the stream `web/last`.
fn two_entries() -> Document {
    let namespace = |at| NamespaceSpec::new(format!("{at:05}"));
    Document::default()
        .with_namespaces(Vec::from_iter((2..ATOMIC_COMMANDS_MAX).map(namespace)))
        .with_streams(["first", "last"].map(|name| StreamSpec::new(web(name))))
}

/// A clock that submits a write when it is next read, which is while another is being decided.
#[derive(Clone, Debug, Default)]
struct Interloper(Arc<Mutex<Option<Mutation<()>>>>);

impl Clock for Interloper {
    fn now(&self) -> UnixMs {
        let write = self.0.lock().unwrap().take();
        drop(write.map(Mutation::submit));
        START
    }
}

#[test]
fn a_write_between_two_entries_stops_the_plan_and_another_run_finishes_it() -> Outcome {
    let clock = Interloper::default();
    let rig = Rig::with(None, |options| options.with_clock(clock.clone()))?;
    let plan = rig.plan(&two_entries(), pruning(false))?;
    *clock.0.lock().unwrap() = Some(rig.create_namespace("theirs"));

    let failure = plan.apply().unwrap_err();
    assert_eq!(failure.error.code(), ErrorCode::VersionConflict);
    assert!(failure.to_string().contains("1 of the plan's 2 entries took effect"), "{failure}");
    assert_eq!(rig.list_streams("web")?.into_vec()?, [web("first")]);

    assert_eq!(apply(&rig, &two_entries(), false).summary.changes.len(), 1);
    assert!(rig.stream_exists(&web("last"))?);
    Ok(())
}

#[test]
fn another_run_finishes_a_plan_whose_storage_failed() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    storage.fail(Fault::on(StorageOp::Provision).skip(1));
    let failure = rig.plan(&two_entries(), pruning(false))?.apply().unwrap_err();
    assert_eq!((failure.error.code(), failure.written), (ErrorCode::Io, 1));

    apply(&rig, &two_entries(), false);
    assert_eq!(rig.export()?, two_entries());
    Ok(())
}

#[test]
fn a_store_of_format_1_takes_what_that_format_can_hold() -> Outcome {
    let rig = Rig::with(None, |options| options.with_format(Format::V1))?;
    assert_starts(&reasons(&rig, LAKE, false), &["upgrade_required line 5: calendars[0]: "]);

    let mut document = parsed(LAKE).with_calendars([]);
    document.streams.pop();
    apply(&rig, &document, false);
    document.table_catalogs[0].connection = [("uri", "there")].into();
    document.streams[0].properties = [("tier", "gold")].into();
    apply(&rig, &document, false);
    assert_eq!(rig.export()?, document);
    assert_eq!(rig.store().status()?.format, Format::V1);
    Ok(())
}

#[test]
fn a_plan_tells_of_moves_by_properties_and_of_lifted_protection() -> Outcome {
    let rig = Rig::built_in()?;
    let document = |rest: &str| {
        parsed(&format!(
            "table_catalogs = [{{ name = 'lake', type = 'none' }}]\n\
             default_policy.catalog_ref = 'lake'\n\
             streams = [{{ namespace = 'w', name = 'a' }}, {{ namespace = 'w', name = 'b', {rest} }}]"
        ))
    };
    apply(&rig, &document("protected = true"), false);
    let renamed = document("properties.lakestream.kafka.topic.name = 'a'");
    let plan = rig.plan(&renamed, pruning(false))?.into_summary();
    assert_eq!((plan.effects.moved, plan.effects.shared), (1, 2));
    assert!(plan.warnings.contains(&r#"stream "w/b" loses its protection"#.to_owned()));
    Ok(())
}
