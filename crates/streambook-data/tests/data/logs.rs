//! Appending, reading, trimming, searching and routing.

use std::time::Duration;

use futures_lite::future::block_on;
use streambook_data::{
    Fault, Log, NewEntry, Offset, ReadRequest, Retention, Router, RoutingKey, StorageOp,
    limits::PAYLOAD_BYTES_MAX,
};
use streambook_model::{ErrorCode, LogId, StreamLayout, UnixMs};

use crate::support::*;

#[test]
fn offsets_count_records_and_reads_return_whole_entries() {
    let node = Node::new();
    let log = node.filled_log();
    let last = log.last_offset().wait().unwrap().unwrap();
    assert_eq!((last.offset, last.cumulative_size, last.timestamp.get()), (at(5), 6, START + 2000));

    let reader = node.plane.open_reader(layout(1)).wait().unwrap();
    let read = |start, max_records| {
        let result = reader.read(LOG, at(start), max_records, 0).wait().unwrap();
        let payloads = result.entries.into_iter().map(|entry| entry.payload);
        (payloads.collect::<Vec<_>>().join(&b'|'), result.next_offset.get())
    };
    assert_eq!(read(4, 100), (b"de|f".to_vec(), 6));
    assert_eq!(read(6, 100), (vec![], 6));
    assert_eq!(read(99, 100), (vec![], 99));
    assert_eq!(read(0, 1), (b"abc".to_vec(), 3));

    assert_eq!(log.read_entry(at(4)).wait().unwrap().unwrap().payload, "de");
    assert_eq!(log.read_entry(at(6)).wait().unwrap(), None);
    assert_eq!(log.get_entry_metadata(at(2)).wait().unwrap().unwrap().offset, at(0));
    assert_eq!(log.get_entry_metadata_range(at(2)..at(5)).wait().unwrap().len(), 2);
}

#[test]
fn a_soft_trim_never_moves_back_and_spares_the_last_entry() {
    let node = Node::new();
    assert_eq!(node.log().soft_trim(at(9)).wait().unwrap(), at(0));
    let log = node.filled_log();
    let marks = [2, 0, 99].map(|through| log.soft_trim(at(through)).wait().unwrap().get());
    assert_eq!(marks, [3, 3, 5]);
    assert_eq!(log.append(1, "g").wait().unwrap().offset, at(6));

    let node = node.restart();
    let log = node.log();
    assert_eq!(all(&log), [5, 6]);
    assert_eq!(offsets(log.read(ReadRequest::new(at(0)).with_include_trimmed(true))), [0, 3, 5, 6]);
    let first = |trimmed| log.first_offset(trimmed).wait().unwrap().unwrap().offset.get();
    assert_eq!((first(false), first(true)), (5, 0));
    assert_eq!(log.get_entry_metadata(at(4)).wait().unwrap(), None);
}

#[test]
fn a_hard_trim_can_empty_a_log_and_offsets_go_on() {
    let node = Node::new();
    let log = node.filled_log();
    assert_eq!(log.hard_trim(Offset::MAX).wait().unwrap(), at(6));
    assert_eq!(log.first_offset(true).wait().unwrap(), None);
    assert_eq!(log.last_offset().wait().unwrap(), None);
    assert_eq!(node.restart().log().append(1, "g").wait().unwrap().offset, at(6));
}

#[test]
fn a_failed_trim_is_an_error() {
    let node = Node::new();
    let log = node.filled_log();
    node.faults.fail(Fault::on(StorageOp::Trim));
    assert_eq!(code(log.soft_trim(at(2))), ErrorCode::Io);
    assert_eq!(all(&log), [0, 3, 5]);
}

#[test]
fn bad_input_appends_nothing() {
    let node = Node::new();
    let log = node.log();
    let timed = |records, times: &[u64]| {
        let times = times.iter().copied().map(UnixMs::new);
        log.append_entry(NewEntry::new(records, "x").with_event_times(times))
    };
    assert_eq!(code(log.append(0, "x")), ErrorCode::InvalidArgument);
    assert_eq!(code(log.append(1, vec![0; PAYLOAD_BYTES_MAX + 1])), ErrorCode::LimitExceeded);
    assert_eq!(code(timed(3, &[1, 2])), ErrorCode::InvalidArgument);
    assert_eq!(code(timed(1, &[START + 86_400_001])), ErrorCode::InvalidArgument);

    let reader = node.plane.open_reader(layout(1)).wait().unwrap();
    assert_eq!(code(reader.read(LogId::new(2), at(0), 1, 0)), ErrorCode::InvalidArgument);
    assert_eq!(reader.tail(LogId::new(2), at(0)).unwrap_err().code(), ErrorCode::InvalidArgument);
    assert_eq!(node.faults.calls_of(StorageOp::Append), []);

    timed(1, &[START + 86_400_000]).wait().unwrap();
    log.append(u32::MAX, vec![0; PAYLOAD_BYTES_MAX]).wait().unwrap();
    assert_eq!(reader.end_offset(LOG).wait().unwrap(), at(1 << 32));
}

