//! A long log over a catalog of constant size, offloaded to a directory and trimmed.

use std::{path::Path, time::Duration};

use streambook::{
    LogIndex, Offload, Options, Store,
    audit::{Audit, Moment},
    bucket::BucketUrl,
};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{REST, Sample, percentiles_ms, timed},
    process::peak_mb,
    report::{Figures, figures},
    streams::{new_stream, stream_id},
    updates::Updates,
    workload::{create_all, pipeline},
};

const KEEP_LOCAL_BYTES: u64 = 256 * 1024 * 1024;
const PAST_READS: usize = 40;
/// The disk and the lag are sampled this many times while the store is filled.
const SAMPLES: u64 = 1000;

const OFFLOADED: Fixture =
    Fixture { name: "offloaded", fill: |dir, size| fill(&open(dir, true)?, size).map(drop) };
const PLAIN: Fixture =
    Fixture { name: "not-offloaded", fill: |dir, size| fill(&open(dir, false)?, size).map(drop) };

pub fn tables() -> Vec<Table> {
    let writes = |name, title, is_pipelined| {
        let contestant = |name, fixture, offloads| {
            Contestant::new(name, Some(fixture), move |turn| update(turn, offloads, is_pipelined))
        };
        let contestants = [
            contestant("Streambook", OFFLOADED, true),
            contestant("Streambook, no offloading or snapshots", PLAIN, false),
        ];
        Table::new(name, title, contestants)
    };
    vec![
        Table::new(
            "offload/history",
            "The disk, the memory and the past of a trimmed store",
            [Contestant::new("Streambook", None, history)],
        ),
        writes("offload/writes/many", "Embedded updates, 64 writers", false),
        writes("offload/writes/pipelined", "Embedded updates, 1,000 in flight", true),
    ]
}

fn settings(dir: &Path) -> Result<Offload> {
    let url = BucketUrl::of_directory(dir.join("bucket"))?;
    Ok(Offload::to(url).with_keep_local_bytes(KEEP_LOCAL_BYTES))
}

fn open(dir: &Path, offloads: bool) -> Result<Store> {
    let options = match offloads {
        true => Options::default().with_offload(settings(dir)?),
        false => Options::default().with_snapshot_entries(None),
    };
    Ok(Store::open_with(dir.join("store"), options)?)
}

/// Logs ten times `size` entries over a tenth of `size` streams, and returns the peaks that it saw.
fn fill(store: &Store, size: u64) -> Result<Figures> {
    create_all(&store.catalog(), (0..size / 10).map(new_stream))?;
    let updates = Updates::new(store, size)?;
    let (mut log, mut snapshots, mut lag_ms) = (0, 0, 0);
    while let left @ 1.. = (10 * size).saturating_sub(store.head()?.index.get()) {
        pipeline((0..left.min(10 * size / SAMPLES)).map(|_| updates.next()))?;
        let status = store.status()?;
        log = status.disk.log.max(log);
        snapshots = status.disk.snapshots.max(snapshots);
        lag_ms = status.offload.map_or(0, |it| it.lag_ms).max(lag_ms);
    }
    store.close()?;
    Ok(figures([
        ("Peak log/, MiB", mib(log)),
        ("Peak snapshots/, MiB", mib(snapshots)),
        ("Peak lag, s", lag_ms as f64 / 1e3),
        ("Peak MB while writing", peak_mb()?),
    ]))
}

fn update(turn: &Turn, offloads: bool, is_pipelined: bool) -> Result<Figures> {
    let store = open(&turn.dir, offloads)?;
    if offloads {
        // The fixture was moved after it was filled, so its bucket is checked once.
        store.offload(&settings(&turn.dir)?)?;
    }
    let updates = Updates::new(&store, turn.size)?;
    let sample = Sample::timed(turn, |duration| updates.run(duration, is_pipelined))?;
    sample.then_idle(REST)?.then_close(|| Ok(store.close()?))?.figures()
}

fn history(turn: &Turn) -> Result<Figures> {
    let mut all = fill(&open(&turn.dir, true)?, turn.size)?;
    let audit = Audit::of_directory(turn.dir.join("store"));
    let head = audit.head()?.index.get();

    // Half of the reads come before the replay and half after, since the machine's speed drifts.
    let read_past = |_| {
        let index = LogIndex::new(fastrand::u64(turn.size / 10..=head));
        timed(|| Ok(audit.store_at(index)?.catalog().load_stream(&stream_id(0))?)).map(|it| it.1)
    };
    let mut reads = (0..PAST_READS / 2).map(read_past).collect::<Result<Vec<_>>>()?;
    let (replayed, replay) = timed(|| Ok(audit.replay(Moment::Head)?))?;
    let restored = turn.dir.join("restored");
    let bucket = Audit::of_bucket(settings(&turn.dir)?.url);
    let (_, restore) = timed(|| Ok(bucket.restore(&restored)?))?;
    reads.extend((0..PAST_READS / 2).map(read_past).collect::<Result<Vec<_>>>()?);

    let projections = Store::open_read_only(&restored)?.status_with_digests()?.projections;
    if !projections.iter().all(|it| it.digest.as_ref() == replayed.digests.get(&it.name)) {
        return Err("the restored store has other digests than a replay gives".into());
    }
    let percent = |ms: f64| ms / replay.as_secs_f64() / 10.0;
    let mean_ms = reads.iter().sum::<Duration>().as_secs_f64() * 1e3 / PAST_READS as f64;
    let [median_ms, slowest_ms] = percentiles_ms(&mut reads, [50, 99]);
    let bytes_in = |name| mib(streambook_log::bytes_in(&turn.dir.join(name)));
    all.extend(figures([
        ("Bucket, MiB", bytes_in("bucket")),
        ("Full replay, s", replay.as_secs_f64()),
        ("Past read, mean %", percent(mean_ms)),
        ("Median %", percent(median_ms)),
        ("Slowest %", percent(slowest_ms)),
        ("Restore, %", percent(restore.as_secs_f64() * 1e3)),
        ("Peak MB", peak_mb()?),
    ]));
    Ok(all)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / (1024.0 * 1024.0)
}
