use streambook_data::{
    CursorProperties, Fault, FaultyLogStorage, LogCursor, Offset, StorageOp,
    limits::ACKNOWLEDGED_RUNS_MAX,
};
use streambook_model::ErrorCode;

use crate::support::*;

/// The read offset, the mark and the backlog.
fn position(cursor: &LogCursor) -> (u64, Option<u64>, u64) {
    let mark = cursor.mark_delete_offset().map(Offset::get);
    (cursor.read_offset().get(), mark, cursor.backlog().wait().unwrap())
}

fn mark(cursor: &LogCursor, offset: u64) -> streambook_data::Call<()> {
    cursor.mark_delete(at(offset), CursorProperties::from([("at".to_owned(), -(offset as i64))]))
}

#[test]
fn an_ephemeral_cursor_reads_skips_and_saves_nothing() {
    let node = Node::new();
    let log = node.filled_log();
    let cursor = log.open_ephemeral_cursor("c", at(3)).wait().unwrap();
    assert_eq!(offsets(cursor.read_entries(1, 0)), [3]);
    assert_eq!(position(&cursor), (5, None, 6));

    cursor.seek(at(0));
    cursor.individual_delete(at(0), 0).wait().unwrap();
    assert_eq!(offsets(cursor.read_entries(1, 0)), [3]);
    cursor.seek(at(0));
    assert_eq!(offsets(cursor.read_entries_skipping(9, 0, at(5), |it| it.offset == at(3))), [0; 0]);
    assert_eq!(cursor.read_entry(at(1)).wait().unwrap().payload, "abc");
    assert_eq!(code(cursor.read_entry(at(6))), ErrorCode::InvalidArgument);
    assert_eq!(position(&cursor), (5, None, 5));
    assert_eq!(node.faults.calls_of(StorageOp::SaveCursor), []);
}

#[test]
fn a_durable_cursor_resumes_after_its_mark() {
    let node = Node::new();
    let log = node.filled_log();
    assert_eq!(position(&log.open_cursor("late", Some(at(4))).wait().unwrap()), (5, Some(4), 1));
    let cursor = log.open_cursor("c", None).wait().unwrap();
    assert_eq!(offsets(cursor.read_entries(9, 0)), [0, 3, 5]);
    cursor.individual_delete(at(1), 4).wait().unwrap();
    mark(&cursor, 2).wait().unwrap();

    let node = node.restart();
    let log = node.log();
    let cursor = log.open_cursor("c", Some(at(5))).wait().unwrap();
    assert_eq!((position(&cursor), cursor.properties()["at"]), ((3, Some(2), 1), -2));
    assert_eq!(offsets(cursor.read_entries(9, 0)), [5]);
    let loaded = log.load_all_cursors().wait().unwrap();
    assert_eq!(loaded.iter().map(LogCursor::name).collect::<Vec<_>>(), ["c", "late"]);

    log.delete_cursor("c").wait().unwrap();
    assert_eq!(code(mark(&cursor, 5)), ErrorCode::InvalidArgument);
    assert!(node.restart().log().load_cursor("c").wait().unwrap().is_none());
}

#[test]
fn the_mark_never_moves_back_through_any_handle() {
    let node = Node::new();
    let log = node.filled_log();
    let [first, second] = [(); 2].map(|()| log.open_cursor("c", None).wait().unwrap());
    mark(&first, 4).wait().unwrap();
    mark(&second, 2).wait().unwrap();
    let loaded = log.load_cursor("c").wait().unwrap().unwrap();
    assert_eq!((position(&loaded), loaded.properties()["at"]), ((5, Some(4), 1), -4));
}

#[test]
fn a_refused_or_failed_acknowledgement_changes_nothing() {
    let node = Node::new();
    let log = node.filled_log();
    assert_eq!(code(log.open_cursor("", None)), ErrorCode::InvalidArgument);
    assert_eq!(code(log.open_cursor("c", Some(at(6)))), ErrorCode::InvalidArgument);
    let cursor = log.open_cursor("c", None).wait().unwrap();
    assert_eq!(code(mark(&cursor, 6)), ErrorCode::InvalidArgument);
    assert_eq!(code(cursor.individual_delete(at(5), u64::MAX)), ErrorCode::InvalidArgument);
    node.faults.fail(Fault::on(StorageOp::SaveCursor));
    assert_eq!(code(mark(&cursor, 2)), ErrorCode::Io);
    assert_eq!(position(&cursor), (0, None, 6));
}

#[test]
fn separate_runs_are_limited_and_touching_ones_merge() {
    let log = plane_on(FaultyLogStorage::default()).open_log(LOG).wait().unwrap();
    log.append(u32::MAX, "").wait().unwrap();
    let cursor = log.open_ephemeral_cursor("c", at(0)).wait().unwrap();
    let acknowledge = |offset| cursor.individual_delete(at(offset), 1);
    for run in 0..ACKNOWLEDGED_RUNS_MAX as u64 {
        acknowledge(2 * run).wait().unwrap();
    }
    assert_eq!(code(acknowledge(1 << 30)), ErrorCode::LimitExceeded);
    acknowledge(1).wait().unwrap();
    acknowledge(1 << 30).wait().unwrap();
    assert_eq!(position(&cursor).2, u64::from(u32::MAX) - ACKNOWLEDGED_RUNS_MAX as u64 - 2);
}

#[test]
fn closing_a_log_waits_for_its_cursors() {
    let node = Node::new();
    let log = node.filled_log();
    let cursor = log.open_cursor("c", None).wait().unwrap();
    let closing = log.close();
    mark(&cursor, 5).wait().unwrap();
    assert_eq!(node.plane.open_handles(), 1);
    cursor.close().wait().unwrap();
    closing.wait().unwrap();
    assert_eq!((node.plane.open_handles(), code(cursor.backlog())), (0, ErrorCode::Closed));
}
