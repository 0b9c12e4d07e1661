//! Leases, fences, checkpoints and the runner.

use std::{thread, time::Duration};

use parking_lot::Mutex;
use streambook::*;

use crate::support::*;

pub fn acquire(catalog: &Catalog, owner: &str) -> Result<Lease> {
    catalog.acquire_lease(&mirror(), Family::Streams, owner.parse()?, MINUTE).run()
}

fn checkpointed(catalog: &Catalog, id: &ConsumerId) -> Option<LogIndex> {
    Some(catalog.get_consumer(id).unwrap()?.checkpoint?.cursor.index())
}

#[test]
fn a_takeover_fences_the_old_owner_and_leaves_the_checkpoint() {
    let clock = ManualClock::new(START);
    let (store, catalog) = temporary(options().with_clock(clock.clone()));
    fill(&catalog, "a", 0..2);
    let [first, second] = drain(catalog.watch(Family::Streams, at(0))).try_into().unwrap();
    let old = acquire(&catalog, "old").unwrap();
    catalog.checkpoint(&mirror(), old.fence, first.cursor.clone(), "1.0").run().unwrap();

    clock.advance(MINUTE / 2);
    catalog.renew_lease(&mirror(), old.fence, MINUTE).run().unwrap();
    clock.advance(MINUTE - Duration::from_millis(1));
    assert_eq!(code(acquire(&catalog, "new")), ErrorCode::LeaseHeld);
    clock.advance(Duration::from_millis(1));
    let new = acquire(&catalog, "new").unwrap();
    assert!(new.fence > old.fence);

    let before = (head(&store), catalog.get_consumer(&mirror()).unwrap().unwrap());
    let stale = [
        catalog.checkpoint(&mirror(), old.fence, second.cursor, "1.0").run(),
        catalog.renew_lease(&mirror(), old.fence, MINUTE).run().map(drop),
        catalog.release_lease(&mirror(), old.fence).run(),
    ];
    assert_eq!(stale.map(code), [ErrorCode::StaleFence; 3]);
    assert_eq!((head(&store), catalog.get_consumer(&mirror()).unwrap().unwrap()), before);
    let Checkpoint { cursor, owner, fence, software_version, at, .. } =
        before.1.checkpoint.unwrap();
    assert_eq!((cursor, owner, fence, at), (first.cursor, old.owner, old.fence, START));
    assert_eq!(software_version, "1.0");
}

/// Runs to the head, and returns the objects that were delivered.
fn delivered(runner: &ConsumerRunner) -> Vec<String> {
    let mut objects = Vec::new();
    let outcome = runner.run(|batch| {
        objects.extend(batch.envelopes().iter().map(|it| it.object.clone()));
        Ok(())
    });
    outcome.map(|()| objects).unwrap()
}

#[test]
fn only_a_new_consumer_starts_at_the_head_and_that_start_is_durable() {
    for earlier in [0, 2] {
        let (_store, catalog) = temporary(options());
        fill(&catalog, "old", 0..earlier);
        let runner = runner(&catalog).with_from_head(true);
        assert!(delivered(&runner).is_empty());
        create(&catalog, "a/1");
        assert_eq!(delivered(&runner), ["/streams/a/1"]);

        catalog.rebuild_consumer(&mirror(), "the output was lost").run().unwrap();
        assert_eq!(delivered(&runner).len(), earlier as usize + 1);
    }
}

#[test]
fn a_handler_is_told_its_attempt_and_the_pause_that_follows() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..2);
    let runner = runner(&catalog).with_attempts_max(3).with_backoff(Duration::from_millis(2));
    let mut attempts = Vec::new();
    let outcome = runner.run(|batch| {
        attempts.push(batch.attempt().map(|it| (it.number, it.retry_after_ms)));
        // The first entry succeeds at its second try, and the second entry never does.
        if attempts.len() == 3 { Ok(()) } else { Err("down".into()) }
    });
    assert_eq!(code(outcome), ErrorCode::Poisoned);
    let [first, second, last] = [(1, Some(2)), (2, Some(4)), (3, None)].map(Some);
    assert_eq!(attempts, [None, first, second, first, second, last]);
}

