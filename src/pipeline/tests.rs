//! Runs the real pipeline over a real log under shuttle, which picks the order in which threads take
//! the stages' locks. These are unit tests because only they can replace those locks.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_channel::oneshot;
use parking_lot::Mutex;
use shuttle::{Config, Runner, scheduler::RandomScheduler, thread};
use streambook_log::Record;
use streambook_model::{
    Accepted, Command, Error, ErrorCode, LogIndex, Namespace, Position, Request, Result,
    TenantName,
    internal::{PerBuiltIn, StorageRequirements},
};

use super::{
    Pipeline,
    commit::{Commit, CommitError, LocalCommit},
    submission::{CommitHook, FollowUp, Outcome, Responder, Submission},
};
use crate::{
    engine::StoreKind,
    options::Options,
    state::{ReadState, flusher::Flusher, image::Image},
    store::open::open_files,
};

const SEED: u64 = 7;
const SCHEDULES: usize = 400;

/// The part of `parking_lot`'s interface that the stages use, on shuttle's mutex.
pub(super) mod locks {
    pub(in crate::pipeline) use shuttle::sync::MutexGuard;

    pub(in crate::pipeline) struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(in crate::pipeline) fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub(in crate::pipeline) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(in crate::pipeline) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }

        pub(in crate::pipeline) fn is_locked(&self) -> bool {
            self.try_lock().is_none()
        }
    }
}

/// One schedule's pipeline. It commits to the local log, and lets other threads run meanwhile.
struct Run {
    pipeline: Pipeline,
    /// The namespaces of this schedule start with this, since all schedules share one log.
    prefix: String,
    /// The commit with this number fails. Commits without entries are not counted.
    failing_commit: Option<usize>,
    commits: AtomicUsize,
    /// The number of requests that were decided while an earlier group was being committed.
    overlaps: AtomicUsize,
    answers: Answers,
}

/// Records the index of each accepted request as it is answered, and counts the decided ones.
#[derive(Clone)]
struct Answers {
    state: Arc<ReadState>,
    decided: Arc<AtomicUsize>,
    accepted: Arc<Mutex<Vec<LogIndex>>>,
}

impl CommitHook for Answers {
    fn prepare(&self, _: &Request) -> Option<Box<dyn FollowUp>> {
        self.decided.fetch_add(1, SeqCst);
        Some(Box::new(self.clone()))
    }
}

impl FollowUp for Answers {
    fn start(self: Box<Self>, accepted: Accepted, responder: Responder) {
        let published = self.state.image().unwrap().head().index;
        assert!(accepted.index <= published, "a write was answered before reads showed it");
        thread::yield_now();
        self.accepted.lock().push(accepted.index);
        responder.send(Ok(accepted)).unwrap();
    }
}

impl Commit for Run {
    fn commit(&self, after: Position, records: &[Record]) -> Result<(), CommitError> {
        let state = &self.pipeline.state;
        let decided_before = self.answers.decided.load(SeqCst);
        for _ in 0..4 {
            thread::yield_now();
        }
        self.overlaps.fetch_add(self.answers.decided.load(SeqCst) - decided_before, SeqCst);
        let image = state.image().unwrap();
        assert_eq!(image.head(), image.log().head(), "reads and the log differ before a commit");

        if !records.is_empty() && Some(self.commits.fetch_add(1, SeqCst)) == self.failing_commit {
            let fault = state.stop_writes(Error::OutcomeUnknown("the disk failed".to_owned()));
            return Err(CommitError::Fatal(fault.clone()));
        }
        LocalCommit(state).commit(after, records)
    }
}

impl Run {
    fn create(&self, name: &str) -> (Submission, oneshot::Receiver<Outcome>) {
        let namespace = Namespace::new(format!("{}{name}", self.prefix));
        let request =
            Request::new(TenantName::default(), [Command::CreateNamespace(namespace.into())]);
        let (responder, outcome) = oneshot::channel();
        (Submission::new(request, responder), outcome)
    }

    /// Creates each name in turn from one caller, beside two sequencers. Every other request tries
    /// to commit on the caller's own thread.
    fn create_all(self: &Arc<Self>, names: &[&str]) -> Vec<Result<LogIndex, ErrorCode>> {
        let sequencers = [(); 2].map(|()| {
            let run = Arc::clone(self);
            thread::spawn(move || {
                for _ in 0..4 {
                    run.pipeline.commit_queued(&*run);
                }
            })
        });
        let mut outcomes = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let (submission, outcome) = self.create(name);
            if position % 2 == 0 {
                self.pipeline.submit(submission);
            } else {
                self.pipeline.try_commit_alone(submission, &**self);
            }
            outcomes.push(outcome);
            thread::yield_now();
        }
        for sequencer in sequencers {
            sequencer.join().unwrap();
        }
        self.pipeline.commit_queued(&**self);

        let mut results = Vec::new();
        for mut outcome in outcomes {
            let outcome = outcome.try_recv().unwrap().expect("every request is answered");
            results.push(outcome.map(|it| it.index).map_err(|it| it.error.code()));
        }
        results
    }

    fn head(&self) -> LogIndex {
        self.pipeline.state.image().unwrap().head().index
    }
}

