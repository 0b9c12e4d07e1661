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
}

impl Machine {
    /// Creates a machine with an empty disk and a correct clock. It deletes whatever was at `root`.
    pub fn new(root: &Path) -> Self {
        if root.exists() {
            fs::remove_dir_all(root).unwrap();
        }
        fs::create_dir_all(root.join("disk")).unwrap();
        fs::write(root.join("clock"), 0_i64.to_ne_bytes()).unwrap();
        // The shim compares paths with those that the kernel reports.
        let root = root.canonicalize().unwrap();
        Self { disk: Disk::at(&root.join("disk")).unwrap(), root, has_run: false }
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
        command.env("CRASH_FAULT", format!("fill 0 {}", u32::MAX));
        command.env("CRASH_ONLY", "/store/raft/*").env("CRASH_CLOCK", self.root.join("clock"));
        self.has_run = true;
    }

    /// Loses what was not synced, and returns how many bytes that was. The process must have ended.
    pub fn cut_power(&mut self, rng: &mut Rng) -> u64 {
        self.read_journal();
        self.disk.lose_unsynced(rng.bool(), rng).unwrap()
    }

    /// Sets whether writes under `raft/` fail for lack of space.
    pub fn set_full(&self, is_full: bool) {
        let armed = self.disk.armed();
        if is_full { fs::write(armed, "") } else { fs::remove_file(armed) }.unwrap();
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