#[test]
fn status_shows_the_last_receipt_of_a_batch_that_succeeded() {
    let (_store, catalog) = temporary(options());
    let receipt = || consumer_status(&catalog).consumer.checkpoint.unwrap().receipt;
    create(&catalog, "a/1");
    runner(&catalog).run(|batch| Ok(batch.set_receipt("manifest-1")?)).unwrap();
    assert_eq!(receipt().as_deref(), Some("manifest-1"));

    create(&catalog, "a/2");
    let mut has_failed = false;
    let fails_once = runner(&catalog).run(|batch| {
        assert_eq!(code(batch.set_receipt("")), ErrorCode::InvalidArgument);
        if std::mem::replace(&mut has_failed, true) {
            return Ok(());
        }
        batch.set_receipt("never published")?;
        Err("the upload failed".into())
    });
    fails_once.unwrap();
    assert!(checkpointed(&catalog, &mirror()) > Some(at(1)));
    assert_eq!(receipt().as_deref(), Some("manifest-1"));

    // A handler may checkpoint its last envelope itself, and only then learn what it published.
    create(&catalog, "a/3");
    let late = runner(&catalog).run(|batch| {
        batch.checkpoint(&batch.envelopes()[0].cursor)?;
        Ok(batch.set_receipt("manifest-2")?)
    });
    assert_eq!((late, receipt().as_deref()), (Ok(()), Some("manifest-2")));
}

#[test]
fn a_consumer_of_a_key_prefix_lags_only_behind_its_own_keys() {
    let (_store, catalog) = temporary(options());
    let brokers = Subject::new(Family::Kv, Scope::Prefix("brokers/".to_owned()));
    let runner = catalog.consumer(&mirror(), brokers).with_follow(false);
    catalog.kv_put("brokers/1", "").run().unwrap();
    assert_eq!(consume(&runner), [1]);
    catalog.kv_put("offsets/1", "").run().unwrap();
    assert_eq!(consumer_status(&catalog).lag.entries, 0);
    let version = catalog.kv_put("brokers/2", "").run().unwrap();
    assert_eq!(consumer_status(&catalog).lag.entries, 1);
    assert_eq!(consume(&runner), [version.get()]);
}

#[test]
fn a_checkpoint_moves_only_forward_until_a_rebuild() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..2);
    assert_eq!(consume(&runner(&catalog)), [1, 2]);
    let earlier = drain(catalog.watch(Family::Streams, at(0))).remove(0).cursor;
    let fence = acquire(&catalog, "one").unwrap().fence;
    let backwards = || catalog.checkpoint(&mirror(), fence, earlier.clone(), "").run();
    assert_eq!(code(backwards()), ErrorCode::InvalidArgument);

    catalog.rebuild_consumer(&mirror(), "new schema").run().unwrap();
    assert_eq!(code(backwards()), ErrorCode::StaleFence);
    let mut batches = Vec::new();
    let outcome = runner(&catalog).run(|batch| {
        batches.push((batch.generation().get(), batch.fence() > fence, indexes(batch.envelopes())));
        Ok(())
    });
    assert_eq!((outcome, batches), (Ok(()), vec![(2, true, vec![1, 2])]));
}

#[test]
fn batches_are_bounded_and_hold_whole_entries() {
    let (_store, catalog) = temporary(options());
    create(&catalog, "a/x");
    create_together(&catalog, &["a/p", "a/q", "a/r"]);
    fill(&catalog, "a", 0..3);
    let mut batches = Vec::new();
    let outcome = runner(&catalog).with_batch_entries_max(2).run(|batch| {
        batches.push((checkpointed(&catalog, &mirror()), indexes(batch.envelopes())));
        Ok(())
    });
    let expected = [(None, vec![1, 2, 2, 2]), (Some(at(2)), vec![3, 4]), (Some(at(4)), vec![5])];
    assert_eq!((outcome, batches), (Ok(()), expected.into()));
    assert_eq!(consume(&runner(&catalog)), [0; 0]);
}

