//! Creates and loads over the network, on one server and on three members.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use streambook::StreamIdentifier;

use crate::{
    Result,
    clients::{Pace, connect, drive, runtime},
    contest::{Contestant, Fixture, Table, Turn},
    measure::{REST, Sample},
    reads::Among,
    report::{Figures, figures},
    servers::{Client, Etcd, Postgres, Replicated, Server, Streambook},
    streams::stream_id,
    workload::{WRITERS, fresh_number},
};

const MEMBERS: usize = 3;
/// Members are not stopped cleanly, since that would time the handing over of the lead. They rest
/// instead for longer than either system puts off a flush.
const MEMBERS_REST: Duration = Duration::from_millis(1100);
/// A request to a member that has lost its leader may hang for seconds, so clients try again.
const FAILOVER_ATTEMPT: Duration = Duration::from_millis(50);
const FAILOVER_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
enum Request {
    Create,
    Load(Among),
}

impl Request {
    async fn send(self, client: &mut impl Client, size: u64) -> Result {
        match self {
            Self::Create => client.create(stream_id(fresh_number())).await,
            Self::Load(among) => client.load(&stream_id(fastrand::u64(..among.count(size)))).await,
        }
    }

    /// Loads each hot stream once, since a warm-up of random loads would miss many of them.
    async fn warm_cache<C: Client>(self, clients: &mut [C], size: u64) -> Result {
        let Self::Load(among @ Among::Hot) = self else { return Ok(()) };
        let load = async |client: &mut C, id| client.load(&id).await;
        for_each_numbered(clients, among.count(size), load).await
    }
}

pub fn tables() -> Vec<Table> {
    let single = |name: &str, title: &str, is_filled, request| {
        let contestants = [
            on_one::<Streambook>(is_filled, request),
            on_one::<Postgres>(is_filled, request),
            on_one::<Etcd>(is_filled, request),
        ];
        Table::new(format!("served/{name}"), format!("Served {title}, 64 clients"), contestants)
    };
    let cluster = |name: &str, title: &str, clients, request| {
        let contestants =
            [on_three::<Streambook>(clients, request), on_three::<Etcd>(clients, request)];
        Table::new(format!("cluster/{name}"), format!("Three members, {title}"), contestants)
    };
    // Loads come first, since creates add to the same filled stores.
    let mut tables = Vec::from(Among::EACH.map(|(among, name, title)| {
        let title = format!("loads, uniform over {title}");
        single(&format!("loads/{name}"), &title, true, Request::Load(among))
    }));
    let failovers = [
        Contestant::new(Streambook::NAME, None, fail_over::<Streambook>),
        Contestant::new(Etcd::NAME, None, fail_over::<Etcd>),
    ];
    tables.extend([
        single("creates/empty", "creates, empty store", false, Request::Create),
        single("creates/filled", "creates, filled store", true, Request::Create),
        cluster("creates/many", "creates on the leader, 64 clients", WRITERS, Request::Create),
        cluster("creates/one", "creates on the leader, 1 client", 1, Request::Create),
        cluster("loads", "linearizable loads on a follower", WRITERS, Request::Load(Among::Hot)),
        Table::new("cluster/failover", "From killing the leader to the next create", failovers),
    ]);
    tables
}

fn on_one<S: Server>(is_filled: bool, request: Request) -> Contestant {
    let fixture = is_filled.then_some(Fixture { name: S::NAME, fill: S::fill });
    Contestant::new(S::NAME, fixture, move |turn| {
        let runtime = runtime()?;
        let server = runtime.block_on(S::start(&turn.dir, 1))?;
        let mut clients = runtime.block_on(connect(&server, 0, WRITERS))?;
        runtime.block_on(request.warm_cache(&mut clients, turn.size))?;
        let send = async |client: &mut S::Client| request.send(client, turn.size).await;
        let sample = Sample::timed(turn, |time| {
            runtime.block_on(drive(&mut clients, Pace::Full(time), send))
        })?;
        // A server waits for its connections before it stops.
        let stop = || {
            drop((clients, runtime));
            server.stop()
        };
        match request {
            Request::Create => sample.then_idle(REST)?.then_close(stop)?.figures(),
            Request::Load(_) => stop().and(sample.figures()),
        }
    })
}

fn on_three<S: Replicated>(clients: usize, request: Request) -> Contestant {
    Contestant::new(S::NAME, None, move |turn| {
        let runtime = runtime()?;
        let server = runtime.block_on(S::start(&turn.dir, MEMBERS))?;
        let leader = runtime.block_on(server.leader())?;
        let member = match request {
            Request::Create => leader,
            Request::Load(among) => {
                runtime.block_on(create_numbered(&server, leader, among.count(turn.size)))?;
                (leader + 1) % MEMBERS
            }
        };
        let mut clients = runtime.block_on(connect(&server, member, clients))?;
        runtime.block_on(request.warm_cache(&mut clients, turn.size))?;
        let send = async |client: &mut S::Client| request.send(client, turn.size).await;
        let mut sample = Sample::timed(turn, |time| {
            runtime.block_on(drive(&mut clients, Pace::Full(time), send))
        })?;
        if let Request::Create = request {
            sample = sample.then_idle(MEMBERS_REST)?;
        }
        if runtime.block_on(server.leader())? != leader {
            return Err("the leader changed, so this did not measure what it says".into());
        }
        runtime.block_on(server.verify())?;
        sample.figures()
    })
}

/// Creates the streams numbered below `count`.
async fn create_numbered<S: Server>(server: &S, member: usize, count: u64) -> Result {
    let create = async |client: &mut S::Client, id| client.create(id).await;
    for_each_numbered(&mut connect(server, member, WRITERS).await?, count, create).await
}

/// Sends one request for each of the streams numbered below `count`.
async fn for_each_numbered<C: Client>(
    clients: &mut [C],
    count: u64,
    send: impl AsyncFn(&mut C, StreamIdentifier) -> Result,
) -> Result {
    let next = Cell::new(0);
    let send_next =
        async |client: &mut C| send(client, stream_id(next.replace(next.get() + 1))).await;
    let pace = Pace::Spaced { count: count.try_into()?, interval: Duration::ZERO };
    drive(clients, pace, send_next).await.map(drop)
}

fn fail_over<S: Replicated>(turn: &Turn) -> Result<Figures> {
    runtime()?.block_on(async {
        let mut server = S::start(&turn.dir, MEMBERS).await?;
        let leader = server.leader().await?;
        create_numbered(&server, leader, 1000).await?;
        let killed = Instant::now();
        server.kill(leader)?;
        let create = async || {
            server.connect((leader + 1) % MEMBERS).await?.create(stream_id(fresh_number())).await
        };
        while !matches!(tokio::time::timeout(FAILOVER_ATTEMPT, create()).await, Ok(Ok(()))) {
            if killed.elapsed() > FAILOVER_WAIT {
                return Err("writes did not resume".into());
            }
        }
        Ok(figures([("Seconds", killed.elapsed().as_secs_f64())]))
    })
}
