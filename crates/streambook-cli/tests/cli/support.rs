//! A scratch directory, and the binary run inside it.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::wait::TIMEOUT;

/// The working directory of each run. `STREAMBOOK_DIR` names `store` within it.
pub struct Sandbox(TempDir);

/// A finished run.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with_store() -> Self {
        let sandbox = Self::empty();
        sandbox.ok("init");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Returns the binary, or the one that `STREAMBOOK` names, with `line` split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(binary());
        command.args(shlex::split(line).unwrap()).current_dir(&self.0);
        command.env("STREAMBOOK_DIR", "store").env_remove("STREAMBOOK_LOCK_WAIT");
        command.env_remove("STREAMBOOK_URL").env_remove("STREAMBOOK_TOKEN");
        command
    }

    pub fn run(&self, line: &str) -> Run {
        self.command(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Run {
        self.run(line).exits(0)
    }

    /// Returns the lines of a successful run with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.ok(&format!("--json {line}")).lines()
    }

    /// Returns the only line of a successful run with `--json`.
    #[track_caller]
    pub fn one(&self, line: &str) -> Value {
        let [only] = self.json(line).try_into().unwrap();
        only
    }

    /// Checks that `line` fails with this status and code, and returns the message.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, code: &str) -> String {
        let [only] = self.run(&format!("--json {line}")).exits(status).lines().try_into().unwrap();
        assert_eq!((&only["ok"], &only["error"]["code"]), (&false.into(), &code.into()), "{only}");
        only["error"]["message"].as_str().unwrap().to_owned()
    }

    /// Runs these lines as a batch.
    pub fn batch(&self, lines: &[Value]) -> Run {
        self.write("batch.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
        self.run("batch batch.jsonl")
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    pub fn head(&self) -> u64 {
        self.one("status")["head"]["index"].as_u64().unwrap()
    }
}

#[allow(dead_code, reason = "only the tests of services read what a run has printed so far")]
impl Sandbox {
    /// Like [`spawn`](Self::spawn), with standard error in the file `errors`.
    pub fn spawn_logged(&self, line: &str) -> Running {
        let mut command = self.command(line);
        command.stderr(File::create(self.path("errors")).unwrap());
        Running::start(command)
    }

    /// Like [`spawn_logged`](Self::spawn_logged), with standard output in the file `output`.
    pub fn spawn_to_files(&self, line: &str) -> Running {
        let [output, errors] = ["output", "errors"].map(|it| File::create(self.path(it)).unwrap());
        let child = self.command(line).stdout(output).stderr(errors).spawn().unwrap();
        Running { child, lines: crossbeam_channel::never() }
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

/// A run that is under way. Dropping it kills it.
pub struct Running {
    child: Child,
    lines: crossbeam_channel::Receiver<String>,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = crossbeam_channel::unbounded();
        thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self { child, lines }
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Returns the next line that is not a progress mark.
    #[track_caller]
    pub fn next_line(&self) -> Value {
        let line = self.lines.recv_timeout(TIMEOUT).unwrap();
        let line: Value = serde_json::from_str(&line).unwrap();
        if line["kind"] == "progress" { self.next_line() } else { line }
    }

    /// Closes its input, and returns the exit status.
    pub fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }

    /// Sends a signal, and returns the exit status.
    pub fn signal(mut self, name: &str) -> Option<i32> {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

fn binary() -> PathBuf {
    let named = env::var_os("STREAMBOOK").map(|path| fs::canonicalize(path).expect("STREAMBOOK"));
    named.unwrap_or_else(|| env!("CARGO_BIN_EXE_streambook").into())
}

/// Returns the value that each line has at a JSON pointer.
pub fn column(lines: &[Value], pointer: &str) -> Value {
    lines.iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