#[test]
fn bad_settings_are_refused_and_write_nothing() {
    let (store, catalog) = temporary(options());
    consume(&runner(&catalog));
    let before = head(&store);
    let refused = [
        (runner(&catalog).with_batch_entries_max(0), ErrorCode::InvalidArgument),
        (runner(&catalog).with_attempts_max(0), ErrorCode::InvalidArgument),
        (runner(&catalog).with_lease(Duration::ZERO), ErrorCode::InvalidArgument),
        (runner(&catalog).with_lease(Duration::MAX), ErrorCode::LimitExceeded),
        (runner(&catalog).with_software_version("v".repeat(2000)), ErrorCode::LimitExceeded),
        (catalog.consumer(&mirror(), Family::All), ErrorCode::InvalidCursor),
    ];
    for (runner, expected) in refused {
        assert_eq!(code(runner.run(|_| Ok(()))), expected, "{runner:?}");
    }
    assert_eq!(head(&store), before);
}

#[test]
fn a_lost_checkpoint_write_is_reported_and_status_shows_the_durable_one() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    fill(&catalog, "a", 0..3);
    let named = |catalog: &Catalog| runner(catalog).with_owner("one".parse().unwrap());
    let outcome = named(&catalog).with_batch_entries_max(1).run(|batch| {
        if batch.envelopes()[0].index == at(2) {
            store.close()?;
        }
        Ok(())
    });
    assert_eq!(code(outcome), ErrorCode::Closed);

    let (_store, catalog) = open(&dir, options());
    assert_eq!(consumer_status(&catalog).lag.applied, at(1));
    assert_eq!(consume(&named(&catalog)), [2, 3]);
}

#[test]
fn a_replaced_owner_neither_checkpoints_nor_goes_on_nor_reports() {
    for handled in [Ok(()), Err("the output refused the fence")] {
        let clock = ManualClock::new(START);
        let (store, catalog) = temporary(options().with_clock(clock.clone()));
        fill(&catalog, "a", 0..3);
        let mut takeovers = Vec::new();
        let outcome = runner(&catalog).with_batch_entries_max(1).with_attempts_max(1).run(|_| {
            clock.advance(MINUTE);
            acquire(&catalog, "rival")?;
            takeovers.push(head(&store));
            Ok(handled?)
        });
        assert_eq!(code(outcome), ErrorCode::StaleFence);
        assert_eq!(takeovers, [head(&store)], "it wrote after the takeover");
    }
}

#[test]
fn an_idle_owner_learns_of_its_replacement_when_it_renews() {
    let (_store, catalog) = temporary(options());
    let runner = runner(&catalog).with_follow(true).with_lease(Duration::from_millis(20));
    let running = thread::spawn(move || runner.run(|_| Ok(())));
    wait_until("the consumer exists", || {
        catalog.rebuild_consumer(&mirror(), "start again").run().is_ok()
    });
    assert_eq!(code(running.join().unwrap()), ErrorCode::StaleFence);
}

#[test]
fn the_lease_is_renewed_while_the_handler_works() {
    let (_store, catalog) = temporary(options());
    create(&catalog, "a/x");
    let lease = || consumer_status(&catalog).consumer.lease;
    let outcome = runner(&catalog).with_lease(Duration::from_millis(20)).run(|_| {
        let first = lease().unwrap().expires_at;
        wait_until("the lease is renewed", || lease().unwrap().expires_at.since(first) > 40);
        Ok(())
    });
    assert_eq!((outcome, lease()), (Ok(()), None));
}

#[test]
fn a_standby_waits_for_the_lease_to_end() {
    let clock = ManualClock::new(START);
    let (_store, catalog) = temporary(options().with_clock(clock.clone()));
    create(&catalog, "a/x");
    acquire(&catalog, "dead").unwrap();
    assert_eq!(code(runner(&catalog).run(|_| Ok(()))), ErrorCode::LeaseHeld);

    let standby = runner(&catalog).with_standby(true).with_lease(Duration::from_millis(50));
    let stop = StopSignal::new();
    stop.stop();
    assert_eq!(consume(&standby.clone().with_stop(stop)), [0; 0]);
    let standby = thread::spawn(move || consume(&standby));
    clock.advance(MINUTE);
    assert_eq!(standby.join().unwrap(), [1]);
}

