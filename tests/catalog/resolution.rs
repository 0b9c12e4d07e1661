//! How policies resolve to tables. Each line of `resolution.jsonl` is one case.

use serde::Deserialize;
use serde_json::{Map, Value};
use streambook::*;

use crate::support::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: TenantName,
    catalogs: Vec<TableCatalog>,
    cluster_default: Option<Policy>,
    namespace_policy: Option<Policy>,
    stream_policy: Option<Policy>,
    namespace: String,
    stream: String,
    properties: Properties,
    expect: Option<Expected>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Expected {
    /// Each key of `policy` gives the whole of that effective field. Others are not compared.
    Table {
        catalog: String,
        table: TableIdentifier,
        policy: Map<String, Value>,
    },
    Error {
        error: bool,
    },
}

impl Case {
    fn id(&self) -> StreamIdentifier {
        StreamIdentifier::new(&self.namespace, &self.stream)
    }

    /// Creates the case's records, in a tenant of its own.
    fn set_up(&self, store: &Store) -> Result<()> {
        let catalog = store.initialize(&self.name)?;
        for table_catalog in &self.catalogs {
            catalog.register_table_catalog(table_catalog.clone()).run()?;
        }
        if let Some(policy) = self.cluster_default.clone() {
            catalog.set_cluster_default_materialization(policy).run()?;
        }
        let mut namespace = Namespace::new(&self.namespace);
        namespace.materialization.clone_from(&self.namespace_policy);
        catalog.create_namespace(namespace).run()?;
        let mut stream = NewStream::new(self.id()).with_properties(self.properties.clone());
        stream.materialization.clone_from(&self.stream_policy);
        catalog.create_stream(stream).run().map(drop)
    }
}

fn check(store: &Store, case: &Case) -> Outcome {
    let name = &case.name;
    let catalog = store.tenant(&case.name)?;
    let resolved = catalog.resolve_materialization(&case.id());
    let explained = catalog.explain_materialization(&case.id())?;
    assert_eq!(
        explained.resolved.clone().map(std::sync::Arc::new),
        resolved.clone().unwrap_or_default(),
        "{name}"
    );
    assert_eq!(explained.unresolved.is_some(), explained.resolved.is_none(), "{name}");
    match &case.expect {
        None => assert_eq!(resolved, Ok(None), "{name}"),
        Some(Expected::Error { error }) => {
            let is_invalid = resolved.is_err_and(|it| it.code() == ErrorCode::InvalidArgument);
            assert_eq!(is_invalid, *error, "{name}");
        }
        Some(Expected::Table { catalog, table, policy }) => {
            let resolved = resolved?.ok_or(format!("{name} resolves to nothing"))?;
            let registered = case.catalogs.iter().find(|it| it.name == *catalog);
            assert_eq!(Some(&*resolved.catalog), registered, "{name}");
            assert_eq!(resolved.table_identifier, *table, "{name}");
            let effective = serde_json::to_value(&resolved.effective_policy)?;
            for (field, value) in policy {
                assert_eq!(effective[field], *value, "{name}: {field}");
            }
        }
    }
    Ok(())
}

#[test]
fn every_case_resolves_live_and_after_a_rebuild() -> Outcome {
    let lines = include_str!("resolution.jsonl").lines();
    let cases: Vec<Case> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!(cases.len(), 62);
    let rig = Rig::built_in()?;
    for case in cases.iter() {
        case.set_up(rig.store())?;
    }
    for case in cases.iter() {
        check(rig.store(), case)?;
    }
    rig.store().rebuild().run()?;
    for case in &cases {
        check(rig.store(), case)?;
    }
    Ok(())
}

