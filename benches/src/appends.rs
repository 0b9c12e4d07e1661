//! Durable appends to the built-in partition logs.

use streambook::{
    Store,
    data::{Bytes, RoutingKey},
};

use crate::{
    Result,
    contest::{Contestant, Table, Turn},
    measure::{REST, Sample, Work},
    peers::Bare,
    report::Figures,
    streams::new_stream,
    workload::WRITERS,
};

const PAYLOAD_BYTES: usize = 1024;

pub fn tables() -> Vec<Table> {
    vec![Table::new(
        "appends",
        "Durable appends of 1 KiB, 64 writers with a stream each",
        [Contestant::new("Streambook", None, ours), Contestant::new("Bare RocksDB", None, bare)],
    )]
}

fn ours(turn: &Turn) -> Result<Figures> {
    let catalog = Store::open(&turn.dir)?.catalog();
    let open = |number| {
        let stream = catalog.create_stream(new_stream(number).with_partitions(1)).run()?;
        Ok(catalog.open_writer(&stream.identifier).wait()?)
    };
    let writers = (0..WRITERS as u64).map(open).collect::<Result<Vec<_>>>()?;
    let sample = append(turn, |thread, payload| {
        Ok(writers[thread].write(RoutingKey::RoundRobin, 1, payload).wait().map(drop)?)
    })?;
    drop(writers);
    sample.then_close(|| Ok(catalog.store().close()?))?.figures()
}

fn bare(turn: &Turn) -> Result<Figures> {
    let bare = Bare::open(&turn.dir)?;
    append(turn, |_, payload| bare.write(&payload, 1))?.then_close(|| bare.close())?.figures()
}

pub fn payload() -> Bytes {
    let mut payload = vec![0; PAYLOAD_BYTES];
    fastrand::fill(&mut payload);
    Bytes::from(payload)
}

fn append(turn: &Turn, write: impl Fn(usize, Bytes) -> Result + Sync) -> Result<Sample> {
    let work = |duration| {
        Work::on_threads(WRITERS, |thread| Work::repeat(duration, || write(thread, payload())))
    };
    Sample::timed(turn, work)?.then_idle(REST)
}
