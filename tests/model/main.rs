//! Random commands against a real store and the plain model. Then every way of deriving the rows
//! from that store's log must give the same ones.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod oracle;
mod replays;

use std::{fs, path::Path};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use streambook::{Digest, ManualClock, Options, RepairCause, Store};
use streambook_testkit::{LogBuilder, generate::tapes, internal::Script};

use self::oracle::Oracle;

/// `STREAMBOOK_SEED` and `STREAMBOOK_CASES` choose another seed or more cases.
fn config() -> ProptestConfig {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    ProptestConfig {
        rng_seed: RngSeed::Fixed(number("STREAMBOOK_SEED", 0u32).into()),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..ProptestConfig::with_cases(number("STREAMBOOK_CASES", 8))
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn live_state_and_every_replay_agree_with_the_model(
        script in tapes(128).prop_map(|tape| Script::caller_commands_only(&tape)),
        cut in any::<Index>(),
    ) {
        check(&script, cut.index(script.turns.len() + 1));
    }
}

fn check(script: &Script, cut: usize) {
    let dir = tempfile::tempdir().unwrap();
    let clock = ManualClock::new(LogBuilder::START);
    let root = dir.path().join("store");
    let old = dir.path().join("derived at the cut");
    let derived = root.join("derived");
    let options = Options::default().with_clock(clock.clone()).with_upkeep_interval(None);
    let open = || Store::open_with(&root, options.clone()).unwrap();

    let mut oracle = Oracle::new(clock.clone());
    let store = open();
    oracle.run_turns(&store, &script.turns[..cut]);
    store.close().unwrap();
    copy_files(&derived, &old);
    let store = open();
    oracle.run_turns(&store, &script.turns[cut..]);
    let live = digests(&store);
    store.close().unwrap();
    replays::check(&root, &oracle, &live);

    // A crash would leave the derived state at some earlier index.
    fs::remove_dir_all(&derived).unwrap();
    fs::rename(&old, &derived).unwrap();
    let store = open();
    assert_eq!((store.repairs(), &digests(&store)), (&[][..], &live), "after catching up");
    store.close().unwrap();

    fs::remove_dir_all(&derived).unwrap();
    let store = open();
    assert!(store.repairs().iter().all(|repair| repair.cause == RepairCause::Missing));
    assert_eq!(digests(&store), live, "after losing derived/");
    oracle.compare_reads(&store);

    // Under a clock that is behind, the entry that records the rebuild would itself change a row.
    clock.set(script.turns.iter().map(|turn| turn.now).max().unwrap_or(LogBuilder::START));
    // So would the first entry of a log, which records its format.
    let was_empty = store.head().unwrap().index.get() == 0;
    let rebuilt = store.rebuild().run().unwrap();
    assert_eq!(Vec::from_iter(rebuilt.iter().map(|it| it.digest)), live, "as a rebuild logs them");
    assert!(was_empty || digests(&store) == live, "after a rebuild");
    oracle.compare_reads(&store);
}

fn digests(store: &Store) -> Vec<Digest> {
    let status = store.status_with_digests().unwrap();
    status.projections.iter().map(|projection| projection.digest.unwrap()).collect()
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}
