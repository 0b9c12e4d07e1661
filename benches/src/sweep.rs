//! How much the automatic sweep adds to the source log.

use std::{sync::Arc, time::Duration};

use streambook::{
    Catalog, Clock, Declaration, FeedKey, ManualClock, NewStream, Options, Store, UnixMs,
    data::{Log, MemoryLogStorage},
};

use crate::{Result, measure::bytes_in, streams::stream_id, workload::pipeline};

const STREAMS: u64 = 10_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Each stream gets a burst of records before every fifth sweep, and so is never stale.
const SWEEPS_PER_BURST: usize = 5;

pub fn run(hours: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let clock = ManualClock::new(UnixMs::new(1_767_225_600_000));
    // The payloads are not what is measured, so they stay in memory.
    let options = Options::default().with_log_storage(Arc::new(MemoryLogStorage::new()));
    let options = options.with_clock(clock.clone()).with_upkeep_interval(None);
    // An open moves the write-ahead log into compressed tables, as a running store does in time.
    let flushed_log_bytes = || -> Result<u64> {
        Store::open_with(dir.path(), options.clone())?.close()?;
        bytes_in(&dir.path().join("log"))
    };
    set_up(&Store::open_with(dir.path(), options.clone())?.catalog())?;
    let before = flushed_log_bytes()?;

    let store = Store::open_with(dir.path(), options.clone())?;
    let catalog = store.catalog();
    let open = |number| catalog.open_partition(&stream_id(number), 0).wait();
    let logs = (0..STREAMS).map(open).collect::<streambook::Result<Vec<Log>>>()?;
    let first = store.head()?.index;
    let started = clock.now();
    let sweeps = usize::try_from(hours * 3600 / SWEEP_INTERVAL.as_secs())?;
    for sweep in 0..sweeps {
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
    println!("\n{sweeps} sweeps in {hours} h left {present} of {STREAMS} streams present,");
    println!("and added {entries} entries and {megabytes:.1} MB to the source log");
    Ok(())
}

fn set_up(catalog: &Catalog) -> Result {
    pipeline((0..STREAMS).map(|number| catalog.create_stream(NewStream::new(stream_id(number)))))?;
    let declaration = |number: u64| {
        let mut random = fastrand::Rng::with_seed(number);
        let base: String = (0..5).map(|_| random.uppercase()).collect();
        let exchange = ["binance", "bybit", "kraken", "coinbase"][random.usize(..4)];
        let datatype = ["trades", "book_snapshot", "quotes"][random.usize(..3)];
        let key = FeedKey::new(exchange, "spot", format!("{base}{}-USDT", number % 10), datatype);
        Declaration::new(key).with_stream(stream_id(number))
    };
    catalog.declare((0..STREAMS).map(declaration)).run()?;
    Ok(())
}
