//! Searches by part of a name, among streams that each have an unrelated logical name.

use std::path::Path;

use streambook::{Catalog, LOGICAL_NAME_PROPERTY, NewStream, Options, Store};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::Work,
    process::peak_mb,
    report::{Figures, figures},
    streams::{new_stream, stream_id},
    workload::{create_all, fresh_number},
};

const NAMED: Fixture = Fixture { name: "streambook-search", fill };
/// What `serve` gives the catalog by default.
const SERVER_BUDGET_BYTES: usize = 96 * 1024 * 1024;
const LIMIT: usize = 20;
const SEARCHES: usize = 15;
const CREATES_BETWEEN_SEARCHES: u64 = 1000;
/// It is made of pieces that every name has, and is in none.
const MISS: &str = "prod/topic-topic";

pub fn tables() -> Vec<Table> {
    let title = "A search, with the memory of a server: the first, and then the slowest of 15";
    vec![Table::new("search", title, [Contestant::new("Streambook", Some(NAMED), search)])]
}

fn logical_name(number: u64) -> String {
    format!("orders.{:016x}", fastrand::Rng::with_seed(!number).u64(..))
}

fn named_stream(number: u64) -> NewStream {
    let mut stream = new_stream(number);
    stream.properties.insert(LOGICAL_NAME_PROPERTY, logical_name(number));
    stream
}

fn fill(dir: &Path, streams: u64) -> Result {
    let store = Store::open(dir)?;
    create_all(&store.catalog(), (0..streams).map(named_stream))?;
    Ok(store.close()?)
}

fn search(turn: &Turn) -> Result<Figures> {
    let options = Options::default().with_memory_budget_bytes(SERVER_BUDGET_BYTES);
    let catalog = Store::open_with(&turn.dir, options)?.catalog();
    let any = || fastrand::u64(..turn.size);
    let first = Work::in_bulk(|| expect(&catalog, MISS, 0).map(|()| 1))?.elapsed;
    let after_creates = || {
        let numbers = Vec::from_iter((0..CREATES_BETWEEN_SEARCHES).map(|_| fresh_number()));
        create_all(&catalog, numbers.iter().copied().map(named_stream))?;
        Ok((logical_name(numbers[0]), 1))
    };
    Ok(figures([
        ("No match, ms", slowest_ms(&catalog, || Ok((MISS.to_owned(), 0)))?),
        ("One name, ms", slowest_ms(&catalog, || Ok((stream_id(any()).name, 1)))?),
        ("One logical name, ms", slowest_ms(&catalog, || Ok((logical_name(any()), 1)))?),
        ("All match, ms", slowest_ms(&catalog, || Ok(("TOPIC".to_owned(), LIMIT)))?),
        ("After 1,000 creates, ms", slowest_ms(&catalog, after_creates)?),
        ("The first, ms", first.as_secs_f64() * 1e3),
        ("Peak MB", peak_mb()?),
    ]))
}

/// `prepare` is not timed. It returns the text to search for, and how many matches it has.
fn slowest_ms(catalog: &Catalog, prepare: impl Fn() -> Result<(String, usize)>) -> Result<f64> {
    let mut latencies = Vec::new();
    for _ in 0..SEARCHES {
        let (text, count) = prepare()?;
        latencies.push(Work::in_bulk(|| expect(catalog, &text, count).map(|()| 1))?.elapsed);
    }
    Ok(latencies.into_iter().max().unwrap_or_default().as_secs_f64() * 1e3)
}

fn expect(catalog: &Catalog, text: &str, count: usize) -> Result {
    match catalog.search(text, LIMIT)?.items.len() {
        found if found == count => Ok(()),
        found => Err(format!("{text:?} has {found} matches, not {count}").into()),
    }
}
