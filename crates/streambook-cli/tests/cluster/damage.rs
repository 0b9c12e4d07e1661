//! Every kind of damage to every kind of a member's files, after a clean close and after a kill.
//!
//! The damaged member is started beside one that missed the last writes. So if it has lost any of
//! them without noticing, the two form a majority that answers wrongly.

use std::{collections::BTreeMap, env, fs, path::Path, time::Duration};

use fastrand::Rng;

use crate::{
    clients::Clients,
    files::{Contents, Damage, SEEDS, Shutdown, contents, kinds, seeds, write_files},
    history::Content,
    members::Members,
    wait::eventually,
};

/// A short run leaves out the files of RocksDB that hold no rows.
const WITHOUT_ROWS: [&str; 4] = ["/IDENTITY", "/LOCK", "/LOG", "/OPTIONS"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Whole,
    RefusedToStart,
    ReportedAfterStart,
}

/// A stopped cluster, and the last write that it acknowledged.
struct Original {
    members: Members,
    victim: u64,
    stale: u64,
    files: BTreeMap<u64, Contents>,
    last: Content,
}

#[test]
fn after_a_clean_close() {
    run(Shutdown::Close);
}

#[test]
fn after_a_kill() {
    run(Shutdown::Kill);
}

fn run(shutdown: Shutdown) {
    let is_long = env::var_os(SEEDS).is_some();
    // The matrix of a single store covers `derived/` and `data/`.
    let is_wanted = |kind: &str| {
        !(kind.starts_with("derived/") || kind.starts_with("data/"))
            && (is_long || !WITHOUT_ROWS.iter().any(|it| kind.contains(it)))
    };
    let mut tally = BTreeMap::<_, usize>::new();
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let original = Original::make(shutdown, &mut rng);
        let dir = original.members.dir(original.victim);
        let kinds = kinds(&original.files[&original.victim]);
        assert!(
            ["raft/.sst", "raft/.log", "raft.witness"].iter().all(|it| kinds.contains_key(*it))
        );
        for (_, paths) in kinds.iter().filter(|(kind, _)| is_wanted(kind)) {
            for damage in Damage::ALL {
                original.write_files();
                let path = rng.choice(paths).unwrap();
                let Some(done) = damage.apply(&dir.join(path), &mut rng) else { continue };
                println!("{shutdown:?}, seed {seed}: {}, {done}", path.display());
                *tally.entry(original.check(path)).or_default() += 1;
            }
        }
    }
    println!("{shutdown:?}, seeds {:?}: {tally:?}", seeds());
    assert!(tally.contains_key(&Verdict::Whole) && tally.contains_key(&Verdict::RefusedToStart));
}

impl Original {
    fn make(shutdown: Shutdown, rng: &mut Rng) -> Self {
        let members = Members::formed("--election-timeout 500ms --cluster-timeout 1s");
        let [leader, victim, stale] = members.wait_until_healthy();
        let clients = Clients::new(&members, Duration::from_mins(1));
        let mut write = || {
            for _ in 0..rng.usize(3..10) {
                clients.write_once(victim, "btc");
            }
        };
        clients.create(stale, "btc");
        members.stop(stale);
        // Each start moves the write-ahead logs into tables.
        for _ in 0..2 {
            write();
            members.stop(victim);
            members.start(victim);
        }
        write();
        let last = eventually(|| clients.read(victim, "btc").ok_or("no answer"));
        match shutdown {
            Shutdown::Close => {
                members.stop(victim);
                members.stop(leader);
            }
            Shutdown::Kill => members.kill(&[victim, leader]),
        }
        let files = [victim, stale].map(|node| (node, contents(&members.dir(node)))).into();
        Self { members, victim, stale, files, last }
    }

    fn write_files(&self) {
        for (&node, files) in &self.files {
            fs::remove_dir_all(self.members.dir(node)).unwrap();
            write_files(files, &self.members.dir(node));
            self.members.sandbox.write(&format!("{node}.log"), "");
        }
    }

    fn check(&self, damaged: &Path) -> Verdict {
        let Self { members, victim, stale, .. } = self;
        let dir = members.dir(*victim);
        let before = contents(&dir);
        if let Err(error) = members.try_start(*victim) {
            // A flipped digit in `store.json` can name another format or member.
            let is_manifest = damaged == Path::new("store.json");
            assert!(error["code"] == "damaged" || is_manifest, "{error}");
            let after = contents(&dir);
            let changed = before.iter().find(|&(path, bytes)| after.get(path) != Some(bytes));
            assert_eq!(changed.map(|it| it.0), None, "a file was changed, though {error}");
            return Verdict::RefusedToStart;
        }

        members.start(*stale);
        let clients = Clients::new(members, Duration::from_mins(1));
        let verdict = eventually(|| {
            if self.has_reported() {
                return Ok(Verdict::ReportedAfterStart);
            }
            let reads = [victim, stale].map(|&node| clients.read(node, "btc"));
            for read in reads.iter().flatten() {
                assert_eq!(*read, self.last);
            }
            if reads.iter().all(Option::is_some) { Ok(Verdict::Whole) } else { Err(reads) }
        });
        for &node in [victim, stale] {
            drop(members.take(node));
        }
        if verdict == Verdict::ReportedAfterStart {
            assert_eq!(
                contents(&dir).get(damaged),
                before.get(damaged),
                "the damaged file is gone"
            );
        }
        verdict
    }

    /// An old table of `log/` is read only when it is needed, and only peers can contradict the
    /// cluster that `store.json` names.
    fn has_reported(&self) -> bool {
        let members = &self.members;
        members.has_failed(self.victim)
            || members.log(self.victim).contains("has stopped taking part")
            || members.get(self.stale, "/v1/cluster").1.contains("belongs to another cluster")
    }
}
