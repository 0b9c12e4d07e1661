//! Appends at an expected offset, and with an epoch.

use streambook_data::{
    Call, Condition, Epoch, Log, LogKey, LogState, MemoryLogStorage, NewEntry, RoutingKey,
};
use streambook_model::{ErrorCode, UnixMs};

use crate::{minimal::Minimal, support::*};

fn at_offset(offset: u64) -> Condition {
    Condition::default().with_expected_offset(at(offset))
}

fn in_epoch(epoch: u64) -> Condition {
    Condition::default().with_epoch(Epoch::new(epoch))
}

fn outcome<T>(call: Call<T>) -> Result<T, ErrorCode> {
    call.wait().map_err(|error| error.code())
}

fn append_if(log: &Log, condition: Condition) -> Result<u64, ErrorCode> {
    outcome(log.append_if(NewEntry::new(2, "x"), condition)).map(|header| header.offset.get())
}

#[test]
fn an_append_lands_only_if_its_condition_holds() {
    let node = Node::new();
    for plane in [&node.plane, &plane_on(MemoryLogStorage::new())] {
        let log = plane.open_log(LOG).wait().unwrap();
        for (condition, expected) in [
            (at_offset(0), Ok(0)),
            (at_offset(0), Err(ErrorCode::VersionConflict)),
            (at_offset(3).with_epoch(Epoch::new(9)), Err(ErrorCode::VersionConflict)),
            (in_epoch(5), Ok(2)),
            (in_epoch(4), Err(ErrorCode::LogFenced)),
            (at_offset(0).with_epoch(Epoch::new(4)), Err(ErrorCode::LogFenced)),
            (Condition::default(), Ok(4)),
            (at_offset(6).with_epoch(Epoch::new(5)), Ok(6)),
        ] {
            assert_eq!(append_if(&log, condition), expected, "{condition:?}");
        }
        assert_eq!(all(&log), [0, 2, 4, 6]);
    }
}

#[test]
fn a_writer_checks_a_condition_in_the_partition_that_it_writes_to() {
    let node = Node::new();
    for plane in [&node.plane, &plane_on(MemoryLogStorage::new())] {
        let writer = plane.open_writer(layout(2)).wait().unwrap();
        for (key, condition, expected) in [
            (RoutingKey::Partition(0), at_offset(0).with_epoch(Epoch::new(2)), Ok((1, 0))),
            (RoutingKey::Partition(0), at_offset(0), Err(ErrorCode::VersionConflict)),
            (RoutingKey::Partition(0), in_epoch(1), Err(ErrorCode::LogFenced)),
            (RoutingKey::Partition(1), at_offset(0).with_epoch(Epoch::new(1)), Ok((2, 0))),
            (RoutingKey::RoundRobin, at_offset(1), Err(ErrorCode::InvalidArgument)),
            (RoutingKey::RoundRobin, in_epoch(2), Ok((1, 1))),
        ] {
            let written = outcome(writer.write_if(key, NewEntry::new(1, "x"), condition));
            let position = written.map(|it| (it.log_id.get(), it.offset.get()));
            assert_eq!(position, expected, "{key:?} {condition:?}");
        }
    }
}

#[test]
fn a_storage_without_conditions_refuses_only_an_append_that_has_one() {
    let log = plane_on(Minimal::default()).open_log(LOG).wait().unwrap();
    assert_eq!(append_if(&log, at_offset(0)), Err(ErrorCode::Unsupported));
    assert_eq!(append_if(&log, in_epoch(1)), Err(ErrorCode::Unsupported));
    assert_eq!(append_if(&log, Condition::default()), Ok(0));
}

#[test]
fn an_epoch_survives_a_restart() {
    let node = Node::new();
    assert_eq!(append_if(&node.log(), in_epoch(5)), Ok(0));
    let node = node.restart();
    assert_eq!(append_if(&node.log(), in_epoch(4)), Err(ErrorCode::LogFenced));
    assert_eq!(append_if(&node.log(), in_epoch(5)), Ok(2));
}

#[test]
fn only_a_state_with_an_epoch_has_the_tag_4() {
    // These are the bytes of the state in format-1.hex.
    let without_epoch = concat!(
        "02040000000000000000000000000000000000000000000f424000000000000f4a1000000000000000050000",
        "000100000000000f4a10000000000000000100000000000000060000000600000000000f424000000000000f",
        "424000000000000f424000000000000f462800000000000f462800000000000f4a109514e996",
    );
    let with_epoch = concat!(
        "040000000000000007040000000000000000000000000000000000000000000f424000000000000f4a100000",
        "0000000000050000000100000000000f4a10000000000000000100000000000000060000000600000000000f",
        "424000000000000f424000000000000f424000000000000f462800000000000f462800000000000f4a100d51",
        "e182",
    );
    let key = LogKey::new(STORE, LOG);
    for (condition, golden) in [
        (Condition::default(), without_epoch),
        (in_epoch(0), without_epoch),
        (in_epoch(7), with_epoch),
    ] {
        let mut state = LogState::default();
        for (records, payload, millis) in [(3, "abc", 0), (2, "de", 1000), (1, "f", 2000)] {
            let now = UnixMs::new(START + millis);
            state.append_if(key, NewEntry::new(records, payload), condition, now).unwrap();
        }
        assert_eq!(hex::encode(state.encode(key)), golden);
        assert_eq!(LogState::decode(key, &hex::decode(golden).unwrap()), Ok(state));
    }
}
