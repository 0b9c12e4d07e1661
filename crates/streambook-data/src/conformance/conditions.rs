//! The rules of `append_if`. A storage without it passes them.

use streambook_model::{Error, ErrorCode};

use super::{
    Rule,
    expect::{InTime, Outcome, expect_code, expect_eq},
    test_log::{NOW, TestLog, at_offset, in_epoch},
};
use crate::{
    condition::{Condition, Epoch},
    entry::{NewEntry, Offset},
    storage::Trim,
};

pub(super) const RULES: &[Rule] = &[
    ("an append lands only at its expected offset", checks_offsets),
    ("an epoch fences the lower ones", checks_epochs),
    ("a refused append leaves no epoch", refuses_cleanly),
    ("an append is checked for validity, fence, epoch and offset in that order", orders_refusals),
    ("conditions are checked in the order of the calls", checks_in_order),
];

fn checks_offsets(log: &TestLog<'_>) -> Outcome {
    if !log.has_conditions()? {
        return Ok(());
    }
    let conflict = |expected, end| Err(log.offset_conflict(expected, end));
    log.expect_append_if(at_offset(1), conflict(1, 0))?;
    log.expect_empty()?;
    log.fill()?;
    for wrong in [0, 5, 7] {
        log.expect_append_if(at_offset(wrong), conflict(wrong, 6))?;
    }
    log.expect_append_if(at_offset(6), Ok(6))?;
    log.expect_append_if(at_offset(6), conflict(6, 7))?;
    log.expect_append_if(Condition::default(), Ok(7))?;
    log.expect_stored(&[0, 3, 5, 6, 7])
}

fn checks_epochs(log: &TestLog<'_>) -> Outcome {
    if !log.has_conditions()? {
        return Ok(());
    }
    let stale = |epoch, highest| Err(log.stale_epoch(epoch, highest));
    log.expect_append_if(in_epoch(2), Ok(0))?;
    log.expect_append_if(in_epoch(2), Ok(1))?;
    log.expect_append_if(in_epoch(0), stale(0, 2))?;
    log.expect_append_if(in_epoch(5), Ok(2))?;
    // Neither an append without an epoch nor a trim of everything resets it.
    log.append(1, "x").in_time()?;
    log.expect_stored(&[0, 1, 2, 3])?;
    log.expect_trim(Trim::hard(Offset::MAX), 4)?;
    log.expect_append_if(in_epoch(4), stale(4, 5))?;
    expect_eq("the epoch", log.state()?.epoch(), Epoch::new(5))?;
    log.sibling(2).provision()?.expect_append_if(in_epoch(1), Ok(0))
}

fn refuses_cleanly(log: &TestLog<'_>) -> Outcome {
    if !log.has_conditions()? {
        return Ok(());
    }
    let misplaced = log.append_if(at_offset(1).with_epoch(Epoch::new(9)));
    expect_code("an append at another offset", misplaced, ErrorCode::VersionConflict)?;
    let invalid = log.storage.append_if(log.key, NewEntry::new(0, "x"), in_epoch(9), NOW);
    expect_code("an entry of no records", invalid, ErrorCode::InvalidArgument)?;
    log.expect_empty()?;
    log.expect_append_if(in_epoch(1), Ok(0))
}

fn orders_refusals(log: &TestLog<'_>) -> Outcome {
    if !log.has_conditions()? {
        return Ok(());
    }
    log.expect_append_if(in_epoch(2), Ok(0))?;
    let both_wrong = at_offset(9).with_epoch(Epoch::new(1));
    log.expect_append_if(both_wrong, Err(log.stale_epoch(1, 2)))?;
    if log.can_fence() {
        log.fence()?;
        for condition in [both_wrong, at_offset(1).with_epoch(Epoch::new(3))] {
            log.expect_append_if(condition, Err(Error::LogFenced(log.key.log)))?;
        }
    }
    let invalid = log.storage.append_if(log.key, NewEntry::new(0, "x"), both_wrong, NOW);
    expect_code("an entry of no records", invalid, ErrorCode::InvalidArgument)?;
    expect_eq("the epoch", log.state()?.epoch(), Epoch::new(2))
}

fn checks_in_order(log: &TestLog<'_>) -> Outcome {
    if !log.has_conditions()? {
        return Ok(());
    }
    let mut calls = Vec::new();
    for offset in 0..50 {
        let next = offset + 1;
        calls.extend([
            (log.append_if(at_offset(offset).with_epoch(Epoch::new(next))), Ok(offset)),
            (log.append_if(at_offset(offset)), Err(log.offset_conflict(offset, next))),
            (log.append_if(in_epoch(offset)), Err(log.stale_epoch(offset, next))),
        ]);
    }
    for (call, expected) in calls.into_iter().rev() {
        let found = call.in_time().map(|header| header.offset.get());
        expect_eq("an append among many in flight", found, expected)?;
    }
    log.expect_stored(&Vec::from_iter(0..50))
}
