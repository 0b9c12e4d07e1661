//! Creating, loading and listing streams.

use streambook::{
    ErrorCode::*,
    LifecycleState::{Active, Creating, Deleting},
    data::{StorageOp::*, *},
    *,
};

use crate::support::*;

#[test]
fn case_16_a_created_stream_is_active() -> Outcome {
    on_each_storage(|rig| {
        let created = rig.create_stream(new_clicks(2).with_properties([("owner", "web")])).run()?;
        assert_eq!((created.state, &created.properties), (Active, &[("owner", "web")].into()));
        let log_of = |partition| rig.open_partition(&clicks(), partition).wait().map(|it| it.id());
        assert_eq!(created.layout.log_ids, [log_of(0)?, log_of(1)?]);
        assert_ne!(log_of(0)?, log_of(1)?);
        assert!(rig.stream_exists(&clicks())?);
        assert_eq!(rig.load_stream(&clicks())?, created);
        assert_eq!(created.materialization, None);
        Ok(())
    })
}

#[test]
fn case_17_an_identical_create_is_refused() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        assert_eq!(rig.refusal(rig.create_stream(new_clicks(1))), AlreadyExists);
        Ok(())
    })
}

#[test]
fn case_18_range_partitioning_is_refused() -> Outcome {
    on_each_storage(|rig| {
        let range = Partitioning::indexed(1).with_strategy(PartitioningStrategy::Range);
        let create = rig.create_stream(new_clicks(1).with_partitioning(range));
        assert_eq!(rig.refusal(create), InvalidArgument);
        Ok(())
    })
}

#[test]
fn case_19_the_count_is_a_positive_integer_or_missing() -> Outcome {
    on_each_storage(|rig| {
        for count in ["0", "-2", "many"] {
            let partitioning = Partitioning::default().with_config([(PARTITION_COUNT_KEY, count)]);
            let create = rig.create_stream(new_clicks(1).with_partitioning(partitioning));
            assert_eq!(rig.refusal(create), InvalidArgument, "{count}");
        }
        assert_eq!(rig.create_stream(clicks()).run()?.layout.log_count(), 1);
        Ok(())
    })
}

#[test]
fn case_20_an_unknown_stream_is_refused() -> Outcome {
    on_each_storage(|rig| {
        let id = &clicks();
        assert!(!rig.stream_exists(id)?);
        let codes = [
            code(rig.load_stream(id)),
            code(rig.open_writer(id).wait()),
            code(rig.open_reader(id).wait()),
            rig.refusal(rig.set_stream_materialization(id, to_lake())),
            rig.refusal(rig.clear_stream_materialization(id)),
        ];
        assert_eq!(codes, [NoSuchStream; 5]);
        Ok(())
    })
}

#[test]
fn case_21_a_dropped_stream_is_not_listed() -> Outcome {
    on_each_storage(|rig| {
        for name in ["views", "clicks", "carts"] {
            rig.create_stream(id(name)).run()?;
        }
        rig.drop_stream(&clicks(), false).run()?;
        assert_eq!(rig.list_streams(NAMESPACE)?.into_vec()?, [id("carts"), id("views")]);
        Ok(())
    })
}

#[test]
fn case_22_an_unknown_namespace_lists_nothing() -> Outcome {
    on_each_storage(|rig| {
        assert_eq!(rig.list_streams("ghost")?.into_vec()?, []);
        assert_eq!(rig.list_stream_entries("ghost")?.into_vec()?, []);
        Ok(())
    })
}

#[test]
fn case_23_entries_show_unfinished_streams() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let create = |name| rig.create_stream(NewStream::new(id(name)).with_properties([("n", name)]));
    let (a1, c1) = (create("a1").run()?, create("c1").run()?);
    create("d1").run()?;
    rig.drop_stream(&id("d1"), false).run()?;
    interrupt(&storage, Fault::on(Provision), create("b1"));
    interrupt(&storage, Fault::on(Fence), rig.drop_stream(&id("c1"), false));

    let expected = [("a1".into(), Active), ("b1".into(), Creating), ("c1".into(), Deleting)];
    assert_eq!(rig.entries()?, expected);
    let entries = rig.list_stream_entries(NAMESPACE)?.into_vec()?;
    assert!(entries.iter().all(|it| it.properties["n"] == it.identifier.name));
    let versions: Vec<_> = entries.iter().map(|it| it.metadata_version).collect();
    let expected = [a1.metadata_version, MetadataVersion::new(1), c1.metadata_version.next()];
    assert_eq!(versions, expected);
    assert_eq!(rig.list_streams(NAMESPACE)?.into_vec()?, [id("a1")]);
    Ok(())
}

