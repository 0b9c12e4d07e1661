//! Writes, reads, watches and consumers, on whichever member.

use std::{sync::Arc, thread, time::Duration};

use streambook::{
    data::{FaultyLogStorage, Offset, StorageOp},
    internal::CursorInternals,
    *,
};

use crate::support::*;

#[test]
fn a_follower_gives_what_the_leader_decided_and_every_member_sees_it() {
    let nodes = TestCluster::of_three();
    let [leader, follower, other] = nodes.roles().map(|node| nodes.catalog(node));
    for (number, writer) in [&leader, &follower, &other].into_iter().cycle().take(30).enumerate() {
        let created = create(writer, number);
        assert_eq!(
            code(write_with_retries(|| follower.create_stream(id(number)))),
            ErrorCode::AlreadyExists
        );
        assert!(follower.reading(Reads::Local).stream_exists(&id(number)).unwrap());
        assert!(writer.reading(Reads::Local).stream_exists(&id(number)).unwrap());
        for reader in [&other, &follower, &leader] {
            assert_eq!(reader.load_stream(&id(number)).unwrap(), created.value);
        }
    }

    let stale = MetadataVersion::new(9);
    let refusal =
        write_with_retries(|| follower.increase_partitions(&id(0), 2).expected_version(stale));
    let Err(Error::VersionConflict { id: stream, expected, actual, .. }) = refusal else {
        panic!("{refusal:?}")
    };
    assert_eq!((stream, expected, actual), (id(0), stale, Some(MetadataVersion::new(1))));

    let mut lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    lake.connection = [("password", "hunter2")].into();
    let registered = write_with_retries(|| follower.register_table_catalog(lake.clone())).unwrap();
    assert_eq!(registered.warnings, [Warning::InlineSecret("password".to_owned())]);
    assert_eq!(*other.get_table_catalog("lake").unwrap().unwrap(), lake);

    let tenant: TenantName = "acme".parse().unwrap();
    write_with_retries(|| follower.store().create_tenant(&tenant)).unwrap();
    create(&other.store().tenant(&tenant).unwrap(), "theirs");
    with_retries(|| follower.create_stream(id("dry run")).dry_run().run()).unwrap();
    assert!(!leader.stream_exists(&id("dry run")).unwrap());

    // Payloads would lie on one member only, but a stream's whole lifecycle works without them.
    assert_eq!(code(follower.open_writer(&id(1)).wait()), ErrorCode::Unsupported);
    assert!(write_with_retries(|| follower.drop_stream(&id(1), true)).unwrap().value);
    assert_eq!(code(other.load_stream(&id(1))), ErrorCode::StreamPermanentlyDeleted);
    with_retries(|| other.store().rebuild().run()).unwrap();
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn a_refusal_of_inline_secrets_binds_every_member() {
    let nodes = TestCluster::of_three();
    let members = nodes.roles().map(|node| nodes.catalog(node));
    write_with_retries(|| members[1].store().refuse_inline_secrets()).unwrap();
    for member in &members {
        let refusal = write_with_retries(|| member.kv_put("password", "hunter2"));
        assert!(matches!(refusal, Err(Error::InlineSecretRefused { .. })), "{refusal:?}");
        assert!(with_retries(|| member.store().refuses_inline_secrets()).unwrap());
    }
}

#[test]
fn writes_in_flight_on_a_follower_commit_in_the_order_of_submission() {
    let nodes = TestCluster::of_three();
    let follower = nodes.catalog(nodes.roles()[1]);
    let pending: Vec<_> = (0..5000).map(|it| follower.create_stream(id(it)).submit()).collect();
    let outcomes: Vec<_> = pending.into_iter().map(Pending::wait).collect();
    let indexes: Vec<_> = outcomes.iter().flatten().map(|it| it.index).collect();
    assert!(!indexes.is_empty() && indexes.is_sorted_by(|a, b| a < b));
    assert!(outcomes.iter().all(|it| it.as_ref().err().is_none_or(|it| !it.code().is_refusal())));
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn leases_expire_again_after_every_clock_was_ahead() {
    let mut nodes = TestCluster::new();
    let now = SystemClock.now();
    let clock = ManualClock::new(now);
    nodes.options = nodes.options.with_clock(clock.clone());
    let nodes = nodes.formed();
    let catalog = nodes.catalog(nodes.roles()[1]);
    clock.advance(Duration::from_hours(365 * 24));
    create(&catalog, "from the future");
    clock.set(now);

    let mirror: ConsumerId = "mirror".parse().unwrap();
    let hour = Duration::from_hours(1);
    let acquire = |owner: &str| {
        write_with_retries(|| {
            catalog.acquire_lease(&mirror, Family::Streams, owner.parse().unwrap(), hour)
        })
    };
    acquire("one").unwrap();
    assert_eq!(code(acquire("two")), ErrorCode::LeaseHeld);
    clock.advance(2 * hour);
    acquire("two").unwrap();
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn keys_leases_checkpoints_and_cursors_outlive_the_leader() {
    let mut nodes = TestCluster::of_three();
    let [leader, follower, other] = nodes.roles();
    let (old, new) = (nodes.catalog(leader), nodes.catalog(follower));
    let key = IdempotencyKey::new("once").unwrap();
    let keyed =
        |it: &Catalog| it.create_stream(id("a")).idempotency_key(key.clone()).submit().wait();
    let first = with_retries(|| keyed(&old)).unwrap();
    let mirror: ConsumerId = "mirror".parse().unwrap();
    let hour = Duration::from_hours(1);
    let acquire = |it: &Catalog, owner: &str| {
        write_with_retries(|| {
            it.acquire_lease(&mirror, Family::Streams, owner.parse().unwrap(), hour)
        })
    };
    let lease = acquire(&old, "one").unwrap().value;
    let mut watch = old.watch(Family::Streams, Start::Beginning).unwrap();
    let cursor = watch.next().unwrap().unwrap().envelopes()[0].cursor.clone();
    write_with_retries(|| new.checkpoint(&mirror, lease.fence, cursor.clone(), "1")).unwrap();
    create(&old, "b");
    drop(watch);
    nodes.stop(leader);

    assert_eq!(code(old.load_stream(&id("a"))), ErrorCode::Closed);
    assert_eq!(with_retries(|| keyed(&new)).unwrap(), first);
    assert_eq!(code(acquire(&new, "two")), ErrorCode::LeaseHeld);
    let checkpoint =
        nodes.catalog(other).get_consumer(&mirror).unwrap().unwrap().checkpoint.unwrap();
    let resumed =
        nodes.catalog(other).watch(Family::Streams, Start::After(checkpoint.cursor)).unwrap();
    let deliveries = resumed.until_head().unwrap().map(Result::unwrap);
    let objects: Vec<_> =
        deliveries.flat_map(|it| it.envelopes().to_vec()).map(|it| it.object).collect();
    assert_eq!(objects, ["/streams/md/b"]);
}

#[test]
fn a_consumer_on_a_follower_carries_on_through_a_time_without_a_majority() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_millis(500);
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);
    let stop = StopSignal::new();
    let runner = catalog.consumer(&"mirror".parse().unwrap(), Family::Streams);
    let runner = runner.with_lease(TIMEOUT).with_stop(stop.clone());
    let (seen, deliveries) = crossbeam_channel::unbounded();
    let (release, released) = crossbeam_channel::unbounded::<()>();
    let consumer = thread::spawn(move || {
        runner.run(|batch| {
            batch.envelopes().iter().try_for_each(|it| seen.send(it.object.clone()))?;
            let _ = released.recv();
            Ok(())
        })
    });
    create(&catalog, "before");
    assert_eq!(deliveries.recv_timeout(TIMEOUT).unwrap(), "/streams/md/before");

    // Its checkpoint meets the outage, which lasts for longer than one call waits.
    nodes.stop(leader);
    nodes.stop(other);
    drop(release);
    for _ in 0..3 {
        assert_eq!(code(catalog.list_namespaces()), ErrorCode::Unavailable);
    }
    nodes.start(other);
    create(&catalog, "after");
    assert_eq!(deliveries.recv_timeout(TIMEOUT).unwrap(), "/streams/md/after");
    assert!(!consumer.is_finished());
    stop.stop();
    drop(consumer.join().unwrap());
}

#[test]
fn without_a_majority_calls_fail_and_say_whether_they_may_have_written() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_millis(500);
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(leader);
    create(&catalog, "kept");
    nodes.stop(follower);
    nodes.stop(other);

    // One member alone may not even report a refusal or a no-op.
    assert_eq!(code(catalog.create_stream(id("kept")).run()), ErrorCode::Unavailable);
    assert_eq!(code(catalog.drop_namespace("none").run()), ErrorCode::Unavailable);
    assert_eq!(code(catalog.load_stream(&id("kept"))), ErrorCode::Unavailable);
    assert!(catalog.reading(Reads::Local).stream_exists(&id("kept")).unwrap());
    let pending: Vec<_> = (0..10_000).map(|it| catalog.create_stream(id(it)).submit()).collect();
    let codes: Vec<_> = pending.into_iter().map(|it| code(it.wait())).collect();
    assert!(
        codes.iter().all(|it| matches!(it, ErrorCode::Unavailable | ErrorCode::OutcomeUnknown))
    );
    assert!(!nodes.cluster(leader).status().unwrap().has_quorum);
    let report = nodes.cluster(leader).verify(&[]).unwrap();
    assert_eq!(report.verdict, audit::Verdict::CouldNotCheck);
    assert_eq!(report.findings.iter().filter(|it| it.code == "unreachable").count(), 2);

    nodes.start(follower);
    create(&catalog, "later");
    let streams = with_retries(|| catalog.list_streams("md")).unwrap().map(Result::unwrap);
    for number in streams.filter_map(|it| it.name.parse::<usize>().ok()) {
        assert_eq!(codes[number], ErrorCode::OutcomeUnknown, "{number} was said not to be written");
    }
}

