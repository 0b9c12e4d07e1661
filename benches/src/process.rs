//! Runs other programs, and reads from Linux's `/proc` what processes spend.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crate::Result;

/// The unit of CPU time in `/proc`.
const TICK: Duration = Duration::from_millis(10);
const IDLE_WINDOW: Duration = Duration::from_millis(100);
/// Heartbeats and the rounding to ticks stay under this in each window.
const IDLE_CPU_MAX: Duration = Duration::from_millis(20);
const IDLE_WAIT: Duration = Duration::from_mins(5);

/// The signals that end a server.
#[derive(Clone, Copy)]
pub struct Signals {
    pub clean: libc::c_int,
    pub at_once: libc::c_int,
}

impl Signals {
    pub const USUAL: Self = Self { clean: libc::SIGTERM, at_once: libc::SIGKILL };
}

/// A server's process, which ends at once when dropped.
pub struct Process {
    child: Child,
    signals: Signals,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path, signals: Signals) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?);
        let child = command.spawn().map_err(|cause| cannot_run(command, &cause))?;
        Ok(Self { child, signals, log: log.to_owned() })
    }

    /// Fails with the process's log if it has ended.
    pub fn check_alive(&mut self) -> Result {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        Err(format!("a server ended with {status}:\n{}", fs::read_to_string(&self.log)?).into())
    }

    /// Waits for a clean shutdown.
    pub fn stop(mut self) -> Result {
        self.check_alive()?;
        self.end(self.signals.clean)
    }

    pub fn kill(&mut self) -> Result {
        self.end(self.signals.at_once)
    }

    #[expect(unsafe_code, reason = "the standard library sends only SIGKILL")]
    fn end(&mut self, signal: libc::c_int) -> Result {
        if self.child.try_wait()?.is_none() {
            // SAFETY: `kill` touches no memory, and the id is our child's until we wait for it.
            unsafe { libc::kill(self.child.id().cast_signed(), signal) };
        }
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|cause| cannot_run(command, &cause))?;
    if !output.status.success() {
        return Err(cannot_run(command, &String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn cannot_run(command: &Command, cause: &dyn std::fmt::Display) -> String {
    format!("cannot run {}: {cause}", command.get_program().display())
}

/// CPU time, in user and kernel mode together.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub own: Duration,
    /// That of all descendants of this process, running or ended.
    pub servers: Duration,
}

impl Cpu {
    pub fn spent_on<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let before = Self::so_far()?;
        let outcome = work()?;
        let after = Self::so_far()?;
        let servers = after.servers.saturating_sub(before.servers);
        Ok((outcome, Self { own: after.own - before.own, servers }))
    }

    fn so_far() -> Result<Self> {
        let all: Vec<_> = fs::read_dir("/proc")?
            .filter_map(|entry| Stat::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
            .collect();
        let this = Stat::read(std::process::id()).ok_or("the benchmarks need Linux's /proc")?;
        Ok(Self { own: TICK * this.ticks, servers: TICK * this.ticks_of_descendants(&all) })
    }
}

struct Stat {
    id: u32,
    parent: u32,
    ticks: u32,
    ticks_of_ended_children: u32,
}

impl Stat {
    fn read(id: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let after_name: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        // The numbers are those in proc_pid_stat(5).
        let field = |number: usize| after_name.get(number - 3)?.parse::<u32>().ok();
        Some(Self {
            id,
            parent: field(4)?,
            ticks: field(14)? + field(15)?,
            ticks_of_ended_children: field(16)? + field(17)?,
        })
    }

    fn ticks_of_descendants(&self, all: &[Self]) -> u32 {
        let children = all.iter().filter(|it| it.parent == self.id);
        let running: u32 = children.map(|it| it.ticks + it.ticks_of_descendants(all)).sum();
        running + self.ticks_of_ended_children
    }
}

/// Waits until this process and its descendants have rested for `rest`, and returns how long they
/// were busy meanwhile.
pub fn wait_until_idle(rest: Duration) -> Result<Duration> {
    let started = Instant::now();
    let (mut busy, mut rested) = (Duration::ZERO, Duration::ZERO);
    while rested < rest {
        let ((), cpu) = Cpu::spent_on(|| {
            std::thread::sleep(IDLE_WINDOW);
            Ok(())
        })?;
        if cpu.own + cpu.servers <= IDLE_CPU_MAX {
            rested += IDLE_WINDOW;
        } else if started.elapsed() < IDLE_WAIT {
            (busy, rested) = (busy + IDLE_WINDOW, Duration::ZERO);
        } else {
            return Err("the contestant never came to rest".into());
        }
    }
    Ok(busy)
}

/// Returns the most memory that this process has held, mapped files included.
pub fn peak_mb() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM")).ok_or("no VmHWM")?;
    Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? * 1024.0 / 1e6)
}
