//! The process that is crashed: this test binary, running only [`main`].

use std::{
    env, fs, process,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use streambook::{Error, Family, Start, Store};

use super::{
    Bug, Failure, Fault, Moment,
    report::{ChildConfig, Phase, Report},
};
use crate::{
    Outcome,
    trace::on_each_step,
    workload::{Kind, Node, Op, Script},
};

/// The test runner's name for [`main`].
pub const ENTRY: &str = "harness::child::main";

/// If the fault has not hit by this many operations of the first writer, it never will.
const ARMED_OPS_MAX: usize = 48;
/// Ends a child that hangs, or whose parent is gone.
const LIFETIME_MAX: Duration = Duration::from_mins(5);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(25);

static STORE: OnceLock<Store> = OnceLock::new();
static IS_ARMED: AtomicBool = AtomicBool::new(false);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

#[test]
#[ignore = "not a test: the other tests run it as their child process"]
fn main() -> Outcome {
    let Ok(config) = env::var(ChildConfig::VARIABLE) else { return Ok(()) };
    let config: ChildConfig = serde_json::from_str(&config)?;
    thread::spawn(|| {
        thread::sleep(LIFETIME_MAX);
        eprintln!("the child hangs");
        process::exit(1);
    });
    if let Fault::Failpoint { step, nth } = config.child_plan.fault.clone() {
        let failpoint = Failpoint { step, left: nth.into() };
        on_each_step(move |step| failpoint.step_reached(step));
    }
    config.run()
}

impl ChildConfig {
    fn run(&self) -> Outcome {
        if self.child_plan.armed == Moment::Opening {
            self.arm()?;
        }
        let options =
            Node::options().with_upkeep_interval(self.plan.has_upkeep.then_some(UPKEEP_INTERVAL));
        let node = match Node::open(&self.dir.disk(), self.plan.storage, options) {
            Ok(node) => Node { sends_keys: self.plan.bug != Some(Bug::NoKeys), ..node },
            Err(error) => return report_failure(None, &error, None),
        };
        STORE.get_or_init(|| node.store.clone());
        Report::Entered(Phase::Working).send()?;
        self.work(&node)?;
        if let Moment::Copying { .. } = self.child_plan.armed {
            self.arm()?;
            node.store.audit().restore(self.dir.disk().join(Node::COPY_DIR))?;
            Report::Copied.send()?;
        }
        Report::Entered(Phase::Closing).send()?;
        self.arm()?;
        node.store.close().or_else(|error| report_failure(None, &error, None))
    }

    fn work(&self, node: &Node) -> Outcome {
        thread::scope(|scope| {
            let watcher = scope.spawn(|| watch(node));
            let others: Vec<_> = (1..self.plan.writers)
                .map(|it| scope.spawn(move || self.write(node, it)))
                .collect();
            let mut outcome = self.write(node, 0);
            IS_STOPPING.store(true, SeqCst);
            for thread in others.into_iter().chain([watcher]) {
                outcome = outcome.and(thread.join().unwrap_or(Err("panicked".into())));
            }
            outcome
        })
    }

    fn write(&self, node: &Node, writer: usize) -> Outcome {
        let script = Script::new(self.plan.seed, writer).skip(self.resume_at[writer]);
        let mut armed_ops = 0;
        for (done, op) in script.enumerate() {
            match self.child_plan.armed {
                _ if IS_STOPPING.load(SeqCst) || armed_ops == ARMED_OPS_MAX => break,
                Moment::Closing { after } | Moment::Copying { after } if done == after => break,
                Moment::Working { after, kind }
                    if writer == 0 && done >= after && kind.is_none_or(|it| it == op.kind) =>
                {
                    self.arm()?;
                }
                _ => {}
            }
            armed_ops += usize::from(writer == 0 && IS_ARMED.load(SeqCst));
            self.send(node, &op)?;
        }
        Ok(())
    }

    fn send(&self, node: &Node, op: &Op) -> Outcome {
        let acknowledge = |index| Report::Acknowledged { writer: op.writer, index }.send();
        if self.plan.bug == Some(Bug::EarlyAcknowledgement) {
            acknowledge(None)?;
            node.perform(op)?;
            return Ok(());
        }
        match node.perform(op) {
            Ok(index) => acknowledge(index),
            Err(error) => {
                IS_STOPPING.store(true, SeqCst);
                let retry = node.perform(op);
                report_failure(Some(op.kind), &error, retry.as_ref().err())?;
                retry.map_or(Ok(()), acknowledge)
            }
        }
    }

    fn arm(&self) -> Outcome {
        if IS_ARMED.swap(true, SeqCst) {
            return Ok(());
        }
        fs::write(self.dir.armed(), "")?;
        Report::Armed.send()
    }
}

fn report_failure(kind: Option<Kind>, error: &Error, retry: Option<&Error>) -> Outcome {
    let code = error.code();
    let message = error.to_string();
    let retry = retry.map(Error::code);
    Report::Failed(Failure { kind, code, message, retry }).send()
}

/// Whatever a watch or a read reveals must be durable, acknowledged or not.
fn watch(node: &Node) -> Outcome {
    let mut watch = node.store.catalog().watch(Family::All, Start::Now)?;
    while !IS_STOPPING.load(SeqCst) {
        if watch.next_within(Duration::from_millis(10))?.is_some() {
            Report::Seen(watch.cursor().to_string()).send()?;
            report_head()?;
        }
    }
    Ok(())
}

fn report_head() -> Outcome {
    let head = STORE.get().and_then(|store| store.head().ok());
    head.map_or(Ok(()), |head| Report::Read(head.to_string()).send())
}

/// Kills the process when `step` has been traced `left` more times.
struct Failpoint {
    step: String,
    left: AtomicUsize,
}

// SAFETY: this is the signature of C's `raise`, which takes any number and touches no memory.
#[expect(unsafe_code, reason = "`abort` would leave a core dump for every crash")]
unsafe extern "C" {
    safe fn raise(signal: std::ffi::c_int) -> std::ffi::c_int;
}

impl Failpoint {
    fn step_reached(&self, step: &str) {
        if step == self.step && IS_ARMED.load(SeqCst) && self.left.fetch_sub(1, SeqCst) == 1 {
            // This is the worst moment for a read. The report fails only if the parent is gone.
            let _ = report_head();
            raise(super::round::SIGKILL);
        }
    }
}
