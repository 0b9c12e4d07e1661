use std::thread;

use futures_lite::future::{block_on, poll_once};
use streambook_data::{Log, Tail};

use crate::support::*;

fn next(tail: &Tail) -> Option<u64> {
    tail.next_entry().wait().unwrap().map(|entry| entry.header.offset.get())
}

#[test]
fn a_tail_sees_every_entry_once_and_ends_at_the_fence() {
    let node = Node::new();
    let log = node.filled_log();
    let reader = node.plane.open_reader(layout(1)).wait().unwrap();
    let tail = reader.tail(LOG, at(4)).unwrap();
    let follower = thread::spawn(move || std::iter::from_fn(|| next(&tail)).collect::<Vec<_>>());
    for _ in 0..30 {
        let burst = [(); 10].map(|()| log.append(1, "x"));
        for append in burst {
            append.wait().unwrap();
        }
    }
    node.plane.fence(&[LOG]).wait().unwrap();
    assert_eq!(follower.join().unwrap(), [3].into_iter().chain(5..306).collect::<Vec<_>>());
}

/// What a tail that is already asleep gives after `act`.
fn wakes_to(act: impl FnOnce(&Node, &Log)) -> Option<u64> {
    let node = Node::new();
    let log = node.filled_log();
    let tail = log.tail(at(6));
    assert!(block_on(poll_once(tail.next_entry())).is_none(), "an abandoned wait loses nothing");
    let mut asleep = tail.next_entry();
    assert!(block_on(poll_once(&mut asleep)).is_none());
    act(&node, &log);
    asleep.wait().unwrap().map(|entry| entry.header.offset.get())
}

#[test]
fn a_sleeping_tail_wakes_for_an_append_that_nobody_awaits() {
    assert_eq!(wakes_to(|node, _| drop(node.log().append(1, "x"))), Some(6));
}

#[test]
fn a_sleeping_tail_ends_on_any_fence_and_on_close() {
    assert_eq!(wakes_to(|node, _| node.plane.fence(&[LOG]).wait().unwrap()), None);
    assert_eq!(wakes_to(|node, _| node.plane.delete(&[LOG]).wait().unwrap()), None);
    assert_eq!(wakes_to(|_, log| log.fence().unwrap()), None);
    assert_eq!(wakes_to(|_, log| log.close().wait().unwrap()), None);
}
