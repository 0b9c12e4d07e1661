//! What an operator can tell from the status.

use serde_json::json;
use streambook::*;

use crate::{consumers::acquire, support::*};

#[test]
fn a_slow_consumer_moves_its_checkpoint_and_a_stuck_one_does_not() {
    let clock = ManualClock::new(START);
    let (_store, catalog) = temporary(options().with_clock(clock.clone()));
    fill(&catalog, "a", 0..2);
    let mut samples = Vec::new();
    let outcome = runner(&catalog).with_lease(60 * MINUTE).with_batch_entries_max(1).run(|_| {
        for _ in 0..2 {
            clock.advance(MINUTE);
            let ConsumerStatus { state, consumer, lag, .. } = consumer_status(&catalog);
            let moved_ms = consumer.checkpoint.map(|it| it.at.since(START));
            samples.push((state, lag.applied.get(), lag.age_ms, moved_ms));
        }
        Ok(())
    });
    let expected = vec![
        (ConsumerState::Running, 0, 60_000, None),
        (ConsumerState::Running, 0, 120_000, None),
        (ConsumerState::Running, 1, 180_000, Some(120_000)),
        (ConsumerState::Running, 1, 240_000, Some(120_000)),
    ];
    assert_eq!((outcome, samples), (Ok(()), expected));

    catalog.create_namespace("not-followed").run().unwrap();
    let lag = consumer_status(&catalog).lag;
    assert_eq!((lag.entries, lag.age_ms), (0, 0));
}

#[test]
fn a_stale_owner_differs_from_a_takeover() {
    let clock = ManualClock::new(START);
    let (_store, catalog) = temporary(options().with_clock(clock.clone()));
    let sample = || {
        let status = consumer_status(&catalog);
        (status.state, status.consumer.lease.map(|it| (it.owner, it.fence, it.taken_from)))
    };
    let Lease { owner: old, fence, .. } = acquire(&catalog, "old").unwrap();
    assert_eq!(sample(), (ConsumerState::Running, Some((old.clone(), fence, None))));
    clock.advance(MINUTE);
    assert_eq!(sample(), (ConsumerState::OwnerStale, Some((old.clone(), fence, None))));
    let new = acquire(&catalog, "new").unwrap();
    assert_eq!(sample(), (ConsumerState::Running, Some((new.owner, fence.next(), Some(old)))));
    catalog.release_lease(&mirror(), new.fence).run().unwrap();
    assert_eq!(sample(), (ConsumerState::Unowned, None));
}

#[test]
fn a_projection_that_is_behind_shows_since_when() {
    let clock = ManualClock::new(START);
    let counts = Counts::new();
    let (store, catalog) = temporary(counts.options().with_clock(clock.clone()));
    let sample = || {
        let ProjectionStatus { state, lag, last_applied_at, stopped, .. } =
            projection_status(&store, "counts");
        assert_eq!(stopped, None);
        (state, lag.entries, lag.age_ms, last_applied_at.map(|it| it.since(START)))
    };
    assert_eq!(sample(), (ProjectionState::Current, 0, 0, None));
    create(&catalog, "a/x");
    store.run_until_idle().unwrap();

    let gate = counts.gate.lock();
    create(&catalog, "a/slow");
    clock.advance(MINUTE);
    create(&catalog, "a/y");
    assert_eq!(sample(), (ProjectionState::CatchingUp, 2, 60_000, Some(0)));
    drop(gate);
    store.run_until_idle().unwrap();
    assert_eq!(sample(), (ProjectionState::Current, 0, 0, Some(60_000)));

    let gate = counts.gate.lock();
    catalog.quarantine(Counts::follower(), at(1), "a test stream").run().unwrap();
    wait_until("the rebuild has begun", || sample().0 == ProjectionState::Rebuilding);
    assert_eq!(store.projection("counts").unwrap().get(&Counts::key("a")), Ok(Some(3)));
    drop(gate);
    assert_eq!((Counts::of_a(&store), sample().0), (Ok(Some(2)), ProjectionState::Current));
}

#[test]
fn a_tenant_sees_only_its_own_consumers_and_the_store_sees_all() {
    let (store, catalog) = temporary(options());
    let other = store.initialize(&"other".parse().unwrap()).unwrap();
    create(&catalog, "a/x");
    assert_eq!((consume(&runner(&catalog)), consume(&runner(&other))), (vec![2], vec![]));
    let own = [&catalog, &other].map(consumer_status);
    assert_eq!([&own[0].tenant, &own[1].tenant], [catalog.name(), other.name()]);
    assert_eq!(store.status().unwrap().consumers, own);
}

#[test]
fn the_json_form_is_flat() {
    let (store, catalog) = temporary(options());
    create(&catalog, "a/x");
    acquire(&catalog, "one").unwrap();
    let status = serde_json::to_value(store.status().unwrap()).unwrap();
    let fields = [
        ("/head/index", json!(2)),
        ("/projections/0/name", json!("catalog")),
        ("/projections/0/applied", json!(2)),
        ("/projections/0/lag", json!(0)),
        ("/projections/0/generation", json!(1)),
        ("/consumers/0/id", json!("mirror")),
        ("/consumers/0/state", json!("running")),
        ("/consumers/0/subject", json!({"family": "streams", "scope": "tenant"})),
        ("/consumers/0/lag", json!(2)),
        ("/consumers/0/lease/owner", json!("one")),
    ];
    for (pointer, expected) in fields {
        assert_eq!(status.pointer(pointer), Some(&expected), "{pointer}");
    }
}
