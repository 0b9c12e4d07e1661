//! Dropping and purging.

use streambook::{
    ErrorCode::*,
    LifecycleState::Deleting,
    data::{StorageOp::*, *},
    *,
};

use crate::support::*;

fn drop_clicks(rig: &Rig, purge: bool) -> Mutation<bool> {
    rig.drop_stream(&clicks(), purge)
}

fn is_purge_requested(rig: &Rig) -> Result<bool> {
    Ok(rig.get_tombstone(&clicks())?.unwrap().purge_requested)
}

#[test]
fn case_39_a_purge_deletes_the_data() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(2)?;
        assert!(drop_clicks(rig, true).run()?);
        assert_eq!(rig.stored_entries(&logs)?, 0);
        assert_eq!(rig.entries()?, []);
        let paths = rig.store().paths();
        let tombstone = paths.stream_tombstone_path(&clicks());
        assert!(!tombstone.starts_with(&paths.stream_config_prefix(NAMESPACE)));
        Ok(())
    })
}

#[test]
fn case_40_a_plain_drop_keeps_the_data() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(1)?;
        assert!(drop_clicks(rig, false).run()?);
        assert_eq!(rig.stored_entries(&logs)?, 1);
        let tombstone = rig.get_tombstone(&clicks())?.unwrap();
        assert_eq!((tombstone.retired_log_ids, tombstone.deleted_at), (logs, rig.clock.now()));
        Ok(())
    })
}

#[test]
fn case_41_a_dropped_stream_never_changes_or_returns() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        drop_clicks(rig, false).run()?;
        let codes = [
            code(rig.load_stream(&clicks())),
            rig.refusal(rig.increase_partitions(&clicks(), 4)),
            rig.refusal(rig.replace_stream_properties(&clicks(), [("a", "1")], 1)),
            rig.refusal(rig.create_stream(clicks())),
        ];
        assert_eq!(codes, [StreamPermanentlyDeleted; 4]);
        Ok(())
    })
}

#[test]
fn case_42_a_dropped_stream_cannot_be_resolved_or_opened() -> Outcome {
    on_each_storage(|rig| {
        let (id, logs) = (&clicks(), rig.create(1)?);
        drop_clicks(rig, false).run()?;
        let codes = [
            code(rig.get_layout(id)),
            code(rig.resolve_materialization(id)),
            code(rig.open_log(id, logs[0]).wait()),
            code(rig.open_partition(id, 0).wait()),
            code(rig.open_writer(id).wait()),
            code(rig.open_reader(id).wait()),
        ];
        assert_eq!(codes, [StreamPermanentlyDeleted; 6]);
        assert_eq!(rig.refusal(rig.set_stream_materialization(id, to_lake())), NoSuchStream);
        assert_eq!(rig.refusal(rig.clear_stream_materialization(id)), NoSuchStream);
        assert!(!rig.stream_exists(id)?);
        Ok(())
    })
}

#[test]
fn case_43_dropping_an_unknown_stream_retires_its_name() -> Outcome {
    on_each_storage(|rig| {
        assert!(!drop_clicks(rig, false).run()?);
        assert_eq!(rig.refusal(rig.create_stream(clicks())), StreamPermanentlyDeleted);
        Ok(())
    })
}

#[test]
fn case_44_the_purge_request_only_turns_on() -> Outcome {
    on_each_storage(|rig| {
        for (purge, requested) in [(false, false), (true, true), (false, true)] {
            assert!(!drop_clicks(rig, purge).run()?);
            assert_eq!(is_purge_requested(rig)?, requested);
        }
        Ok(())
    })
}

#[test]
fn case_45_a_later_drop_purges_the_kept_data_once() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(1)?;
        assert!(drop_clicks(rig, false).run()?);
        assert_eq!(rig.stored_entries(&logs)?, 1);
        assert!(!drop_clicks(rig, true).run()?);
        assert_eq!(rig.stored_entries(&logs)?, 0);
        let head = rig.head();
        assert!(!drop_clicks(rig, true).run()?);
        assert_eq!(rig.head(), head, "every deletion is confirmed in the log");
        Ok(())
    })
}

