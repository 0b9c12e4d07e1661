//! Durable appends to partition logs in a bucket, beside SlateDB by itself.
//!
//! These run under `scripts/with-s3.sh`, whose server also counts the PUTs.

use std::{
    cell::{Cell, RefCell},
    env,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{TryStreamExt, stream::FuturesUnordered};
use slatedb::WriteBatch;
use streambook::{
    Catalog, Options, Store,
    bucket::BucketUrl,
    data::{Bytes, RoutingKey},
};
use streambook_cloud::{BucketLogOptions, BucketLogStorage, Cloud, internal::open_bare};
use streambook_raft::{Config, Member, NodeId, Peer, Secret};
use tokio::runtime::{Builder, Runtime};

use crate::{
    Result,
    appends::payload,
    contest::{Contestant, Table, Turn},
    measure::{Sample, Work},
    report::Figures,
    streams::new_stream,
};

const LOGS: u32 = 1000;
const WAIT: Duration = Duration::from_mins(1);

pub fn tables() -> Vec<Table> {
    let table = |in_flight: u32, contestants: Vec<Contestant>| {
        let title = format!("Durable appends of 1 KiB to a bucket, {in_flight} in flight");
        Table::new(format!("bucket/{in_flight}-in-flight"), title, contestants)
    };
    let node = |logs: u32, in_flight| {
        let name = format!("Streambook, {logs} logs");
        Contestant::new(name, None, move |turn| on_one_node(turn, logs, in_flight))
    };
    let follower = |in_flight| {
        let name = format!("Through a follower, {LOGS} logs");
        Contestant::new(name, None, move |turn| through_a_follower(turn, in_flight))
    };
    let bare = |in_flight| Contestant::new("Bare SlateDB", None, move |it| puts(it, in_flight));
    let batched = Contestant::new("Bare SlateDB, in batches", None, |turn| batches(turn, 16_000));
    vec![
        table(1, vec![node(LOGS, 1), bare(1), follower(1)]),
        table(
            1000,
            vec![node(LOGS, 1000), bare(1000), node(10, 1000), node(10_000, 1000), follower(1000)],
        ),
        table(16_000, vec![node(LOGS, 16_000), bare(16_000), batched]),
    ]
}

fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|_| "run this under scripts/with-s3.sh".into())
}

fn new_prefix() -> Result<BucketUrl> {
    Ok(format!("{}/{:x}", variable("STREAMBOOK_TEST_BUCKET")?, fastrand::u64(..)).parse()?)
}

fn options(url: &BucketUrl) -> Result<Options> {
    let storage = BucketLogStorage::new(&Cloud::from_env(), url, BucketLogOptions::default())?;
    Ok(Options::default().with_log_storage(Arc::new(storage)))
}

/// Has as many threads as the runtime of the log storage.
fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
}

fn on_one_node(turn: &Turn, logs: u32, in_flight: u32) -> Result<Figures> {
    let store = Store::open_with(&turn.dir, options(&new_prefix()?)?)?;
    appends(turn, &store.catalog(), logs, in_flight)
}

fn through_a_follower(turn: &Turn, in_flight: u32) -> Result<Figures> {
    let url = new_prefix()?;
    let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0"));
    let peer = |(socket, node): (std::io::Result<TcpListener>, u64)| {
        Ok(Peer::new(NodeId::new(node), &socket?.local_addr()?.to_string())?)
    };
    let peers = sockets.into_iter().zip(1..).map(peer).collect::<Result<Vec<_>>>()?;
    let start = |node: u64| {
        let config = Config::new(NodeId::new(node), peers.clone(), Secret::new("a benchmark")?)?;
        let dir = turn.dir.join(node.to_string());
        Ok(Member::start(dir, options(&url)?, config.with_timeout(WAIT))?)
    };
    let members = (1..=3).map(start).collect::<Result<Vec<_>>>()?;
    // The member with the lowest number founds the cluster, and so leads it.
    let follower = members[1].joined(WAIT)?;
    let figures = appends(turn, &follower.store().catalog(), LOGS, in_flight)?;
    if follower.leader() == Some(NodeId::new(1)) {
        Ok(figures)
    } else {
        Err("the leader changed".into())
    }
}