#[test]
fn a_follower_and_its_leader_confirm_a_read_only_if_they_are_a_majority() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_millis(500);
    for node in 1..=4 {
        nodes.start_with(node, nodes.config(node, (1..=4).map(|it| nodes.peer(it))));
    }
    nodes.await_voters(&[1, 2, 3, 4]);
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);
    create(&nodes.catalog(leader), "kept");
    nodes.stop(4);
    assert!(with_retries(|| catalog.stream_exists(&id("kept"))).unwrap());
    nodes.stop(other);
    assert_eq!(code(catalog.stream_exists(&id("kept"))), ErrorCode::Unavailable);
}

#[test]
fn members_that_share_a_log_storage_have_partitions_and_only_the_leader_sweeps() {
    let storage = FaultyLogStorage::default().with_provisioning();
    let mut nodes = TestCluster::new();
    nodes.options = nodes.options.with_log_storage(Arc::new(storage.clone()));
    let nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles().map(|node| nodes.catalog(node));

    let stream = create(&follower, "ticks").value;
    assert_eq!(stream.state, LifecycleState::Active);
    assert!(storage.calls_of(StorageOp::Provision).contains(&stream.layout.log_ids[0]));
    follower.open_partition(&id("ticks"), 0).wait().unwrap().append(1, "tick").wait().unwrap();
    let log = other.open_partition(&id("ticks"), 0).wait().unwrap();
    assert_eq!(log.read_entry(Offset::new(0)).wait().unwrap().unwrap().payload, "tick");

    let key = FeedKey::new("x", "spot", "BTC", "trades");
    write_with_retries(|| other.declare([Declaration::new(key.clone()).with_stream(id("ticks"))]))
        .unwrap();
    let is_observed = || other.get_feed(&key).unwrap().unwrap().observation.is_some();
    let term = nodes.cluster(1).status().unwrap().term;
    follower.store().run_until_idle().unwrap();
    assert!(!is_observed() || nodes.cluster(1).status().unwrap().term != term);
    eventually(|| {
        for catalog in [&leader, &follower, &other] {
            let _ = catalog.store().run_until_idle();
        }
        is_observed().then_some(()).ok_or("no sweep")
    });

    write_with_retries(|| follower.drop_stream(&id("ticks"), false)).unwrap();
    assert_eq!(code(log.append(1, "late").wait()), ErrorCode::LogFenced);
}

