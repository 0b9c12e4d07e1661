//! The parent's side of the simulated disk: it reads the shim's journal, and cuts the power.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use fastrand::Rng;

type Outcome<T = ()> = Result<T, streambook::BoxError>;
type Inode = u64;

/// The names in a directory. One without an inode is a directory itself.
type Names = BTreeMap<String, Option<Inode>>;

/// What a disk must keep through a power cut: the synced start of each file, under the synced
/// names.
pub struct Disk {
    root: PathBuf,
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
    let source = tempfile::Builder::new().suffix(".c").tempfile_in(dir)?;
    fs::write(&source, include_str!("shim.c"))?;
    let output = Command::new("cc")
        .args(["-shared", "-fPIC", "-pthread", "-O1", "-U_FORTIFY_SOURCE", "-o"])
        .arg(&built)
        .arg(source.path())
        .arg("-ldl")
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let shim = dir.join("crash-shim.so");
    built.persist(&shim)?;
    Ok(shim)
}

impl Disk {
    /// Treats everything under `root` as synced. The disk's own records lie beside that directory.
    pub fn at(root: &Path) -> Outcome<Self> {
        let mut disk = Self {
            root: root.to_owned(),
            synced_bytes: HashMap::new(),
            synced_names: HashMap::new(),
            failed: HashSet::new(),
        };
        fs::create_dir(disk.kept())?;
        disk.mark_synced(Path::new("."))?;
        Ok(disk)
    }

    /// Puts a child on this disk. The head of `shim.c` lists the variables that add a fault.
    pub fn mount(&self, child: &mut Command) -> Outcome {
        child
            .env("LD_PRELOAD", SHIM.clone()?)
            .env("CRASH_DISK", &self.root)
            .env("CRASH_JOURNAL", self.journal())
            .env("CRASH_KEPT", self.kept())
            .env("CRASH_ARMED", self.armed());
        Ok(())
    }

    /// Returns the file whose existence arms the fault.
    pub fn armed(&self) -> PathBuf {
        self.root.with_file_name("armed")
    }

    /// Reads what the last child synced, and returns whether the disk refused it anything.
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

    /// Leaves only what survives, and returns the number of bytes that surviving files lost. If
    /// `is_torn`, a random part of what was not synced survives too.
    pub fn lose_unsynced(&mut self, is_torn: bool, rng: &mut Rng) -> Outcome<u64> {
        let survivors = self.root.with_file_name("remains");
        let lost = self.copy_survivors(Path::new("."), &survivors, is_torn, rng)?;
        fs::remove_dir_all(&self.root)?;
        fs::remove_dir_all(self.kept())?;
        fs::rename(survivors, &self.root)?;
        *self = Self::at(&self.root)?;
        Ok(lost)
    }

    fn truncate(&mut self, inode: Inode, bytes: u64) {
        if bytes <= self.synced_bytes.get(&inode).copied().unwrap_or(0) {
            self.synced_bytes.insert(inode, bytes);
            self.failed.remove(&inode);
        }
    }

    fn copy_survivors(
        &self,
        dir: &Path,
        target: &Path,
        is_torn: bool,
        rng: &mut Rng,
    ) -> Outcome<u64> {
        fs::create_dir(target)?;
        let live = self.root.join(dir);
        let (names, is_live) = if is_torn && live.is_dir() && rng.bool() {
            (list(&live)?, true)
        } else {
            (self.synced_names.get(dir).cloned().unwrap_or_default(), false)
        };
        let mut lost = 0;
        for (name, inode) in names {
            let Some(inode) = inode else {
                lost += self.copy_survivors(&dir.join(&name), &target.join(&name), is_torn, rng)?;
                continue;
            };
            let source = if is_live { live.join(&name) } else { self.link(inode) };
            let bytes = fs::read(source)?;
            let synced = usize::try_from(self.synced_bytes.get(&inode).copied().unwrap_or(0))?;
            if synced > bytes.len() {
                return Err(format!("{name} shrank without the shim seeing it").into());
            }
            let end = if is_torn { rng.usize(synced..=bytes.len()) } else { synced };
            fs::write(target.join(&name), &bytes[..end])?;
            lost += (bytes.len() - end) as u64;
        }
        Ok(lost)
    }

    fn mark_synced(&mut self, dir: &Path) -> Outcome {
        let live = self.root.join(dir);
        let names = list(&live)?;
        for (name, inode) in &names {
            match *inode {
                None => self.mark_synced(&dir.join(name))?,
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
        self.root.with_file_name("journal")
    }

    fn kept(&self) -> PathBuf {
        self.root.with_file_name("kept")
    }

    fn link(&self, inode: Inode) -> PathBuf {
        self.kept().join(inode.to_string())
    }
}

fn list(dir: &Path) -> Outcome<Names> {
    let mut names = Names::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if !metadata.file_type().is_socket() {
            let inode = metadata.is_file().then(|| metadata.ino());
            names.insert(entry.file_name().display().to_string(), inode);
        }
    }
    Ok(names)
}
