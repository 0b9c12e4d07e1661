//! Rebuilds while the store is in use, and kills in the middle of a rebuild.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use streambook::*;

use crate::{support::*, trace::at_step};

fn name(text: &str) -> ProjectionName {
    text.parse().unwrap()
}

/// Checks that a closed store has one generation of each projection on disk, and no orphan.
#[track_caller]
fn assert_no_orphans(dir: &Path) {
    let families = rocksdb::DB::list_cf(&Default::default(), dir.join("derived")).unwrap();
    let generations = families.iter().filter(|family| family.contains('@'));
    assert_eq!(generations.count(), BuiltIn::ALL.len() + 1, "{families:?}");
}

#[test]
fn an_empty_log_is_rebuilt_and_waited_for_at_once() {
    let (store, _) = temporary(Counts::new().options());
    assert_eq!(store.wait_for(at(0), Duration::ZERO), Ok(()));
    assert_eq!(Counts::of_a(&store), Ok(None));
    let before = digests(&store);
    let rebuilt = store.rebuild().run().unwrap();
    assert_eq!(rebuilt[0].through, at(0));
    assert_eq!(before, rebuilt.into_iter().map(|it| (it.projection, it.digest)).collect());
}

#[test]
fn a_rebuild_logs_who_why_and_the_digest() {
    let (store, catalog) = temporary(options());
    fill(&catalog, "a", 0..10);
    let digest = projection_status(&store, "catalog").digest.unwrap();
    let rebuild = store.rebuild().only(BuiltIn::Catalog).actor("operator".parse().unwrap());
    rebuild.reason("bad disk").run().unwrap();

    let [logged] = drain(catalog.watch(Family::Generations, at(0))).try_into().unwrap();
    let projection = name("catalog");
    let generation = Generation::new(2);
    let expected =
        Event::ProjectionRebuilt { projection, version: 3, generation, through: at(10), digest };
    assert_eq!(logged.event, expected);
    assert_eq!((logged.actor.as_str(), logged.reason.as_deref()), ("operator", Some("bad disk")));
    assert_eq!(projection_status(&store, "catalog").generation, generation);
    assert_eq!(projection_status(&store, "presence").generation, Generation::new(1));
}

#[test]
fn the_old_generation_serves_and_takes_writes_until_the_switch() {
    let (store, catalog) = temporary(Counts::new().options());
    fill(&catalog, "a", 0..10);
    for (projection, streams) in [("catalog", 11), ("counts", 12)] {
        let listing = catalog.list_streams("a").unwrap();
        let meanwhile = store.clone();
        at_step("rebuild.filled", move || {
            let status = projection_status(&meanwhile, projection);
            assert_eq!((status.state, status.generation.get()), (ProjectionState::Rebuilding, 1));
            let twice = meanwhile.rebuild().only(name(projection)).run();
            assert_eq!(code(twice), ErrorCode::InvalidArgument);
            create(&meanwhile.catalog(), &format!("a/during-{projection}"));
            assert_eq!(Counts::of_a(&meanwhile), Ok(Some(streams as u64)));
        });
        store.rebuild().only(name(projection)).run().unwrap();
        assert_eq!(
            listing.into_vec().unwrap().len(),
            streams - 1,
            "a listing outlives its generation"
        );
        assert_eq!(catalog.list_streams("a").unwrap().count(), streams);
        assert_eq!(Counts::of_a(&store), Ok(Some(streams as u64)));
    }
}

#[test]
fn readers_never_see_less_while_everything_is_rebuilt_under_writes() {
    let dir = tempfile::tempdir().unwrap();
    let counts = Counts::new();
    let (store, catalog) = open(&dir, counts.options());
    fill(&catalog, "a", 0..600);
    let is_done = AtomicBool::new(false);
    let written = AtomicU64::new(600);
    // These count the rounds that the writer and the reader have finished.
    let rounds = Arc::<[AtomicU64; 2]>::default();
    let repeat = |work: &dyn Fn(u64), rounds: &AtomicU64| {
        while !is_done.load(SeqCst) {
            work(written.load(SeqCst));
            rounds.fetch_add(1, SeqCst);
            // This only leaves some of the CPU to the rebuild.
            thread::sleep(Duration::from_millis(2));
        }
    };
    let write = |n| {
        fill(&catalog, "a", n..n + 1);
        written.store(n + 1, SeqCst);
    };
    let read = |acknowledged| {
        let listing = catalog.list_streams("a").unwrap();
        let index = listing.index();
        let listed = listing.into_vec().unwrap().len() as u64;
        assert!(listed >= acknowledged, "{listed} streams at index {index}");
        assert!(Counts::of_a(&store).unwrap() >= Some(listed));
        let Status { head, projections, .. } = store.status().unwrap();
        assert_eq!(projections.len(), BuiltIn::ALL.len() + 1);
        assert!(projections.iter().all(|it| (at(600)..=head.index).contains(&it.lag.applied)));
    };
    thread::scope(|scope| {
        let _done = Finally(|| is_done.store(true, SeqCst));
        scope.spawn(|| repeat(&write, &rounds[0]));
        scope.spawn(|| repeat(&read, &rounds[1]));
        for generation in 2..5 {
            // The rebuild waits for two more rounds of each, so that a whole one falls inside it.
            let rounds = Arc::clone(&rounds);
            at_step("rebuild.filled", move || {
                for count in rounds.iter() {
                    let before = count.load(SeqCst);
                    wait_until("a round overlaps the rebuild", || count.load(SeqCst) >= before + 2);
                }
            });
            let rebuilt = store.rebuild().run().unwrap();
            let generations = Vec::from_iter(rebuilt.iter().map(|it| it.generation.get()));
            assert_eq!(generations, vec![generation; BuiltIn::ALL.len() + 1]);
        }
    });

    assert_eq!(Counts::of_a(&store), Ok(Some(written.load(SeqCst))));
    let live = digests(&store);
    store.close().unwrap();
    assert_no_orphans(dir.path());
    assert_eq!(replayed_digests(dir.path(), counts.options()), live);
}