#[test]
fn opening_a_log_yields_while_it_waits_for_a_majority() {
    let mut nodes = TestCluster::new();
    nodes.options = nodes.options.with_log_storage(Arc::new(FaultyLogStorage::default()));
    nodes.timeout = Duration::from_secs(2);
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);
    create(&catalog, "ticks");
    nodes.stop(leader);
    nodes.stop(other);

    let mut partition = catalog.open_partition(&id("ticks"), 0);
    let mut writer = catalog.open_writer(&id("ticks"));
    let mut reader = catalog.open_reader(&id("ticks"));
    assert!(yields(&mut partition) && yields(&mut writer) && yields(&mut reader));
    let codes = [code(partition.wait()), code(writer.wait()), code(reader.wait())];
    assert_eq!(codes, [ErrorCode::Unavailable; 3]);
}

#[test]
fn a_checkpoint_yields_while_its_member_catches_up_with_the_cursor() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_secs(2);
    let mut nodes = nodes.formed();
    let [leader, behind, other] = nodes.roles();
    nodes.stop(behind);
    let catalog = nodes.catalog(leader);
    let mirror: ConsumerId = "mirror".parse().unwrap();
    let owner = || "one".parse().unwrap();
    let hour = Duration::from_hours(1);
    let lease =
        write_with_retries(|| catalog.acquire_lease(&mirror, Family::Streams, owner(), hour));
    let fence = lease.unwrap().value.fence;
    let cursor =
        with_retries(|| catalog.watch(Family::Streams, Start::Now)).unwrap().cursor().clone();
    nodes.stop(leader);
    nodes.stop(other);
    nodes.start(behind);

    let catalog = nodes.catalog(behind);
    let checkpoint = |cursor: &Cursor| catalog.checkpoint(&mirror, fence, cursor.clone(), "1");
    let mut pending = checkpoint(&cursor).submit();
    assert!(yields(&mut pending));
    assert_eq!(code(pending.wait()), ErrorCode::Unavailable);

    nodes.start(other);
    let mut forged = cursor.clone();
    forged.move_to(Position { hash: ChainHash::default(), ..cursor.position() });
    assert_eq!(code(write_with_retries(|| checkpoint(&forged))), ErrorCode::InvalidCursor);
    write_with_retries(|| checkpoint(&cursor)).unwrap();
    let steps = [&cursor, &forged].map(|it| checkpoint(it).into_step().unwrap());
    assert_eq!(catalog.atomically(steps).submit().wait_detailed().unwrap_err().step, Some(1));
}

/// Whether the first poll leaves the future pending. One that blocks is complete by then.
fn yields(future: &mut (impl Future + Unpin)) -> bool {
    futures_util::FutureExt::now_or_never(future).is_none()
}
