//! Reads that require an index or a cursor.

use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use streambook::*;

use crate::support::*;

const SHORT_WAIT: Duration = Duration::from_millis(5);

#[test]
fn a_wait_that_runs_out_gives_the_applied_and_the_required_index() {
    let (store, catalog) = temporary(options());
    create(&catalog, "a/x");
    let projection = BuiltIn::Catalog.into();
    let applied = at(1);
    let required = at(2);
    let lagging = Err(Error::Lagging { projection, applied, required });
    assert_eq!(store.wait_for(required, SHORT_WAIT), lagging);
    assert_eq!(block_on(store.caught_up(required, SHORT_WAIT)), lagging);
    assert_eq!(store.wait_for(applied, Duration::ZERO), Ok(()));
}

#[test]
fn an_awaited_wait_ends_with_the_commit_or_the_store() {
    let (store, catalog) = temporary(options());
    let mut waits = [1, 2].map(|index| store.caught_up(at(index), Duration::MAX));
    for it in waits.iter_mut() {
        assert_eq!(block_on(poll_once(it)), None);
    }
    let [first, second] = waits;
    create(&catalog, "a/x");
    assert_eq!(block_on(first), Ok(()));
    store.close().unwrap();
    assert_eq!(code(block_on(second)), ErrorCode::Closed);
}

#[test]
fn a_custom_projection_lags_rather_than_answer_too_early() {
    let counts = Counts::new();
    let (store, catalog) = temporary(counts.options());
    create(&catalog, "a/x");
    assert_eq!(Counts::of_a(&store), Ok(Some(1)));
    let gate = counts.gate.lock();
    create(&catalog, "a/slow");
    let cursor = drain(catalog.watch(Family::Streams, at(1))).remove(0).cursor;
    let projection = store.projection("counts").unwrap();
    let key = Counts::key("a");

    let name = "counts".parse().unwrap();
    let lagging = Error::Lagging { projection: name, applied: at(1), required: at(2) };
    assert_eq!(projection.at_least(&cursor, SHORT_WAIT).get::<u64>(&key).unwrap_err(), lagging);
    assert_eq!(projection.at_least(at(2), SHORT_WAIT).caught_up().wait().unwrap_err(), lagging);

    let mut waiting = projection.at_least(&cursor, TIMEOUT).caught_up();
    assert!(block_on(poll_once(&mut waiting)).is_none());
    drop(gate);
    assert_eq!(block_on(waiting).unwrap().get(&key), Ok(Some(2)));
}

#[test]
fn a_cursor_of_another_store_is_refused_without_waiting() {
    let (store, _) = temporary(Counts::new().options());
    let (_other, foreign) = temporary(options());
    create(&foreign, "a/x");
    let cursor = drain(foreign.watch(Family::Streams, at(0))).remove(0).cursor;
    let refusal = Err(Error::InvalidCursor(CursorFault::OtherStore));
    assert_eq!(store.wait_for(&cursor, Duration::MAX), refusal);
    assert_eq!(store.caught_up(&cursor, Duration::MAX).wait(), refusal);
    let counts = store.projection("counts").unwrap().at_least(cursor, Duration::MAX);
    assert_eq!(counts.read(|_, _| Ok(())), refusal);
}
