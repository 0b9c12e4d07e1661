//! One round, as the parent sees it.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use fastrand::Rng;
use streambook::ErrorCode;

use super::{
    Bug, Failure, Fault, Life, Plan, Site,
    check::{Findings, Promises, check},
    child,
    report::{Orders, Phase, Report},
};
use crate::{Outcome, disk::Disk, workload::Kind};

pub const SIGKILL: i32 = 9;

/// How one child ended, and what the check found afterwards.
#[derive(Debug, Default)]
pub struct Ending {
    /// False if the child closed its store before the fault came.
    pub was_struck: bool,
    pub phase: Phase,
    pub acknowledged: usize,
    pub failures: Vec<Failure>,
    /// The unsynced bytes that a power cut took from surviving files.
    pub bytes_lost: Option<u64>,
    pub findings: Findings,
}

/// Runs each life of the plan, and checks the store after each.
pub fn run(plan: &Plan) -> Outcome<Vec<Ending>> {
    let dir = tempfile::Builder::new().prefix("streambook-crash-").tempdir()?;
    let site = Site(dir.path().canonicalize()?);
    fs::create_dir(site.disk())?;
    let mut round = Round {
        plan,
        disk: plan.needs_simulated_disk().then(|| Disk::new(&site)).transpose()?,
        promises: Promises::new(plan.writers),
        rng: Rng::with_seed(!plan.seed),
        site,
    };
    let endings = plan.lives.iter().zip(1..).map(|(life, number)| {
        round.live(life).map_err(|cause| format!("{cause}\nin life {number}: {life:?}").into())
    });
    let endings = endings.collect::<Outcome<_>>();
    if endings.is_err() && plan.bug.is_none() {
        eprintln!("what the crash left is kept in {}", dir.keep().join("disk").display());
    }
    endings
}

struct Round<'a> {
    plan: &'a Plan,
    site: Site,
    disk: Option<Disk>,
    promises: Promises,
    rng: Rng,
}

impl Round<'_> {
    fn live(&mut self, life: &Life) -> Outcome<Ending> {
        let mut ending = self.run_child(life)?;
        let mut was_refused = false;
        if let Some(disk) = &mut self.disk {
            was_refused = disk.read_journal()?;
            let lost = life.loss.map(|loss| disk.cut_power(loss, &mut self.rng));
            ending.bytes_lost = lost.transpose()?;
        }
        ending.was_struck |= was_refused;
        ending.failures.iter().try_for_each(|failure| judge(failure, was_refused))?;

        // A copy, so that the next child has to recover too, and can be crashed while it does.
        let copy = self.site.path("copy");
        copy_dir(&self.site.disk(), &copy)?;
        ending.findings = check(&copy, self.plan, &self.promises)?;
        fs::remove_dir_all(copy)?;
        Ok(ending)
    }

    fn run_child(&mut self, life: &Life) -> Outcome<Ending> {
        let mut child = self.command(life)?.spawn()?;
        let (mut ending, mut other_lines) = (Ending::default(), String::new());
        for line in BufReader::new(child.stdout.take().ok_or("no pipe")?).lines() {
            let line = line?;
            match Report::parse(&line)? {
                Some(Report::Armed) => {
                    if let Fault::Kill { delay } = life.fault {
                        thread::sleep(delay);
                        child.kill()?;
                    }
                }
                Some(Report::Entered(phase)) => {
                    ending.phase = phase;
                    self.promises.store_exists = true;
                }
                Some(Report::Acknowledged { writer, index }) => {
                    ending.acknowledged += 1;
                    self.promises.acknowledged[writer].push(index);
                }
                Some(Report::Seen(cursor)) => self.promises.last_seen = Some(cursor),
                Some(Report::Read(head)) => self.promises.note_read(head.parse()?),
                Some(Report::Copied) => self.promises.copy_exists = true,
                Some(Report::Failed(failure)) => ending.failures.push(failure),
                None => other_lines += &format!("{line}\n"),
            }
        }
        let status = child.wait()?;
        ending.was_struck = status.signal() == Some(SIGKILL);
        if !ending.was_struck {
            let errors = fs::read_to_string(self.site.path("stderr"))?;
            ensure!(status.success(), "the child ended with {status}:\n{other_lines}{errors}");
        }
        fs::remove_file(self.site.armed()).ok();
        Ok(ending)
    }

    fn command(&self, life: &Life) -> Outcome<Command> {
        let orders = Orders {
            site: self.site.clone(),
            plan: self.plan.clone(),
            life: life.clone(),
            resume_at: self.promises.acknowledged.iter().map(Vec::len).collect(),
        };
        let mut command = Command::new(env::current_exe()?);
        command
            .args([child::ENTRY, "--exact", "--ignored", "--nocapture"])
            .env(Orders::VARIABLE, serde_json::to_string(&orders)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(self.site.path("stderr"))?);
        if let Some(disk) = &self.disk {
            let lies = match &self.plan.bug {
                Some(Bug::NoSync(pattern)) => Some(pattern.as_str()),
                _ => None,
            };
            disk.attach(&mut command, &life.fault, lies)?;
        }
        Ok(command)
    }
}

/// Only a disk that refuses excuses an error, and then it must be the right one.
fn judge(failure: &Failure, was_refused: bool) -> Outcome {
    use ErrorCode::{Io, OutcomeUnknown, WritesStopped};
    let Failure { code, retry, message, .. } = failure;
    ensure!(was_refused, "a sound disk gave the child {code}: {message}");
    let mut codes = [*code].into_iter().chain(*retry);
    ensure!(
        codes.all(|code| matches!(code, Io | OutcomeUnknown | WritesStopped)),
        "a failing disk was reported as something else: {failure:?}"
    );
    // A drop that is in the log fences the handles that are open. A retry that finds none has
    // nothing left to write.
    let needs_no_write = failure.kind == Some(Kind::Drop) && message.contains("partition logs");
    ensure!(
        failure.kind.is_none() || needs_no_write || *code == Io || *retry == Some(WritesStopped),
        "writes went on without a reopen: {failure:?}"
    );
    Ok(())
}

fn copy_dir(from: &Path, to: &Path) -> Outcome {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_dir(&from, &to)?;
        } else {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