#[test]
fn only_round_robin_advances_the_router() {
    let router = Router::new(layout(3));
    let route = |key| router.resolve_for_write(key).map(LogId::get).map_err(|error| error.code());
    assert_eq!([0, 1, 2].map(|index| route(RoutingKey::Partition(index))), [Ok(1), Ok(2), Ok(3)]);
    assert_eq!(route(RoutingKey::Partition(5)), Err(ErrorCode::InvalidArgument));
    assert_eq!(route(RoutingKey::Partition(1)), Ok(2));
    assert_eq!([RoutingKey::RoundRobin; 6].map(route), [1, 2, 3, 1, 2, 3].map(Ok));
    assert!(
        Router::new(StreamLayout::default()).resolve_for_write(RoutingKey::RoundRobin).is_err()
    );
}

#[test]
fn a_writer_keeps_the_layout_that_it_was_opened_with() {
    let node = Node::new();
    let written = block_on(async {
        let old = node.plane.open_writer(layout(1)).await.unwrap();
        let refusal = old.write(RoutingKey::Partition(1), 1, "x").await.unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
        let new = node.plane.open_writer(layout(2)).await.unwrap();
        new.write(RoutingKey::Partition(1), 1, "x").await.unwrap()
    });
    assert_eq!((written.log_id, written.offset), (LogId::new(2), at(0)));
}

#[test]
fn appends_past_the_size_of_the_queue_keep_their_order_unpolled() {
    let node = Node::new();
    let log = node.log();
    let payload = streambook_data::Bytes::from(vec![1; 4 << 20]);
    let calls: Vec<_> = (0..48).map(|_| log.append(1, payload.clone())).collect();
    for (index, call) in calls.into_iter().enumerate().rev() {
        assert_eq!(call.wait().unwrap().offset, at(index as u64));
    }
    assert_eq!(all(&log).len(), 16, "one read returns at most 64 MiB");
}

#[test]
fn searches_go_by_write_time_which_never_goes_back() {
    let node = Node::new();
    let log = node.filled_log();
    node.clock.set(UnixMs::new(5));
    assert_eq!(log.append(1, "g").wait().unwrap().timestamp.get(), START + 2000);

    let first_at =
        |ms| log.offset_at_time(UnixMs::new(START + ms)).wait().unwrap().map(Offset::get);
    assert_eq!([0, 1, 1000, 2000, 2001].map(first_at), [Some(0), Some(3), Some(3), Some(5), None]);
    let search = |min, max, size| {
        let found =
            log.binary_search_offset(at(min)..=at(max), move |it| it.cumulative_size <= size);
        found.wait().unwrap().map(Offset::get)
    };
    assert_eq!([search(0, 99, 5), search(0, 3, 5), search(3, 99, 3)], [Some(4), Some(3), None]);
    log.soft_trim(at(2)).wait().unwrap();
    assert_eq!((first_at(0), search(0, 99, 3)), (Some(3), None));
}

fn retention_offset(
    log: &Log,
    max_offset: u64,
    age_ms: Option<u64>,
    bytes: Option<u64>,
) -> Option<u64> {
    let mut retention = Retention::default();
    retention.max_age = age_ms.map(Duration::from_millis);
    retention.max_bytes = bytes;
    log.compute_retention_trim_offset(at(max_offset), retention).wait().unwrap().map(Offset::get)
}

#[test]
fn retention_takes_the_larger_of_time_and_size() {
    let node = Node::new();
    let log = node.filled_log();
    assert_eq!(retention_offset(&log, 99, None, None), None);
    let by_age = [3000, 2999, 2000, 1999, 0].map(|ms| retention_offset(&log, 99, Some(ms), None));
    assert_eq!(by_age, [None, Some(2), Some(2), Some(4), Some(99)]);
    let by_size = [6, 5, 3, 2, 0].map(|bytes| retention_offset(&log, 99, None, Some(bytes)));
    assert_eq!(by_size, [None, Some(2), Some(2), Some(4), Some(99)]);
    assert_eq!(retention_offset(&log, 99, Some(2999), Some(2)), Some(4));
    assert_eq!(retention_offset(&log, 3, Some(1), None), Some(3));
    assert_eq!(all(&log), [0, 3, 5]);
}