#[test]
fn case_46_a_failed_purge_can_be_repeated() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let logs = rig.create_filled(1)?;
    drop_clicks(&rig, false).run()?;
    interrupt(&storage, Fault::on(Delete), drop_clicks(&rig, true));
    assert_eq!((rig.entries()?, rig.stored_entries(&logs)?), (vec![], 1));
    assert!(!drop_clicks(&rig, true).run()?);
    assert_eq!(rig.stored_entries(&logs)?, 0);
    Ok(())
}

#[test]
fn case_47_a_plain_drop_finishes_an_interrupted_purge() -> Outcome {
    for (step, finds_record) in [(Fence, true), (Delete, false)] {
        let (mut rig, storage) = Rig::staged()?;
        let logs = rig.create_filled(1)?;
        interrupt(&storage, Fault::on(step), drop_clicks(&rig, true));
        assert_eq!(drop_clicks(&rig, false).run()?, finds_record);
        assert!(is_purge_requested(&rig)?);
        assert_eq!(rig.stored_entries(&logs)?, 0);
    }
    Ok(())
}

#[test]
fn case_48_a_failed_fence_leaves_the_stream_deleting() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(1)?;
    interrupt(&storage, Fault::on(Fence), drop_clicks(&rig, false));
    assert_eq!(rig.entries()?, [("clicks".into(), Deleting)]);
    assert!(!rig.stream_exists(&clicks())?);
    assert_eq!(code(rig.open_writer(&clicks()).wait()), NoSuchStream);
    assert_eq!(rig.refusal(rig.create_stream(clicks())), AlreadyExists);
    assert!(drop_clicks(&rig, false).run()?);
    assert_eq!(rig.entries()?, []);
    Ok(())
}

#[test]
fn case_49_a_drop_fences_open_handles_without_waiting_for_them() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(1)?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        assert!(drop_clicks(rig, false).run()?);
        assert_eq!(code(log.append(1, "late").wait()), LogFenced);
        assert_eq!(code(rig.open_partition(&clicks(), 0).wait()), StreamPermanentlyDeleted);
        assert_eq!(log.read_entry(Offset::ZERO).wait()?.unwrap().payload, "record");
        log.close().wait()?;
        assert_eq!(rig.stored_entries(&logs)?, 1);
        Ok(())
    })
}

#[test]
fn case_50_a_drop_covers_the_logs_of_a_pending_growth() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(2)?;
    let (pause, growth) =
        held(&storage, Fault::on(Provision).skip(2), rig.increase_partitions(&clicks(), 5))?;
    assert!(drop_clicks(&rig, true).run()?);
    let retired = rig.get_tombstone(&clicks())?.unwrap().retired_log_ids;
    assert_eq!(retired.len(), 5);
    for op in [Provision, Fence, Delete] {
        assert_eq!(touched(&storage, op), retired, "{op:?}");
    }
    pause.resume();
    assert_eq!(code(growth.wait()), StreamPermanentlyDeleted);
    Ok(())
}

#[test]
fn case_51_an_overtaken_drop_succeeds_too() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(1)?;
    let (pause, first) = held(&storage, Fault::on(Fence), drop_clicks(&rig, false))?;
    assert!(drop_clicks(&rig, false).run()?);
    let (tombstone, head) = (rig.get_tombstone(&clicks())?.unwrap(), rig.head());
    pause.resume();
    let first = first.wait()?;
    assert!(first.value);
    assert!(first.index >= tombstone.index, "its index must show the drop as finished");
    assert_eq!((rig.get_tombstone(&clicks())?, rig.head()), (Some(tombstone), head));
    Ok(())
}

#[test]
fn case_52_storage_that_cannot_fence_refuses_a_drop() -> Outcome {
    let rig = Rig::with(Some(FaultyLogStorage::default().without_fencing()), |options| options)?;
    let created = rig.create_stream(clicks()).run()?;
    assert_eq!(rig.refusal(drop_clicks(&rig, true)), Unsupported);
    assert_eq!(rig.load_stream(&clicks())?, created);
    assert_eq!(rig.get_tombstone(&clicks())?, None);
    assert_eq!(code(rig.open_writer(&clicks()).wait()), Unsupported);
    Ok(())
}
