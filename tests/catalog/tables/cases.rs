//! Particular templates, tables and histories.

use serde_json::json;
use streambook::{
    audit::{HistoryEvent, HistoryScope},
    *,
};

use crate::support::*;

fn with_lake(naming: TableNaming) -> Result<Rig> {
    let rig = Rig::built_in()?;
    rig.register_table_catalog(lake()).run()?;
    rig.set_default_materialization(to_lake().with_table_naming(naming)).run()?;
    Ok(rig)
}

fn tables(rig: &Rig, filter: TableFilter) -> Result<Vec<TableRow>> {
    rig.list_tables(&filter)?.collect()
}

fn history(rig: &Rig, scope: HistoryScope) -> Result<Vec<HistoryEvent>> {
    rig.store().audit().stream_history(rig.name(), &clicks(), scope)?.collect()
}

#[test]
fn characters_are_replaced_only_in_what_comes_from_the_stream() -> Outcome {
    let stream = StreamIdentifier::new("md/eu", "a.b-c");
    let properties = Properties::from([(KAFKA_TOPIC_PROPERTY, "é.x"), ("a|b.c", "p.q")]);
    let naming =
        TableNaming::new("v.1-${stream.name}.${stream.logicalName}.${stream.property.a|b.c}");
    let table = |naming: TableNaming| naming.expand(&stream, &properties).map(|it| it.to_string());

    assert_eq!(table(naming.clone())?, "md/eu.v.1-a.b-c.é.x.p.q");
    let underscores = naming.clone().with_replace(Replacement::new("./-é", "_"));
    assert_eq!(table(underscores.clone())?, "md_eu.v.1-a_b_c.__x.p_q");
    assert_eq!(table(underscores.with_table_namespace_prefix("r.w"))?, "r.w.v.1-a_b_c.__x.p_q");
    assert_eq!(table(naming.with_replace(Replacement::new(".", "")))?, "md/eu.v.1-ab-c.éx.pq");
    Ok(())
}

#[test]
fn a_replacement_is_checked_when_it_is_set() -> Outcome {
    let rig = Rig::built_in()?;
    let refusal = |characters: &str, with: &str| {
        let naming = TableNaming::new("t").with_replace(Replacement::new(characters, with));
        rig.refusal(rig.set_default_materialization(to_lake().with_table_naming(naming)))
    };
    assert_eq!(refusal("", "_"), ErrorCode::InvalidArgument);
    assert_eq!(refusal(&".".repeat(limits::REPLACED_BYTES_MAX + 1), "_"), ErrorCode::LimitExceeded);
    assert_eq!(
        refusal(".", &"_".repeat(limits::REPLACEMENT_BYTES_MAX + 1)),
        ErrorCode::LimitExceeded
    );
    Ok(())
}

#[test]
fn a_table_named_after_a_secret_is_counted_but_never_shown() -> Outcome {
    let rig = with_lake(TableNaming::new("${stream.name}"))?;
    for (name, password) in [("clicks", "hunter2"), ("b", "hunter2"), ("c", "hunter3")] {
        let url = format!("postgres://app:{password}@db");
        rig.create_stream(NewStream::new(id(name)).with_properties([("url", url)])).run()?;
    }
    let naming = TableNaming::new("${stream.property.url}");
    let leak = rig.set_default_materialization(to_lake().with_table_naming(naming.clone()));
    let effects = leak.effects()?.unwrap();
    assert_eq!((effects.moved, effects.shared), (3, 2));
    leak.run()?;

    let rows = tables(&rig, TableFilter::default())?;
    let mut counts = Vec::from_iter(rows.iter().map(|row| row.stream_count));
    counts.sort_unstable();
    assert_eq!(counts, [1, 2]);
    let moved = history(&rig, HistoryScope::Inherited)?.pop().unwrap().table.unwrap();
    let shown = json!([effects, rows, moved]).to_string();
    assert!(shown.contains(secrets::REDACTED) && !shown.contains("hunter"), "{shown}");
    let guess = TableFilter::default().with_table_name("postgres://app:hunter2@db");
    assert_eq!(tables(&rig, guess)?, []);

    let disguised = naming.with_replace(Replacement::new(":/@", "_"));
    let effects =
        rig.set_default_materialization(to_lake().with_table_naming(disguised)).effects()?;
    assert_eq!(effects.unwrap().failing, 3);
    Ok(())
}

#[test]
fn a_logical_name_that_holds_a_secret_hides_its_table() -> Outcome {
    let rig = with_lake(TableNaming::new("x://a/${stream.logicalName}"))?;
    let properties = [(KAFKA_TOPIC_PROPERTY, "postgres://app:hunter2@db")];
    rig.create_stream(new_clicks(1).with_properties(properties)).run()?;
    for policy in [None, Some(to_lake())] {
        policy.map(|it| rig.set_default_materialization(it).run()).transpose()?;
        let [row] = tables(&rig, TableFilter::default())?.try_into().unwrap();
        assert_eq!(row.table.table_identifier.name, secrets::REDACTED);
    }
    Ok(())
}

