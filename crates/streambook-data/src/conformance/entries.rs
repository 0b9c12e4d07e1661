//! The rules of appends, reads and trims.

use streambook_model::UnixMs;

use super::{
    Rule,
    expect::{InTime, Outcome, expect_eq, expect_refused},
    test_log::{NOW, TestLog, starting_at},
};
use crate::{
    entry::{EntryHeader, NewEntry, Offset},
    storage::Trim,
};

pub(super) const RULES: &[Rule] = &[
    ("a new log is empty", |log| log.expect_empty()),
    ("offsets count records", counts_records),
    ("appends land in the order of their calls", keeps_order),
    ("a refused append leaves nothing", refuses_cleanly),
    ("logs and stores are kept apart", keeps_logs_apart),
    ("provisioning can be repeated", provisions_again),
    ("a trim hides or removes, and never renumbers", trims),
];

fn counts_records(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    let times = [7, 5].map(UnixMs::new);
    let entry = NewEntry::new(2, &b"\0\xff"[..]).with_event_times(times);
    let header = log.storage.append(log.key, entry.clone(), UnixMs::new(9)).in_time()?;
    let offset = Offset::new(6);
    let expected = EntryHeader {
        offset,
        number_of_records: 2,
        timestamp: NOW,
        entry_size: 2,
        cumulative_size: 8,
    };
    expect_eq("the header", header, expected)?;
    let read = log.storage.read(log.key, starting_at(7)).in_time()?;
    let read: Vec<_> = read.into_iter().map(|it| (it.header, it.payload, it.event_times)).collect();
    expect_eq("the entry", read, vec![(header, entry.payload, entry.event_times)])?;
    expect_eq(
        "the header at 7",
        log.storage.header(log.key, Offset::new(7)).in_time()?,
        Some(header),
    )?;
    expect_eq("the header at 8", log.storage.header(log.key, Offset::new(8)).in_time()?, None)?;
    let state = log.storage.state(log.key).in_time()?;
    expect_eq(
        "the end and earliest event",
        (state.end().get(), state.earliest_event),
        (8, times[1]),
    )
}

fn keeps_order(log: &TestLog<'_>) -> Outcome {
    let calls: Vec<_> = (0..100).map(|_| log.append(1, "x")).collect();
    // The calls are awaited in reverse, since the order of polling must not matter.
    for (index, call) in calls.into_iter().enumerate().rev() {
        expect_eq("an offset", call.in_time()?.offset.get(), index as u64)?;
    }
    Ok(())
}

fn refuses_cleanly(log: &TestLog<'_>) -> Outcome {
    expect_refused("an entry of no records", log.append(0, "x"))?;
    log.expect_empty()
}

fn keeps_logs_apart(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.save("reader", Some("1")).in_time()?;
    TestLog::fresh(log.storage)?.expect_empty()?;
    for number in [0, 2, 256] {
        log.sibling(number).provision()?.expect_empty()?;
    }
    Ok(())
}

fn provisions_again(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.provision()?.expect_stored(&[0, 3, 5])
}

fn trims(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.expect_trim(Trim::soft(Offset::new(3)), 3)?;
    log.expect_trim(Trim::soft(Offset::new(1)), 3)?;
    log.expect_read(starting_at(0), &[3, 5])?;
    log.expect_stored(&[0, 3, 5])?;
    log.expect_header(2, Some(0))?;
    // Hidden entries do not count towards the limits of a read.
    log.expect_read(starting_at(0).with_max_records(3).with_max_bytes(3), &[3, 5])?;
    for _ in 0..2 {
        log.expect_trim(Trim::hard(Offset::new(4)), 4)?;
        log.expect_stored(&[3, 5])?;
        log.expect_removed_before(3)?;
        log.expect_header(4, Some(3))?;
    }
    expect_eq("rows", log.state()?.row_count(), 2)?;
    log.expect_trim(Trim::hard(Offset::MAX), 6)?;
    log.expect_stored(&[])?;
    log.expect_removed_before(6)?;
    log.append(1, "g").in_time()?;
    log.expect_read(starting_at(0), &[6])
}
