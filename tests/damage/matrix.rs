//! Every kind of damage to every kind of file, after a clean close and after a kill.

use std::{fs, path::Path};

use fastrand::Rng;
use streambook::{
    Error, ErrorCode, Position, Result, Store,
    audit::{Audit, Verdict},
    data::Offset,
};
use tempfile::TempDir;

use crate::{
    files::{Contents, Damage, SEEDS, Shutdown, contents, kinds, seeds, write_files},
    support::*,
    workload::{self, Expected},
};

/// A store as its last writer left it, and what it had acknowledged.
struct Original {
    files: Contents,
    streams: Vec<Expected>,
    head: Position,
    /// After a kill, the log's witness may be up to a second old.
    witnessed: Position,
}

#[derive(Debug, Default)]
struct Tally {
    whole: usize,
    reported: usize,
    /// The end of the source log was lost, and all of it was later than the witness.
    within_the_window: usize,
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
    if let Some(root) = child_dir() {
        wait_to_be_killed(&workload::perform(&root, &workload::steps(seeds().start)).unwrap());
    }
    let mut tally = Tally::default();
    for seed in seeds() {
        let original = Original::make(seed, shutdown);
        let mut rng = Rng::with_seed(seed);
        for (kind, paths) in kinds(&original.files) {
            for kind_of_damage in Damage::ALL {
                let dir = TempDir::new().unwrap();
                let path = rng.choice(&paths).unwrap();
                write_files(&original.files, dir.path());
                let Some(done) = kind_of_damage.apply(&dir.path().join(path), &mut rng) else {
                    continue;
                };
                let may_lose_tail = shutdown == Shutdown::Kill && kind == "log/.log";
                if let Err(cause) = original.check(dir.path(), path, may_lose_tail, &mut tally) {
                    let path = path.display();
                    let end = seed + 1;
                    panic!("{path}, {done}: {cause}\nTo replay it: {SEEDS}={seed}..{end}");
                }
            }
        }
    }
    println!("{shutdown:?}, seeds {:?}: {tally:?}", seeds());
    assert!(tally.whole > 0 && tally.reported > 0);
}

impl Original {
    fn make(seed: u64, shutdown: Shutdown) -> Self {
        let dir = TempDir::new().unwrap();
        let steps = workload::steps(seed);
        match shutdown {
            Shutdown::Close => workload::perform(dir.path(), &steps).unwrap().close().unwrap(),
            Shutdown::Kill => {
                run_and_kill(child(dir.path()).env(SEEDS, format!("{seed}..{}", seed + 1)))
            }
        }
        let witnessed = fs::read_to_string(dir.path().join("witness")).unwrap().parse().unwrap();
        let head = Store::open_read_only(dir.path()).unwrap().head().unwrap();
        Self { files: contents(dir.path()), streams: workload::expected(&steps), head, witnessed }
    }

    /// Verifies, reads and then writes to a copy in which the file at `damaged` is damaged.
    fn check(
        &self,
        root: &Path,
        damaged: &Path,
        may_lose_tail: bool,
        tally: &mut Tally,
    ) -> Outcome {
        let before = contents(root);
        let verdict = Audit::of_directory(root).verify_with_payloads(&[]).verdict;
        let mut damage = Vec::new();
        let store = note_damage(Store::open_read_only(root), &mut damage)?;
        if let Some(store) = store {
            damage.extend(store.log_damage());
            let head = store.head()?;
            if damage.is_empty() && head != self.head {
                if !may_lose_tail || head.index < self.witnessed.index {
                    return Err(
                        format!("the log silently ends at {head}, not {}", self.head).into()
                    );
                }
                tally.within_the_window += 1;
                return Ok(());
            }
            if damage.is_empty() {
                self.read(&store, &mut damage)?;
            }
        }
        if contents(root) != before {
            return Err("looking changed the store".into());
        }

        // A database that was refused must be left exactly as it was. The empty path stands for the
        // whole store.
        let mut refused = Some(Path::new(""));
        if let Some(store) = note_damage(open(root), &mut damage)? {
            if store.head()? != self.head {
                return Err(format!("a writer opened the log at {}", store.head()?).into());
            }
            self.read(&store, &mut damage)?;
            self.append(&store, &mut damage)?;
            refused =
                if store.status()?.data_stopped.is_some() { Some(Path::new("data")) } else { None };
            store.close()?;
        }
        if damage.is_empty() {
            tally.whole += 1;
            return Ok(());
        }

        let after = contents(root);
        for (path, bytes) in &before {
            let is_evidence = path == damaged || refused.is_some_and(|it| path.starts_with(it));
            let is_cache = path.starts_with("derived") || path == Path::new("lock");
            if is_evidence && !is_cache && after.get(path) != Some(bytes) {
                return Err(format!("{} was changed, though {}", path.display(), damage[0]).into());
            }
        }
        if verdict == Verdict::Ok {
            return Err(format!("verify found nothing, though {}", damage[0]).into());
        }
        tally.reported += 1;
        Ok(())
    }

    fn read(&self, store: &Store, damage: &mut Vec<Error>) -> Outcome {
        for Expected { name, payloads, is_purged } in &self.streams {
            let read = || {
                let log = store.catalog().open_partition(&id(name), 0).wait()?;
                log.read_entries(Offset::ZERO, 1000, 0).wait()
            };
            let is_right = match note_damage(read(), damage) {
                Ok(None) => true,
                Ok(Some(entries)) => {
                    !is_purged && entries.iter().map(|it| &it.payload).eq(payloads)
                }
                Err(error) => *is_purged && error.code() == ErrorCode::StreamPermanentlyDeleted,
            };
            if !is_right {
                let answer = read().map(|entries| entries.len());
                return Err(
                    format!("{name} had {} entries, and gave {answer:?}", payloads.len()).into()
                );
            }
        }
        Ok(())
    }

    fn append(&self, store: &Store, damage: &mut Vec<Error>) -> Outcome {
        for Expected { name, payloads, .. } in self.streams.iter().filter(|it| !it.is_purged) {
            let offset = note_damage(append(store, name, "next"), damage)?;
            if offset.is_some_and(|offset| offset != payloads.len() as u64) {
                return Err(format!("{name} issued the offset {offset:?} again").into());
            }
        }
        Ok(())
    }
}

/// Records a report of damage, and returns `None` for it. A flipped digit can also raise the
/// format.
fn note_damage<T>(outcome: Result<T>, damage: &mut Vec<Error>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.code(), ErrorCode::Damaged | ErrorCode::NewerFormat) => {
            damage.push(error);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
