//! The presence view, filtered to a hundred rows.

use std::{hint::black_box, path::Path};

use rusqlite::{Connection, Row, params};
use streambook::{Declaration, FeedKey, Observation, Presence, PresenceFilter, Store, UnixMs};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{Sample, Work},
    peers::Sqlite,
    report::Figures,
};

/// Our store, and beside it a SQLite database with the same feeds.
const FEEDS: Fixture = Fixture { name: "feeds", fill };
const STORE: &str = "store";
/// Each symbol is on this many feeds.
const FOUND: u64 = 100;
const SEEN_AT: u64 = 1_700_000_000_000;

const TABLES: &str = "
    CREATE TABLE declared (tenant, exchange, market_type, symbol, datatype, kind, cadence, is_active,
        binding, deleted, updated_at, stale_after,
        PRIMARY KEY (tenant, exchange, market_type, symbol, datatype)) WITHOUT ROWID;
    CREATE INDEX by_symbol ON declared (tenant, symbol);
    CREATE TABLE observed (tenant, exchange, market_type, symbol, datatype, first_seen, last_seen,
        row_count, cadence, observed_at,
        PRIMARY KEY (tenant, exchange, market_type, symbol, datatype)) WITHOUT ROWID;";

const JOIN: &str = "
    SELECT exchange, market_type, symbol, datatype, d.cadence, updated_at, stale_after,
        first_seen, last_seen, row_count, o.cadence, observed_at
    FROM declared d LEFT JOIN observed o USING (tenant, exchange, market_type, symbol, datatype)
    WHERE tenant = 'default' AND symbol = ? AND is_active AND NOT deleted
    ORDER BY exchange, market_type, symbol, datatype";

pub fn tables() -> Vec<Table> {
    vec![Table::new(
        "presence",
        "Presence queries by symbol, which find 100 of a tenth of the size",
        [
            Contestant::new("Streambook", Some(FEEDS), ours),
            Contestant::new("SQLite", Some(FEEDS), sqlite),
        ],
    )]
}

fn symbols(size: u64) -> u64 {
    (size / 10).div_ceil(FOUND)
}

fn fill(dir: &Path, size: u64) -> Result {
    let catalog = Store::open(dir.join(STORE))?.catalog();
    let mut sqlite = Sqlite::open(dir)?.connection;
    sqlite.execute_batch(TABLES)?;
    for symbol in 0..symbols(size) {
        let keys = || (0..FOUND).map(move |place| feed(symbol, place));
        catalog.declare(keys().map(Declaration::new)).run()?;
        catalog.observe(keys().map(observation)).run()?;
        insert(&mut sqlite, keys())?;
    }
    sqlite.execute_batch("ANALYZE")?;
    Ok(catalog.store().close()?)
}

fn ours(turn: &Turn) -> Result<Figures> {
    let catalog = Store::open(turn.dir.join(STORE))?.catalog();
    query(turn, |symbol| {
        let filter = PresenceFilter::default().with_symbol(symbol);
        Ok(black_box(catalog.presence(filter)?.into_vec()?).len())
    })
}

fn sqlite(turn: &Turn) -> Result<Figures> {
    let sqlite = Sqlite::open(&turn.dir)?.connection;
    query(turn, |symbol| {
        let mut join = sqlite.prepare_cached(JOIN)?;
        let rows = join.query_map([symbol], reconcile)?.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(black_box(rows).len())
    })
}

fn query(turn: &Turn, find: impl Fn(String) -> Result<usize>) -> Result<Figures> {
    let query = || match find(symbol(fastrand::u64(..symbols(turn.size))))? as u64 {
        FOUND => Ok(()),
        other => Err(format!("{other} rows were found").into()),
    };
    Sample::timed(turn, |duration| Work::repeat(duration, query))?.figures()
}

fn symbol(number: u64) -> String {
    format!("{:08X}-USD", fastrand::Rng::with_seed(number).u32(..))
}

fn feed(number: u64, place: u64) -> FeedKey {
    let datatype = ["trades", "quotes", "book", "funding", "candles"][place as usize % 5];
    FeedKey::new(format!("exchange-{}", place / 5), "spot", symbol(number), datatype)
}

fn observation(key: FeedKey) -> Observation {
    let mut row = Observation::new(key);
    row.first_seen_ms = UnixMs::new(SEEN_AT);
    row.last_seen_ms = UnixMs::new(SEEN_AT);
    row.row_count = 1000;
    row.observed_at = Some(UnixMs::new(SEEN_AT));
    row
}

fn insert(sqlite: &mut Connection, keys: impl Iterator<Item = FeedKey>) -> Result {
    let transaction = sqlite.transaction()?;
    for key in keys {
        let [exchange, market_type, symbol, datatype] = key.fields();
        let row = params![exchange, market_type, symbol, datatype, SEEN_AT.cast_signed()];
        for sql in [
            "INSERT INTO declared VALUES ('default', ?1, ?2, ?3, ?4, 0, 0, 1, NULL, 0, ?5, 60000)",
            "INSERT INTO observed VALUES ('default', ?1, ?2, ?3, ?4, ?5, ?5, 1000, 0, ?5)",
        ] {
            transaction.prepare_cached(sql)?.execute(row)?;
        }
    }
    Ok(transaction.commit()?)
}

fn reconcile(row: &Row<'_>) -> rusqlite::Result<(Declaration, Observation, Option<Presence>)> {
    let text = |at| row.get::<_, String>(at);
    let number = |at| row.get::<_, i64>(at).map(i64::cast_unsigned);
    let time = |at| number(at).map(UnixMs::new);
    let key = FeedKey::new(text(0)?, text(1)?, text(2)?, text(3)?);
    let mut declared = Declaration::new(key.clone());
    let mut observed = Observation::new(key);
    declared.expected_cadence_ms = row.get(4)?;
    declared.updated_at = Some(time(5)?);
    declared.stale_after_ms = number(6)?;
    observed.first_seen_ms = time(7)?;
    observed.last_seen_ms = time(8)?;
    observed.row_count = number(9)?;
    observed.measured_cadence_ms = row.get(10)?;
    observed.observed_at = Some(time(11)?);
    let presence = declared.presence(Some(&observed));
    Ok((declared, observed, presence))
}
