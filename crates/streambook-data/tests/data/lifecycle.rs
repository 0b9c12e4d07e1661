//! Opening, closing, provisioning, fencing and deleting.

use std::{thread, time::Duration};

use streambook_data::{Fault, FaultyLogStorage, RoutingKey, StorageOp};
use streambook_model::{Error, ErrorCode, LogId};

use crate::support::*;

#[test]
fn closing_times_out_on_an_open_handle_and_can_be_retried() {
    let node = Node::new();
    let log = node.log();
    let reader = node.plane.open_reader(layout(1)).wait().unwrap();
    assert_eq!(node.plane.open_handles(), 2);
    assert_eq!(code(node.plane.close(Duration::from_millis(1))), ErrorCode::TimedOut);
    assert_eq!(code(node.plane.open_log(LOG)), ErrorCode::Closed);
    assert_eq!(code(node.plane.open_reader(layout(1))), ErrorCode::Closed);
    log.append(1, "still open").wait().unwrap();

    let closing = node.plane.close(TIMEOUT);
    log.close().wait().unwrap();
    log.close().wait().unwrap();
    assert_eq!(code(log.append(1, "x")), ErrorCode::Closed);
    assert_eq!(node.plane.open_handles(), 1);
    drop(reader);
    closing.wait().unwrap();
}

#[test]
fn closing_a_writer_finishes_writes_that_nobody_polls() {
    let node = Node::new();
    let writer = node.plane.open_writer(layout(2)).wait().unwrap();
    let pause = node.faults.pause(Fault::on(StorageOp::Append));
    let kept = writer.write(RoutingKey::RoundRobin, 1, "kept");
    drop(writer.write(RoutingKey::RoundRobin, 2, "dropped"));
    let closing = writer.close();
    assert_eq!(code(writer.write(RoutingKey::RoundRobin, 1, "late")), ErrorCode::Closed);
    assert_eq!(node.plane.open_handles(), 1);
    pause.resume();
    closing.wait().unwrap();
    assert_eq!(node.plane.open_handles(), 0);
    assert_eq!(node.plane.summary(&layout(2).log_ids).wait().unwrap().row_count, 3);
    assert_eq!(kept.wait().unwrap().log_id, LOG);
}

#[test]
fn a_writer_that_fails_on_its_second_log_holds_nothing() {
    let node = Node::new();
    let second = LogId::new(2);
    node.faults.fail(Fault::on(StorageOp::State).for_log(second));
    assert_eq!(code(node.plane.open_writer(layout(2))), ErrorCode::Io);
    node.plane.fence(&[second]).wait().unwrap();
    assert_eq!(node.plane.open_writer(layout(2)).wait().unwrap_err(), Error::LogFenced(second));
    assert_eq!(node.plane.open_handles(), 0);
}

#[test]
fn storage_that_cannot_fence_is_refused_before_anything_changes() {
    let storage = FaultyLogStorage::default().without_fencing();
    let plane = plane_on(storage.clone());
    drop(plane.open_reader(layout(1)).wait().unwrap());
    plane.close(TIMEOUT).wait().unwrap();
    assert_eq!(code(plane.open_log(LOG)), ErrorCode::Unsupported);
    assert_eq!(code(plane.open_writer(layout(1))), ErrorCode::Unsupported);
    assert_eq!(code(plane.fence(&[LOG])), ErrorCode::Unsupported);
    assert_eq!(code(plane.delete(&[LOG])), ErrorCode::Unsupported);
    assert_eq!(storage.calls(), []);
}

