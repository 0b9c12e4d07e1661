//! Enough writes for rows to be merged in memory, written as table files, and filtered.

use std::ops::Range;

use streambook::{audit::Verdict, *};

use crate::support::*;

const BATCH: usize = 3000;

fn numbered(number: usize) -> StreamIdentifier {
    // The names are not in key order, so that the sorted runs overlap.
    StreamIdentifier::new(NAMESPACE, format!("s{}-{number}", number % 7))
}

fn is_dropped(number: usize) -> bool {
    number.is_multiple_of(5)
}

/// Creates each stream, changes it a little later, and drops some later still.
fn churn(catalog: &Catalog, numbers: Range<usize>) -> Result<()> {
    let note = |text: &str| [("note", text.repeat(50))];
    for chunk in Vec::from_iter(numbers).chunks(40) {
        let ids = chunk.iter().map(|&n| numbered(n));
        let dropped = chunk.iter().filter(|&&n| is_dropped(n));
        let create = |id| catalog.create_stream(NewStream::new(id).with_properties(note("old")));
        let update = |id| catalog.replace_stream_properties(&id, note("new"), 1);
        submit_all(ids.clone().map(create))?;
        submit_all(ids.map(update))?;
        submit_all(dropped.map(|&n| catalog.drop_stream(&numbered(n), false)))?;
    }
    Ok(())
}

fn submit_all<T>(writes: impl Iterator<Item = Mutation<T>>) -> Result<()> {
    let pending: Vec<_> = writes.map(Mutation::submit).collect();
    for write in pending {
        write.wait()?;
    }
    Ok(())
}

fn check(catalog: &Catalog, count: usize) -> Result<()> {
    for number in 0..count {
        let id = numbered(number);
        let refusal = catalog.create_stream(&id).dry_run().run().unwrap_err().code();
        if is_dropped(number) {
            assert_eq!(refusal, ErrorCode::StreamPermanentlyDeleted, "{id}");
        } else {
            assert_eq!(refusal, ErrorCode::AlreadyExists, "{id}");
            assert!(catalog.load_stream(&id)?.properties["note"].starts_with("new"), "{id}");
        }
    }
    assert_eq!(catalog.list_streams(NAMESPACE)?.count(), count / 5 * 4);
    assert_eq!(catalog.list_tombstones(None)?.count(), count / 5);
    Ok(())
}

#[test]
fn no_row_is_lost_or_revived_on_its_way_to_disk() -> Outcome {
    let mut rig = Rig::with(None, |options| options.with_memory_budget_bytes(8 << 20))?;
    churn(&rig, 0..BATCH)?;
    check(&rig, BATCH)?;

    // The filter must now learn the first batch from disk, and again after the rebuild.
    rig.reopen()?;
    churn(&rig, BATCH..2 * BATCH)?;
    check(&rig, 2 * BATCH)?;
    std::thread::scope(|scope| {
        let rebuilding = scope.spawn(|| rig.store().rebuild().run());
        churn(&rig, 2 * BATCH..3 * BATCH)?;
        rebuilding.join().unwrap().map(drop)
    })?;
    check(&rig, 3 * BATCH)?;
    assert_eq!(rig.store().audit().verify(&[]).verdict, Verdict::Ok);
    Ok(())
}

#[test]
fn a_write_that_joins_a_waiting_group_is_not_stamped_earlier_than_it_was_sent() -> Outcome {
    let rig = Rig::built_in()?;
    let mut sent = Vec::new();
    for number in 0..500 {
        rig.clock.advance(std::time::Duration::from_millis(1));
        sent.push((rig.clock.now(), rig.drop_stream(&numbered(number), false).submit()));
    }
    for (number, (sent_at, pending)) in sent.into_iter().enumerate() {
        pending.wait()?;
        assert!(rig.get_tombstone(&numbered(number))?.unwrap().deleted_at >= sent_at);
    }
    Ok(())
}

/// The notes do not compress, so they overflow the cache, and the longest are too long for it.
#[test]
fn loads_stay_current_when_there_are_more_streams_than_the_cache_holds() -> Outcome {
    let rig = Rig::with(None, |options| options.with_memory_budget_bytes(8 << 20))?;
    let note = |number: usize, revision: u64| -> String {
        let mut random = fastrand::Rng::with_seed(number as u64 + (revision << 32));
        (0..700 + number % 300).map(|_| random.alphanumeric()).collect()
    };
    submit_all((0..BATCH).map(|n| rig.create_stream(numbered(n))))?;
    for revision in 1..=2 {
        submit_all((0..BATCH).map(|n| {
            rig.replace_stream_properties(&numbered(n), [("note", note(n, revision))], revision)
        }))?;
        // The way back starts with the rows that were cached last.
        for n in (0..BATCH).chain((0..BATCH).rev()) {
            assert_eq!(rig.load_stream(&numbered(n))?.properties["note"], note(n, revision));
        }
    }
    submit_all((0..100).map(|n| rig.drop_stream(&numbered(n), false)))?;
    for n in 0..200 {
        assert_eq!(rig.stream_exists(&numbered(n))?, n >= 100);
    }
    Ok(())
}
