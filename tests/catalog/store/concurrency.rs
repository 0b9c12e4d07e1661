//! Many writes in flight, and many threads.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
};

use futures_lite::future::{block_on, poll_once};
use streambook::*;

use crate::support::*;

fn on_threads<T: Send>(count: u64, work: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn a_full_queue_neither_blocks_nor_reorders() -> Outcome {
    let clock = BlockingClock::default();
    let rig = Rig::with(None, |options| options.with_queue_capacity(2).with_clock(clock.clone()))?;
    let stalled = clock.0.lock().unwrap();
    let mut pending: Vec<_> =
        (0..200).map(|n| rig.create_stream(id(&n.to_string())).submit()).collect();
    assert!(pending.iter_mut().all(|it| block_on(poll_once(it)).is_none()));
    assert!(!rig.stream_exists(&id("0"))?, "reads go on, and show nothing that is not durable");
    drop(stalled);
    for (index, pending) in (1..=200).zip(pending).collect::<Vec<_>>().into_iter().rev() {
        assert_eq!(block_on(pending)?.index.get(), index);
    }
    Ok(())
}

#[test]
fn abandoned_writes_run_only_as_far_as_the_queue_holds_them() -> Outcome {
    let clock = BlockingClock::default();
    let rig = Rig::with(None, |options| options.with_queue_capacity(4).with_clock(clock.clone()))?;
    let stalled = clock.0.lock().unwrap();
    for n in 0..100 {
        drop(rig.create_stream(id(&n.to_string())).submit());
    }
    drop(stalled);
    rig.create_namespace("barrier").run()?;
    for queued in ["0", "1", "2", "3"] {
        assert!(rig.stream_exists(&id(queued))?);
    }
    // The sequencer may have taken one queue's worth, and one on its way out, before it stalled.
    assert!(rig.entries()?.len() <= 9);
    Ok(())
}

#[test]
fn abandoned_writes_are_kept_only_within_a_quarter_of_the_memory_budget() -> Outcome {
    let clock = BlockingClock::default();
    let rig = Rig::with(None, |it| it.with_memory_budget_bytes(8 << 20).with_clock(clock.clone()))?;
    let create = |n: usize| {
        let properties = [("schema", "x".repeat(500_000))];
        rig.create_stream(NewStream::new(id(&n.to_string())).with_properties(properties)).submit()
    };
    let stalled = clock.0.lock().unwrap();
    for n in 0..40 {
        drop(create(n));
    }
    let held = Vec::from_iter((40..50).map(create));
    drop(stalled);
    for pending in held {
        pending.wait()?;
    }
    // Four fit in 2 MiB, and the sequencer may have taken one more before it stalled.
    let abandoned = rig.entries()?.len() - 10;
    assert!((4..=5).contains(&abandoned), "{abandoned}");
    Ok(())
}

#[test]
fn a_blocking_write_does_not_overtake_submitted_ones() -> Outcome {
    let rig = Rig::built_in()?;
    for stream in (0..50).map(|n| id(&n.to_string())) {
        drop(rig.create_stream(&stream).submit());
        assert_eq!(rig.increase_partitions(&stream, 2).run()?.layout.log_count(), 2);
    }
    Ok(())
}

#[test]
fn writes_can_be_awaited_from_spawned_tasks() -> Outcome {
    on_each_storage(|rig| {
        let catalog = Catalog::clone(rig);
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let task = runtime.spawn(async move {
            let created = catalog.create_stream(clicks()).await?;
            let log = catalog.open_log(&clicks(), created.layout.log_of(0)?).await?;
            log.append(1, "record").await?;
            catalog.drop_stream(&clicks(), true).await
        });
        assert!(runtime.block_on(task)??);
        Ok(())
    })
}

#[test]
fn one_of_many_racing_creates_wins() -> Outcome {
    on_each_storage(|rig| {
        for stream in (0..10).map(|n| id(&n.to_string())) {
            let outcomes = on_threads(6, |n| {
                let new = NewStream::new(&stream).with_properties([("by", n.to_string())]);
                Ok(rig.create_stream(new).run().map_err(|it| it.code()))
            })?;
            let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            assert_eq!(won, [Ok(rig.load_stream(&stream)?)]);
            assert_eq!(lost, vec![Err(ErrorCode::AlreadyExists); 5]);
        }
        Ok(())
    })
}

#[test]
fn expected_versions_lose_no_update() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create_stream(new_clicks(1).with_properties([("count", "0")])).run()?;
    let try_increment = || {
        let stream = rig.load_stream(&clicks())?;
        let next = stream.properties["count"].parse::<u64>().unwrap() + 1;
        let replace = rig.replace_stream_properties(&clicks(), [("count", next.to_string())], next);
        match replace.expected_version(stream.metadata_version).run() {
            Err(Error::VersionConflict { .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    on_threads(4, |_| {
        let mut done = 0;
        while done < 20 {
            done += u32::from(try_increment()?);
        }
        Ok(())
    })?;
    assert_eq!(&rig.load_stream(&clicks())?.properties["count"], "80");
    Ok(())
}

#[test]
fn no_thread_reads_anything_older_than_an_acknowledged_write() -> Outcome {
    const LAST: u64 = 150;
    let rig = Rig::built_in()?;
    let named = |prefix: u64| {
        let naming = TableNaming::new("${stream.property.n}");
        to_lake().with_table_naming(naming.with_table_namespace_prefix(prefix.to_string()))
    };
    rig.register_table_catalog(lake()).run()?;
    rig.create_namespace(Namespace::new(NAMESPACE).with_materialization(named(0))).run()?;
    rig.create_stream(new_clicks(1).with_properties([("n", "0")])).run()?;
    let acknowledged = AtomicU64::new(0);

    let write = |n: u64| -> Result<()> {
        let replace = rig.replace_stream_properties(&clicks(), [("n", n.to_string())], n);
        let rename = rig.set_namespace_materialization(NAMESPACE, named(n));
        rig.atomically([replace.into_step()?, rename.into_step()?]).run()?;
        acknowledged.store(n, SeqCst);
        Ok(())
    };
    let read = || {
        let floor = acknowledged.load(SeqCst);
        let table = rig.resolve_materialization(&clicks())?.unwrap().table_identifier.clone();
        assert_eq!(table.namespace, table.name, "one read sees one index");
        let resolved: u64 = table.name.parse().unwrap();
        let loaded = rig.load_stream(&clicks())?.source_revision.unwrap_or(0);
        assert!(floor <= resolved && resolved <= loaded, "{floor}, {resolved}, {loaded}");
        Ok::<_, Error>(floor)
    };
    on_threads(3, |thread| match thread {
        0 => {
            for n in 1..=LAST {
                write(n)?;
                read()?;
            }
            Ok(())
        }
        _ => {
            while read()? < LAST {
                thread::yield_now();
            }
            Ok(())
        }
    })?;
    Ok(())
}

#[test]
fn a_cached_absence_ends_with_the_write() -> Outcome {
    let rig = Rig::built_in()?;
    on_threads(4, |thread| {
        for stream in (0..25).map(|n| id(&format!("{thread}-{n}"))) {
            assert!(!rig.stream_exists(&stream)?);
            rig.create_stream(&stream).run()?;
            assert!(rig.stream_exists(&stream)?);
            rig.drop_stream(&stream, false).run()?;
            assert!(!rig.stream_exists(&stream)?);
        }
        Ok(())
    })?;
    assert_eq!(rig.head(), 200);
    Ok(())
}
