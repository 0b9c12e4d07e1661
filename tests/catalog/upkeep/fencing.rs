//! A dropped stream takes no more writes, and a purged one leaves nothing.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
};

use streambook::{ErrorCode::*, data::*, *};

use crate::support::*;

#[test]
fn opening_changes_nothing() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let logs = rig.create(2)?;
    let head = rig.head();
    let calls = storage.calls().len();
    rig.open_log(&clicks(), logs[0]).wait()?;
    rig.open_partition(&clicks(), 1).wait()?;
    rig.open_writer(&clicks()).wait()?;
    rig.open_reader(&clicks()).wait()?;
    assert_eq!(rig.head(), head);
    assert!(storage.calls()[calls..].iter().all(|call| call.op == StorageOp::State));
    Ok(())
}

#[test]
fn writing_and_trimming_do_not_touch_the_source_log() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        let head = rig.head();
        let log = rig.open_partition(&clicks(), 0).wait()?;
        log.append(2, "records").wait()?;
        log.hard_trim(Offset::new(1)).wait()?;
        assert_eq!(rig.head(), head);
        Ok(())
    })
}

/// Drops a stream under writers, half of which reopen it for every write. Returns how many appends
/// were acknowledged, and how many records the logs had when the drop returned.
fn drop_under_writers(rig: &Rig, purge: bool) -> Outcome<(u64, u64)> {
    let reader = rig.open_reader(&clicks()).wait()?;
    let acknowledged = AtomicU64::new(0);
    let write_until_refused = |reopens: bool| -> Result<()> {
        let mut writer = rig.open_writer(&clicks()).wait()?;
        loop {
            writer.write(RoutingKey::RoundRobin, 1, "record").wait()?;
            acknowledged.fetch_add(1, SeqCst);
            if reopens {
                writer = rig.open_writer(&clicks()).wait()?;
            }
        }
    };
    let written = || -> Result<u64> {
        reader.layout().log_ids.iter().map(|&log| Ok(reader.end_offset(log).wait()?.get())).sum()
    };
    let at_the_drop = thread::scope(|scope| {
        let writers =
            [false, false, true, true].map(|it| scope.spawn(move || write_until_refused(it)));
        wait_until("the writers are at work", || acknowledged.load(SeqCst) >= 40);
        let at_the_drop = rig.drop_stream(&clicks(), purge).run().and_then(|_| written());
        for refusal in writers.map(|writer| writer.join().unwrap().unwrap_err()) {
            assert!(refusal.code() == LogFenced || refusal.is_no_such_stream(), "{refusal}");
        }
        at_the_drop
    })?;
    assert_eq!(written()?, at_the_drop, "a log grew after the drop returned");
    Ok((acknowledged.into_inner(), at_the_drop))
}

#[test]
fn an_append_that_races_a_drop_lands_before_it_or_is_refused() -> Outcome {
    for purge in [false, true] {
        on_each_storage(|rig| {
            let logs = rig.create(3)?;
            let (acknowledged, written) = drop_under_writers(rig, purge)?;
            assert_eq!(acknowledged, written);
            assert_eq!(rig.stored_entries(&logs)? as u64, if purge { 0 } else { written });
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn an_open_that_began_before_a_drop_gives_no_handle() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        let open = rig.open_writer(&clicks());
        rig.drop_stream(&clicks(), false).run()?;
        assert!(matches!(code(open.wait()), StreamPermanentlyDeleted | LogFenced));
        Ok(())
    })
}

#[test]
fn a_drop_ends_a_tail() -> Outcome {
    on_each_storage(|rig| {
        rig.create_filled(1)?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        let tail = log.tail(Offset::ZERO);
        let follower =
            thread::spawn(move || std::iter::from_fn(|| tail.next_entry().wait().unwrap()).count());
        rig.drop_stream(&clicks(), false).run()?;
        assert_eq!(follower.join().unwrap(), 1);
        Ok(())
    })
}

#[test]
fn a_fence_outlives_a_restart_and_a_rebuild() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(1)?;
        rig.drop_stream(&clicks(), false).run()?;
        rig.store().close()?;
        std::fs::remove_dir_all(rig.path().join("derived"))?;
        rig.reopen()?;
        assert_eq!(code(rig.open_log(&clicks(), logs[0]).wait()), StreamPermanentlyDeleted);
        assert_ne!(rig.create_stream(id("next")).run()?.layout.log_ids, logs);
        assert_eq!(code(rig.open_log(&id("next"), logs[0]).wait()), InvalidArgument);
        Ok(())
    })
}

#[test]
fn external_storage_refuses_a_writer_that_bypasses_the_catalog() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let log = rig.key(rig.create(1)?[0]);
    rig.drop_stream(&clicks(), false).run()?;
    rig.store().close()?;
    assert_eq!(code(storage.append(log, NewEntry::new(1, "late"), START).wait()), LogFenced);
    Ok(())
}

#[test]
fn a_purge_frees_the_disk_space() -> Outcome {
    const MIB: usize = 1024 * 1024;
    let rig = Rig::built_in()?;
    let bytes_on_disk = || -> u64 {
        files(&rig.path().join("data")).iter().flat_map(|it| it.metadata()).map(|it| it.len()).sum()
    };
    let mut incompressible = vec![0; MIB];
    blake3::Hasher::new().finalize_xof().fill(&mut incompressible);
    rig.create(2)?;
    let writer = rig.open_writer(&clicks()).wait()?;
    for _ in 0..8 {
        writer.write(RoutingKey::RoundRobin, 1, incompressible.clone()).wait()?;
    }
    assert!(bytes_on_disk() > 8 * MIB as u64);
    rig.drop_stream(&clicks(), true).run()?;
    wait_until("the space is freed", || bytes_on_disk() < MIB as u64);
    Ok(())
}

#[test]
fn a_program_without_the_storage_starts_no_drop_that_the_storage_cannot_finish() -> Outcome {
    for storage in [FaultyLogStorage::default(), FaultyLogStorage::default().with_provisioning()] {
        let mut rig = Rig::with(Some(storage.without_fencing()), |options| options)?;
        rig.create(1)?;
        rig.reopen_with(Options::default())?;
        assert_eq!(rig.refusal(rig.drop_stream(&clicks(), false)), Unsupported);

        let copy = tempfile::tempdir()?;
        let archive = copy.path().join("archive");
        let dir = copy.path().join("store");
        rig.store().audit().export(&archive, ..)?;
        audit::Audit::of_archive(archive).import(&dir, audit::Moment::Head)?;
        assert_eq!(
            code(Store::open(dir)?.catalog().drop_stream(&clicks(), false).run()),
            Unsupported
        );
    }
    Ok(())
}
