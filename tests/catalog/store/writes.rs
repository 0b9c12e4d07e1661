//! The options of a mutation, and what its entry records.

use std::time::Duration;

use streambook::{
    ErrorCode::*,
    data::{Fault, StorageOp},
    *,
};

use crate::support::*;

fn keyed<T>(mutation: Mutation<T>) -> Mutation<T> {
    mutation.idempotency_key("request-1".parse().unwrap())
}

#[test]
fn a_retry_gets_the_first_reply_even_after_a_restart_and_a_change() -> Outcome {
    on_each_storage(|rig| {
        let first = keyed(rig.create_stream(new_clicks(2))).run()?;
        rig.increase_partitions(&clicks(), 3).run()?;
        let head = rig.head();
        assert_eq!(keyed(rig.create_stream(new_clicks(2))).run()?, first);
        rig.store().close()?;
        std::fs::remove_dir_all(rig.path().join("derived"))?;
        rig.reopen()?;
        assert_eq!(keyed(rig.create_stream(new_clicks(2))).run()?, first);
        assert_eq!(rig.refusal(keyed(rig.create_stream(new_clicks(5)))), IdempotencyConflict);
        assert_eq!(rig.head(), head);
        Ok(())
    })
}

#[test]
fn a_key_is_forgotten_after_its_window() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create(1)?;
    let drop = || keyed(rig.drop_stream(&clicks(), false)).run();
    assert!(drop()?);
    rig.clock.advance(limits::IDEMPOTENCY_WINDOW - Duration::from_millis(1));
    assert!(drop()?, "the first reply");
    rig.clock.advance(Duration::from_millis(2));
    assert!(!drop()?, "judged afresh");
    Ok(())
}

#[test]
fn a_refusal_or_a_dry_run_does_not_use_up_its_key() -> Outcome {
    let rig = Rig::built_in()?;
    assert_eq!(rig.refusal(keyed(rig.increase_partitions(&clicks(), 2))), NoSuchStream);
    keyed(rig.create_namespace("ops")).dry_run().run()?;
    keyed(rig.create_stream(clicks())).run()?;
    assert!(rig.stream_exists(&clicks())?);
    Ok(())
}

#[test]
fn a_retry_finishes_what_the_storage_failed_to_do() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    interrupt(&storage, Fault::on(StorageOp::Provision), keyed(rig.create_stream(clicks())));
    assert_eq!(keyed(rig.create_stream(clicks())).run()?, rig.load_stream(&clicks())?);
    Ok(())
}

#[test]
fn an_expected_version_guards_every_change_of_a_stream() -> Outcome {
    on_each_storage(|rig| {
        let id = &clicks();
        let old = rig.create_stream(clicks()).run()?.metadata_version;
        let grown = rig.increase_partitions(id, 2).expected_version(old).run()?;
        let codes = [
            rig.refusal(rig.increase_partitions(id, 3).expected_version(old)),
            rig.refusal(rig.replace_stream_properties(id, [("a", "1")], 1).expected_version(old)),
            rig.refusal(rig.set_stream_materialization(id, to_lake()).expected_version(old)),
            rig.refusal(rig.drop_stream(id, true).expected_version(old)),
        ];
        assert_eq!(codes, [VersionConflict; 4]);
        assert_eq!(rig.refusal(rig.create_namespace("ops").expected_version(old)), InvalidArgument);
        assert!(rig.drop_stream(id, true).expected_version(grown.metadata_version).run()?);
        Ok(())
    })
}

#[test]
fn an_atomic_entry_commits_whole_or_not_at_all() -> Outcome {
    let rig = Rig::built_in()?;
    let steps = |last: StreamIdentifier| {
        Ok::<_, Error>([
            rig.create_namespace(NAMESPACE).into_step()?,
            rig.create_stream(clicks()).into_step()?,
            rig.increase_partitions(&last, 3).into_step()?,
        ])
    };
    assert_eq!(rig.refusal(rig.atomically(steps(id("ghost"))?)), NoSuchStream);
    assert!(!rig.namespace_exists(NAMESPACE)? && !rig.stream_exists(&clicks())?);

    let replies = rig.atomically(steps(clicks())?).run()?;
    assert_eq!((replies.len(), rig.head()), (3, 1));
    assert_eq!(replies[2], Reply::Stream(rig.load_stream(&clicks())?));
    assert_eq!(rig.get_layout(&clicks())?.log_count(), 3);
    Ok(())
}

#[test]
fn an_atomic_entry_swaps_one_stream_for_another() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        let old = rig.open_partition(&clicks(), 0).wait()?;
        let drop = rig.drop_stream(&clicks(), true).into_step()?;
        let replies = rig.atomically([drop, rig.create_stream(id("v2")).into_step()?]).run()?;
        assert_eq!(replies, [Reply::Found(true), Reply::Stream(rig.load_stream(&id("v2"))?)]);
        assert_eq!(code(old.append(1, "late").wait()), LogFenced);
        Ok(())
    })
}

/// The entry is committed, so an error would wrongly say that nothing was written.
#[test]
fn an_atomic_entry_may_drop_what_it_creates_or_grows() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        let steps = [
            rig.increase_partitions(&clicks(), 2).into_step()?,
            rig.create_stream(id("brief")).into_step()?,
            rig.drop_stream(&clicks(), true).into_step()?,
            rig.drop_stream(&id("brief"), true).into_step()?,
        ];
        assert_eq!(rig.atomically(steps).run()?[2..], [Reply::Found(true), Reply::Found(true)]);
        assert_eq!(rig.entries()?, []);
        Ok(())
    })
}

