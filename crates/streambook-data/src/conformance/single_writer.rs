//! The rules of a storage that passes from one instance to the next.

use std::{
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use bytes::Bytes;
use streambook_model::StoreId;

use super::{
    Violation, check_rule,
    expect::{InTime, Outcome, expect_eq, expect_refused},
    test_log::{TestLog, at_offset, new_claim, random, take_over},
};
use crate::{
    entry::Offset,
    storage::{Claim, LogStorage, SingleWriter, Trim},
};

/// Bounds what a fast writer appends during a slow take-over.
const RACING_APPENDS_MAX: usize = 1000;

/// The name of a rule, and its check. That gets one filled log through each of the instances, and
/// the claim of term 2 with which the first holds the storage.
type WriterRule = (&'static str, fn(&TestLog<'_>, &TestLog<'_>, Claim) -> Outcome);

const RULES: &[WriterRule] = &[
    // This comes first, since the second instance takes over in later rules.
    ("an instance serves only between `take_over` and `release`", serves_only_as_holder),
    ("a replaced writer acknowledges nothing", fences_the_earlier_writer),
    ("a new writer sees all that the last one acknowledged", sees_acknowledged_writes),
    ("a claim that a later one has replaced is refused", refuses_replaced_claims),
    ("the claim of another store is refused", refuses_other_stores),
    ("a writer that takes the storage back is not stale", takes_back),
];

pub(super) fn check(first: &dyn LogStorage, second: &dyn LogStorage) -> Result<(), Violation> {
    for (rule, check) in RULES {
        check_rule(rule, || {
            let claim = Claim { term: 2, ..new_claim()? };
            take_over(first, claim)?;
            let log = TestLog::fresh(first)?;
            log.fill()?;
            check(
                &log,
                &TestLog { storage: second, key: log.key },
                Claim { is_new: false, ..claim },
            )
        })?;
    }
    Ok(())
}

fn writer<'a>(log: &TestLog<'a>) -> Outcome<&'a dyn SingleWriter> {
    Ok(log.storage.single_writer().ok_or("only one of the instances has a single writer")?)
}

fn expect_no_writes(log: &TestLog<'_>) -> Outcome {
    expect_refused("an append", log.append(1, "late"))?;
    expect_refused("a conditional append", log.append_if(at_offset(6)))?;
    expect_refused("a cursor's save", log.save("late", Some("1")))?;
    expect_refused("a cursor's replacement", log.replace("late", None, "1"))?;
    expect_refused("a trim", log.storage.trim(log.key, Trim::hard(Offset::MAX)))?;
    expect_refused("a fence", log.storage.fence(log.key))?;
    expect_refused("a delete", log.storage.delete(log.key))
}

/// Checks that `log` is as it was filled, and can be written to.
fn expect_holder(log: &TestLog<'_>) -> Outcome {
    expect_eq("the holder's next offset", log.append(1, "g").in_time()?.offset.get(), 6)?;
    log.expect_stored(&[0, 3, 5, 6])?;
    log.expect_cursors(&[])
}

fn serves_only_as_holder(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    expect_refused("a state before `take_over`", second.storage.state(second.key))?;
    expect_no_writes(second)?;
    writer(first)?.release().in_time()?;
    expect_refused("a state after `release`", first.storage.state(first.key))?;
    expect_no_writes(first)?;
    // The next call is made at once, since it has to wait for the take-over.
    let taken = writer(first)?.take_over(Claim { term: 3, ..claim });
    expect_holder(first)?;
    Ok(taken.in_time()?)
}

fn fences_the_earlier_writer(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    take_over(second.storage, Claim { term: 3, ..claim })?;
    expect_no_writes(first)?;
    expect_holder(second)
}

fn sees_acknowledged_writes(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    first.save("reader", Some("1")).in_time()?;
    let is_replaced = &AtomicBool::new(false);
    let (has_started, started) = mpsc::channel();
    let append_until_replaced = move || {
        let mut acknowledged = Vec::new();
        while !is_replaced.load(SeqCst) && acknowledged.len() < RACING_APPENDS_MAX {
            let payload = Bytes::from(acknowledged.len().to_string());
            let Ok(header) = first.append(1, payload.clone()).in_time() else { break };
            acknowledged.push((header, payload));
            let _ = has_started.send(());
        }
        acknowledged
    };
    let (end, acknowledged) = thread::scope(|scope| -> Outcome<_> {
        let appender = scope.spawn(append_until_replaced);
        started.recv().map_err(|_| "the holder refused an append")?;
        let taken = take_over(second.storage, Claim { term: 3, ..claim });
        let state = taken.and_then(|()| second.state());
        is_replaced.store(true, SeqCst);
        Ok((state?.end(), appender.join().map_err(|_| "an append panicked")?))
    })?;
    let unseen = acknowledged.iter().filter(|(header, _)| header.offset >= end).count();
    expect_eq("acknowledged entries past the end that the new writer saw", unseen, 0)?;
    expect_eq("the new writer's first offset", second.append(1, "x").in_time()?.offset, end)?;
    second.expect_acknowledged(&acknowledged)?;
    second.expect_cursors(&[("reader", "1")])
}

fn refuses_replaced_claims(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    expect_refused("a lower term", writer(second)?.take_over(Claim { term: 1, ..claim }))?;
    expect_no_writes(second)?;
    expect_holder(first)?;

    take_over(second.storage, Claim { is_new: false, ..new_claim()? })?;
    expect_refused("a replaced fork", writer(first)?.take_over(Claim { term: 9, ..claim }))?;
    expect_eq("the new fork's first offset", second.append(1, "h").in_time()?.offset.get(), 7)
}

fn refuses_other_stores(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    let other = Claim { term: 9, ..Claim::new(StoreId::from_bytes(random()?)) };
    expect_refused("another store's claim", writer(second)?.take_over(other))?;
    expect_eq("the owner", writer(second)?.owner().in_time()?, Some(claim.store))?;
    expect_no_writes(second)?;
    expect_holder(first)
}

fn takes_back(first: &TestLog<'_>, second: &TestLog<'_>, claim: Claim) -> Outcome {
    // These reads fill any cache that the first instance has.
    first.save("reader", Some("1")).in_time()?;
    first.expect_cursors(&[("reader", "1")])?;
    first.expect_stored(&[0, 3, 5])?;
    first.sibling(2).provision()?.fill()?;

    take_over(second.storage, Claim { term: 3, ..claim })?;
    second.append(1, "g").in_time()?;
    second.expect_trim(Trim::hard(Offset::new(3)), 3)?;
    second.save("reader", Some("2")).in_time()?;
    if second.can_fence() {
        second.sibling(2).fence()?;
    }
    let state = second.state()?;

    take_over(first.storage, Claim { term: 4, ..claim })?;
    expect_eq("the state", first.state()?, state)?;
    expect_eq("the next offset", first.append(1, "h").in_time()?.offset.get(), 7)?;
    first.expect_stored(&[3, 5, 6, 7])?;
    first.expect_cursors(&[("reader", "2")])?;
    if first.can_fence() {
        first.sibling(2).expect_fenced()?;
    }
    expect_no_writes(second)
}
