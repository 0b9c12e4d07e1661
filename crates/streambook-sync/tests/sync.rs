//! The queue's bounds and order, the executor's lifetime, and the outcomes of timed waits.

use std::{sync::Arc, task::Poll, thread, time::Duration};

use event_listener::Event;
use futures_lite::future::{block_on, pending, poll_fn};
use streambook_model::Error;
use streambook_sync::{
    Capacity, Executor, Latch, SubmitQueue, timeout, wait_until, wait_until_async,
};

const SHORT: Duration = Duration::from_millis(5);
const LONG: Duration = Duration::from_mins(1);

#[test]
fn only_overflow_can_be_withdrawn_and_the_order_is_kept() {
    let queue = SubmitQueue::new(Capacity { items: 2, bytes: 100 });
    assert_eq!(queue.push("a", 1).unwrap(), None);
    assert_eq!(queue.push("b", 1).unwrap(), None);
    assert!(queue.is_full());
    let [c, d, _e] = ["c", "d", "e"].map(|item| queue.push(item, 1).unwrap().unwrap());

    assert_eq!(queue.pop(), Some("a"));
    // Taking "a" has admitted "c".
    queue.withdraw(c);
    queue.withdraw(d);
    assert_eq!(queue.take_all(), ["b", "c", "e"]);
}

#[test]
fn a_small_item_does_not_pass_a_large_one_that_is_waiting_for_room() {
    let queue = SubmitQueue::new(Capacity { items: 9, bytes: 100 });
    assert_eq!(queue.push("first", 60).unwrap(), None);
    let large = queue.push("large", 500).unwrap().unwrap();
    assert!(queue.push("small", 1).unwrap().is_some());

    assert_eq!(queue.take(Capacity { items: 9, bytes: 60 }), ["first"]);
    // An item of any size is admitted once it is at the front.
    queue.withdraw(large);
    assert_eq!(queue.take_all(), ["large", "small"]);
}

#[test]
fn a_closed_queue_refuses_new_items_and_keeps_its_old_ones() {
    let queue = SubmitQueue::new(Capacity { items: 9, bytes: 100 });
    assert_eq!(queue.push_all(vec![("a", 1)]), []);
    queue.close(Error::ReadOnly);

    assert_eq!(queue.push("b", 1), Err(("b", Error::ReadOnly)));
    assert_eq!(queue.push_all(vec![("c", 1)]), [("c", Error::ReadOnly)]);
    assert!(queue.wait(LONG));
    assert_eq!(queue.pop(), Some("a"));
    assert!(!queue.wait(LONG));
    assert!(!queue.is_idle());
}

#[test]
fn an_executor_survives_a_panic_and_ends_after_its_last_task() {
    let (executor, run) = Executor::new();
    let gate = Arc::new(Latch::default());
    let (wakers, kept_wakers) = crossbeam_channel::unbounded();
    executor.spawn(async { panic!("a storage panicked") });
    let task_gate = Arc::clone(&gate);
    executor.spawn_inline(async move {
        task_gate.wait().await;
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        wakers.send(waker).unwrap();
    });
    drop(executor);

    let thread = thread::spawn(run);
    gate.set();
    // The waker of the finished task is still in the channel, and must not keep the loop running.
    thread.join().unwrap();
    assert_eq!(kept_wakers.len(), 1);
}

#[test]
fn both_forms_of_wait_report_a_condition_a_timeout_and_an_error() {
    type Wait =
        fn(&Event, Duration, &mut dyn FnMut() -> Result<bool, Error>) -> Result<bool, Error>;
    let forms: [Wait; 2] = [
        |event, limit, is_met| wait_until(event, limit, is_met),
        |event, limit, is_met| block_on(wait_until_async(event, limit, is_met)),
    ];
    for wait in forms {
        let event = Event::new();
        assert_eq!(wait(&event, SHORT, &mut || Ok(false)), Ok(false));
        assert_eq!(wait(&event, LONG, &mut || Err(Error::ReadOnly)), Err(Error::ReadOnly));

        // The event fires between the first check and the wait, and must not be missed.
        let mut checks = 0;
        let mut is_met = || {
            checks += 1;
            assert_eq!(event.notify(usize::MAX), 1, "nobody was listening during the check");
            Ok(checks == 2)
        };
        assert_eq!(wait(&event, LONG, &mut is_met), Ok(true));
    }
}

#[test]
fn a_timeout_prefers_a_result_that_is_ready() {
    assert_eq!(block_on(timeout(Duration::ZERO, async { 7 })), Some(7));
    assert_eq!(block_on(timeout(SHORT, pending::<u8>())), None);
}