/// Runs `scenario` under many schedules, and checks that some of them made two groups overlap.
fn explore(failing_commit: Option<usize>, scenario: fn(&Arc<Run>)) {
    let dir = tempfile::tempdir().unwrap();
    let options = Options::default().with_memory_budget_bytes(8 << 20);
    let files = Arc::new(open_files(dir.path(), StoreKind::Single, &options).unwrap());
    let built_in = files.recover(&options).unwrap().built_in;
    let tables = PerBuiltIn::from_fn(|it| built_in[it as usize].table().clone());
    let image = Mutex::new(Image::new(files, tables, built_in[0].mark().clone()));
    let schedules = AtomicUsize::new(0);
    let overlaps = Arc::new(AtomicUsize::new(0));

    let all_overlaps = Arc::clone(&overlaps);
    let mut config = Config::new();
    // RocksDB runs on the stacks that shuttle makes.
    config.stack_size = 4 << 20;
    Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config).run(move || {
        let state = Arc::new(ReadState::new(image.lock().clone(), &options));
        let flusher = Arc::new(Flusher::new(Arc::clone(&state), &options));
        let pipeline =
            Pipeline::new(state.clone(), flusher.clone(), StorageRequirements::default(), &options);
        let answers = Answers { state, decided: Arc::default(), accepted: Arc::default() };
        let run = Arc::new(Run {
            pipeline: pipeline.unwrap(),
            prefix: format!("run-{}-", schedules.fetch_add(1, SeqCst)),
            failing_commit,
            commits: AtomicUsize::new(0),
            overlaps: AtomicUsize::new(0),
            answers: answers.clone(),
        });
        run.pipeline.set_hook(Box::new(answers));

        scenario(&run);

        all_overlaps.fetch_add(run.overlaps.load(SeqCst), SeqCst);
        flusher.flush().unwrap();
        *image.lock() = Image::clone(&run.pipeline.state.image().unwrap());
    });
    assert!(overlaps.load(SeqCst) > 0, "no group was decided during another's commit");
}

fn after(head: LogIndex, entries: u64) -> LogIndex {
    LogIndex::new(head.get() + entries)
}

#[test]
fn groups_keep_their_order_and_each_sees_those_before_it() {
    explore(None, |run| {
        let start = run.head();
        let results = run.create_all(&["a", "a", "b", "c", "b", "d"]);

        let [a, b, c, d] = [1, 2, 3, 4].map(|entries| after(start, entries));
        let duplicate = Err(ErrorCode::AlreadyExists);
        assert_eq!(results, [Ok(a), duplicate, Ok(b), Ok(c), duplicate, Ok(d)]);
        assert_eq!(*run.answers.accepted.lock(), [a, b, c, d], "answers overtook each other");
    });
}

#[test]
fn nothing_that_was_decided_on_top_of_a_failed_commit_is_acknowledged() {
    explore(Some(1), |run| {
        let start = run.head();
        let results = run.create_all(&["a", "b", "c", "c", "d", "e"]);

        let has_failed = run.pipeline.state.write_fault().is_some();
        let decided =
            results.iter().take_while(|it| matches!(it, Ok(_) | Err(ErrorCode::AlreadyExists)));
        let (before, rest) = results.split_at(decided.count());
        assert_eq!(rest.is_empty(), !has_failed, "{results:?}");
        for result in rest {
            let is_fault =
                matches!(result, Err(ErrorCode::OutcomeUnknown | ErrorCode::WritesStopped));
            assert!(is_fault, "{results:?}");
        }
        assert_eq!(run.head(), after(start, before.iter().flatten().count() as u64));
    });
}

#[test]
fn a_pause_waits_for_every_decided_group_and_holds_back_the_next() {
    explore(None, |run| {
        let pausing = Arc::clone(run);
        let pauser = thread::spawn(move || {
            for _ in 0..2 {
                let _paused = pausing.pipeline.pause();
                let answered = pausing.answers.accepted.lock().len();
                for _ in 0..4 {
                    assert_eq!(pausing.answers.decided.load(SeqCst), answered);
                    thread::yield_now();
                }
            }
        });
        let results = run.create_all(&["a", "b", "c", "d", "e", "f"]);
        pauser.join().unwrap();
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    });
}

/// Drops each group, as a cluster does when its leader is deposed. Later writes are still taken.
struct Deposed;

impl Commit for Deposed {
    fn commit(&self, _: Position, _: &[Record]) -> Result<(), CommitError> {
        Err(CommitError::Transient(Error::OutcomeUnknown("another member leads".to_owned())))
    }
}

#[test]
fn a_tenant_whose_creation_was_dropped_takes_no_write() {
    explore(None, |run| {
        let tenant = TenantName::new(format!("{}acme", run.prefix)).unwrap();
        let send = |command: Command, commit: &dyn Commit| {
            let (responder, mut outcome) = oneshot::channel();
            let submission = Submission::new(Request::new(tenant.clone(), [command]), responder);
            let _ = run.pipeline.pause().resume_with(&mut [submission].into(), commit);
            outcome.try_recv().unwrap().unwrap().map(drop).map_err(|it| it.error.code())
        };
        let namespace = || Command::CreateNamespace(Namespace::new("web").into());

        assert_eq!(send(Command::CreateTenant, &Deposed), Err(ErrorCode::OutcomeUnknown));
        assert_eq!(send(namespace(), &**run), Err(ErrorCode::NoSuchTenant));
        assert_eq!(send(Command::CreateTenant, &**run), Ok(()));
        assert_eq!(send(namespace(), &**run), Ok(()));
        assert!(run.create_all(&["a", "b", "c"]).iter().all(Result::is_ok));
    });
}
