//! What must survive a restart, and what must not come back.

use streambook_model::Result;

use super::{
    expect::{InTime, Outcome, expect_eq, is_supported},
    purge::{expect_deleted, fill_for_delete},
    test_log::{TestLog, at_offset, in_epoch, new_claim, starting_at, take_over},
};
use crate::{
    entry::Offset,
    storage::{LogStorage, Trim},
};

pub(super) fn survives<Storage: LogStorage>(mut open: impl FnMut() -> Result<Storage>) -> Outcome {
    let mut claim = new_claim()?;
    let storage = open()?;
    take_over(&storage, claim)?;
    let log = TestLog::fresh(&storage)?;
    let [fenced, deleted, trimmed, conditional] = siblings(log);
    for log in [log, fenced, deleted, trimmed] {
        fill_for_delete(&log.provision()?)?;
    }
    if log.can_fence() {
        fenced.fence()?;
        deleted.delete()?;
    }
    trimmed.expect_trim(Trim::hard(Offset::new(5)), 5)?;
    trimmed.save("reader", None).in_time()?;
    let has_epoch = is_supported(conditional.provision()?.append_if(in_epoch(7)))?;
    let has_replaced = is_supported(conditional.replace("reader", None, "2"))?;
    let (key, state, entries) = (log.key, log.state()?, log.read(starting_at(0))?);
    drop(storage);

    let storage = open()?;
    claim.is_new = false;
    take_over(&storage, claim)?;
    let log = TestLog { storage: &storage, key };
    let [fenced, deleted, trimmed, conditional] = siblings(log);
    expect_eq("the state", log.state()?, state)?;
    expect_eq("the entries", log.read(starting_at(0))?, entries)?;
    log.expect_cursors(&[("reader", "1")])?;
    log.append(1, "g").in_time()?;
    log.expect_read(starting_at(0), &[3, 5, 6])?;
    if log.can_fence() {
        fenced.expect_fenced()?;
        fenced.expect_stored(&[0, 3, 5])?;
        expect_deleted(&deleted)?;
    }
    trimmed.expect_stored(&[5])?;
    trimmed.expect_removed_before(5)?;
    trimmed.expect_cursors(&[])?;
    if has_epoch {
        let stale = conditional.stale_epoch(6, 7);
        conditional.expect_append_if(in_epoch(6), Err(stale))?;
        conditional.expect_append_if(at_offset(1), Ok(1))?;
    }
    if has_replaced {
        let is_replaced = conditional.replace("reader", Some("2"), "3").in_time()?;
        expect_eq("a replaced cursor still has its bytes", is_replaced, true)?;
    }
    Ok(())
}

fn siblings(log: TestLog<'_>) -> [TestLog<'_>; 4] {
    [2, 3, 4, 5].map(|number| log.sibling(number))
}
