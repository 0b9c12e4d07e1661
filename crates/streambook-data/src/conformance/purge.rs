//! The rules of a delete, which must remove data and not only hide it.

use std::{
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use streambook_model::Error;

use super::{
    Rule,
    expect::{InTime, Outcome, expect_eq},
    test_log::{TestLog, random},
};
use crate::{entry::Offset, storage::Trim};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) const RULES: &[Rule] = &[("a delete leaves only the fence", deletes)];

fn deletes(log: &TestLog<'_>) -> Outcome {
    let neighbour = log.sibling(2).provision()?;
    let fenced_first = log.sibling(3).provision()?;
    for log in [log, &neighbour, &fenced_first] {
        fill_for_delete(log)?;
    }
    fenced_first.fence()?;
    for log in [log, log, &fenced_first] {
        log.delete()?;
        expect_deleted(log)?;
    }
    expect_deleted(&log.provision()?)?;
    neighbour.expect_stored(&[0, 3, 5])?;
    neighbour.expect_cursors(&[("reader", "1")])
}

/// Writes visible entries, a soft-trimmed one and a cursor. It reads them, to fill any cache.
pub(super) fn fill_for_delete(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.expect_trim(Trim::soft(Offset::new(3)), 3)?;
    log.save("reader", Some("1")).in_time()?;
    log.expect_stored(&[0, 3, 5])?;
    log.expect_header(5, Some(5))?;
    log.expect_cursors(&[("reader", "1")])
}

/// Checks that nothing is left of what [`fill_for_delete`] wrote.
pub(super) fn expect_deleted(log: &TestLog<'_>) -> Outcome {
    let fenced = Error::LogFenced(log.key.log);
    expect_eq("a cursor's save", log.save("late", Some("1")).in_time(), Err(fenced.clone()))?;
    log.expect_fenced()?;
    if log.can_replace_cursors()? {
        for expected in [None, Some("1")] {
            let replaced = log.replace("reader", expected, "2").in_time();
            expect_eq("replacing a cursor", replaced, Err(fenced.clone()))?;
        }
    }
    let state = log.state()?;
    expect_eq("the state is deleted", state.is_deleted(), true)?;
    expect_eq("rows", state.row_count(), 0)?;
    log.expect_cursors(&[])?;
    log.expect_cursor("reader", None)?;
    log.expect_stored(&[])?;
    log.expect_removed_before(6)
}

pub(super) fn frees_space(
    log: &TestLog<'_>,
    delay: Duration,
    mut is_stored: impl FnMut(&[u8]) -> bool,
) -> Outcome {
    let [trimmed, visible, cursor, kept] = [noise()?, noise()?, noise()?, noise()?];
    log.append(1, trimmed.clone()).in_time()?;
    log.append(1, visible.clone()).in_time()?;
    log.expect_trim(Trim::soft(Offset::new(1)), 1)?;
    log.storage.save_cursor(log.key, "reader", Some(cursor.clone())).in_time()?;
    log.sibling(2).provision()?.append(1, kept.clone()).in_time()?;

    // A compressor may merge either end of a value with the bytes around it.
    let mut is_stored = |bytes: &Bytes| is_stored(&bytes[16..48]);
    let removed = [("a soft-trimmed entry", trimmed), ("an entry", visible), ("a cursor", cursor)];
    for (what, bytes) in &removed {
        expect_eq(&format!("`is_stored` finds {what} before the delete"), is_stored(bytes), true)?;
    }
    log.delete()?;
    let deleted_at = Instant::now();
    for (what, bytes) in &removed {
        while is_stored(bytes) {
            if deleted_at.elapsed() >= delay {
                return Err(format!("{what} is still stored {delay:?} after the delete").into());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
    expect_eq("`is_stored` finds an entry of another log after the delete", is_stored(&kept), true)
}

fn noise() -> Outcome<Bytes> {
    Ok(Bytes::copy_from_slice(&random::<64>()?))
}
