//! Measures the default storage through a data plane, in a temporary directory.

#![expect(clippy::print_stdout, reason = "the figures are the output")]

use std::{collections::VecDeque, sync::Arc, time::Instant};

use streambook_data::{Bytes, DataPlane, Offset, RocksLogStorage, RoutingKey};
use streambook_model::{LogId, Result, StoreId, StreamLayout, SystemClock};

const PAYLOAD_BYTES: usize = 200;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let storage = Arc::new(RocksLogStorage::open(dir.path())?);
    let plane = DataPlane::new(storage, StoreId::default(), Arc::new(SystemClock));
    let one = logs(0..1);
    let many = logs(1..10_001);

    report("appends to 1 log, one at a time", || append(&plane, &one, 1000, 1))?;
    report("appends to 1 log, 1,000 in flight", || append(&plane, &one, 300_000, 1000))?;
    report("appends to 10,000 logs, 1,000 in flight", || append(&plane, &many, 300_000, 1000))?;
    report("entries read in order", || read(&plane, &one))?;
    report("summaries of one log each", || {
        for &log in &many.log_ids {
            plane.summary(&[log]).wait()?;
        }
        Ok(many.log_count())
    })?;
    report("logs deleted", || plane.delete(&many.log_ids).wait().map(|()| many.log_count()))?;
    Ok(())
}

fn logs(ids: std::ops::Range<u64>) -> StreamLayout {
    StreamLayout::new(ids.map(LogId::new).collect())
}

fn report(what: &str, work: impl FnOnce() -> Result<usize>) -> Result<()> {
    let started = Instant::now();
    let count = work()?;
    println!("{:>10.0}/s  {what}", count as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

fn append(plane: &DataPlane, logs: &StreamLayout, count: usize, in_flight: usize) -> Result<usize> {
    let writer = plane.open_writer(logs.clone()).wait()?;
    let mut calls = VecDeque::new();
    for _ in 0..count {
        let mut payload = vec![0; PAYLOAD_BYTES];
        fastrand::fill(&mut payload);
        calls.push_back(writer.write(RoutingKey::RoundRobin, 1, Bytes::from(payload)));
        if calls.len() == in_flight
            && let Some(oldest) = calls.pop_front()
        {
            oldest.wait()?;
        }
    }
    for call in calls {
        call.wait()?;
    }
    Ok(count)
}

fn read(plane: &DataPlane, logs: &StreamLayout) -> Result<usize> {
    let reader = plane.open_reader(logs.clone()).wait()?;
    let log = logs.log_of(0)?;
    let mut next = Offset::ZERO;
    let mut count = 0;
    loop {
        let read = reader.read(log, next, 1000, 0).wait()?;
        if read.entries.is_empty() {
            return Ok(count);
        }
        next = read.next_offset;
        count += read.entries.len();
    }
}
