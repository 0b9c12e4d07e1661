//! A consumer that mirrors the catalog's streams into SQLite, and survives being killed.
//!
//! Run it with `./x cargo run --example sqlite_mirror`. It starts itself as a worker several times,
//! kills each at the worst moment, and then compares the mirror with the catalog.
#![expect(clippy::print_stdout, reason = "an example shows its result")]

use std::{
    env,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{self, Command, Stdio},
};

use rusqlite::{Connection, TransactionBehavior, params};
use streambook::{Batch, BoxError, Cursor, Event, Family, Store, StreamIdentifier};

const WORKER_DIR: &str = "SQLITE_MIRROR_WORKER_DIR";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS streams (name TEXT PRIMARY KEY, partitions INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS generation, 0 AS fence, NULL AS cursor;";

/// Commits a batch together with its cursor and fence, which makes "at least once" exactly once.
fn write(db: &mut Connection, batch: &Batch<'_>) -> Result<(), BoxError> {
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let fence = i64::try_from(batch.fence().get())?;
    if change.execute("UPDATE progress SET fence = ?1 WHERE fence <= ?1", [fence])? == 0 {
        return Err("a newer owner has written to the mirror".into());
    }
    let restart = "UPDATE progress SET generation = ?1, cursor = NULL WHERE generation < ?1";
    if change.execute(restart, [i64::try_from(batch.generation().get())?])? > 0 {
        change.execute("DELETE FROM streams", [])?;
    }
    let done: Option<String> =
        change.query_row("SELECT cursor FROM progress", [], |it| it.get(0))?;
    let done: Option<Cursor> = done.map(|token| token.parse()).transpose()?;

    for envelope in batch.envelopes() {
        if done.as_ref().is_some_and(|done| done.covers(&envelope.cursor)) {
            continue;
        }
        let Some(stream) = envelope.event.stream() else { continue };
        let name = stream.identifier.to_string();
        let partitions = i64::try_from(stream.layout.log_count())?;
        match envelope.event {
            Event::StreamCreated { .. } => {
                change.execute("INSERT INTO streams VALUES (?1, ?2)", params![name, partitions])?
            }
            Event::StreamGrown { .. } => change.execute(
                "UPDATE streams SET partitions = ?2 WHERE name = ?1",
                params![name, partitions],
            )?,
            Event::StreamDropped { .. } => {
                change.execute("DELETE FROM streams WHERE name = ?1", [name])?
            }
            _ => 0,
        };
        change.execute("UPDATE progress SET cursor = ?1", [envelope.cursor.to_string()])?;
    }
    Ok(change.commit()?)
}

/// Brings the mirror up to the head. `after_commit` runs before each batch is checkpointed.
fn mirror(dir: &Path, mut after_commit: impl FnMut()) -> Result<Connection, BoxError> {
    let mut db = Connection::open(dir.join("mirror.sqlite"))?;
    db.execute_batch(SCHEMA)?;
    Store::open(dir.join("store"))?
        .catalog()
        .consumer(&"sqlite-mirror".parse()?, Family::Streams)
        // Under a fixed name, a restart need not wait for the dead process's lease to end.
        .with_owner("node-1".parse()?)
        .with_batch_entries_max(8)
        .with_follow(false)
        .run(|batch| write(&mut db, batch).map(|()| after_commit()))?;
    Ok(db)
}

/// Blocks once SQLite has committed the second batch, before the store has its checkpoint.
fn work_until_killed(dir: &Path) -> Result<(), BoxError> {
    let mut batches = 0;
    let pause = || {
        batches += 1;
        if batches == 2 {
            println!("committed");
            let _ = io::stdin().read_line(&mut String::new());
            process::exit(1);
        }
    };
    mirror(dir, pause).map(drop)
}

/// Fills a store, and returns the streams that it ends up with.
fn fill(dir: &Path) -> Result<Vec<(String, i64)>, BoxError> {
    let catalog = Store::open(dir.join("store"))?.catalog();
    for n in 0..30 {
        let id = StreamIdentifier::new("web", format!("stream-{n:02}"));
        catalog.create_stream(&id).run()?;
        if n % 3 == 0 {
            catalog.drop_stream(&id, false).run()?;
        } else {
            catalog.increase_partitions(&id, n).run()?;
        }
    }
    let describe = |id: streambook::Result<StreamIdentifier>| {
        let id = id?;
        Ok((id.to_string(), i64::try_from(catalog.get_layout(&id)?.log_count())?))
    };
    catalog.list_streams("web")?.map(describe).collect()
}

fn main() -> Result<(), BoxError> {
    if let Some(dir) = env::var_os(WORKER_DIR) {
        return work_until_killed(dir.as_ref());
    }
    let dir = tempfile::tempdir()?;
    let streams = fill(dir.path())?;

    for _ in 0..4 {
        let mut worker = Command::new(env::current_exe()?)
            .env(WORKER_DIR, dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let first_line = worker.stdout.take().and_then(|it| BufReader::new(it).lines().next());
        worker.kill()?;
        println!("killed a worker between its commit and its checkpoint: {}", worker.wait()?);
        assert_eq!(first_line.transpose()?.as_deref(), Some("committed"));
    }

    let db = mirror(dir.path(), || ())?;
    let mut query = db.prepare("SELECT name, partitions FROM streams ORDER BY name")?;
    let mirrored: Vec<(String, i64)> =
        query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
    assert_eq!(mirrored, streams);
    println!("the mirror holds the catalog's {} streams", mirrored.len());
    Ok(())
}