#[test]
fn a_dry_run_gives_the_real_reply_and_touches_nothing() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let dry_run = rig.create_stream(new_clicks(2)).dry_run().run()?;
    assert_eq!((rig.head(), storage.calls()), (0, vec![]));
    assert_eq!(rig.create_stream(new_clicks(2)).run()?, dry_run);

    for mode in [OpenMode::Open, OpenMode::ReadOnly] {
        rig.reopen_with(rig.options.clone().with_mode(mode))?;
        assert!(rig.drop_stream(&clicks(), true).dry_run().run()?);
        assert_eq!(rig.refusal(rig.create_stream(clicks()).dry_run()), AlreadyExists);
        assert_eq!(rig.load_stream(&clicks())?, dry_run);
    }
    assert_eq!(storage.calls_of(StorageOp::Fence), []);
    Ok(())
}

#[test]
fn tenants_share_names_but_nothing_else() -> Outcome {
    let mut rig = Rig::built_in()?;
    let name: TenantName = "other".parse()?;
    assert_eq!(code(rig.store().tenant(&name)), NoSuchTenant);
    let other = rig.store().initialize(&name)?;
    assert_eq!(rig.refusal(rig.store().create_tenant(&name)), AlreadyExists);

    let own = keyed(rig.create_stream(clicks())).run()?;
    let theirs = keyed(other.create_stream(clicks())).run()?;
    assert_ne!(own.layout, theirs.layout);
    assert_eq!(code(other.open_log(&clicks(), own.layout.log_of(0)?).wait()), InvalidArgument);
    other.set_cluster_default_materialization(to_lake()).run()?;
    other.register_table_catalog(lake()).run()?;
    other.drop_stream(&clicks(), true).run()?;

    rig.reopen()?;
    assert_eq!(rig.load_stream(&clicks())?, own);
    assert_eq!(
        (rig.cluster_default_materialization()?, rig.get_table_catalog("lake")?),
        (None, None)
    );
    assert_eq!(rig.list_tombstones(None)?.into_vec()?, []);
    assert_eq!(
        code(rig.store().initialize(&name)?.load_stream(&clicks())),
        StreamPermanentlyDeleted
    );
    assert_eq!(rig.store().list_tenants()?.map(|it| it.unwrap().name).collect::<Vec<_>>(), [name]);
    Ok(())
}

#[test]
fn commit_time_never_goes_back() -> Outcome {
    let mut rig = Rig::built_in()?;
    let later = START.plus(Duration::from_secs(1));
    rig.create_namespace("a").run()?;
    rig.clock.set(UnixMs::new(5));
    rig.create_namespace("b").run()?;
    rig.reopen()?;
    rig.create_namespace("c").run()?;
    rig.store().close()?;
    std::fs::remove_dir_all(rig.path().join("derived"))?;
    rig.reopen()?;
    rig.create_namespace("d").run()?;
    rig.clock.set(later);
    rig.create_namespace("e").run()?;
    let times: Vec<_> =
        envelopes(&rig, Family::Namespaces)?.iter().map(|it| it.emitted_at).collect();
    assert_eq!(times, [START, START, START, START, later]);
    Ok(())
}

#[test]
fn an_entry_records_who_asked_and_why() -> Outcome {
    let rig = Rig::with(None, |options| options.with_actor("node".parse().unwrap()))?;
    rig.create_namespace("a").run()?;
    rig.acting_as("controller".parse()?).create_namespace("b").run()?;
    rig.create_namespace("c").actor("operator".parse()?).reason("launch").run()?;
    let envelopes = envelopes(&rig, Family::Namespaces)?;
    let seen: Vec<_> =
        envelopes.iter().map(|it| (it.actor.as_str(), it.reason.as_deref())).collect();
    assert_eq!(seen, [("node", None), ("controller", None), ("operator", Some("launch"))]);
    Ok(())
}

#[test]
fn default_paths_are_the_published_ones() {
    let paths = DefaultPaths::default();
    let id = &clicks();
    for (actual, expected) in [
        (paths.stream_metadata_path(id), "/streams/acme/prod/clicks"),
        (paths.stream_config_path(id), "/admin/streams/acme/prod/clicks"),
        (paths.partition_metadata_path(id, 2), "/streams/acme/prod/clicks-partition-2"),
        (paths.namespace_prefix("ops"), "/streams/ops/"),
        (paths.partition_prefix(id), "/streams/acme/prod/clicks-partition-"),
        (paths.namespace_path("ops"), "/admin/streams/_namespaces/ops"),
        (paths.stream_config_prefix("ops"), "/admin/streams/ops/"),
        (paths.table_catalog_path("lake"), "/admin/streams/_tablecatalogs/lake"),
        (paths.stream_tombstone_path(id), "/admin/streams/_tombstones/acme/prod/clicks"),
        (paths.compacted_reader_name(id, 2), "acme/prod/clicks-partition-2"),
    ] {
        assert_eq!(actual, expected);
    }
}

#[test]
fn other_paths_change_labels_and_nothing_else() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    rig.create(1)?;
    rig.increase_partitions(&clicks(), 2).run()?;
    let labels: Vec<_> = storage.calls().into_iter().filter_map(|call| call.label).collect();
    assert_eq!(labels, ["acme/prod/clicks-partition-0", "acme/prod/clicks-partition-1"]);

    let before = rig.load_stream(&clicks())?;
    rig.reopen_with(rig.options.clone().with_paths(DefaultPaths::new("/m", "/a")))?;
    assert_eq!(rig.load_stream(&clicks())?, before);
    assert_eq!(envelopes(&rig, Family::Streams)?[0].object, "/m/acme/prod/clicks");
    Ok(())
}
