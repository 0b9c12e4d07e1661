//! Puts of a node's own keys: their rate over the network, and what they add to the log.

use std::{fs, path::Path};

use streambook::{Store, audit::EntryFilter, internal::EntryInternals};

use crate::{
    Result,
    clients::{Pace, connect, drive, runtime},
    contest::{Contestant, Table, Turn},
    measure::{REST, Sample},
    report::{Figures, figures},
    servers::{Etcd, KeyClient, Server, Streambook},
    workload::{WRITERS, pipeline},
};

const KEYS: u32 = 100_000;
const VALUE_BYTES: usize = 100;
/// What a row of the log holds beside its entry.
const INDEX_AND_HASH_BYTES: u64 = 8 + 32;

pub fn tables() -> Vec<Table> {
    let etcd = || Contestant::new(Etcd::NAME, None, put_by_requests::<Etcd>);
    let requests = [Contestant::new(Streambook::NAME, None, put_by_requests::<Streambook>), etcd()];
    let batch = [Contestant::new(Streambook::NAME, None, put_by_batch), etcd()];
    let embedded = [Contestant::new(Streambook::NAME, None, log_bytes)];
    vec![
        Table::new("keys/puts", "Served puts of 100 bytes, 64 clients", requests),
        Table::new("keys/batch", "Served puts of 100 bytes, 64 clients that share a batch", batch),
        Table::new("keys/log", "Bytes that a put of 100 bytes adds to the log", embedded),
    ]
}

fn any_key() -> String {
    format!("offsets/billing/{:08}", fastrand::u32(..KEYS))
}

fn any_value() -> String {
    (0..VALUE_BYTES).map(|_| fastrand::alphanumeric()).collect()
}

fn put_by_requests<S: Server<Client: KeyClient>>(turn: &Turn) -> Result<Figures> {
    put_served(turn, async |server: &S| connect(server, 0, WRITERS).await)
}

fn put_by_batch(turn: &Turn) -> Result<Figures> {
    put_served(turn, async |server: &Streambook| server.share_batch(WRITERS).await)
}

fn put_served<S: Server, C: KeyClient>(
    turn: &Turn,
    connect_all: impl AsyncFnOnce(&S) -> Result<Vec<C>>,
) -> Result<Figures> {
    let runtime = runtime()?;
    let server = runtime.block_on(S::start(&turn.dir, 1))?;
    let mut clients = runtime.block_on(connect_all(&server))?;
    let put = async |client: &mut C| client.put(any_key(), &any_value()).await;
    let sample =
        Sample::timed(turn, |time| runtime.block_on(drive(&mut clients, Pace::Full(time), put)))?;
    // A server waits for its connections before it stops.
    let stop = || {
        drop((clients, runtime));
        server.stop()
    };
    sample.then_idle(REST)?.then_close(stop)?.figures()
}

fn log_bytes(turn: &Turn) -> Result<Figures> {
    let store = Store::open(&turn.dir)?;
    let catalog = store.catalog();
    let puts = pipeline((0..turn.size).map(|_| catalog.kv_put(any_key(), any_value())))?;
    let mut row_bytes = 0;
    for logged in store.audit().entries(EntryFilter::default())? {
        row_bytes += INDEX_AND_HASH_BYTES + logged?.entry.encode().len() as u64;
    }
    store.close()?;
    let file_bytes = bytes_in(&turn.dir.join("log"))?;
    let [row, files] = [row_bytes, file_bytes].map(|bytes| bytes as f64 / puts as f64);
    Ok(figures([("Row", row), ("Files", files)]))
}

fn bytes_in(dir: &Path) -> Result<u64> {
    fs::read_dir(dir)?.map(|file| Ok(file?.metadata()?.len())).sum()
}
