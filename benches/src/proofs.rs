//! Proofs in a long log, and what signing it costs its writers.

use std::{fs, path::Path, time::Duration};

use streambook::{
    LogIndex, Options, Store,
    proof::{EntryProof, Prover, Signer, SigningKey},
};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{REST, percentiles_ms, timed},
    process::{Cpu, cpu_of_thread},
    report::{Figures, figures},
    streams::new_stream,
    updates::Updates,
    workload::{create_all, pipeline},
};

const LONG_LOG: Fixture = Fixture { name: "long-log", fill };
const PROOFS: usize = 2000;
const HASH_BYTES: usize = 32;

pub fn tables() -> Vec<Table> {
    let contestant = |name, turn: fn(&Turn) -> _| Contestant::new(name, Some(LONG_LOG), turn);
    vec![
        Table::new("proofs/prove", "Proofs in a long log", [contestant("Streambook", prove)]),
        Table::new(
            "proofs/writes/many",
            "Embedded updates, 64 writers",
            [
                contestant("Streambook, signing", |turn| update(turn, true, false)),
                contestant("Streambook, not signing", |turn| update(turn, false, false)),
            ],
        ),
        Table::new(
            "proofs/writes/pipelined",
            "Embedded updates, 1,000 in flight",
            [
                contestant("Streambook, signing", |turn| update(turn, true, true)),
                contestant("Streambook, not signing", |turn| update(turn, false, true)),
            ],
        ),
    ]
}

/// Snapshots are off, since one would fall into some turns and not into others.
fn open(dir: &Path, signer: Option<Signer>) -> Result<Store> {
    let mut options = Options::default().with_snapshot_interval(None);
    options.signer = signer;
    Ok(Store::open_with(dir.join("store"), options)?)
}

fn signer(dir: &Path) -> Result<Signer> {
    Ok(Signer::new(SigningKey::generate("example.com/catalog")?, dir.join("signer")))
}

/// Logs ten times `size` entries over a tenth of `size` streams.
fn fill(dir: &Path, size: u64) -> Result {
    let store = open(dir, None)?;
    let created = create_all(&store.catalog(), (0..size / 10).map(new_stream))?;
    let updates = Updates::new(&store, size)?;
    pipeline((created..10 * size).map(|_| updates.next()))?;
    Ok(store.close()?)
}

fn update(turn: &Turn, signs: bool, is_pipelined: bool) -> Result<Figures> {
    // The tree first gets the entries of the other contestant's turns.
    open(&turn.dir, None)?.audit().tree_head()?;
    let store = open(&turn.dir, signs.then(|| signer(&turn.dir)).transpose()?)?;
    let updates = Updates::new(&store, turn.size)?;
    let ((sample, of_signer), all) = Cpu::spent_on(|| {
        let sample = updates.time(turn, is_pipelined)?.then_idle(REST)?;
        // The signer's time must cover every write, so it is read after the next head.
        while signs && store.status()?.signing.map(|it| it.through) < Some(store.head()?.index) {
            std::thread::sleep(REST);
        }
        Ok((sample, cpu_of_thread("streambook-signer")?))
    })?;
    let mut all_figures = sample.figures()?;
    all_figures
        .extend(figures([("Signer, % of CPU", 100.0 * of_signer.div_duration_f64(all.own))]));
    Ok(all_figures)
}

fn prove(turn: &Turn) -> Result<Figures> {
    let tree = turn.dir.join("store/tree");
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    let (store, signer) = (open(&turn.dir, None)?, signer(&turn.dir)?);
    let (head, build) = timed(|| Ok(signer.sign(&store.audit())?))?;
    let size = head.unverified().size.get();
    // The head is not the tree's last, as in a store that goes on writing.
    let updates = Updates::new(&store, turn.size)?;
    pipeline((0..1000).map(|_| updates.next()))?;
    let later = signer.sign(&store.audit())?;
    store.close()?;

    let audit = open(&turn.dir, None)?.audit();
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
