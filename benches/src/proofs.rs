//! Proofs in a long log, and what signing it costs its writers.

use std::{fs, path::Path, process::Command, thread, time::Duration};

use streambook::{
    LogIndex, Options, Store,
    limits::WAIT_MAX,
    proof::{EntryProof, Prover, Signer, SigningKey},
};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{percentiles_ms, timed, wait_for_quiet},
    process::output_of,
    report::{Figures, figures},
    streams::new_stream,
    updates::Updates,
    workload::{create_all, pipeline},
};

const LONG_LOGS: Fixture = Fixture { name: "long-logs", fill };
const STORES: [&str; 2] = ["first", "second"];
const BURST: Duration = Duration::from_secs(1);
const PROOFS: usize = 2000;
const HASH_BYTES: usize = 32;

pub fn tables() -> Vec<Table> {
    let writes = |name, title, is_pipelined| {
        let contestant = |name, signs| {
            Contestant::new(name, Some(LONG_LOGS), move |turn| compare(turn, signs, is_pipelined))
        };
        Table::new(name, title, [contestant("One signs", true), contestant("Neither signs", false)])
    };
    vec![
        Table::new(
            "proofs/prove",
            "Proofs in a long log",
            [Contestant::new("Streambook", Some(LONG_LOGS), prove)],
        ),
        writes("proofs/writes/many", "Updates of two stores by turns, 64 writers", false),
        writes("proofs/writes/pipelined", "Updates of two stores by turns, 1,000 in flight", true),
    ]
}

/// Snapshots are off, since one would fall into some bursts and not into others.
fn open(dir: &Path, signer: Option<Signer>) -> Result<Store> {
    let mut options = Options::default().with_snapshot_entries(None).with_sign_interval(WAIT_MAX);
    options.signer = signer;
    Ok(Store::open_with(dir.join("store"), options)?)
}

fn signer(dir: &Path) -> Result<Signer> {
    Ok(Signer::new(SigningKey::generate("example.com/catalog")?, dir.join("signer")))
}

/// Logs ten times `size` entries over a tenth of `size` streams, in each of two stores.
fn fill(dir: &Path, size: u64) -> Result {
    let [first, second] = STORES.map(|it| dir.join(it));
    let store = open(&first, None)?;
    let created = create_all(&store.catalog(), (0..size / 10).map(new_stream))?;
    let updates = Updates::new(&store, size)?;
    pipeline((created..10 * size).map(|_| updates.next()))?;
    store.close()?;
    output_of(Command::new("cp").arg("-R").args([first, second])).map(drop)
}

/// A store, and what its bursts have done so far.
struct Side {
    store: Store,
    updates: Updates,
    signs: bool,
    operations: u64,
    elapsed: Duration,
}

impl Side {
    fn open(dir: &Path, signs: bool, size: u64) -> Result<Self> {
        let store = open(dir, signs.then(|| signer(dir)).transpose()?)?;
        // The tree first gets the entries of earlier turns.
        store.audit().tree_head()?;
        let updates = Updates::new(&store, size)?;
        Ok(Self { store, updates, signs, operations: 0, elapsed: Duration::ZERO })
    }

    /// Writes for a while. Meanwhile the signer does all the work for the burst before.
    fn burst(&mut self, is_pipelined: bool) -> Result {
        let (work, elapsed) = timed(|| {
            thread::scope(|scope| {
                let signing = self.signs.then(|| scope.spawn(|| self.store.audit().signed_head()));
                let work = self.updates.run(BURST, is_pipelined)?;
                signing.map(|it| it.join().map_err(|_| "a panic")).transpose()?.transpose()?;
                Ok(work)
            })
        })?;
        self.operations += work.operations;
        self.elapsed += elapsed;
        Ok(())
    }

    fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }
}

/// A machine's speed drifts by more than signing costs, so two stores take turns within one process.
fn compare(turn: &Turn, signs: bool, is_pipelined: bool) -> Result<Figures> {
    let mut dirs = STORES.map(|it| turn.dir.join(it));
    fastrand::shuffle(&mut dirs);
    let mut sides =
        [Side::open(&dirs[0], signs, turn.size)?, Side::open(&dirs[1], false, turn.size)?];
    wait_for_quiet()?;
    for side in &mut sides {
        side.updates.run(BURST, is_pipelined)?;
    }
    for _ in 0..turn.duration.as_secs() / BURST.as_secs() {
        let first = fastrand::usize(..2);
        sides[first].burst(is_pipelined)?;
        sides[1 - first].burst(is_pipelined)?;
    }
    let [rate, other] = sides.each_ref().map(Side::rate);
    Ok(figures([
        ("% of the other's rate", 100.0 * rate / other),
        ("Rate", rate),
        ("The other's", other),
    ]))
}

fn prove(turn: &Turn) -> Result<Figures> {
    let dir = turn.dir.join(STORES[0]);
    let tree = dir.join("store/tree");
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    let (store, signer) = (open(&dir, None)?, signer(&dir)?);
    let (head, build) = timed(|| Ok(signer.sign(&store.audit())?))?;
    let size = head.unverified().size.get();
    // The head is not the tree's last, as in a store that goes on writing.
    let updates = Updates::new(&store, turn.size)?;
    pipeline((0..1000).map(|_| updates.next()))?;
    let later = signer.sign(&store.audit())?;
    store.close()?;

    let audit = open(&dir, None)?.audit();
    let (mut proofs, mut checks, mut extensions) = (Vec::new(), Vec::new(), Vec::new());
    let mut hashes_max = 0;
    for _ in 0..PROOFS {
        let index = LogIndex::new(fastrand::u64(1..=size));
        let (text, time) = timed(|| Ok(audit.prove_entry(index, &head)?.to_string()))?;
        proofs.push(time);
        let (proof, time) = timed(|| {
            let proof: EntryProof = text.parse()?;
            Ok(proof.verify(signer.verifier_key()).map(|_| proof)?)
        })?;
        checks.push(time);
        let (path, time) = timed(|| Ok(audit.consistency_path(index, later.unverified())?))?;
        extensions.push(time);
        hashes_max = hashes_max.max(proof.path().len()).max(path.len());
    }
    let slowest_ms =
        |times: &[Duration]| times.iter().max().map_or(0.0, |it| it.as_secs_f64() * 1e3);
    let [p50, p99] = percentiles_ms(&mut proofs, [50, 99]);
    Ok(figures([
        ("Entry p50, ms", p50),
        ("p99, ms", p99),
        ("Slowest, ms", slowest_ms(&proofs)),
        ("Consistency p50, ms", percentiles_ms(&mut extensions, [50])[0]),
        ("Slowest consistency, ms", slowest_ms(&extensions)),
        ("Check p50, ms", percentiles_ms(&mut checks, [50])[0]),
        ("Most bytes of hashes", (hashes_max * HASH_BYTES) as f64),
        ("Entries", size as f64),
        ("First head, s", build.as_secs_f64()),
        ("tree/, MiB", streambook_log::bytes_in(&tree) as f64 / (1024.0 * 1024.0)),
    ]))
}
