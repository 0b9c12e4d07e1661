//! Durable appends to the built-in partition logs.

use streambook::{
    Store,
    data::{Bytes, RoutingKey},
};

use crate::{
    Result,
    measure::{Sample, compare, timed},
    peers::Bare,
    streams::new_stream,
    workload::WRITERS,
};

const EACH: u64 = 300;

pub fn run(payload_bytes: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let catalog = Store::open(dir.path().join("store"))?.catalog();
    let open = |number| {
        let stream = catalog.create_stream(new_stream(number).with_partitions(1)).run()?;
        Ok(catalog.open_writer(&stream.identifier).wait()?)
    };
    let writers = (0..WRITERS).map(open).collect::<Result<Vec<_>>>()?;
    let bare = Bare::create(&dir.path().join("bare"))?;

    let payload = || {
        let mut payload = vec![0; payload_bytes as usize];
        fastrand::fill(&mut payload);
        Bytes::from(payload)
    };
    let append = |thread: u64| {
        Ok(writers[thread as usize].write(RoutingKey::RoundRobin, 1, payload()).wait().map(drop)?)
    };
    compare(
        &format!("Durable appends of {payload_bytes} bytes, 64 writers with a stream each"),
        &mut [
            ("Streambook", &mut || {
                Sample::of_threads(WRITERS, EACH, |thread| timed(EACH, || append(thread)))
            }),
            ("bare RocksDB", &mut || {
                Sample::of_threads(WRITERS, EACH, |_| timed(EACH, || bare.write(&payload(), 1)))
            }),
        ],
    )
}
