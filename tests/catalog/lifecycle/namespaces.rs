//! Table catalogs and namespaces.

use streambook::{ErrorCode::*, data::*, *};

use crate::support::*;

#[test]
fn case_01_a_catalog_has_the_name_it_was_initialized_with() -> Outcome {
    on_each_storage(|rig| {
        assert_eq!(rig.store().initialize(&"main".parse()?)?.name().as_str(), "main");
        Ok(())
    })
}

#[test]
fn case_02_table_catalogs_are_registered_and_listed() -> Outcome {
    on_each_storage(|rig| {
        assert_eq!(rig.list_table_catalogs()?.into_vec()?, []);
        let lake = lake().with_connection([("uri", "s3://lake")]).with_properties([("a", "1")]);
        let vault = TableCatalog::new("vault", TableCatalogType::Delta);
        rig.register_table_catalog(vault.clone()).run()?;
        rig.register_table_catalog(lake.clone()).run()?;
        assert_eq!(rig.get_table_catalog("lake")?.as_deref(), Some(&lake));
        assert_eq!(rig.list_table_catalogs()?.into_vec()?, [lake, vault]);
        Ok(())
    })
}

#[test]
fn case_03_an_unknown_table_catalog_is_nothing() -> Outcome {
    on_each_storage(|rig| {
        assert_eq!(rig.get_table_catalog("ghost")?, None);
        assert!(!rig.unregister_table_catalog("ghost").run()?);
        Ok(())
    })
}

#[test]
fn case_04_an_unregistered_table_catalog_is_gone() -> Outcome {
    on_each_storage(|rig| {
        rig.register_table_catalog(lake()).run()?;
        assert!(rig.unregister_table_catalog("lake").run()?);
        assert_eq!(rig.get_table_catalog("lake")?, None);
        Ok(())
    })
}

#[test]
fn case_05_a_table_catalog_is_not_overwritten() -> Outcome {
    on_each_storage(|rig| {
        rig.register_table_catalog(lake()).run()?;
        let other = TableCatalog::new("lake", TableCatalogType::Delta);
        assert_eq!(rig.refusal(rig.register_table_catalog(other)), AlreadyExists);
        assert_eq!(rig.get_table_catalog("lake")?.as_deref(), Some(&lake()));
        Ok(())
    })
}

#[test]
fn case_06_a_namespace_is_created_once() -> Outcome {
    on_each_storage(|rig| {
        let ops = Namespace::new("ops").with_properties([("team", "red")]);
        rig.create_namespace(ops.clone()).run()?;
        assert!(rig.namespace_exists("ops")?);
        assert_eq!(*rig.load_namespace_metadata("ops")?, ops);
        assert_eq!(rig.refusal(rig.create_namespace("ops")), AlreadyExists);
        Ok(())
    })
}

#[test]
fn case_07_namespaces_are_listed_in_order() -> Outcome {
    on_each_storage(|rig| {
        rig.create_namespace("west").run()?;
        rig.create_namespace("east").run()?;
        assert_eq!(rig.list_namespaces()?.into_vec()?, ["east", "west"].map(Namespace::new));
        Ok(())
    })
}

#[test]
fn case_08_an_unknown_namespace_is_refused() -> Outcome {
    on_each_storage(|rig| {
        assert!(!rig.namespace_exists("ghost")?);
        assert!(!rig.drop_namespace("ghost").run()?);
        assert_eq!(code(rig.load_namespace_metadata("ghost")), NoSuchNamespace);
        for change in [
            rig.set_namespace_properties("ghost", [("a", "1")]),
            rig.remove_namespace_properties("ghost", ["a"]),
            rig.set_namespace_materialization("ghost", to_lake()),
            rig.clear_namespace_materialization("ghost"),
        ] {
            assert_eq!(rig.refusal(change), NoSuchNamespace);
        }
        Ok(())
    })
}