#[test]
fn tables_are_filtered_and_told_apart_by_case() -> Outcome {
    let rig = with_lake(TableNaming::new("${stream.logicalName}"))?;
    for (name, logical) in [("a", "ΟΔΟΣ"), ("b", "οδοσ"), ("c", "x"), ("d", "x"), ("e", "y")]
    {
        rig.create_stream(
            NewStream::new(id(name)).with_properties([(KAFKA_TOPIC_PROPERTY, logical)]),
        )
        .run()?;
    }
    let summary = |filter| -> Result<_> {
        let row = |it: TableRow| {
            (
                it.table.table_identifier.name,
                it.streams.len(),
                it.stream_count,
                it.differs_only_in_case,
            )
        };
        Ok(json!(Vec::from_iter(tables(&rig, filter)?.into_iter().map(row))))
    };
    let all = TableFilter::default;
    assert_eq!(
        summary(all().with_shared(true).with_streams_max(1))?,
        json!([["x", 1, 2, false], ["ΟΔΟΣ", 1, 1, true], ["οδοσ", 1, 1, true]])
    );
    assert_eq!(summary(all().with_table_name("Y"))?, json!([["y", 1, 1, false]]));
    assert_eq!(
        tables(&rig, all().with_table_namespace("ACME/prod").with_catalog("lake"))?.len(),
        4
    );
    assert_eq!(tables(&rig, all().with_catalog("Lake"))?, []);
    let too_many = all().with_streams_max(limits::TABLE_STREAMS_MAX + 1);
    assert_eq!(code(tables(&rig, too_many)), ErrorCode::LimitExceeded);
    Ok(())
}

#[test]
fn streams_that_exceed_the_memory_of_a_sort_still_meet_in_their_tables() -> Outcome {
    // Each stream takes 32 KB in the sort, which holds 16 MiB at a time.
    let naming = TableNaming::new("t".repeat(16_000) + "${stream.property.k}");
    let rig = with_lake(TableNaming::new("${stream.name}"))?;
    let create = |number: u32| {
        let stream = NewStream::new(id(&format!("s{number:04}")));
        Command::CreateStream(Box::new(stream.with_properties([("k", (number % 400).to_string())])))
    };
    rig.atomically((0..800).map(create)).run()?;
    let change = rig.set_default_materialization(to_lake().with_table_naming(naming));
    assert_eq!(change.effects()?.unwrap().shared, 800);
    change.run()?;
    let rows = tables(&rig, TableFilter::default())?;
    assert_eq!(rows.len(), 400);
    assert!(rows.iter().all(|row| row.stream_count == 2));
    Ok(())
}

#[test]
fn a_preview_decides_each_entry_after_the_last_and_names_the_one_that_is_refused() -> Outcome {
    let rig = Rig::built_in()?;
    let entries = [
        rig.set_default_materialization(to_lake()).into_step()?,
        rig.register_table_catalog(lake()).into_step()?,
        rig.create_stream(clicks()).into_step()?,
    ]
    .map(|step| vec![step]);
    let preview = rig.preview(entries.clone())?;
    assert_eq!((preview.effects.gained, preview.effects.is_harmful()), (1, false));
    assert_eq!(preview.warnings, [Warning::UnregisteredCatalog("lake".to_owned())]);

    let refusal = rig.preview([&entries[..], &entries[2..]].concat()).unwrap_err();
    assert_eq!((refusal.entry, refusal.error.error.code()), (Some(3), ErrorCode::AlreadyExists));
    assert_eq!((rig.head(), rig.kv_put("k", "v").effects()?), (0, None));
    Ok(())
}

#[test]
fn the_revision_moves_with_the_catalog_and_not_with_keys() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create_stream(clicks()).run()?;
    let guard = Command::CheckRevision(rig.revision()?);
    rig.kv_put("k", "v").run()?;
    rig.execute(guard.clone()).run()?;
    rig.register_table_catalog(lake()).run()?;
    assert_eq!(rig.revision()?.get(), 3);
    assert_eq!(rig.refusal(rig.execute(guard)), ErrorCode::VersionConflict);
    Ok(())
}

#[test]
fn a_history_has_the_inherited_changes_that_affected_the_stream_and_no_others() -> Outcome {
    let rig = with_lake(TableNaming::new("${stream.name}"))?;
    let by = |name: &str| Actor::new(name).map(|actor| rig.acting_as(actor));
    let update = || TableCatalogUpdate::new("lake");
    by("creator")?.create_stream(clicks()).run()?;
    let elsewhere = by("elsewhere")?;
    elsewhere.create_namespace(Namespace::new("other").with_materialization(to_lake())).run()?;
    elsewhere.register_table_catalog(TableCatalog::new("pond", TableCatalogType::Delta)).run()?;
    elsewhere.create_namespace(NAMESPACE).run()?;
    by("rotator")?.update_table_catalog(update().with_connection([("password", "one")])).run()?;
    by("rotator")?.update_table_catalog(update().with_connection([("password", "two")])).run()?;
    by("mover")?.set_namespace_materialization(NAMESPACE, Policy::for_catalog("pond")).run()?;
    elsewhere.clear_default_materialization().run()?;
    by("grower")?.increase_partitions(&clicks(), 3).run()?;
    by("remover")?.unregister_table_catalog("pond").run()?;

    let summary = |scope| -> Result<Vec<String>> {
        let line = |it: HistoryEvent| {
            let changes = Vec::from_iter(it.changes.iter().map(ToString::to_string)).join(", ");
            let to = it.table.map(|it| it.to.map_or("none".to_owned(), |table| table.catalog));
            format!("{} {} {to:?} {changes}", it.actor, it.inherited)
        };
        Ok(history(&rig, scope)?.into_iter().map(line).collect())
    };
    let grown = r#"grower false None partitioning.config.numPartitions: "1" -> "3""#;
    assert_eq!(summary(HistoryScope::Own)?, ["creator false None ", grown]);
    assert_eq!(
        summary(HistoryScope::Inherited)?,
        [
            r#"creator false Some("lake") "#,
            r#"rotator true None connection.password: null -> "<redacted>""#,
            r#"rotator true None connection.password: "<redacted>" -> "<redacted>""#,
            r#"mover true Some("pond") materialization.catalog_ref: null -> "pond""#,
            grown,
            r#"remover true Some("none") name: "pond" -> null, type: "delta" -> null"#,
        ]
    );
    Ok(())
}
