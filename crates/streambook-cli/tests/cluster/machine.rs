//! The simulated disk and clock under one member.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use fastrand::Rng;

use crate::disk::Disk;

pub const YEAR_SECONDS: i64 = 365 * 24 * 3600;

pub struct Machine {
    root: PathBuf,
    disk: Disk,
    /// Whether a process has run since the disk's journal was last read.
    has_run: bool,
    /// The shim's `CRASH_FAULT` and `CRASH_ONLY`.
    fault: (String, &'static str),
}

impl Machine {
    /// Creates a machine with an empty disk and a correct clock. It deletes whatever was at `root`.
    pub fn new(root: &Path) -> Self {
        Self::holding(root, |_| {})
    }

    /// Like [`new`](Self::new), but `fill` may first make the store, which then counts as synced.
    pub fn holding(root: &Path, fill: impl FnOnce(&Path)) -> Self {
        if root.exists() {
            fs::remove_dir_all(root).unwrap();
        }
        fs::create_dir_all(root.join("disk")).unwrap();
        fs::write(root.join("clock"), 0_i64.to_ne_bytes()).unwrap();
        // The shim compares paths with those that the kernel reports.
        let root = root.canonicalize().unwrap();
        fill(&root.join("disk/store"));
        let fault = (format!("fill 0 {}", u32::MAX), "/store/raft/*");
        Self { disk: Disk::at(&root.join("disk")).unwrap(), root, has_run: false, fault }
    }

    pub fn wipe(&mut self) {
        *self = Self::new(&self.root);
    }

    /// Returns the member's directory.
    pub fn store(&self) -> PathBuf {
        self.root.join("disk/store")
    }

    /// Makes `command` run on this machine. The previous process must have ended.
    pub fn attach(&mut self, command: &mut Command) {
        self.read_journal();
        self.disk.mount(command).unwrap();
        command.env("CRASH_FAULT", &self.fault.0).env("CRASH_ONLY", self.fault.1);
        command.env("CRASH_CLOCK", self.root.join("clock"));
        self.has_run = true;
    }

    /// Loses what was not synced, and returns how many bytes that was. The process must have ended.
    pub fn cut_power(&mut self, rng: &mut Rng) -> u64 {
        self.read_journal();
        self.disk.lose_unsynced(rng.bool(), rng).unwrap()
    }

    /// Makes it the fault of later processes to die before the `nth` change of the paths that match.
    pub fn plan_death(&mut self, nth: u64, only: &'static str) {
        self.fault = (format!("cut {nth}"), only);
    }

    /// Turns the fault on or off. By default, writes under `raft/` then fail for lack of space.
    pub fn set_armed(&self, is_armed: bool) {
        let armed = self.disk.armed();
        if is_armed { fs::write(armed, "") } else { fs::remove_file(armed) }.unwrap();
    }

    /// Puts the wall clock this many seconds ahead of the real one.
    pub fn set_clock(&self, seconds: i64) {
        let clock = File::options().write(true).open(self.root.join("clock")).unwrap();
        clock.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
    }

    fn read_journal(&mut self) {
        if std::mem::take(&mut self.has_run) {
            self.disk.read_journal().unwrap();
        }
    }
}
