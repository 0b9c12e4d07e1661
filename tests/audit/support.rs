//! A small store with some of everything, and ways to damage its files directly.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use rocksdb::{DB, IteratorMode};
use streambook::{
    audit::{Audit, FindingCode, Verdict, Verification},
    internal::PositionInternals,
    proof::{Signer, SigningKey},
    *,
};
use tempfile::TempDir;

pub const PASSWORD: &str = "hunter2-s3cret";
/// Entry N of [`populate`] is committed N seconds after this.
pub const START: UnixMs = UnixMs::new(1_800_000_000_000);
/// The entries that [`populate`] writes.
pub const ENTRIES: u64 = 12;
pub const HOUR: Duration = Duration::from_hours(1);

pub fn id(text: &str) -> StreamIdentifier {
    text.parse().unwrap()
}

pub fn at(index: u64) -> LogIndex {
    LogIndex::new(index)
}

pub fn time_of(index: u64) -> UnixMs {
    START.plus(Duration::from_secs(index))
}

pub fn feed() -> FeedKey {
    FeedKey::new("binance", "spot", "BTC", "trades")
}

pub fn mirror() -> ConsumerId {
    "mirror".parse().unwrap()
}

pub fn options() -> Options {
    Options::default().with_upkeep_interval(None).with_clock(ManualClock::new(time_of(ENTRIES)))
}

pub fn open(dir: &Path) -> Store {
    Store::open_with(dir, options()).unwrap()
}

pub fn cursor_at(catalog: &Catalog, index: LogIndex) -> Cursor {
    catalog.watch(Family::All, index).unwrap().cursor().clone()
}

pub fn lease(catalog: &Catalog) -> Result<Lease> {
    catalog.acquire_lease(&mirror(), Family::All, "node-1".parse().unwrap(), HOUR).run()
}

pub fn populate(dir: &Path) {
    let clock = ManualClock::new(START);
    let store = Store::open_with(dir, options().with_clock(clock.clone())).unwrap();
    let catalog = store.catalog();
    let next = || {
        clock.advance(Duration::from_secs(1));
        &catalog
    };
    let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    let named_btc = [(LOGICAL_NAME_PROPERTY, "btc")];
    next().create_namespace("md").run().unwrap();
    next().register_table_catalog(lake.with_connection([("password", PASSWORD)])).run().unwrap();
    next().create_stream(NewStream::new(id("md/btc-1")).with_properties(named_btc)).run().unwrap();
    next().create_stream(id("md/eth")).run().unwrap();
    next().increase_partitions(&id("md/btc-1"), 2).run().unwrap();
    next().declare([Declaration::new(feed())]).run().unwrap();
    let drop = next().drop_stream(&id("md/btc-1"), false);
    drop.actor("ops".parse().unwrap()).reason("recreate").run().unwrap();
    next().create_stream(NewStream::new(id("md/btc-2")).with_properties(named_btc)).run().unwrap();
    let fence = lease(next()).unwrap().fence;
    next().checkpoint(&mirror(), fence, cursor_at(&catalog, at(4)), "1").run().unwrap();
    let other = next().store().initialize(&"other".parse().unwrap()).unwrap();
    next();
    other.create_stream(id("md/eth")).run().unwrap();

    catalog.open_partition(&id("md/eth"), 0).wait().unwrap().append(1, "tick").wait().unwrap();
    assert_eq!(store.head().unwrap().index, at(ENTRIES));
    store.close().unwrap();
}

/// Creates namespaces until the log has `size` entries.
pub fn grow(store: &Store, size: u64) {
    let create =
        |index| store.catalog().create_namespace(format!("grown-{index}").as_str()).submit();
    let pending = Vec::from_iter((store.head().unwrap().index.get()..size).map(create));
    pending.into_iter().for_each(|it| drop(it.wait().unwrap()));
}

pub fn payloads(store: &Store, stream: &str) -> u64 {
    let log = store.catalog().open_partition(&id(stream), 0).wait().unwrap();
    log.end_offset().wait().unwrap().get()
}

/// A closed store in a temporary directory, which also has room for copies and archives.
pub struct Site {
    root: TempDir,
    pub dir: PathBuf,
}

impl Site {
    pub fn new() -> Self {
        let site = Self::empty();
        populate(&site.dir);
        site
    }

    pub fn empty() -> Self {
        let root = TempDir::new().unwrap();
        Self { dir: root.path().join("store"), root }
    }

    /// Returns a store of `entries`, and the path within it of the table file that holds just entry
    /// `index`.
    pub fn with_tables(entries: usize, index: usize) -> (Self, PathBuf) {
        let site = Self::empty();
        // Each open moves the entry before it into a table file of its own.
        for number in 0..entries {
            open(&site.dir)
                .catalog()
                .create_namespace(format!("n{number}").as_str())
                .run()
                .unwrap();
        }
        let is_table =
            |it: &PathBuf| it.starts_with("log") && it.extension() == Some("sst".as_ref());
        let table = contents(&site.dir).into_keys().filter(is_table).nth(index - 1).unwrap();
        (site, table)
    }

