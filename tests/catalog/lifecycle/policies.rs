//! A stream's own policy, and the records that resolution needs.

use streambook::*;

use crate::support::*;

fn resolves(rig: &Rig) -> Result<bool> {
    Ok(rig.resolve_materialization(&clicks())?.is_some())
}

#[test]
fn case_53_a_policy_is_stored_cleared_and_set() -> Outcome {
    on_each_storage(|rig| {
        let stored = || rig.load_stream(&clicks()).map(|it| it.materialization.clone());
        let created = rig.create_stream(new_clicks(1).with_materialization(to_lake())).run()?;
        assert_eq!((&created.materialization, stored()?), (&Some(to_lake()), Some(to_lake())));
        rig.clear_stream_materialization(&clicks()).run()?;
        assert_eq!(stored()?, None);
        rig.set_stream_materialization(&clicks(), to_lake()).run()?;
        assert_eq!(stored()?, Some(to_lake()));
        Ok(())
    })
}

#[test]
fn case_54_a_policy_resolves_once_its_catalog_is_registered() -> Outcome {
    on_each_storage(|rig| {
        rig.create_stream(new_clicks(1).with_materialization(to_lake())).run()?;
        assert!(!resolves(rig)?);
        rig.register_table_catalog(lake()).run()?;
        assert!(resolves(rig)?);
        Ok(())
    })
}

#[test]
fn case_55_a_policy_outlives_its_catalog() -> Outcome {
    on_each_storage(|rig| {
        rig.create_stream(new_clicks(1).with_materialization(to_lake())).run()?;
        rig.register_table_catalog(lake()).run()?;
        assert!(resolves(rig)?);
        assert!(rig.unregister_table_catalog("lake").run()?);
        assert!(!resolves(rig)?);
        assert_eq!(rig.load_stream(&clicks())?.materialization, Some(to_lake()));
        rig.register_table_catalog(lake()).run()?;
        assert!(resolves(rig)?);
        Ok(())
    })
}

#[test]
fn case_56_a_corrupt_record_is_a_failure_and_not_nothing() -> Outcome {
    for victim in ["in-the-namespace-policy", "in-the-table-catalog"] {
        let mut rig = Rig::built_in()?;
        let policy = to_lake().with_primary_key(["in-the-namespace-policy".to_owned()]);
        rig.register_table_catalog(lake().with_properties([("k", "in-the-table-catalog")]))
            .run()?;
        rig.create_namespace(Namespace::new(NAMESPACE).with_materialization(policy)).run()?;
        rig.create(1)?;
        rig.store().close()?;
        edit_derived(rig.path(), "materialization@1", |_, row| {
            row.windows(victim.len()).any(|it| it == victim.as_bytes()).then(|| vec![0xFF; 3])
        });
        rig.reopen()?;
        assert_eq!(code(resolves(&rig)), ErrorCode::Damaged, "{victim}");
        rig.store().rebuild().run()?;
        assert!(resolves(&rig)?);
    }
    Ok(())
}
