//! Two data planes on one storage, as two members of a cluster have.

use std::pin::pin;

use futures_lite::future::{block_on, poll_once};
use streambook_data::{CursorProperties, Log, LogCursor, LogStorage, MemoryLogStorage};
use streambook_sync::timeout;

use crate::{minimal::Minimal, support::*};

/// One log of six records, through each of two planes.
fn two_members(storage: impl LogStorage + Clone) -> [Log; 2] {
    let logs = [(); 2].map(|()| plane_on(storage.clone()).open_log(LOG).wait().unwrap());
    for log in logs.iter().cycle().take(6) {
        log.append(1, "x").wait().unwrap();
    }
    logs
}

fn cursor(log: &Log) -> LogCursor {
    log.open_cursor("reader", None).wait().unwrap()
}

fn assert_the_mark_never_goes_back(storage: impl LogStorage + Clone) {
    let logs = two_members(storage.clone());
    let [ahead, behind] = logs.each_ref().map(cursor);
    ahead.mark_delete(at(4), CursorProperties::new()).wait().unwrap();
    behind.mark_delete(at(1), CursorProperties::new()).wait().unwrap();
    let later = cursor(&plane_on(storage).open_log(LOG).wait().unwrap());
    for cursor in [ahead, behind, later] {
        assert_eq!(cursor.mark_delete_offset(), Some(at(4)));
    }
}

#[test]
fn another_member_never_moves_a_cursor_back() {
    assert_the_mark_never_goes_back(MemoryLogStorage::new());
}

#[test]
fn a_stale_handle_does_not_move_a_cursor_back_without_replace_cursor() {
    assert_the_mark_never_goes_back(Minimal::default());
}

#[test]
fn the_acknowledgements_of_two_members_merge() {
    let logs = two_members(MemoryLogStorage::new());
    let [first, second] = logs.each_ref().map(cursor);
    first.individual_delete(at(2), 1).wait().unwrap();
    second.individual_delete(at(4), 1).wait().unwrap();
    first.mark_delete(at(0), CursorProperties::new()).wait().unwrap();
    assert_eq!([&first, &second].map(|it| it.backlog().wait().unwrap()), [3, 3]);
    assert_eq!(offsets(cursor(&logs[1]).read_entries(9, 0)), [1, 3, 5]);
}

#[test]
fn a_tail_wakes_for_the_append_of_another_member() {
    let [first, second] = two_members(MemoryLogStorage::new());
    let tail = first.tail(at(6));
    let mut asleep = pin!(tail.next_entry());
    assert!(block_on(poll_once(&mut asleep)).is_none());
    second.append(1, "news").wait().unwrap();
    let entry = block_on(timeout(TIMEOUT, asleep)).unwrap().unwrap().unwrap();
    assert_eq!((entry.header.offset, entry.payload), (at(6), "news".into()));
}
