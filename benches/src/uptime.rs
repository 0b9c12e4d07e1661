//! Uptime from its index, against a replay of the same log.

use std::time::{Duration, Instant};

use streambook::{
    Calendar, Catalog, Clock, Declaration, FeedFilter, FeedKey, ManualClock, Observation, Options,
    Store, UnixMs, UptimeQuery, audit::Moment,
};

use crate::{
    Result,
    contest::{Contestant, Table, Turn},
    report::{Figures, figures},
};

const START: UnixMs = UnixMs::new(1_767_225_600_000);
const MINUTES: u64 = 14 * 24 * 60;

pub fn tables() -> Vec<Table> {
    let title = "A fortnight of observations each minute, of one feed for each 2,000 of the size";
    vec![Table::new("uptime", title, [Contestant::new("Streambook", None, simulate)])]
}

fn simulate(turn: &Turn) -> Result<Figures> {
    let clock = ManualClock::new(START);
    let options = Options::default().with_clock(clock.clone()).with_upkeep_interval(None);
    let key = |number| FeedKey::new("exchange", "spot", format!("SYMBOL-{number}"), "trades");
    let keys: Vec<_> = (0..turn.size.div_ceil(2000)).map(key).collect();
    let observations = keys.len() as f64 * MINUTES as f64;

    let store = Store::open_with(&turn.dir, options.clone())?;
    let recording = seconds(|| record(&store.catalog(), &clock, &keys))?;
    store.close()?;

    let store = Store::open_with(&turn.dir, options)?;
    let uptime = |feeds: FeedFilter| {
        seconds(|| {
            let query = UptimeQuery::new(START, clock.now()).with_feeds(feeds);
            let rows = store.catalog().uptime(query)?.into_vec()?;
            match rows.iter().all(|it| it.down_ms > 0 && it.unobserved_ms == 0) {
                true => Ok(()),
                false => Err("a feed has no outage, or was not observed throughout".into()),
            }
        })
    };
    Ok(figures([
        ("Observations recorded a second", observations / recording),
        ("Bytes in derived/ for each", store.status()?.disk.derived as f64 / observations),
        ("One feed, ms", 1e3 * uptime(keys[0].clone().into())?),
        ("All feeds, s", uptime(FeedFilter::default())?),
        ("A replay, s", seconds(|| Ok(store.audit().replay(Moment::default()).map(drop)?))?),
    ]))
}

/// Half of the feeds have a calendar. One observation in 200 finds a feed stale.
fn record(catalog: &Catalog, clock: &ManualClock, keys: &[FeedKey]) -> Result {
    let fx = Calendar::new("fx".parse()?, "America/New_York", ["Su 17:00-Fr 17:00"]);
    catalog.set_calendar(fx.clone()).run()?;
    let declarations = keys.iter().enumerate().map(|(number, key)| {
        let mut declaration = Declaration::new(key.clone());
        declaration.calendar = (number % 2 == 0).then(|| fx.name.clone());
        declaration
    });
    catalog.declare(declarations).run()?;
    for minute in 1..=MINUTES {
        let observation = |key: &FeedKey| {
            let age_ms = if fastrand::u8(..200) == 0 { 90_000 } else { fastrand::u64(..5000) };
            let last_seen = UnixMs::new(clock.now().get() - age_ms);
            Observation::new(key.clone()).with_row_count(100 * minute).with_last_seen_ms(last_seen)
        };
        catalog.observe(keys.iter().map(observation)).run()?;
        clock.advance(Duration::from_mins(1));
    }
    Ok(())
}

fn seconds(work: impl FnOnce() -> Result) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}
