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
    Bug, ChildPlan, Failure, Fault, Plan, RoundDir,
    check::{Findings, Guarantees, check},
    child,
    report::{ChildConfig, Phase, Report},
};
use crate::{Outcome, disk::Disk, workload::Kind};

pub const SIGKILL: i32 = 9;

/// How one child ended, and what the check found afterwards.
#[derive(Debug, Default)]
pub struct ChildOutcome {
    /// False if the child closed its store before the fault came.
    pub was_hit: bool,
    pub phase: Phase,
    pub acknowledged: usize,
    pub failures: Vec<Failure>,
    /// The unsynced bytes that a power cut took from surviving files.
    pub bytes_lost: Option<u64>,
    pub findings: Findings,
}

/// Runs each child of the plan, and checks the store after each.
pub fn run(plan: &Plan) -> Outcome<Vec<ChildOutcome>> {
    let temp_dir = tempfile::Builder::new().prefix("streambook-crash-").tempdir()?;
    let dir = RoundDir(temp_dir.path().canonicalize()?);
    fs::create_dir(dir.disk())?;
    let mut round = Round {
        plan,
        disk: if plan.needs_simulated_disk() { Some(Disk::new(&dir)?) } else { None },
        guarantees: Guarantees::new(plan.writers),
        rng: Rng::with_seed(!plan.seed),
        dir,
    };
    let mut outcomes = Vec::new();
    for (child_plan, number) in plan.children.iter().zip(1..) {
        match round.run_and_check(child_plan) {
            Ok(outcome) => outcomes.push(outcome),
            Err(cause) => {
                if plan.bug.is_none() {
                    let disk = temp_dir.keep().join("disk");
                    eprintln!("what the crash left is kept in {}", disk.display());
                }
                return Err(format!("{cause}\nin child {number}: {child_plan:?}").into());
            }
        }
    }
    Ok(outcomes)
}

struct Round<'a> {
    plan: &'a Plan,
    dir: RoundDir,
    disk: Option<Disk>,
    guarantees: Guarantees,
    rng: Rng,
}

impl Round<'_> {
    fn run_and_check(&mut self, child_plan: &ChildPlan) -> Outcome<ChildOutcome> {
        let mut outcome = self.run_child(child_plan)?;
        let mut was_refused = false;
        if let Some(disk) = &mut self.disk {
            was_refused = disk.read_journal()?;
            if let Some(loss) = child_plan.loss {
                outcome.bytes_lost = Some(disk.cut_power(loss, &mut self.rng)?);
            }
        }
        outcome.was_hit |= was_refused;
        for failure in &outcome.failures {
            check_failure(failure, was_refused)?;
        }

        // The check runs on a copy, so that the next child has to recover too, and can be crashed
        // while it does.
        let copy = self.dir.path("copy");
        copy_dir(&self.dir.disk(), &copy)?;
        outcome.findings = check(&copy, self.plan, &self.guarantees)?;
        fs::remove_dir_all(copy)?;
        Ok(outcome)
    }

    fn run_child(&mut self, child_plan: &ChildPlan) -> Outcome<ChildOutcome> {
        let mut child = self.command(child_plan)?.spawn()?;
        let mut outcome = ChildOutcome::default();
        let mut other_lines = String::new();
        for line in BufReader::new(child.stdout.take().ok_or("no pipe")?).lines() {
            let line = line?;
            match Report::parse(&line)? {
                Some(Report::Armed) => {
                    if let Fault::Kill { delay } = child_plan.fault {
                        // The series counts the kills that hit, and goes on until it has enough.
                        thread::sleep(delay);
                        child.kill()?;
                    }
                }
                Some(Report::Entered(phase)) => {
                    outcome.phase = phase;
                    self.guarantees.store_exists = true;
                }
                Some(Report::Acknowledged { writer, index }) => {
                    outcome.acknowledged += 1;
                    self.guarantees.acknowledged[writer].push(index);
                }
                Some(Report::Seen(cursor)) => self.guarantees.last_seen = Some(cursor),
                Some(Report::Read(head)) => self.guarantees.record_read(head.parse()?),
                Some(Report::Copied) => self.guarantees.copy_exists = true,
                Some(Report::Failed(failure)) => outcome.failures.push(failure),
                None => other_lines += &format!("{line}\n"),
            }
        }
        let status = child.wait()?;
        outcome.was_hit = status.signal() == Some(SIGKILL);
        if !outcome.was_hit {
            let errors = fs::read_to_string(self.dir.path("stderr"))?;
            ensure!(status.success(), "the child ended with {status}:\n{other_lines}{errors}");
        }
        fs::remove_file(self.dir.armed()).ok();
        Ok(outcome)
    }

    fn command(&self, child_plan: &ChildPlan) -> Outcome<Command> {
        let config = ChildConfig {
            dir: self.dir.clone(),
            plan: self.plan.clone(),
            child_plan: child_plan.clone(),
            resume_at: self.guarantees.acknowledged.iter().map(Vec::len).collect(),
        };
        let mut command = Command::new(env::current_exe()?);
        command
            .args([child::ENTRY, "--exact", "--ignored", "--nocapture"])
            .env(ChildConfig::VARIABLE, serde_json::to_string(&config)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(self.dir.path("stderr"))?);
        if let Some(disk) = &self.disk {
            let skipped_syncs = match &self.plan.bug {
                Some(Bug::NoSync(pattern)) => Some(pattern.as_str()),
                _ => None,
            };
            disk.attach(&mut command, &child_plan.fault, skipped_syncs)?;
        }
        Ok(command)
    }
}

/// Checks an error that a child got. Only a failed disk call may cause one, and only with the right
/// code.
fn check_failure(failure: &Failure, was_refused: bool) -> Outcome {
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
        let from = entry.path();
        let to = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&from, &to)?;
        } else {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
