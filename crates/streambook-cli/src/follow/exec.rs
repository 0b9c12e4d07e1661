//! Hands a batch of envelopes to the user's command.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use streambook::{BoxError, ConsumerId, limits::TEXT_BYTES_MAX};
use streambook_operations::ConsumerBatch;

use crate::output::Output;

/// Runs `script` with one envelope on each line of its standard input. Nothing from the store ever
/// becomes part of the command. Exiting with 0 says that the whole batch is durable.
pub fn run(
    out: &Output,
    script: &str,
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
    let mut child = command.spawn().map_err(|cause| format!("could not start sh: {cause}"))?;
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