#[test]
fn case_09_namespace_properties_are_merged_and_removed() -> Outcome {
    on_each_storage(|rig| {
        let ops = Namespace::new("ops").with_properties([("a", "1"), ("b", "2")]);
        rig.create_namespace(ops).run()?;
        rig.set_namespace_properties("ops", [("b", "3"), ("c", "4")]).run()?;
        rig.remove_namespace_properties("ops", ["a", "zzz"]).run()?;
        assert_eq!(rig.load_namespace_metadata("ops")?.properties, [("b", "3"), ("c", "4")].into());
        Ok(())
    })
}

#[test]
fn case_10_a_namespace_keeps_its_policy_and_properties_apart() -> Outcome {
    on_each_storage(|rig| {
        let (ops, load) = (Namespace::new("ops"), || rig.load_namespace_metadata("ops"));
        rig.create_namespace("ops").run()?;
        rig.set_namespace_materialization("ops", to_lake()).run()?;
        assert_eq!(*load()?, ops.clone().with_materialization(to_lake()));
        rig.set_namespace_properties("ops", [("k", "v")]).run()?;
        let ops = ops.with_properties([("k", "v")]);
        assert_eq!(*load()?, ops.clone().with_materialization(to_lake()));
        rig.clear_namespace_materialization("ops").run()?;
        assert_eq!(*load()?, ops);
        Ok(())
    })
}

#[test]
fn case_11_an_empty_namespace_is_dropped() -> Outcome {
    on_each_storage(|rig| {
        rig.create_namespace("ops").run()?;
        assert!(rig.drop_namespace("ops").run()?);
        assert!(!rig.namespace_exists("ops")?);
        Ok(())
    })
}

#[test]
fn case_12_an_active_stream_keeps_its_namespace() -> Outcome {
    on_each_storage(|rig| {
        rig.create_namespace(NAMESPACE).run()?;
        rig.create(1)?;
        assert_eq!(rig.refusal(rig.drop_namespace(NAMESPACE)), NamespaceNotEmpty);
        Ok(())
    })
}

#[test]
fn case_13_an_unfinished_stream_keeps_its_namespace() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create_namespace(NAMESPACE).run()?;
    interrupt(&storage, Fault::on(StorageOp::Provision), rig.create_stream(clicks()));
    assert_eq!(rig.entries()?, [("clicks".into(), LifecycleState::Creating)]);
    assert_eq!(rig.refusal(rig.drop_namespace(NAMESPACE)), NamespaceNotEmpty);
    interrupt(&storage, Fault::on(StorageOp::Fence), rig.drop_stream(&clicks(), false));
    assert_eq!(rig.entries()?, [("clicks".into(), LifecycleState::Deleting)]);
    assert_eq!(rig.refusal(rig.drop_namespace(NAMESPACE)), NamespaceNotEmpty);
    Ok(())
}

#[test]
fn case_14_a_tombstone_outlives_its_namespace() -> Outcome {
    on_each_storage(|rig| {
        rig.create_namespace(NAMESPACE).run()?;
        rig.create(1)?;
        rig.drop_stream(&clicks(), false).run()?;
        assert!(rig.drop_namespace(NAMESPACE).run()?);
        rig.create_namespace(NAMESPACE).run()?;
        assert_eq!(rig.refusal(rig.create_stream(clicks())), StreamPermanentlyDeleted);
        Ok(())
    })
}

#[test]
fn case_15_a_stream_makes_no_namespace_record() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        assert!(!rig.namespace_exists(NAMESPACE)?);
        assert_eq!(rig.list_namespaces()?.into_vec()?, []);
        assert!(!rig.drop_namespace(NAMESPACE).run()?);
        assert_eq!(rig.list_streams(NAMESPACE)?.into_vec()?, [clicks()]);
        assert_eq!(rig.list_unrecorded_namespaces()?.into_vec()?, [NAMESPACE]);
        Ok(())
    })
}
