//! What 500 watchers that keep reading cost the writers, and how soon they have each create.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;

use crate::{
    Result,
    clients::{Pace, connect, drive, runtime},
    contest::{Contestant, Table, Turn},
    measure::{Sample, Work, percentiles_ms},
    report::{Figures, figures},
    servers::{Client, Etcd, Streambook, Watched, Watcher},
    streams::{NAMESPACES, namespace, stream_id},
    workload::{WRITERS, fresh_number},
};

const WATCHERS: u64 = NAMESPACES;
const STEADY_PER_SECOND: u32 = 50;
/// Writers at full rate outrun a full fan-out without bound, so they stop after this many creates
/// for each second of the turn.
const BURST_PER_SECOND: u32 = 250;
const DELIVERY_WAIT: Duration = Duration::from_mins(2);

/// What each watcher follows.
#[derive(Clone, Copy, PartialEq)]
enum Follows {
    OwnNamespace,
    Everything,
}

pub fn tables() -> Vec<Table> {
    let steady = |duration| spaced(duration, STEADY_PER_SECOND, Duration::from_secs(1));
    let burst = |duration| spaced(duration, BURST_PER_SECOND, Duration::ZERO);
    let everything = |pace| {
        let follows = Some(Follows::Everything);
        [contestant::<Streambook>(follows, pace), contestant::<Etcd>(follows, pace)]
    };
    vec![
        Table::new(
            "watches/own",
            "Creates by 64 clients, while 500 watchers follow a namespace each",
            [
                contestant::<Streambook>(Some(Follows::OwnNamespace), Pace::Full),
                contestant::<Streambook>(None, Pace::Full),
                contestant::<Etcd>(Some(Follows::OwnNamespace), Pace::Full),
                contestant::<Etcd>(None, Pace::Full),
            ],
        ),
        Table::new(
            "watches/all/steady",
            "50 creates a second, while 500 watchers follow everything",
            everything(steady),
        ),
        Table::new(
            "watches/all/burst",
            "A burst of creates by 64 clients, while 500 watchers follow everything",
            everything(burst),
        ),
    ]
}

/// For each second of `duration`, spreads `creates` over `period`.
fn spaced(duration: Duration, creates: u32, period: Duration) -> Pace {
    let count = (duration.as_secs_f64() * f64::from(creates)) as u32;
    Pace::Spaced { count, interval: period / creates }
}

fn contestant<S: Watched>(follows: Option<Follows>, pace: fn(Duration) -> Pace) -> Contestant {
    let name = format!("{}{}", S::NAME, if follows.is_some() { "" } else { ", no watcher" });
    Contestant::new(name, None, move |turn| take_turn::<S>(turn, follows, pace))
}

fn take_turn<S: Watched>(
    turn: &Turn,
    follows: Option<Follows>,
    pace: fn(Duration) -> Pace,
) -> Result<Figures> {
    let runtime = runtime()?;
    let server = runtime.block_on(S::start(&turn.dir, 1))?;
    let mut clients = runtime.block_on(connect(&server, 0, WRITERS))?;
    let mut watchers = Vec::new();
    for number in (0..WATCHERS).filter(|_| follows.is_some()) {
        let namespace = (follows == Some(Follows::OwnNamespace)).then(|| namespace(number));
        watchers.push((runtime.block_on(server.watch(namespace.as_deref()))?, namespace));
    }
    let mut deliveries = Work::default();
    let sample = Sample::timed(turn, |duration| {
        let ledger = Ledger::new(follows);
        let creates = runtime.block_on(ledger.run(&mut clients, pace(duration), &mut watchers))?;
        deliveries = ledger.deliveries.into_inner();
        Ok(creates)
    })?;
    let mut all = sample.figures()?;
    if follows.is_some() {
        let rate = deliveries.operations as f64 / deliveries.elapsed.as_secs_f64();
        let [p50, p99] = percentiles_ms(&mut deliveries.latencies, [50, 99]);
        all.extend(figures([
            ("Deliveries per second", rate),
            ("Delivery p50, ms", p50),
            ("Delivery p99, ms", p99),
        ]));
    }
    Ok(all)
}

/// Checks that each create reaches exactly the watchers that follow it, once, and times that.
struct Ledger {
    follows: Option<Follows>,
    started: Instant,
    /// The creates that some watcher still lacks, by the stream's name.
    creates: RefCell<HashMap<Vec<u8>, Create>>,
    missing: Cell<usize>,
    deliveries: RefCell<Work>,
}

struct Create {
    submitted: Instant,
    namespace: String,
    /// Which watchers have it.
    delivered: [bool; WATCHERS as usize],
    missing: usize,
}

impl Ledger {
    fn new(follows: Option<Follows>) -> Self {
        let (creates, missing, deliveries) = Default::default();
        Self { follows, started: Instant::now(), creates, missing, deliveries }
    }

    /// Creates streams until `pace` ends, and reads until the watchers have them all.
    async fn run<C: Client>(
        &self,
        clients: &mut [C],
        pace: Pace,
        watchers: &mut [(impl Watcher, Option<String>)],
    ) -> Result<Work> {
        let write = async {
            let creates = drive(clients, pace, async |it: &mut C| self.create(it).await).await?;
            let written = Instant::now();
            while self.missing.get() > 0 {
                if written.elapsed() > DELIVERY_WAIT {
                    return Err(format!("{} deliveries are missing", self.missing.get()).into());
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            self.deliveries.borrow_mut().elapsed = self.started.elapsed();
            Ok(creates)
        };
        let read = watchers
            .iter_mut()
            .enumerate()
            .map(|(number, (watcher, namespace))| self.read(watcher, number, namespace.as_deref()));
        tokio::select! {
            biased;
            creates = write => creates,
            Err(error) = try_join_all(read) => Err(error),
        }
    }

    async fn create(&self, client: &mut impl Client) -> Result {
        let id = stream_id(fresh_number());
        if let Some(follows) = self.follows {
            let missing = if follows == Follows::Everything { WATCHERS as usize } else { 1 };
            let (namespace, delivered) = (id.namespace.clone(), [false; _]);
            let create = Create { submitted: Instant::now(), namespace, delivered, missing };
            self.creates.borrow_mut().insert(id.name.clone().into(), create);
            self.missing.update(|it| it + missing);
        }
        client.create(id).await
    }

    /// Ends only with an error.
    async fn read(
        &self,
        watcher: &mut impl Watcher,
        number: usize,
        namespace: Option<&str>,
    ) -> Result {
        loop {
            watcher.receive(|name| self.deliver(name, number, namespace)).await?;
        }
    }

    fn deliver(&self, name: &[u8], watcher: usize, namespace: Option<&str>) -> Result {
        let mut creates = self.creates.borrow_mut();
        let is_due = |it: &&mut Create| {
            !it.delivered[watcher] && namespace.is_none_or(|followed| followed == it.namespace)
        };
        let create = creates.get_mut(name).filter(is_due);
        let create =
            create.ok_or("a watcher got a create twice, or one that it does not follow")?;
        self.deliveries.borrow_mut().record(create.submitted.elapsed());
        create.delivered[watcher] = true;
        create.missing -= 1;
        self.missing.update(|it| it - 1);
        if create.missing == 0 {
            creates.remove(name);
        }
        Ok(())
    }
}
