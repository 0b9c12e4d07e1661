//! Stores with nothing running in the background, and processes that are killed while they hold
//! one.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use streambook::{BoxError, Error, ErrorCode, Options, Result, Store, StreamIdentifier};

use crate::files::{contents, kinds};

pub type Outcome<T = ()> = Result<T, BoxError>;

const CHILD_DIR: &str = "STREAMBOOK_DAMAGE_CHILD_DIR";
const READY: &str = "ready to be killed";

pub fn options() -> Options {
    Options::default().with_upkeep_interval(None)
}

pub fn open(root: &Path) -> Result<Store> {
    Store::open_with(root, options())
}

pub fn id(name: &str) -> StreamIdentifier {
    StreamIdentifier::new("web", name)
}

/// Creates streams in a run of their own.
pub fn create_streams(root: &Path, prefix: &str, count: u32) -> Result<()> {
    let catalog = open(root)?.catalog();
    let creates = (0..count).map(|n| catalog.create_stream(id(&format!("{prefix}{n}"))).submit());
    let pending: Vec<_> = creates.collect();
    for create in pending {
        create.wait()?;
    }
    Ok(())
}

/// Appends one record to a stream's first partition, and returns its offset.
pub fn append(store: &Store, name: &str, payload: impl Into<Vec<u8>>) -> Result<u64> {
    let log = store.catalog().open_partition(&id(name), 0).wait()?;
    Ok(log.append(1, payload.into()).wait()?.offset.get())
}

/// Returns bytes that do not compress.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Returns the newest file of a [kind](kinds).
pub fn newest(root: &Path, kind: &str) -> PathBuf {
    root.join(kinds(&contents(root))[kind].last().unwrap())
}

#[track_caller]
pub fn damage_of<T>(outcome: Result<T>) -> Error {
    let error = outcome.err().expect("no damage was reported");
    assert_eq!(error.code(), ErrorCode::Damaged, "{error}");
    error
}

/// Returns the directory to work in, if [`child`] started this process.
pub fn child_dir() -> Option<PathBuf> {
    env::var_os(CHILD_DIR).map(PathBuf::from)
}

/// Tells the parent that this child's work is acknowledged, and keeps the store open until it is
/// killed.
pub fn wait_to_be_killed(_open: &Store) -> ! {
    println!("\n{READY}");
    // The input ends if the parent dies first.
    let _ = std::io::stdin().read(&mut [0]);
    std::process::exit(1)
}

/// Returns a command that runs the calling test again, in a process of its own.
pub fn child(root: &Path) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--include-ignored"]);
    command.env(CHILD_DIR, root);
    command
}

/// Runs a [`child`], and kills it once it is ready.
pub fn run_and_kill(command: &mut Command) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let is_ready = lines.any(|line| line.unwrap() == READY);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(is_ready, "the child ended before it had done its work");
}
