//! The parent's side of the simulated disk: it reads the shim's journal, and cuts the power.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use fastrand::Rng;

use crate::{
    Outcome,
    harness::{Fault, Loss, Site},
};

type Inode = u64;

/// The names in a directory. One without an inode is a directory itself.
type Names = BTreeMap<String, Option<Inode>>;

/// What a disk is bound to keep: the synced start of each file, under the synced names.
pub struct Disk {
    site: Site,
    synced_bytes: HashMap<Inode, u64>,
    synced_names: HashMap<PathBuf, Names>,
    /// Linux forgets the pages of a failed sync, so a later one that succeeds does not save them.
    failed: HashSet<Inode>,
}

static SHIM: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| compile().map_err(|cause| format!("could not compile the shim: {cause}")));

fn compile() -> Outcome<PathBuf> {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(dir)?;
    // Another run may be loading the library, so it is replaced whole.
    let built = tempfile::NamedTempFile::new_in(dir)?.into_temp_path();
    let output = Command::new("cc")
        .args(["-shared", "-fPIC", "-pthread", "-O1", "-U_FORTIFY_SOURCE", "-o"])
        .arg(&built)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/crash/disk/shim.c"))
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let shim = dir.join("crash-shim.so");
    built.persist(&shim)?;
    Ok(shim)
}

impl Disk {
    /// Takes everything that is on the site's disk as synced.
    pub fn new(site: &Site) -> Outcome<Self> {
        let (synced_bytes, synced_names, failed) = Default::default();
        let mut disk = Self { site: site.clone(), synced_bytes, synced_names, failed };
        fs::create_dir(disk.kept())?;
        disk.settle(Path::new("."))?;
        Ok(disk)
    }

    /// Puts a child on this disk. Syncs of the paths that match `lies` will do nothing.
    pub fn attach(&self, child: &mut Command, fault: &Fault, lies: Option<&str>) -> Outcome {
        let (plan, only) = match fault {
            Fault::PowerCut { only, nth } => (format!("cut {nth}"), only.as_str()),
            Fault::FailedSync { only, nth } => (format!("fail-sync {nth}"), only.as_str()),
            Fault::FullDisk { room, refusals } => (format!("fill {room} {refusals}"), ""),
            Fault::Failpoint { .. } | Fault::Kill { .. } => (String::new(), ""),
        };
        child
            .env("LD_PRELOAD", SHIM.clone()?)
            .env("CRASH_DISK", self.site.disk())
            .env("CRASH_JOURNAL", self.journal())
            .env("CRASH_KEPT", self.kept())
            .env("CRASH_ARMED", self.site.armed())
            .env("CRASH_FAULT", plan)
            .env("CRASH_ONLY", only)
            .envs(lies.map(|pattern| ("CRASH_LIES", pattern)));
        Ok(())
    }

    /// Learns what the last child synced, and tells whether the disk refused it anything.
    pub fn read_journal(&mut self) -> Outcome<bool> {
        let journal = fs::read_to_string(self.journal())?;
        fs::remove_file(self.journal())?;
        let mut has_refused = false;
        // A line that was cut short belongs to a call that never returned.
        for line in journal.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["refused"] => has_refused = true,
                ["failed", inode] => drop(self.failed.insert(inode.parse()?)),
                ["synced", inode, _] if self.failed.contains(&inode.parse()?) => {}
                ["synced", inode, bytes] => {
                    self.synced_bytes.insert(inode.parse()?, bytes.parse()?);
                }
                ["truncated", inode, bytes] => self.truncate(inode.parse()?, bytes.parse()?),
                ["listed", dir, ref names @ ..] => {
                    let names = names.iter().filter_map(|name| name.split_once('/'));
                    let names = names.map(|(name, inode)| (name.to_owned(), inode.parse().ok()));
                    self.synced_names.insert(dir.into(), names.collect());
                }
                _ => return Err(format!("the journal has the line {line:?}").into()),
            }
        }
        Ok(has_refused)
    }

    /// Leaves only what survives, and gives the number of bytes that surviving files lost.
    pub fn cut_power(&mut self, loss: Loss, rng: &mut Rng) -> Outcome<u64> {
        let remains = self.site.path("remains");
        let lost = self.salvage(Path::new("."), &remains, loss, rng)?;
        fs::remove_dir_all(self.site.disk())?;
        fs::remove_dir_all(self.kept())?;
        fs::rename(remains, self.site.disk())?;
        *self = Self::new(&self.site)?;
        Ok(lost)
    }

    fn truncate(&mut self, inode: Inode, bytes: u64) {
        if bytes <= self.synced_bytes.get(&inode).copied().unwrap_or(0) {
            self.synced_bytes.insert(inode, bytes);
            self.failed.remove(&inode);
        }
    }

    fn salvage(&self, dir: &Path, target: &Path, loss: Loss, rng: &mut Rng) -> Outcome<u64> {
        fs::create_dir(target)?;
        let live = self.site.disk().join(dir);
        let (names, is_live) = match loss {
            Loss::Torn if live.is_dir() && rng.bool() => (list(&live)?, true),
            _ => (self.synced_names.get(dir).cloned().unwrap_or_default(), false),
        };
        let mut lost = 0;
        for (name, inode) in names {
            let Some(inode) = inode else {
                lost += self.salvage(&dir.join(&name), &target.join(&name), loss, rng)?;
                continue;
            };
            let source = if is_live { live.join(&name) } else { self.link(inode) };
            let bytes = fs::read(source)?;
            let synced = usize::try_from(self.synced_bytes.get(&inode).copied().unwrap_or(0))?;
            ensure!(synced <= bytes.len(), "{name} shrank without the shim seeing it");
            let end = if loss == Loss::Torn { rng.usize(synced..=bytes.len()) } else { synced };
            fs::write(target.join(&name), &bytes[..end])?;
            lost += (bytes.len() - end) as u64;
        }
        Ok(lost)
    }

    fn settle(&mut self, dir: &Path) -> Outcome {
        let live = self.site.disk().join(dir);
        let names = list(&live)?;
        for (name, inode) in &names {
            match *inode {
                None => self.settle(&dir.join(name))?,
                Some(inode) => {
                    fs::hard_link(live.join(name), self.link(inode))?;
                    self.synced_bytes.insert(inode, self.link(inode).metadata()?.len());
                }
            }
        }
        self.synced_names.insert(dir.to_owned(), names);
        Ok(())
    }

    fn journal(&self) -> PathBuf {
        self.site.path("journal")
    }

    fn kept(&self) -> PathBuf {
        self.site.path("kept")
    }

    fn link(&self, inode: Inode) -> PathBuf {
        self.kept().join(inode.to_string())
    }
}

fn list(dir: &Path) -> Outcome<Names> {
    let name = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        let metadata = entry.metadata()?;
        Ok((entry.file_name().display().to_string(), metadata.is_file().then(|| metadata.ino())))
    };
    fs::read_dir(dir)?.map(name).collect()
}
