//! Work that the log has promised gets done, by the program that has the storage.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use streambook::{
    ErrorCode::*,
    LifecycleState::{Active, Creating, Deleting},
    data::{StorageOp::*, *},
    *,
};

use crate::{support::*, trace::at_step};

/// Leaves a create, a growth, a drop and a purge unfinished, and the storage failing.
fn leave_unfinished_work(rig: &Rig, storage: &FaultyLogStorage) -> Result<Vec<LogId>> {
    let purged_logs = rig.create_filled(1)?;
    rig.drop_stream(&clicks(), false).run()?;
    rig.create_stream(id("dropped")).run()?;
    rig.create_stream(id("grown")).run()?;
    interrupt(storage, Fault::on(Provision).always(), rig.create_stream(id("created")));
    assert_eq!(code(rig.increase_partitions(&id("grown"), 3).run()), Io);
    interrupt(storage, Fault::on(Fence).always(), rig.drop_stream(&id("dropped"), false));
    interrupt(storage, Fault::on(Delete).always(), rig.drop_stream(&clicks(), true));
    Ok(purged_logs)
}

/// Returns whether the create, the growth, the drop and the purge are done.
fn progress(rig: &Rig, storage: &FaultyLogStorage, purged: &[LogId]) -> Result<[bool; 4]> {
    Ok([
        rig.stream_exists(&id("created"))?,
        rig.get_layout(&id("grown"))?.log_count() == 3,
        rig.get_tombstone(&id("dropped"))?.is_some(),
        storage.state(rig.key(purged[0])).wait()?.is_deleted(),
    ])
}

#[test]
fn running_until_idle_finishes_every_kind_of_work_once() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let purged = leave_unfinished_work(&rig, &storage)?;
    assert_eq!(code(rig.store().run_until_idle()), Io);
    assert_eq!(progress(&rig, &storage, &purged)?, [false; 4]);

    storage.clear_faults();
    rig.store().run_until_idle()?;
    assert_eq!(progress(&rig, &storage, &purged)?, [true; 4]);
    let head = rig.head();
    let calls = storage.calls().len();
    rig.store().run_until_idle()?;
    assert_eq!((rig.head(), storage.calls().len()), (head, calls));
    Ok(())
}

#[test]
fn an_open_finishes_the_work_without_waiting_for_the_interval() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let purged = leave_unfinished_work(&rig, &storage)?;
    storage.clear_faults();
    rig.reopen_with(rig.options.clone().with_upkeep_interval(Some(Duration::from_hours(1))))?;
    wait_until("all work is done", || progress(&rig, &storage, &purged).unwrap() == [true; 4]);
    Ok(())
}

#[test]
fn the_background_retries_until_the_storage_recovers() -> Outcome {
    let storage = FaultyLogStorage::default().with_provisioning();
    let rig = Rig::with(Some(storage.clone()), in_the_background)?;
    let purged = leave_unfinished_work(&rig, &storage)?;
    wait_until("the purge is retried", || storage.calls_of(Delete).len() >= 3);
    assert_eq!(progress(&rig, &storage, &purged)?, [false; 4]);
    storage.clear_faults();
    wait_until("all work is done", || progress(&rig, &storage, &purged).unwrap() == [true; 4]);
    Ok(())
}

#[test]
fn work_that_keeps_failing_holds_up_no_other_in_any_tenant() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let other = rig.store().initialize(&"other".parse()?)?;
    interrupt(&storage, Fault::on(Provision), rig.create_stream(id("a")));
    let failing_log = storage.calls_of(Provision)[0];
    interrupt(&storage, Fault::on(Provision), rig.create_stream(id("b")));
    interrupt(&storage, Fault::on(Provision), other.create_stream(id("c")));
    storage.fail(Fault::on(Provision).for_log(failing_log).always());
    assert_eq!(code(rig.store().run_until_idle()), Io);
    assert_eq!(rig.entries()?, [("a".into(), Creating), ("b".into(), Active)]);
    assert!(other.stream_exists(&id("c"))?);
    Ok(())
}

#[test]
fn a_purge_of_the_built_in_storage_is_finished_later_too() -> Outcome {
    let mut rig = Rig::built_in()?;
    let logs = rig.create_filled(1)?;
    rig.reopen()?;
    let current = rig.path().join("data/CURRENT");
    let aside = rig.path().join("aside");
    std::fs::copy(&current, &aside)?;
    std::fs::write(&current, "nonsense")?;
    assert!(!code(rig.drop_stream(&clicks(), true).run()).is_refusal());
    assert_eq!(code(rig.load_stream(&clicks())), StreamPermanentlyDeleted);

    std::fs::rename(aside, current)?;
    assert_eq!(rig.stored_entries(&logs)?, 1);
    rig.store().run_until_idle()?;
    assert_eq!(rig.stored_entries(&logs)?, 0);
    Ok(())
}

#[test]
fn slow_provisioning_stalls_nothing_else() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let (pause, slow) =
        submit_and_pause(&storage, Fault::on(Provision), rig.create_stream(id("slow")))?;
    rig.create_namespace(NAMESPACE).run()?;
    rig.create_filled(2)?;
    rig.increase_partitions(&clicks(), 3).run()?;
    rig.drop_stream(&clicks(), true).run()?;
    rig.store().run_until_idle()?;
    assert_eq!(rig.entries()?, [("slow".into(), Creating)]);
    pause.resume();
    let created = slow.wait()?;
    assert_eq!((created.value.state, created.index.get()), (Active, rig.head()));
    Ok(())
}