#[test]
fn a_rebuild_that_is_killed_leaves_whole_rows_and_no_orphan() {
    let counts = Counts::new();
    if let Some((dir, task)) = ChildProcess::role() {
        let (store, catalog) = open(dir, counts.options());
        let (projection, step) = task.split_once(' ').unwrap();
        create(&catalog, &format!("a/{task}"));
        at_step(step, || ChildProcess::wait_to_be_killed());
        store.rebuild().only(name(projection)).run().unwrap();
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    fill(&open(&dir, counts.options()).1, "a", 0..300);
    let steps = ["rebuild.started", "rebuild.filled", "rebuild.switched", "rebuild.flushed"];
    let tasks = steps.into_iter().flat_map(|step| ["catalog", "counts"].map(|it| (it, step)));
    for ((projection, step), streams) in tasks.zip(301..) {
        let mut child = ChildProcess::spawn(dir.path(), &format!("{projection} {step}"));
        child.wait_until_ready();
        child.kill();

        let (store, catalog) = open(&dir, counts.options());
        assert_eq!(store.repairs(), [], "{projection} at {step}");
        assert_eq!(catalog.list_streams("a").unwrap().count() as u64, streams);
        assert_eq!(Counts::of_a(&store), Ok(Some(streams)));
        store.close().unwrap();
        assert_no_orphans(dir.path());
    }
    let live = digests(&open(&dir, counts.options()).0);
    assert_eq!(replayed_digests(dir.path(), counts.options()), live);
}

#[test]
fn a_rebuild_that_fails_leaves_no_orphan_and_spares_the_others() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, Counts::new().options());
    create(&catalog, "a/bad");
    assert_eq!(code(store.rebuild().only(name("other")).run()), ErrorCode::NoSuchProjection);
    assert_eq!(code(store.rebuild().run()), ErrorCode::Poisoned);
    let generations =
        ["catalog", "counts"].map(|it| projection_status(&store, it).generation.get());
    assert_eq!(generations, [2, 1]);

    let closing = store.clone();
    at_step("rebuild.filled", move || closing.close().unwrap());
    assert_eq!(code(store.rebuild().run()), ErrorCode::Closed);
    assert_no_orphans(dir.path());
    let (store, _) = open(&dir, options().with_mode(OpenMode::ReadOnly));
    assert_eq!(code(store.rebuild().run()), ErrorCode::ReadOnly);
}

#[test]
fn a_rebuild_never_serves_rows_that_ignore_a_newer_quarantine() {
    let (store, catalog) = temporary(Counts::new().options());
    fill(&catalog, "a", 0..5);
    let meanwhile = store.clone();
    at_step("rebuild.filled", move || {
        meanwhile.catalog().quarantine(Counts::follower(), at(2), "a test").run().unwrap();
        assert_eq!(Counts::of_a(&meanwhile), Ok(Some(4)));
    });
    let rebuild = || store.rebuild().only(name("counts")).run();
    assert!(rebuild().unwrap_err().to_string().contains("changed during its rebuild"));
    assert_eq!(Counts::of_a(&store), Ok(Some(4)));
    let digest = projection_status(&store, "counts").digest;
    assert_eq!(Some(rebuild().unwrap()[0].digest), digest);
}

#[test]
fn a_rebuild_revives_neither_a_dropped_stream_nor_a_released_feed() {
    let (store, catalog) = temporary(options().with_clock(ManualClock::new(START)));
    let stream = id("a/x");
    let feed = FeedKey::new("binance", "spot", "BTC", "trades");
    let racing = [catalog.create_stream(&stream).submit(), catalog.create_stream(&stream).submit()];
    catalog.drop_stream(&stream, false).run().unwrap();
    assert_eq!(racing.map(|it| it.wait().is_ok()), [true, false]);
    let old = Declaration::new(feed.clone()).with_updated_at(UnixMs::new(1));
    catalog.declare([old.clone()]).run().unwrap();
    catalog.release([feed], None).run().unwrap();

    for _ in 0..2 {
        let late = catalog.replace_stream_properties(&stream, [("late", "yes")], 9).run();
        assert_eq!(code(late), ErrorCode::StreamPermanentlyDeleted);
        assert_eq!(catalog.declare([old.clone()]).run().unwrap().applied, 0);
        assert_eq!(catalog.presence(PresenceFilter::default()).unwrap().count(), 0);
        store.rebuild().run().unwrap();
    }
}
