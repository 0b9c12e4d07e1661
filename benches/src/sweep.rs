//! How much the automatic sweep adds to the source log.

use std::{path::Path, sync::Arc, time::Duration};

use streambook::{
    Catalog, Clock, Declaration, FeedKey, ManualClock, NewStream, Options, Store, UnixMs,
    data::{Log, MemoryLogStorage},
};

use crate::{
    Result,
    contest::{Contestant, Table, Turn},
    report::{Figures, figures},
    streams::stream_id,
    workload::pipeline,
};

const SWEEPS: usize = 8640;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Each stream gets a burst of records before every fifth sweep, and so is never stale.
const SWEEPS_PER_BURST: usize = 5;

pub fn tables() -> Vec<Table> {
    let title = "A simulated day of sweeps over a hundredth of the size";
    vec![Table::new("sweep", title, [Contestant::new("Streambook", None, simulate)])]
}

fn simulate(turn: &Turn) -> Result<Figures> {
    let (dir, streams) = (&turn.dir, turn.size / 100);
    let clock = ManualClock::new(UnixMs::new(1_767_225_600_000));
    // The payloads are not what is measured, so they stay in memory.
    let options = Options::default().with_log_storage(Arc::new(MemoryLogStorage::new()));
    let options = options.with_clock(clock.clone()).with_upkeep_interval(None);
    // An open moves the write-ahead log into compressed tables, as a running store does in time.
    let flushed_log_bytes = || -> Result<u64> {
        Store::open_with(dir, options.clone())?.close()?;
        bytes_in(&dir.join("log"))
    };
    set_up(&Store::open_with(dir, options.clone())?.catalog(), streams)?;
    let before = flushed_log_bytes()?;

    let store = Store::open_with(dir, options.clone())?;
    let catalog = store.catalog();
    let open = |number| catalog.open_partition(&stream_id(number), 0).wait();
    let logs = (0..streams).map(open).collect::<streambook::Result<Vec<Log>>>()?;
    let first = store.head()?.index;
    let started = clock.now();
    for sweep in 0..SWEEPS {
        let is_first = sweep == 0;
        for (at, log) in logs.iter().enumerate() {
            if !is_first && !(at + sweep).is_multiple_of(SWEEPS_PER_BURST) {
                continue;
            }
            // The times and counts are uneven, so that compression has no easier job than in real
            // use.
            clock.set(UnixMs::new(started.get() + sweep as u64 * 10_000 + fastrand::u64(..9000)));
            log.append(fastrand::u32(1..5000), "").wait()?;
        }
        clock.set(started.plus(SWEEP_INTERVAL * u32::try_from(sweep + 1)?));
        store.run_until_idle()?;
    }
    let entries = store.head()?.index.since(first);
    let present = catalog.presence_counts()?.present;
    drop(logs);
    store.close()?;
    let megabytes = (flushed_log_bytes()? - before) as f64 / 1e6;
    Ok(figures([
        ("MB added to the log", megabytes),
        ("Entries added", entries as f64),
        ("Streams present", present as f64),
    ]))
}

fn bytes_in(dir: &Path) -> Result<u64> {
    std::fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

fn set_up(catalog: &Catalog, streams: u64) -> Result {
    pipeline((0..streams).map(|number| catalog.create_stream(NewStream::new(stream_id(number)))))?;
    let declaration = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        let base: String = (0..5).map(|_| random.uppercase()).collect();
        let exchange = ["binance", "bybit", "kraken", "coinbase"][random.usize(..4)];
        let datatype = ["trades", "book_snapshot", "quotes"][random.usize(..3)];
        let key = FeedKey::new(exchange, "spot", format!("{base}{}-USDT", number % 10), datatype);
        Declaration::new(key).with_stream(stream_id(number))
    };
    catalog.declare((0..streams).map(declaration)).run()?;
    Ok(())
}