#[test]
fn a_slow_create_does_not_put_off_the_drop_in_its_entry() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    rig.create(1)?;
    let steps =
        [rig.create_stream(id("v2")).into_step()?, rig.drop_stream(&clicks(), false).into_step()?];
    let (pause, swap) = submit_and_pause(&storage, Fault::on(Provision), rig.atomically(steps))?;
    wait_until("the drop is done", || rig.get_tombstone(&clicks()).unwrap().is_some());
    pause.resume();
    assert_eq!(swap.wait()?.index.get(), rig.head());
    Ok(())
}

/// Raises its flag once a store has provisioned a log, and is about to confirm that in the log.
///
/// The store asks for the log's label on the thread that does this work. That tells the steps of
/// this store from those of the other tests.
#[derive(Debug)]
struct ProvisioningProbe(Arc<AtomicBool>);

impl CatalogPaths for ProvisioningProbe {
    fn compacted_reader_name(&self, id: &StreamIdentifier, partition: u32) -> String {
        let is_provisioned = Arc::clone(&self.0);
        at_step("lifecycle.stored", move || is_provisioned.store(true, SeqCst));
        DefaultPaths::default().compacted_reader_name(id, partition)
    }

    fn namespace_prefix(&self, namespace: &str) -> String {
        DefaultPaths::default().namespace_prefix(namespace)
    }

    fn stream_config_prefix(&self, namespace: &str) -> String {
        DefaultPaths::default().stream_config_prefix(namespace)
    }

    fn namespaces_prefix(&self) -> String {
        DefaultPaths::default().namespaces_prefix()
    }

    fn table_catalogs_prefix(&self) -> String {
        DefaultPaths::default().table_catalogs_prefix()
    }
}

#[test]
fn logs_that_are_provisioned_just_ahead_of_a_drop_are_deleted() -> Outcome {
    let clock = BlockingClock::default();
    let storage = FaultyLogStorage::default().with_provisioning();
    let is_provisioned = Arc::<AtomicBool>::default();
    let probe = ProvisioningProbe(Arc::clone(&is_provisioned));
    let rig =
        Rig::with(Some(storage.clone()), |it| it.with_clock(clock.clone()).with_paths(probe))?;
    let (pause, create) =
        submit_and_pause(&storage, Fault::on(Provision), rig.create_stream(clicks()))?;
    let stalled = clock.0.lock().unwrap();
    let dropping = rig.drop_stream(&clicks(), false).submit();
    pause.resume();
    // The create queues its confirmation behind a drop that it cannot see yet.
    wait_until("the log is provisioned", || is_provisioned.load(SeqCst));
    assert_eq!(rig.entries()?, [("clicks".into(), Creating)]);
    drop(stalled);
    assert!(create.wait().unwrap_err().is_no_such_stream() && dropping.wait()?.value);
    assert_eq!(logs_touched_by(&storage, Delete), logs_touched_by(&storage, Provision));
    Ok(())
}

#[test]
fn work_goes_on_when_its_caller_has_left() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    drop(submit_and_pause(&storage, Fault::on(Provision), rig.create_stream(clicks()))?);
    wait_until("the stream is active", || rig.stream_exists(&clicks()).unwrap());
    Ok(())
}

#[test]
fn closing_abandons_storage_that_never_answers_and_the_next_open_resumes() -> Outcome {
    let storage = FaultyLogStorage::default().with_provisioning();
    let mut rig =
        Rig::with(Some(storage.clone()), |it| it.with_close_wait(Duration::from_millis(50)))?;
    let (_pause, create) =
        submit_and_pause(&storage, Fault::on(Provision), rig.create_stream(clicks()))?;
    eventually(|| rig.store().close());
    assert_eq!(code(create.wait()), OutcomeUnknown);
    rig.reopen()?;
    rig.store().run_until_idle()?;
    assert!(rig.stream_exists(&clicks())?);
    Ok(())
}

#[test]
fn a_program_without_the_storage_records_work_and_never_completes_it() -> Outcome {
    let (mut rig, storage) = Rig::staged()?;
    let logs = rig.create_filled(1)?;
    rig.create_stream(id("grown")).run()?;
    rig.declare([Declaration::new(FeedKey::new("a", "b", "c", "d")).with_stream(id("grown"))])
        .run()?;
    rig.reopen_with(in_the_background(Options::default()))?;

    assert_eq!(code(rig.open_reader(&clicks()).wait()), Unsupported);
    assert_eq!(code(rig.refresh_observations()), Unsupported);
    let created = rig.create_stream(id("new")).submit().wait()?;
    assert_eq!(
        (created.value.state, created.warnings),
        (Creating, vec![Warning::AwaitsStorage(id("new"))])
    );
    assert_eq!(rig.increase_partitions(&id("grown"), 2).run()?.layout.log_count(), 1);
    assert_eq!(
        rig.drop_stream(&clicks(), true).submit().wait()?.warnings,
        [Warning::AwaitsStorage(clicks())]
    );
    let head = rig.head();
    rig.reopen_with(in_the_background(Options::default()))?;
    rig.store().run_until_idle()?;
    let unfinished =
        [("clicks".into(), Deleting), ("grown".into(), Active), ("new".into(), Creating)];
    assert_eq!((rig.entries()?, rig.head()), (unfinished.to_vec(), head));
    assert!(!rig.path().join("data").exists());

    rig.reopen_with(
        Options::default().with_upkeep_interval(None).with_log_storage(Arc::new(storage)),
    )?;
    rig.store().run_until_idle()?;
    assert_eq!(rig.entries()?, [("grown".into(), Active), ("new".into(), Active)]);
    assert_eq!((rig.get_layout(&id("grown"))?.log_count(), rig.stored_entries(&logs)?), (2, 0));
    Ok(())
}
