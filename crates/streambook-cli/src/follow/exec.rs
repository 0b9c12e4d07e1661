//! Hands a batch of envelopes to the user's command.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use crossbeam_channel::bounded;
use streambook::{BoxError, ConsumerId, internal::whole_ms, limits::TEXT_BYTES_MAX};
use streambook_operations::ConsumerBatch;

use crate::output::{Output, human};

/// How long a killed command may take to end, before the next attempt starts without waiting for it.
const KILL_WAIT: Duration = Duration::from_secs(1);

/// Runs `script` with one envelope on each line of its standard input. Nothing from the store ever
/// becomes part of the command. Exiting with 0 says that the whole batch is durable.
pub fn run(
    out: &Output,
    script: &str,
    timeout: Option<Duration>,
    consumer: &ConsumerId,
    batch: &ConsumerBatch,
) -> Result<(), BoxError> {
    let mut lines = String::new();
    for envelope in &batch.envelopes {
        lines += &out.to_json(envelope).map_err(|failure| failure.message)?;
        lines.push('\n');
    }
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .env("STREAMBOOK_CONSUMER", consumer.as_str())
        .env("STREAMBOOK_FENCE", batch.fence.to_string())
        .env("STREAMBOOK_GENERATION", batch.generation.to_string())
        .stdin(Stdio::piped())
        // In a group of its own it does not get Ctrl-C, and so finishes the current batch.
        .process_group(0);
    if out.is_json() {
        command.stdout(io::stderr());
    }
    let child = command.spawn().map_err(|cause| format!("could not start sh: {cause}"))?;
    match timeout {
        Some(timeout) => finish_within(timeout, child, lines),
        None => finish(child, &lines),
    }
}

/// Like [`finish`], but kills the child's process group once `timeout` has passed.
fn finish_within(timeout: Duration, child: Child, lines: String) -> Result<(), BoxError> {
    let group = child.id();
    let (sender, finished) = bounded(1);
    // The write blocks as long as nobody reads, so it is under the timeout too. The thread is not
    // joined, since a process that has left the group may keep the pipe open.
    thread::Builder::new()
        .name("streambook-exec".to_owned())
        .spawn(move || sender.send(finish(child, &lines)))?;
    if let Ok(outcome) = finished.recv_timeout(timeout) {
        return outcome;
    }
    let late = format!("the command took longer than {}", human::duration(whole_ms(timeout)));
    kill_group(group).map_err(|cause| format!("{late}, and could not be killed: {cause}"))?;
    let _ = finished.recv_timeout(KILL_WAIT);
    Err(format!("{late}, and was killed").into())
}

#[expect(unsafe_code, reason = "the standard library cannot signal a process group")]
fn kill_group(group: u32) -> io::Result<()> {
    // SAFETY: `killpg` takes two integers, and touches no memory of this process.
    let status = unsafe { libc::killpg(group.cast_signed(), libc::SIGKILL) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Writes the child's input, and waits for it to exit.
fn finish(mut child: Child, lines: &str) -> Result<(), BoxError> {
    let written = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(lines.as_bytes()));
    let status = child.wait()?;
    if !status.success() {
        return Err(format!("the command ended with {status}").into());
    }
    // A command need not read its input.
    if let Err(cause) = written
        && cause.kind() != ErrorKind::BrokenPipe
    {
        return Err(cause.into());
    }
    Ok(())
}

/// Returns the receipt in a file. There is none until the user's command has written one.
pub fn read_receipt(path: &Path) -> Result<Option<String>, BoxError> {
    // This reads more than a receipt may hold, so that a longer one is refused and not cut.
    match File::open(path).and_then(|file| io::read_to_string(file.take(TEXT_BYTES_MAX as u64))) {
        Ok(text) => Ok(Some(text.trim().to_owned()).filter(|it| !it.is_empty())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(format!("could not read {}: {cause}", path.display()).into()),
    }
}
