use super::*;

struct Cached {
    folder: Folder,
    path: PathBuf,
    options: ObserveOptions,
}

impl Cached {
    fn new() -> Self {
        let folder = Folder::new();
        folder.write("a.csv", TRADES);
        folder.write("b.csv", "symbol,ts\nBTC-USD,1710496801\nBTC-USD,1710496802\nSOL-USD,17104");
        let path = folder.0.path().join("cache.json");
        Self { folder, path, options: options() }
    }

    /// Checks that the cache changes no result. Returns how many files came from the cache, and the
    /// warnings.
    #[track_caller]
    fn run(&self) -> (u64, Vec<WarningKind>) {
        let cached = self.folder.observe(&self.options.clone().with_cache(&self.path)).unwrap();
        let files = fs::read_dir(self.folder.0.path()).unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<_> = files.filter(|path| *path != self.path).map(Into::into).collect();
        assert_eq!(cached.observations, observe(&files, &self.options).unwrap().observations);
        (cached.files_cached, warnings(&cached))
    }
}

#[test]
fn only_changed_files_are_read_again() {
    let cached = Cached::new();
    assert_eq!(cached.run(), (0, vec![WarningKind::HalfWritten]));
    assert_eq!(cached.run(), (2, vec![WarningKind::HalfWritten]));
    cached.folder.write("b.csv", "symbol,ts\nBTC-USD,1710496802\nSOL-USD,1710496802\n");
    assert_eq!(cached.run(), (1, vec![]));
    fs::remove_file(cached.folder.0.path().join("b.csv")).unwrap();
    assert_eq!(cached.run(), (1, vec![]));
}

#[cfg(unix)]
#[test]
fn a_rewrite_that_keeps_size_and_modification_time_is_noticed() {
    let cached = Cached::new();
    cached.run();
    let path = cached.folder.0.path().join("a.csv");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    fs::write(&path, TRADES.replace("3001,", "9001,")).unwrap();
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(cached.run().0, 1);
}

#[test]
fn other_options_reset_the_cache() {
    let mut cached = Cached::new();
    cached.run();
    cached.options.exchange = Some("other".to_owned());
    assert_eq!(cached.run(), (0, vec![WarningKind::Cache, WarningKind::HalfWritten]));
}

#[test]
fn damage_anywhere_in_the_cache_changes_no_result() {
    let cached = Cached::new();
    cached.run();
    let intact = fs::read(&cached.path).unwrap();
    // A change to one file makes the other's stored times necessary.
    cached.folder.write("b.csv", "symbol,ts\nBTC-USD,1710496802\n");
    // This damages every byte of the header and the stored times, and some bytes of the index after
    // them.
    for index in (24..64).chain((64..intact.len()).step_by(16)) {
        let mut damaged = intact.clone();
        damaged[index] ^= 4;
        for bytes in [&damaged[..], &intact[..index]] {
            fs::write(&cached.path, bytes).unwrap();
            cached.run();
        }
    }
}

#[test]
fn the_cache_does_not_grow_with_the_number_of_runs() {
    let cached = Cached::new();
    cached.run();
    let first = fs::metadata(&cached.path).unwrap().len();
    for run in 0..20 {
        cached.folder.write("b.csv", format!("symbol,ts\nBTC-USD,{}\nNEW{run},{T}\n", T + run));
        assert_eq!(cached.run().0, 1);
    }
    assert!(fs::metadata(&cached.path).unwrap().len() < 4 * first);
}

#[test]
fn a_file_that_is_not_a_cache_is_never_overwritten() {
    let cached = Cached::new();
    fs::write(&cached.path, TRADES).unwrap();
    assert_refused(cached.folder.observe(&options().with_cache(&cached.path)), &["not a cache"]);
    assert_eq!(fs::read_to_string(&cached.path).unwrap(), TRADES);
}

#[test]
fn a_cache_in_use_is_left_alone() {
    let cached = Cached::new();
    cached.run();
    let holder = fs::File::open(&cached.path).unwrap();
    holder.lock().unwrap();
    assert_eq!(cached.run(), (0, vec![WarningKind::Cache, WarningKind::HalfWritten]));
}

#[test]
fn the_cache_remembers_the_feeds_of_a_file_that_became_unreadable() {
    let cached = Cached::new();
    cached.run();
    cached.folder.write("b.csv", [0; 64]);
    for _ in 0..2 {
        let report = cached
            .folder
            .observe(&options().with_cache(&cached.path).with_keep_going(true))
            .unwrap();
        assert_eq!((rows(&report), report.failures.len()), (trades()[1..].to_vec(), 1));
    }
    cached.folder.write("b.csv", "symbol,ts\n");
    assert_eq!(cached.run().0, 1);
}