#[test]
fn case_24_a_failed_create_rolls_nothing_back() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    interrupt(&storage, Fault::on(Provision).skip(1), rig.create_stream(new_clicks(2)));
    assert_eq!(rig.entries()?, [("clicks".into(), Creating)]);
    assert_eq!(storage.calls_of(Delete), []);
    assert!(!rig.stream_exists(&clicks())?);
    assert_eq!(code(rig.load_stream(&clicks())), NoSuchStream);
    Ok(())
}

#[test]
fn case_25_a_repeated_create_adopts_the_newer_request() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let old = new_clicks(1).with_properties([("gen", "old")]);
    interrupt(&storage, Fault::on(Provision).after_effect(), rig.create_stream(old));
    let first_log = storage.calls_of(Provision)[0];

    let new = new_clicks(2).with_properties([("gen", "new")]);
    let created = rig.create_stream(new.with_materialization(Policy::default())).run()?;
    assert_eq!((created.layout.log_count(), created.layout.log_ids[0]), (2, first_log));
    assert_eq!(created.properties, [("gen", "new")].into());
    assert_eq!(created.materialization, Some(Policy::default()));
    assert_eq!(rig.load_stream(&clicks())?, created);
    Ok(())
}

#[test]
fn case_26_another_create_does_not_resume() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    interrupt(&storage, Fault::on(Provision), rig.create_stream(new_clicks(2)));
    let extra_key = Partitioning::default().with_config([(PARTITION_COUNT_KEY, "2"), ("k", "v")]);
    for other in [
        new_clicks(1),
        new_clicks(2).with_config(StreamConfig::default().with_properties([("k", "v")])),
        new_clicks(2).with_schema(SchemaConfig::default().with_schema_type("AVRO")),
        new_clicks(2).with_partitioning(extra_key),
    ] {
        assert_eq!(rig.refusal(rig.create_stream(other)), AlreadyExists);
    }
    Ok(())
}

#[test]
fn case_27_an_overtaken_create_finds_the_name_taken() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let (pause, first) = held(&storage, Fault::on(Provision), rig.create_stream(new_clicks(1)))?;
    let logs = rig.create(1)?;
    pause.resume();
    assert_eq!(code(first.wait()), AlreadyExists);
    assert_eq!(touched(&storage, Provision), logs);
    assert_eq!(storage.calls_of(Delete), []);
    rig.open_log(&clicks(), logs[0]).wait()?.append(1, "kept").wait()?;
    Ok(())
}

#[test]
fn case_28_a_create_that_loses_to_a_drop_deletes_its_log() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let (pause, create) = held(&storage, Fault::on(Provision), rig.create_stream(clicks()))?;
    assert!(rig.drop_stream(&clicks(), false).run()?);
    pause.resume();
    assert_eq!(code(create.wait()), StreamPermanentlyDeleted);
    assert!(storage.state(rig.key(storage.calls_of(Provision)[0])).wait()?.is_deleted());
    Ok(())
}

/// The check and the first write are one step, so the closest that a drop can come is the same sync.
#[test]
fn case_29_a_create_right_behind_a_drop_leaves_no_record() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    for name in (0..20).map(|n| id(&format!("s{n}"))) {
        let (drop, create) = (rig.drop_stream(&name, false), rig.create_stream(&name));
        let (drop, create) = (drop.submit(), create.submit());
        assert_eq!(code(create.wait()), StreamPermanentlyDeleted);
        assert!(!drop.wait()?.value);
    }
    assert_eq!(rig.entries()?, []);
    assert_eq!(storage.calls(), []);
    Ok(())
}