#[test]
fn an_explanation_names_the_layer_of_each_field() -> Outcome {
    let rig = Rig::built_in()?;
    let framework = FrameworkConf::default();
    let baseline = to_lake()
        .with_table_naming(TableNaming::new("raw_${stream.name}"))
        .with_framework(framework.clone().with_write_mode(WriteMode::Append).with_paused(true));
    let own = Policy::default().with_framework(framework.with_paused(false));
    rig.register_table_catalog(lake()).run()?;
    rig.set_cluster_default_materialization(baseline).run()?;
    rig.create_stream(new_clicks(1).with_materialization(own)).run()?;

    let explained = rig.explain_materialization(&clicks())?;
    assert_eq!(explained.baseline, Some(Layer::Default));
    assert_eq!(explained.table_source, Some(TableSource::Template));
    let fields: Vec<_> = explained.fields.iter().map(|(path, &it)| (path.as_str(), it)).collect();
    let expected = [
        ("catalog_ref", Layer::Default),
        ("framework.paused", Layer::Stream),
        ("framework.write_mode", Layer::Default),
        ("table_naming", Layer::Default),
    ];
    assert_eq!(fields, expected);
    Ok(())
}

#[test]
fn an_explanation_says_why_there_is_no_table() -> Outcome {
    let rig = Rig::built_in()?;
    let why = || rig.explain_materialization(&clicks()).map(|it| it.unresolved);
    assert_eq!(code(why()), ErrorCode::NoSuchStream);
    rig.create(1)?;
    assert_eq!(why()?, Some(Unresolved::NoCatalogRef));
    let policy = to_lake().with_table_naming(TableNaming::new("${stream.property.team}"));
    rig.set_cluster_default_materialization(policy).run()?;
    assert_eq!(why()?, Some(Unresolved::CatalogNotRegistered("lake".into())));
    rig.register_table_catalog(lake()).run()?;
    assert!(matches!(why()?, Some(Unresolved::NamingFailed(cause)) if cause.contains("\"team\"")));
    rig.set_stream_materialization(&clicks(), Policy::default().with_enabled(false)).run()?;
    assert_eq!(why()?, Some(Unresolved::Disabled));
    Ok(())
}

#[test]
fn referrers_follow_the_policies() -> Outcome {
    let rig = Rig::built_in()?;
    rig.set_cluster_default_materialization(to_lake()).run()?;
    rig.create_namespace(Namespace::new("ops").with_materialization(to_lake())).run()?;
    rig.create_stream(new_clicks(1).with_materialization(to_lake())).run()?;
    let all = [Referrer::Default, Referrer::Namespace("ops".into()), Referrer::Stream(clicks())];
    assert_eq!(rig.list_referrers("lake")?.into_vec()?, all);

    rig.clear_cluster_default_materialization().run()?;
    rig.drop_namespace("ops").run()?;
    rig.drop_stream(&clicks(), false).run()?;
    assert_eq!(rig.list_referrers("lake")?.into_vec()?, []);
    assert_eq!(rig.cluster_default_materialization()?, None);
    Ok(())
}

#[test]
fn a_recreated_topic_is_found_by_its_logical_name_and_keeps_its_table() -> Outcome {
    let rig = Rig::built_in()?;
    let find = |name| rig.find_streams_by_logical_name(NAMESPACE, name);
    let table =
        |id| rig.resolve_materialization(&id).map(|it| it.unwrap().table_identifier.clone());
    rig.register_table_catalog(lake()).run()?;
    rig.set_cluster_default_materialization(to_lake()).run()?;
    rig.create(1)?;
    let first_table = table(clicks())?;
    let successor = NewStream::new(id("b7")).with_properties([(KAFKA_TOPIC_PROPERTY, "clicks")]);
    rig.create_stream(successor).run()?;
    assert_eq!(find("clicks")?, [id("b7"), clicks()]);

    rig.drop_stream(&clicks(), true).run()?;
    assert_eq!((find("clicks")?, find("b7")?), (vec![id("b7")], vec![]));
    assert_eq!(table(id("b7"))?, first_table);

    let rename = rig.replace_stream_properties(&id("b7"), [(LOGICAL_NAME_PROPERTY, "taps")], 0);
    let warning = Warning::LogicalNameChanged { from: "clicks".into(), to: "taps".into() };
    assert_eq!(rename.submit().wait()?.warnings, [warning]);
    assert_eq!((find("clicks")?, find("taps")?), (vec![], vec![id("b7")]));
    assert_eq!(table(id("b7"))?.name, "taps");
    Ok(())
}
