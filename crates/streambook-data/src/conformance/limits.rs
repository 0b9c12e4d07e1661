//! The limits of an entry and of a read.

use bytes::Bytes;
use streambook_model::{ErrorCode, UnixMs, limits::CLOCK_AHEAD_MAX};

use super::{
    Rule,
    expect::{InTime, Outcome, expect_code, expect_eq},
    test_log::{NOW, TestLog, starting_at},
};
use crate::{
    entry::{NewEntry, Offset},
    limits::{EVENT_TIMES_MAX, PAYLOAD_BYTES_MAX, READ_BYTES_MAX, READ_ENTRIES_MAX},
    storage::Trim,
};

const APPENDS_IN_FLIGHT: usize = 5000;

pub(super) const REQUEST_RULES: &[Rule] = &[("reads keep to their limits", keeps_request_limits)];

pub(super) const SIZE_RULES: &[Rule] = &[
    ("event times are checked and kept", keeps_event_times),
    ("a payload has at most PAYLOAD_BYTES_MAX bytes", limits_payloads),
    ("a read returns at most READ_BYTES_MAX bytes", limits_read_bytes),
    ("a read returns at most READ_ENTRIES_MAX entries", limits_read_entries),
];

fn keeps_request_limits(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    log.expect_read(starting_at(4), &[3, 5])?;
    log.expect_read(starting_at(6), &[])?;
    log.expect_read(starting_at(u64::MAX), &[])?;
    log.expect_read(starting_at(0).with_max_records(1), &[0])?;
    log.expect_read(starting_at(0).with_max_records(4), &[0])?;
    log.expect_read(starting_at(0).with_max_records(5), &[0, 3])?;
    log.expect_read(starting_at(0).with_max_bytes(1), &[0])?;
    log.expect_read(starting_at(0).with_max_bytes(5), &[0, 3])?;
    log.expect_read(starting_at(0).with_max_entries(2), &[0, 3])?;
    log.expect_read(starting_at(3).with_max_entries(1), &[3])?;
    log.expect_read(starting_at(0).with_end(Offset::new(4)), &[0, 3])?;
    log.expect_read(starting_at(0).with_end(Offset::new(3)), &[0])?;
    log.expect_read(starting_at(3).with_end(Offset::new(3)), &[])
}

fn keeps_event_times(log: &TestLog<'_>) -> Outcome {
    let timed = |records: usize, times: Vec<UnixMs>| {
        log.append_entry(NewEntry::new(records as u32, "x").with_event_times(times))
    };
    let horizon = NOW.plus(CLOCK_AHEAD_MAX);
    let too_late = timed(1, vec![UnixMs::new(horizon.get() + 1)]);
    expect_code("an event time over a day ahead", too_late, ErrorCode::InvalidArgument)?;
    expect_code("2 event times for 3 records", timed(3, vec![NOW; 2]), ErrorCode::InvalidArgument)?;
    let too_many = timed(EVENT_TIMES_MAX + 1, vec![NOW; EVENT_TIMES_MAX + 1]);
    expect_code("one event time too many", too_many, ErrorCode::LimitExceeded)?;
    log.expect_empty()?;

    let most = vec![NOW; EVENT_TIMES_MAX];
    timed(3, vec![horizon]).in_time()?;
    timed(EVENT_TIMES_MAX, most.clone()).in_time()?;
    let read: Vec<_> = log.read(starting_at(0))?.into_iter().map(|it| it.event_times).collect();
    expect_eq("the event times are read back", read == [vec![horizon], most], true)?;
    trim_all(log)
}

fn limits_payloads(log: &TestLog<'_>) -> Outcome {
    let too_large = log.append(1, payload(PAYLOAD_BYTES_MAX + 1));
    expect_code("a payload of one byte too many", too_large, ErrorCode::LimitExceeded)?;
    log.expect_empty()?;
    let largest = payload(PAYLOAD_BYTES_MAX);
    log.append(1, largest.clone()).in_time()?;
    let read: Vec<_> = log.read(starting_at(0))?.into_iter().map(|it| it.payload).collect();
    expect_eq("the largest payload is read back", read == [largest], true)?;
    trim_all(log)
}

fn limits_read_bytes(log: &TestLog<'_>) -> Outcome {
    // The payloads alone just fit one read, and the event times make them too large.
    let count = READ_BYTES_MAX / PAYLOAD_BYTES_MAX as u64;
    let largest = NewEntry::new(1, payload(PAYLOAD_BYTES_MAX)).with_event_times([NOW]);
    for _ in 0..count {
        log.append_entry(largest.clone()).in_time()?;
    }
    for max_bytes in [0, u64::MAX] {
        let entries = log.read(starting_at(0).with_max_bytes(max_bytes))?;
        expect_read_length(entries.len(), count as usize - 1)?;
    }
    log.expect_read(starting_at(count - 1), &[count - 1])?;
    trim_all(log)
}

fn limits_read_entries(log: &TestLog<'_>) -> Outcome {
    let mut calls = Vec::new();
    for index in 0..=READ_ENTRIES_MAX {
        calls.push(log.append(1, "x"));
        if calls.len() == APPENDS_IN_FLIGHT || index == READ_ENTRIES_MAX {
            for call in calls.drain(..) {
                call.in_time()?;
            }
        }
    }
    let entries = log.read(starting_at(0).with_max_entries(usize::MAX))?;
    expect_read_length(entries.len(), READ_ENTRIES_MAX)?;
    let last = READ_ENTRIES_MAX as u64;
    log.expect_read(starting_at(last), &[last])?;
    trim_all(log)
}

fn expect_read_length(found: usize, most: usize) -> Outcome {
    if (1..=most).contains(&found) {
        return Ok(());
    }
    Err(format!("entries in one read: expected 1 to {most}, found {found}").into())
}

/// Repeats a pattern of odd length, so that parts which a storage has swapped do not match.
fn payload(length: usize) -> Bytes {
    let pattern = b"conformance";
    Bytes::from(pattern.repeat(length.div_ceil(pattern.len()))).slice(..length)
}

fn trim_all(log: &TestLog<'_>) -> Outcome {
    log.storage.trim(log.key, Trim::hard(Offset::MAX)).in_time()?;
    log.expect_stored(&[])
}
