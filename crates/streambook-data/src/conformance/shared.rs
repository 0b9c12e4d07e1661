//! The rules of a shareable storage, whose instances all write at once.

use std::{sync::Barrier, thread, time::Duration};

use bytes::Bytes;
use futures_lite::future::block_on;
use streambook_sync::timeout;

use super::{
    Violation, check_rule,
    expect::{InTime, Outcome, expect_eq},
    fencing::race_fence,
    purge::{expect_deleted, fill_for_delete},
    test_log::{TestLog, at_offset, in_epoch, starting_at},
};
use crate::{
    entry::Offset,
    storage::{LogStorage, Trim},
};

const LISTEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a race is repeated, since one round may not overlap.
const ROUNDS: u64 = 50;

/// The name of a rule, and its check, which gets one new log through each of the instances.
type SharedRule = (&'static str, fn(&TestLog<'_>, &TestLog<'_>) -> Outcome);

const RULES: &[SharedRule] = &[
    ("a shareable storage has `append_if` and `replace_cursor`", has_methods),
    ("appends through two instances have no gap or repeat", appends),
    ("an instance sees the state and entries that another wrote", sees_entries),
    ("an instance sees the cursors that another saved", sees_cursors),
    ("one of the appends that race for an offset wins", races_for_offsets),
    ("an epoch raised through one instance fences the other", shares_epochs),
    ("one of the replacements that race for a cursor wins", races_for_cursors),
    ("a fence through one instance stops the other", shares_fences),
    ("a delete through one instance empties the other", shares_deletes),
    ("`listen` completes for a write through another instance", listens),
];

pub(super) fn check(first: &dyn LogStorage, second: &dyn LogStorage) -> Result<(), Violation> {
    for (rule, check) in RULES {
        check_rule(rule, || {
            let log = TestLog::fresh(first)?;
            check(&log, &TestLog { storage: second, key: log.key })
        })?;
    }
    Ok(())
}

/// Starts `work` on both instances at once. It also gets the number of its instance, 0 or 1.
fn race<T: Send>(
    logs: [&TestLog<'_>; 2],
    work: impl Fn(&TestLog<'_>, usize) -> Outcome<T> + Sync,
) -> Outcome<[T; 2]> {
    let start = Barrier::new(2);
    let run = |instance: usize| {
        start.wait();
        work(logs[instance], instance)
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| run(1));
        Ok([run(0)?, other.join().map_err(|_| "a call panicked")??])
    })
}

fn has_methods(first: &TestLog<'_>, _: &TestLog<'_>) -> Outcome {
    expect_eq("`append_if` is supported", first.has_conditions()?, true)?;
    expect_eq("`replace_cursor` is supported", first.can_replace_cursors()?, true)
}

fn appends(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    let mut offsets = Vec::new();
    for log in [first, second, first, second] {
        offsets.push(log.append(1, "x").in_time()?.offset.get());
    }
    expect_eq("offsets of appends in turn", offsets.as_slice(), &[0, 1, 2, 3])?;

    let written = race([first, second], |log, instance| {
        let mut acknowledged = Vec::new();
        for round in 0..ROUNDS {
            let payloads = [0, 1].map(|part| Bytes::from(format!("{instance}/{round}/{part}")));
            for (call, payload) in payloads.map(|it| (log.append(1, it.clone()), it)) {
                acknowledged.push((call.in_time()?, payload));
            }
        }
        let is_ordered = acknowledged.is_sorted_by_key(|(header, _)| header.offset);
        expect_eq("the appends of one instance land in order", is_ordered, true)?;
        Ok(acknowledged)
    })?;
    let written = written.concat();
    offsets.extend(written.iter().map(|(header, _)| header.offset.get()));
    offsets.sort_unstable();
    expect_eq("offsets of racing appends", &offsets, &Vec::from_iter(0..offsets.len() as u64))?;
    for log in [first, second] {
        log.expect_stored(&offsets)?;
        log.expect_acknowledged(&written)?;
    }
    Ok(())
}

/// Each read is made before the other's write too, so that a cache would hold the old answer.
fn sees_entries(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    second.expect_empty()?;
    second.expect_header(0, None)?;
    first.fill()?;
    second.expect_stored(&[0, 3, 5])?;
    second.expect_header(0, Some(0))?;
    expect_eq("the state", second.state()?, first.state()?)?;

    first.expect_read(starting_at(0), &[0, 3, 5])?;
    second.expect_trim(Trim::soft(Offset::new(3)), 3)?;
    expect_eq("the trim mark", first.state()?.trim_mark().get(), 3)?;
    first.expect_read(starting_at(0), &[3, 5])?;

    first.expect_trim(Trim::hard(Offset::new(5)), 5)?;
    second.expect_removed_before(5)?;
    second.expect_stored(&[5])?;

    // A trim must not write back a state from before the other's append.
    first.append(1, "g").in_time()?;
    second.expect_trim(Trim::soft(Offset::new(1)), 5)?;
    for log in [first, second] {
        expect_eq("the end", log.state()?.end().get(), 7)?;
    }
    Ok(())
}

fn sees_cursors(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    second.expect_cursor("reader", None)?;
    second.expect_cursors(&[])?;
    for (writer, reader, bytes) in
        [(first, second, "1"), (second, first, "2"), (first, second, "3")]
    {
        writer.save("reader", Some(bytes)).in_time()?;
        reader.expect_cursors(&[("reader", bytes)])?;
    }
    expect_eq("a replacement", first.replace("reader", Some("3"), "4").in_time()?, true)?;
    expect_eq("a stale replacement", second.replace("reader", Some("3"), "5").in_time()?, false)?;
    second.expect_cursors(&[("reader", "4")])?;
    first.save("reader", None).in_time()?;
    second.expect_cursor("reader", None)?;
    second.expect_cursors(&[])
}

fn races_for_offsets(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    for offset in 0..ROUNDS {
        let outcomes = race([first, second], |log, _| {
            Ok(log.append_if(at_offset(offset)).in_time().map(|header| header.offset.get()))
        })?;
        let mut outcomes = outcomes.to_vec();
        outcomes.sort_by_key(Result::is_err);
        let conflict = first.offset_conflict(offset, offset + 1);
        expect_eq("two appends at one offset", outcomes, vec![Ok(offset), Err(conflict)])?;
    }
    second.expect_stored(&Vec::from_iter(0..ROUNDS))
}

fn shares_epochs(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    let stale = |epoch| Err(first.stale_epoch(epoch, epoch + 1));
    first.expect_append_if(in_epoch(1), Ok(0))?;
    second.expect_append_if(in_epoch(2), Ok(1))?;
    first.expect_append_if(in_epoch(1), stale(1))?;
    first.expect_append_if(in_epoch(3), Ok(2))?;
    second.expect_append_if(in_epoch(2), stale(2))?;
    expect_eq("the epoch", second.state()?.epoch().get(), 3)
}

fn races_for_cursors(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    let mut saved: Option<String> = None;
    for round in 0..ROUNDS {
        let bytes = |instance: usize| format!("{instance}/{round}");
        let won = race([first, second], |log, instance| {
            Ok(log.replace("reader", saved.as_deref(), &bytes(instance)).in_time()?)
        })?;
        expect_eq("winners of two replacements", won.iter().filter(|won| **won).count(), 1)?;
        saved = Some(bytes(if won[0] { 0 } else { 1 }));
        first.expect_cursor("reader", saved.as_deref())?;
        second.expect_cursor("reader", saved.as_deref())?;
    }
    Ok(())
}

fn shares_fences(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    if !first.can_fence() {
        return Ok(());
    }
    first.fill()?;
    expect_eq("the state is fenced", first.state()?.is_fenced(), false)?;
    second.fence()?;
    first.expect_fenced()?;
    first.expect_stored(&[0, 3, 5])?;
    race_fence(&second.sibling(2).provision()?, &first.sibling(2))
}

fn shares_deletes(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    if !first.can_fence() {
        return Ok(());
    }
    fill_for_delete(first)?;
    second.delete()?;
    expect_deleted(first)?;
    expect_deleted(second)
}

fn listens(first: &TestLog<'_>, second: &TestLog<'_>) -> Outcome {
    expect_wake_up("an append", first, || Ok(second.append(1, "x").in_time().map(drop)?))?;
    expect_wake_up("a conditional append", second, || first.expect_append_if(at_offset(1), Ok(1)))?;
    if first.can_fence() {
        expect_wake_up("a fence", first, || second.fence())?;
        expect_wake_up("a delete", &first.sibling(2).provision()?, || second.sibling(2).delete())?;
    }
    Ok(())
}

fn expect_wake_up(what: &str, listener: &TestLog<'_>, write: impl FnOnce() -> Outcome) -> Outcome {
    // The call is first polled after the write, since it must count from when it was made.
    let woken = listener.storage.listen(listener.key);
    write()?;
    match block_on(timeout(LISTEN_TIMEOUT, woken)) {
        Some(outcome) => Ok(outcome?),
        None => Err(format!("it did not complete within {LISTEN_TIMEOUT:?} of {what}").into()),
    }
}
