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
