//! The snapshots in one place: reading, copying and thinning them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use streambook_log::{
    Directory,
    bucket::{DirectoryBucket, Objects, to_json},
    from_versioned_json,
    offload::ForkName,
};
use streambook_model::{Digest, Error, LogIndex, Result};

use super::manifest::{Snapshot, SnapshotName, hash_of};

/// One place keeps at most this many snapshots, so that one request lists them.
const SNAPSHOTS_MAX: usize = 900;

/// A store's `snapshots/`, or that of a fork in a bucket. Clones share the manifests that were read.
#[derive(Clone, Debug)]
pub struct SnapshotDir {
    manifests: Objects,
    files: Objects,
    /// A manifest never changes, so thinning reads each only once.
    known: Arc<Mutex<HashMap<SnapshotName, Arc<Snapshot>>>>,
}

impl SnapshotDir {
    /// Refers to a store's own snapshots.
    pub fn of_store(store: &Directory) -> Self {
        let path = store.snapshots_path();
        Self::new(&Objects::new(Arc::new(DirectoryBucket::new(&path)), path.display()))
    }

    /// Refers to the snapshots of a fork in a bucket.
    pub fn of_fork(bucket: &Objects, fork: ForkName) -> Self {
        Self::new(&bucket.within(fork).within("snapshots"))
    }

    fn new(root: &Objects) -> Self {
        let (manifests, files) = (root.within("manifests"), root.within("rows"));
        Self { manifests, files, known: Arc::default() }
    }

    /// Lists the snapshots, oldest first.
    ///
    /// # Errors
    /// The place is unreadable.
    pub fn names(&self) -> Result<Vec<SnapshotName>> {
        Ok(self.manifests.list()?.iter().filter_map(|it| SnapshotName::parse(&it.name)).collect())
    }

    /// Where the snapshots are.
    pub fn location(&self) -> String {
        self.manifests.path("")
    }

    /// Where a snapshot's manifest is, for a message.
    pub fn path(&self, name: SnapshotName) -> String {
        self.manifests.path(&name.to_string())
    }

    /// Reads a manifest.
    ///
    /// # Errors
    /// It is missing, damaged or unreadable.
    pub fn read(&self, name: SnapshotName) -> Result<Arc<Snapshot>> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(snapshot) = known().get(&name) {
            return Ok(Arc::clone(snapshot));
        }
        let object = name.to_string();
        let json = read_checked(&self.manifests, &object, name.hash)?;
        let snapshot: Snapshot = from_versioned_json(&json, self.path(name).as_ref())?;
        let own = snapshot.tables.first().map(|it| (it.mark.cursor.index, it.mark.committed_at));
        if own != Some((name.index, name.committed_at))
            || snapshot.tables.iter().any(|it| it.mark.cursor.index > name.index)
        {
            return Err(self
                .manifests
                .damaged(&object, "it is of another index than its name says"));
        }
        Ok(Arc::clone(known().entry(name).or_insert(snapshot.into())))
    }

    /// Writes a manifest. Its files must be there already, since it makes the snapshot visible.
    pub(super) fn write(&self, snapshot: &Snapshot) -> Result<()> {
        let Some(first) = snapshot.tables.first() else { return Ok(()) };
        let json = to_json(snapshot)?;
        let (index, committed_at) = (first.mark.cursor.index, first.mark.committed_at);
        let name = SnapshotName { index, committed_at, hash: hash_of(&json) };
        self.manifests.put(&name.to_string(), json)
    }

    pub(super) fn read_file(&self, hash: Digest) -> Result<Bytes> {
        read_checked(&self.files, &file_name(hash), hash)
    }

    pub(super) fn write_file(&self, content: Vec<u8>) -> Result<Digest> {
        let hash = hash_of(&content);
        self.files.put(&file_name(hash), content).map(|()| hash)
    }

    /// Copies a snapshot from `source`, apart from the files that are here already.
    ///
    /// # Errors
    /// It could not be read or written, or `check_wanted` failed.
    pub fn copy_from(
        &self,
        source: &Self,
        name: SnapshotName,
        check_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let snapshot = source.read(name)?;
        let present = self.file_sizes()?;
        for hash in snapshot.files().filter(|hash| !present.contains_key(hash)) {
            check_wanted()?;
            self.files.put(&file_name(hash), source.read_file(hash)?)?;
        }
        self.write(&snapshot)
    }

    /// Removes snapshots until their files fit `bytes_max`, or only the newest is left. It also removes
    /// any that are not whole, and the files that none needs. Returns why those were not whole.
    ///
    /// # Errors
    /// The place could not be read or changed.
    pub fn thin(&self, bytes_max: u64) -> Result<Vec<Error>> {
        let names = self.names()?;
        let sizes = self.file_sizes()?;
        let mut kept = BTreeMap::new();
        let mut flaws = Vec::new();
        for &name in &names {
            match self.read_whole(name, &sizes) {
                Ok(snapshot) => drop(kept.insert(name, snapshot)),
                Err(flaw @ Error::Damaged { .. }) => flaws.push(flaw),
                Err(fault) => return Err(fault),
            }
        }
        let needed = loop {
            let needed: HashSet<_> = kept.values().flat_map(|it| it.files()).collect();
            let bytes: u64 = needed.iter().filter_map(|hash| sizes.get(hash)).sum();
            match least_useful(&kept.keys().copied().collect::<Vec<_>>()) {
                Some(name) if bytes > bytes_max || kept.len() > SNAPSHOTS_MAX => kept.remove(&name),
                _ => break needed,
            };
        };
        for name in names.iter().filter(|name| !kept.contains_key(name)) {
            self.manifests.delete(&name.to_string())?;
        }
        for &hash in sizes.keys().filter(|hash| !needed.contains(hash)) {
            self.files.delete(&file_name(hash))?;
        }
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) = kept.into_iter().collect();
        Ok(flaws)
    }

    fn read_whole(
        &self,
        name: SnapshotName,
        sizes: &HashMap<Digest, u64>,
    ) -> Result<Arc<Snapshot>> {
        let snapshot = self.read(name)?;
        let missing = snapshot.files().find(|hash| !sizes.contains_key(hash));
        missing.map_or(Ok(snapshot), |it| Err(self.files.damaged(&file_name(it), "it is missing")))
    }

    fn file_sizes(&self) -> Result<HashMap<Digest, u64>> {
        let hash_in = |name: &str| name.strip_suffix(".sst")?.parse().ok();
        Ok(self
            .files
            .list()?
            .iter()
            .filter_map(|it| Some((hash_in(&it.name)?, it.bytes)))
            .collect())
    }
}

fn file_name(hash: Digest) -> String {
    format!("{hash}.sst")
}

fn read_checked(objects: &Objects, name: &str, hash: Digest) -> Result<Bytes> {
    let content = objects.get(name)?.ok_or_else(|| objects.damaged(name, "it is missing"))?;
    if hash_of(&content) != hash {
        return Err(objects.damaged(name, "it is cut short or has been changed"));
    }
    Ok(content)
}

/// Returns the snapshot whose removal leaves the smallest gap for its age. It is never the newest.
fn least_useful(names: &[SnapshotName]) -> Option<SnapshotName> {
    let (newest, older) = names.split_last()?;
    let usefulness = |at: usize| {
        let before = at.checked_sub(1).map_or(LogIndex::ZERO, |it| names[it].index);
        names[at + 1].index.since(before) as f64 / newest.index.since(before).max(1) as f64
    };
    (0..older.len()).min_by(|&a, &b| usefulness(a).total_cmp(&usefulness(b))).map(|at| names[at])
}
