//! Bad input, limits, warnings and secrets.

use std::time::Duration;

use streambook::{ErrorCode::*, limits::*, *};

use crate::support::*;

const PASSWORD: &str = "hunter2-hunter2";

fn warnings<T>(mutation: Mutation<T>) -> Result<Vec<Warning>> {
    Ok(mutation.submit().wait()?.warnings)
}

#[test]
fn input_at_a_limit_is_accepted_and_past_it_refused() -> Outcome {
    let rig = Rig::built_in()?;
    let text = |bytes| "x".repeat(bytes);
    let with = |properties: Properties| new_clicks(1).with_properties(properties);
    let create = |stream: NewStream| rig.execute(Command::CreateStream(Box::new(stream)));
    type OfSize<'a> = &'a dyn Fn(usize) -> Mutation<Reply>;
    let cases: [(usize, OfSize<'_>); 7] = [
        (NAME_BYTES_MAX, &|n| create(id(&text(n)).into())),
        (NAME_BYTES_MAX, &|n| create(StreamIdentifier::new(text(n), "s").into())),
        (NAME_BYTES_MAX, &|n| create(with([(text(n), "v")].into()))),
        (PROPERTIES_MAX, &|n| create(with((0..n).map(|it| (it.to_string(), "")).collect()))),
        (PROPERTIES_BYTES_MAX, &|n| create(with([("k", text(n - 1))].into()))),
        (PARTITIONS_MAX, &|n| create(new_clicks(n as u32))),
        (TEXT_BYTES_MAX, &|n| create(new_clicks(1)).reason(text(n))),
    ];
    for (limit, mutation) in cases {
        mutation(limit).dry_run().run()?;
        let refusal = mutation(limit + 1).run().unwrap_err();
        assert_eq!(refusal.code(), LimitExceeded);
        assert!(refusal.to_string().ends_with(&format!("the limit is {limit}")), "{refusal}");
    }
    let commands = vec![Command::SetDefaultPolicy(None); ATOMIC_COMMANDS_MAX + 1];
    assert_eq!(rig.refusal(rig.atomically(commands)), LimitExceeded);
    assert_eq!(rig.head(), 0);
    Ok(())
}

#[test]
fn names_that_would_collide_are_refused() -> Outcome {
    let rig = Rig::built_in()?;
    let names = [("", "s"), ("a", ""), ("a", "b/c"), ("_tombstones", "s"), ("_namespaces/a", "s")];
    for id in names.map(|(namespace, name)| StreamIdentifier::new(namespace, name)) {
        assert_eq!(rig.refusal(rig.create_stream(&id)), InvalidArgument, "{id}");
        assert_eq!(rig.refusal(rig.drop_stream(&id, false)), InvalidArgument, "{id}");
    }
    assert_eq!(rig.refusal(rig.create_namespace("_tablecatalogs")), InvalidArgument);
    Ok(())
}

#[test]
fn a_refusal_leaves_no_trace_on_the_writes_that_share_its_sync() -> Outcome {
    let rig = Rig::built_in()?;
    let conflicting =
        [rig.create_stream(id("b")).into_step()?, rig.create_stream(id("a")).into_step()?];
    let a = rig.create_stream(id("a")).submit();
    let refused = rig.atomically(conflicting).submit();
    let b = rig.create_stream(id("b")).submit();
    assert_eq!(code(refused.wait()), AlreadyExists);
    let a = a.wait()?;
    let b = b.wait()?;
    assert_eq!((a.index.get(), b.index.get()), (1, 2));
    assert_eq!(b.value.layout.log_of(0)?, a.value.layout.log_of(0)?.next());
    Ok(())
}

#[test]
fn unusable_options_are_refused_before_anything_is_made() -> Outcome {
    let dir = tempfile::tempdir()?;
    for options in [
        Options::default().with_queue_capacity(0),
        Options::default().with_memory_budget_bytes(1024),
        Options::default().with_upkeep_interval(Some(Duration::ZERO)),
    ] {
        assert_eq!(code(Store::open_with(dir.path(), options)), InvalidArgument);
    }
    assert_eq!(dir.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn what_resolution_will_ignore_or_fail_on_is_stored_with_a_warning() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create_namespace(NAMESPACE).run()?;
    rig.create(1)?;
    let on_namespace = |policy| warnings(rig.set_namespace_materialization(NAMESPACE, policy));
    let named = |template| to_lake().with_table_naming(TableNaming::new(template));
    assert_eq!(on_namespace(to_lake())?, [Warning::UnregisteredCatalog("lake".into())]);
    rig.register_table_catalog(lake()).run()?;
    assert_eq!(on_namespace(named("${stream.name}"))?, []);
    assert_eq!(on_namespace(named("${nope}"))?, [Warning::UnknownVariable("nope".into())]);
    assert_eq!(
        on_namespace(to_lake().with_enabled(false))?,
        [Warning::IgnoredField { field: "enabled: false".into(), layer: Layer::Namespace }]
    );
    assert_eq!(
        warnings(rig.set_stream_materialization(&clicks(), named("t")))?,
        [Warning::IgnoredField { field: "table_naming".into(), layer: Layer::Stream }]
    );
    assert_eq!(rig.load_stream(&clicks())?.materialization, Some(named("t")));
    Ok(())
}

#[test]
fn an_inline_secret_warns_and_a_reference_does_not() -> Outcome {
    let rig = Rig::built_in()?;
    let connection = [("password", PASSWORD), ("token", "env:LAKE_TOKEN"), ("region", "north")];
    let warnings = warnings(rig.register_table_catalog(lake().with_connection(connection)))?;
    assert_eq!(warnings, [Warning::InlineSecret("password".into())]);
    assert!(!warnings[0].to_string().contains(PASSWORD));
    Ok(())
}

#[test]
fn secrets_reach_typed_reads_but_no_debug_output_or_error() -> Outcome {
    let rig = Rig::built_in()?;
    let url = format!("jdbc://app:{PASSWORD}@db/main");
    let secrets = Properties::from([("password", PASSWORD), ("uri", &url)]);
    let policy = to_lake().with_connection_overrides(secrets.clone());
    let stream = new_clicks(1).with_properties(secrets.clone()).with_materialization(policy);
    let register = || rig.register_table_catalog(lake().with_connection(secrets.clone()));
    let key: IdempotencyKey = "k".parse()?;

    let mut watch = rig.watch(Family::All, Start::Beginning)?;
    let shown = [
        format!("{:?}", (register(), rig.create_stream(stream.clone()))),
        format!("{:?}", register().idempotency_key(key.clone()).submit().wait()?),
        format!("{0} {0:?}", register().run().unwrap_err()),
        format!(
            "{0} {0:?}",
            rig.create_stream(stream.clone()).idempotency_key(key).run().unwrap_err()
        ),
        format!("{:?}", rig.create_stream(stream).submit().wait()?),
        format!(
            "{:?}",
            (
                rig.list_table_catalogs()?.into_vec()?,
                rig.list_stream_entries(NAMESPACE)?.into_vec()?
            )
        ),
        format!("{:?}", (rig.explain_materialization(&clicks())?, rig.store().status()?)),
        format!("{:?} {watch:?}", watch.next().unwrap()?),
    ];
    for text in &shown {
        assert!(!text.contains(PASSWORD), "{text}");
    }
    assert!(shown[0].contains(secrets::REDACTED));
    let resolved = rig.resolve_materialization(&clicks())?.unwrap();
    assert_eq!(&resolved.catalog.connection["password"], PASSWORD);
    assert_eq!(&resolved.effective_policy.connection_overrides["uri"], url);
    Ok(())
}