fn appends(turn: &Turn, catalog: &Catalog, logs: u32, in_flight: u32) -> Result<Figures> {
    let stream = catalog.create_stream(new_stream(0).with_partitions(logs)).run()?;
    let writer = catalog.open_writer(&stream.identifier).wait()?;
    let acknowledged = Cell::new(0);
    let figures = measure(turn, &runtime()?, in_flight, 1, async || {
        writer.write(RoutingKey::RoundRobin, 1, payload()).await?;
        acknowledged.update(|count| count + 1);
        Ok(())
    })?;
    let reader = catalog.open_reader(&stream.identifier).wait()?;
    let ends = stream.layout.log_ids.iter().map(|&log| Ok(reader.end_offset(log).wait()?.get()));
    let stored = ends.sum::<Result<u64>>()?;
    if stored == acknowledged.get() { Ok(figures) } else { Err("records are missing".into()) }
}

/// Returns keys of the length and the order that the entries of [`LOGS`] logs have.
fn keys() -> impl Fn() -> Bytes {
    let count = Cell::new(0_u64);
    move || {
        let (number, logs) = (count.replace(count.get() + 1), u64::from(LOGS));
        [&[1; 18][..], &(number % logs).to_be_bytes(), &(number / logs).to_be_bytes()]
            .concat()
            .into()
    }
}

fn open(runtime: &Runtime) -> Result<slatedb::Db> {
    let interval = BucketLogOptions::default().flush_interval;
    Ok(runtime.block_on(open_bare(&Cloud::from_env(), &new_prefix()?, interval))?)
}

/// Each caller puts one value and waits until it is durable, as an append does.
fn puts(turn: &Turn, in_flight: u32) -> Result<Figures> {
    let (runtime, key) = (runtime()?, keys());
    let db = open(&runtime)?;
    measure(turn, &runtime, in_flight, 1, async || {
        Ok(db.put_bytes(key(), payload()).await?.await_durable().await?)
    })
}

/// The callers have gathered their values already, which spares SlateDB its cost for each write.
fn batches(turn: &Turn, in_flight: u32) -> Result<Figures> {
    let (runtime, key) = (runtime()?, keys());
    let db = open(&runtime)?;
    measure(turn, &runtime, in_flight / LOGS, LOGS, async || {
        let mut batch = WriteBatch::new();
        (0..LOGS).for_each(|_| batch.put_bytes(key(), payload()));
        Ok(db.write(batch).await?.await_durable().await?)
    })
}

/// Has each of `callers` repeat `write`, which writes `size` values.
fn measure(
    turn: &Turn,
    runtime: &Runtime,
    callers: u32,
    size: u32,
    write: impl AsyncFn() -> Result,
) -> Result<Figures> {
    let mut puts_per_hour = 0.0;
    let sample = Sample::timed(turn, |duration| {
        let (started, puts_before) = (Instant::now(), puts_so_far()?);
        let work = RefCell::new(Work::default());
        let caller = async || -> Result {
            while started.elapsed() < duration {
                let sent = Instant::now();
                write().await?;
                work.borrow_mut().record(sent.elapsed());
            }
            Ok(())
        };
        runtime.block_on(
            (0..callers).map(|_| caller()).collect::<FuturesUnordered<_>>().try_collect::<()>(),
        )?;
        let mut work = Work { elapsed: started.elapsed(), ..work.into_inner() };
        work.operations *= u64::from(size);
        puts_per_hour = (puts_so_far()? - puts_before) / work.elapsed.as_secs_f64() * 3600.0;
        Ok(work)
    })?;
    let mut figures = sample.figures()?;
    figures.retain(|(heading, _)| heading != "Mean, ms");
    figures.push(("PUTs an hour".to_owned(), puts_per_hour));
    Ok(figures)
}

/// Asks the server how many PUTs and POSTs it has answered, which clouds price alike.
fn puts_so_far() -> Result<f64> {
    let mut socket = TcpStream::connect(variable("STREAMBOOK_TEST_METRICS")?)?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let mut metrics = String::new();
    socket.read_to_string(&mut metrics)?;
    let counts = metrics.lines().filter(|it| it.starts_with("SeaweedFS_s3_request_total{"));
    let puts = counts.filter(|it| it.contains("type=\"PUT\"") || it.contains("type=\"POST\""));
    puts.map(|it| Ok(it.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}