#[test]
fn two_consumers_of_everything_do_not_feed_each_other() {
    let (store, catalog) = temporary(options());
    let stop = StopSignal::new();
    let seen = Mutex::new(Vec::new());
    let ids = ["one", "two"].map(|id| id.parse::<ConsumerId>().unwrap());
    let written = thread::scope(|scope| {
        let _stop = Finally(|| stop.stop());
        for id in &ids {
            let runner = catalog.consumer(id, Family::All).with_lease(60 * MINUTE);
            let runner = runner.with_stop(stop.clone());
            let record = |batch: &Batch<'_>| {
                seen.lock().extend(indexes(batch.envelopes()));
                Ok(())
            };
            scope.spawn(move || runner.run(record).unwrap());
        }
        let write_and_wait = |stream| {
            let index = create(&catalog, stream);
            wait_until("both have checkpointed", || {
                ids.iter().all(|id| checkpointed(&catalog, id) >= Some(index))
            });
            index.get()
        };
        let first = write_and_wait("a/x");
        // The log must stay quiet. It has the stream, and a lease and a checkpoint of each
        // consumer.
        thread::sleep(Duration::from_millis(100));
        assert_eq!(head(&store), at(5));
        // To get this write, both consumers must have read past each other's checkpoints.
        let second = write_and_wait("a/y");
        [first, first, second, second]
    });
    assert_eq!(*seen.lock(), written);
    // The log has the two streams, and a lease, two checkpoints and a release of each consumer.
    assert_eq!(head(&store), at(10));
}

#[test]
fn entries_that_it_does_not_follow_cost_few_checkpoints_and_bookkeeping_alone_none() {
    let (store, catalog) = temporary(options());
    create(&catalog, "a/x");
    let stop = StopSignal::new();
    let other = "other".parse().unwrap();
    let of_a = Subject::new(Family::Streams, Scope::Namespace("a".into()));
    let runner = catalog.consumer(&mirror(), of_a).with_lease(60 * MINUTE).with_stop(stop.clone());
    thread::scope(|scope| {
        let _stop = Finally(|| stop.stop());
        scope.spawn(|| consume(&runner));
        wait_until("it has checkpointed", || checkpointed(&catalog, &mirror()).is_some());
        let first = checkpointed(&catalog, &mirror());
        let owner = "one".parse().unwrap();

        let fence = catalog.acquire_lease(&other, Family::All, owner, MINUTE).run().unwrap().fence;
        let renew = |_| catalog.renew_lease(&other, fence, MINUTE).submit();
        for pending in Vec::from_iter((0..1500).map(renew)) {
            pending.wait().unwrap();
        }
        // The consumer must stay quiet. The checkpoints below confirm that it has read these
        // entries.
        thread::sleep(Duration::from_millis(100));
        assert_eq!(checkpointed(&catalog, &mirror()), first);

        let before = head(&store);
        fill(&catalog, "b", 0..2100);
        wait_until("its checkpoint keeps up", || {
            head(&store).since(checkpointed(&catalog, &mirror()).unwrap()) <= 1024
        });
        assert!(head(&store).since(before) <= 2100 + 3);
    });
}

#[test]
fn a_fork_of_history_holds_a_consumer_until_it_is_resumed() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    create(&catalog, "a/x");
    consume(&runner(&catalog));
    let expected = create(&catalog, "a/y");
    let now = store.now();
    store.close().unwrap();
    let next_log_id = LogId::new(1000);
    let next_fence = FenceToken::new(1000);
    let fork = Event::HistoryForked { cause: ForkCause::Restore, next_log_id, next_fence };
    append_directly(dir.path(), now, fork);

    let (_store, catalog) = open(&dir, options());
    assert_eq!(consumer_status(&catalog).state, ConsumerState::Held);
    assert_eq!(code(runner(&catalog).run(|_| Ok(()))), ErrorCode::ConsumerHeld);
    catalog.resume_consumer(&mirror(), "its output is older than the backup").run().unwrap();
    assert_eq!(consume(&runner(&catalog)), [expected.get()]);
}