    pub fn copy_of(dir: &Path) -> Self {
        let site = Self::empty();
        for (path, bytes) in contents(dir) {
            let path = site.dir.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        site
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn audit(&self) -> Audit {
        Audit::of_directory(&self.dir)
    }

    pub fn verify(&self) -> Verification {
        self.audit().verify(&[])
    }

    /// Opens `log` or `derived` as a plain RocksDB.
    pub fn database(&self, name: &str) -> DB {
        let path = self.dir.join(name);
        let options = rocksdb::Options::default();
        DB::open_cf(&options, &path, DB::list_cf(&options, &path).unwrap()).unwrap()
    }

    /// Changes the stored row of an entry, or with `None` deletes it.
    pub fn edit_entry(&self, index: u64, edit: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) {
        let db = self.database("log");
        let key = index.to_be_bytes();
        match edit(db.get(key).unwrap().unwrap()) {
            Some(row) => db.put(key, row).unwrap(),
            None => db.delete(key).unwrap(),
        }
    }

    pub fn damage_entry(&self, index: u64) {
        self.edit_entry(index, |row| Some(flipped(&row, row.len() - 1)));
    }

    /// Changes a row in a projection's first generation, or with `None` deletes it.
    pub fn set_row(&self, projection: &str, key: &[u8], value: Option<&[u8]>) {
        let db = self.database("derived");
        let family = db.cf_handle(&format!("{projection}@1")).unwrap();
        match value {
            Some(value) => db.put_cf(&family, key, value).unwrap(),
            None => db.delete_cf(&family, key).unwrap(),
        }
    }

    /// Returns the rows of a projection's first generation. The first, with the empty key, is its
    /// cursor.
    pub fn rows(&self, projection: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
        let db = self.database("derived");
        let family = db.cf_handle(&format!("{projection}@1")).unwrap();
        let rows = db.iterator_cf(&family, IteratorMode::Start).map(Result::unwrap);
        rows.map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Returns a signer with a new key, and its directory beside the store.
    pub fn signer(&self, name: &str) -> Signer {
        Signer::new(SigningKey::generate("example.com/catalog").unwrap(), self.beside(name))
    }

    /// Replaces text in the entries with text of the same length, and leaves no trace in the store.
    pub fn rewrite(&self, old: &str, new: &str) {
        let mut head = Position::genesis(Store::open_read_only(&self.dir).unwrap().id());
        let db = self.database("log");
        for (key, row) in db.iterator(IteratorMode::Start).map(Result::unwrap) {
            let mut body = row[32..].to_vec();
            if let Some(start) = body.windows(old.len()).position(|it| it == old.as_bytes()) {
                body[start..start + old.len()].copy_from_slice(new.as_bytes());
            }
            head = head.followed_by(&body);
            db.put(key, [head.hash.as_bytes(), &body[..]].concat()).unwrap();
        }
        fs::write(self.dir.join("witness"), head.to_string()).unwrap();
        for cache in ["derived", "tree"] {
            let _ = fs::remove_dir_all(self.dir.join(cache));
        }
        let _ = fs::remove_file(self.dir.join("signed-head"));
    }

    /// Removes the entries after `index`, and leaves no trace in the store.
    pub fn cut_after(&self, index: u64) {
        (index + 1..=ENTRIES).for_each(|index| self.edit_entry(index, |_| None));
        self.rewrite("same", "same");
    }

    pub fn remove_derived(&self) {
        fs::remove_dir_all(self.dir.join("derived")).unwrap();
    }
}

pub fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1 << (at % 8);
    bytes
}

/// Returns every file under a directory, by relative path.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(
                contents(&entry.path()).into_iter().map(|(it, bytes)| (name.join(it), bytes)),
            );
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

#[track_caller]
pub fn assert_ok(report: &Verification) {
    assert_eq!((report.verdict, &report.findings[..]), (Verdict::Ok, &[][..]));
}

/// Checks that the verdict is `mismatch`, and that the first finding is this one.
#[track_caller]
pub fn assert_mismatch(report: &Verification, code: FindingCode, index: u64) {
    let first = report.findings.first().map(|it| (it.code, it.index));
    let wanted = (Verdict::Mismatch, Some((code, Some(at(index)))));
    assert_eq!((report.verdict, first), wanted, "{report:#?}");
}

#[track_caller]
pub fn code_of<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code()
}

pub fn unchecked(report: &Verification) -> Vec<&str> {
    report.not_checked.iter().map(|it| it.what.as_str()).collect()
}

/// An applier that records the index of each entry, and fails on the given one.
pub struct Indexes(pub Option<u64>);

impl Applier for Indexes {
    fn name(&self) -> &str {
        "indexes"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        if Some(entry.index.get()) == self.0 {
            return Err(format!("cannot use {PASSWORD}").into());
        }
        Ok(rows.put(Key::new(b'i').number(entry.index.get()), &entry.index)?)
    }
}