#[test]
fn provisioning_passes_labels_and_can_be_repeated() {
    let logs = || (1..=2).map(|id| (LogId::new(id), format!("clicks/{id}")));
    let without_provisioning = FaultyLogStorage::default();
    plane_on(without_provisioning.clone()).provision(logs()).wait().unwrap();
    assert_eq!(without_provisioning.calls(), []);

    let storage = FaultyLogStorage::default().with_provisioning();
    let plane = plane_on(storage.clone());
    storage.fail(Fault::on(StorageOp::Provision).skip(1));
    assert_eq!(code(plane.provision(logs())), ErrorCode::Io);
    plane.provision(logs()).wait().unwrap();
    let labels: Vec<_> = storage.calls().into_iter().filter_map(|call| call.label).collect();
    assert_eq!(labels, ["clicks/1", "clicks/2", "clicks/1", "clicks/2"]);
}

#[test]
fn a_fence_stops_open_handles_and_outlives_a_restart() {
    let node = Node::new();
    let log = node.filled_log();
    node.faults.fail(Fault::on(StorageOp::Fence));
    assert_eq!(code(node.plane.fence(&[LOG])), ErrorCode::Io);
    log.append(1, "g").wait().unwrap();

    node.faults.fail(Fault::on(StorageOp::Fence).after_effect());
    assert_eq!(code(node.plane.fence(&[LOG])), ErrorCode::Io);
    assert_eq!(code(log.append(1, "h")), ErrorCode::LogFenced);
    node.plane.fence(&[LOG]).wait().unwrap();
    assert_eq!(all(&log), [0, 3, 5, 6]);

    let node = node.restart();
    assert_eq!(code(node.plane.open_log(LOG)), ErrorCode::LogFenced);
    assert_eq!(node.plane.summary(&[LOG]).wait().unwrap().row_count, 7);
}

#[test]
fn a_fence_in_memory_outlives_its_handle_but_not_a_restart() {
    let node = Node::new();
    let (log, other) = (node.filled_log(), node.log());
    log.fence().unwrap();
    assert_eq!(code(other.append(1, "x")), ErrorCode::LogFenced);
    assert_eq!(all(&other), [0, 3, 5]);
    drop((log, other));
    assert_eq!(code(node.plane.open_log(LOG)), ErrorCode::LogFenced);
    assert_eq!(node.restart().log().append(1, "g").wait().unwrap().offset, at(6));
}

#[test]
fn an_append_that_a_fence_overtakes_is_refused() {
    let node = Node::new();
    let log = node.log();
    let pause = node.faults.pause(Fault::on(StorageOp::Append));
    let append = log.append(1, "slow");
    pause.reached(TIMEOUT).wait().unwrap();
    node.plane.delete(&[LOG]).wait().unwrap();
    pause.resume();
    assert_eq!(code(append), ErrorCode::LogFenced);
    assert_eq!(all(&log), [0; 0]);
}

#[test]
fn writers_racing_a_fence_are_acknowledged_or_refused() {
    let node = Node::new();
    let logs = layout(3).log_ids;
    let rows = |node: &Node| node.plane.summary(&logs).wait().unwrap().row_count;
    let writers = [(); 8].map(|()| node.plane.open_writer(layout(3)).wait().unwrap());
    let (at_fence, acknowledged) = thread::scope(|scope| {
        let racing = writers.map(|writer| {
            scope.spawn(move || {
                let mut acknowledged = 0;
                loop {
                    let burst = [(); 6].map(|()| writer.write(RoutingKey::RoundRobin, 1, "x"));
                    let refusals: Vec<_> =
                        burst.into_iter().filter_map(|it| it.wait().err()).collect();
                    assert!(refusals.iter().all(|error| error.code() == ErrorCode::LogFenced));
                    acknowledged += 6 - refusals.len() as u64;
                    if refusals.len() == 6 {
                        return acknowledged;
                    }
                }
            })
        });
        while rows(&node) < 500 {
            thread::yield_now();
        }
        node.plane.fence(&logs).wait().unwrap();
        (rows(&node), racing.map(|writer| writer.join().unwrap()).iter().sum::<u64>())
    });
    let node = node.restart();
    assert_eq!((acknowledged, rows(&node)), (at_fence, at_fence));
    node.plane.delete(&logs).wait().unwrap();
    assert_eq!(rows(&node.restart()), 0);
}
