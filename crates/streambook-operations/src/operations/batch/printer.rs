//! Waits for the result of each line, in order, and prints it.

use std::{
    convert::Infallible,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crossbeam_channel::{Receiver, Sender};
use futures_lite::future::{block_on, poll_once};
use serde_json::json;
use streambook::{Committed, Reply, StreamMetadata};

use super::{line::Answer, spool::Spool};
use crate::{
    caller::CallerInternals,
    json,
    operation::LineSink,
    problem::{Problem, Result},
    session::Session,
};

/// Past this many, a batch's warnings are only counted.
const WARNINGS_MAX: u64 = 100;

/// The answers to consecutive lines. Passing them to the printer together saves wake-ups.
#[derive(Default)]
pub struct Chunk {
    /// Each answer, with the number of its line.
    pub answers: Vec<(u64, Result<Answer>)>,
    /// The bytes that these lines have charged to the session's account.
    pub cost: usize,
    /// The printer drops this once it has printed the chunk.
    pub printed: Option<Sender<Infallible>>,
}

pub struct Printer<'a> {
    session: &'a Session,
    output: &'a mut dyn LineSink,
    is_output_closed: &'a AtomicBool,
    prints_warnings: bool,
    warning_count: u64,
}

impl<'a> Printer<'a> {
    pub fn new(
        session: &'a Session,
        output: &'a mut dyn LineSink,
        is_output_closed: &'a AtomicBool,
        prints_warnings: bool,
    ) -> Self {
        Self { session, output, is_output_closed, prints_warnings, warning_count: 0 }
    }

    /// Takes every chunk, even after the output has closed, because the submitter may wait on one.
    pub fn print_all(mut self, chunks: &Receiver<Chunk>) {
        for Chunk { answers, cost, printed } in chunks {
            for (number, answer) in answers {
                let line = match answer.and_then(|answer| self.success_line(number, answer)) {
                    Ok(line) => line,
                    Err(problem) => self.error_line(problem),
                };
                self.write(|output| output.write_line(&line));
            }
            self.session.memory.remove(cost);
            drop(printed);
            if chunks.is_empty() {
                self.write(|output| output.flush());
            }
        }
        if self.warning_count > WARNINGS_MAX {
            let omitted = self.warning_count - WARNINGS_MAX;
            self.write_warning(&format!("{omitted} more warnings are not shown"));
        }
    }

    /// Waits until the answer is durable, and returns its line or the unprinted rest of it.
    fn success_line(&mut self, number: u64, answer: Answer) -> Result<String> {
        let result = match answer {
            Answer::Ready(result) => result,
            Answer::Listed(spool) => return self.write_items(spool),
            Answer::Appending(call) => json::plain(&self.wait(call)?),
            Answer::Writing(pending) => {
                let Committed { value, index, warnings, .. } = self.wait(pending)?;
                if self.prints_warnings {
                    for warning in warnings {
                        self.warning_count += 1;
                        if self.warning_count <= WARNINGS_MAX {
                            self.write_warning(&format!("line {number}: {warning}"));
                        }
                    }
                }
                let result = self.reply_to_json(&value);
                return Ok(format!(r#"{{"ok":true,"result":{result},"index":{index}}}"#));
            }
        };
        Ok(format!(r#"{{"ok":true,"result":{result}}}"#))
    }

    fn error_line(&self, problem: Problem) -> String {
        let Problem { code, detail, .. } = self.session.caller.redact(problem);
        let error = json!({"code": code, "message": detail});
        format!(r#"{{"ok":false,"error":{error}}}"#)
    }

    /// Prints a listing item by item, and returns the end of its line.
    fn write_items(&mut self, spool: Spool) -> Result<String> {
        self.write(|output| output.write_part(r#"{"ok":true,"result":["#));
        for (position, item) in spool.items().enumerate() {
            let item = match item {
                Ok(item) => item,
                Err(error) => {
                    // The line is left as broken JSON, and the error gets a line of its own.
                    self.write(|output| output.write_line(""));
                    return Err(error.into());
                }
            };
            if position > 0 {
                self.write(|output| output.write_part(","));
            }
            self.write(|output| output.write_part(&item));
        }
        Ok("]}".to_owned())
    }

    fn reply_to_json(&self, reply: &Reply) -> String {
        match reply {
            Reply::Tally(tally) => (tally.applied > 0).to_string(),
            Reply::Stream(stream) if is_free_of_secrets(stream) => json::plain(stream),
            _ => json::print(reply, self.session.common.show_secrets),
        }
    }

    /// Waits for `future`. It flushes before it blocks, since the client may be waiting for output.
    fn wait<T>(&mut self, mut future: impl Future<Output = T> + Unpin) -> T {
        if let Some(ready) = block_on(poll_once(&mut future)) {
            return ready;
        }
        self.write(|output| output.flush());
        block_on(future)
    }

    fn write_warning(&mut self, text: &str) {
        self.write(|output| output.write_line(&json!({"warning": text}).to_string()));
    }

    fn write(&mut self, write: impl FnOnce(&mut dyn LineSink) -> io::Result<()>) {
        if write(self.output).is_err() {
            self.is_output_closed.store(true, Relaxed);
        }
    }
}

/// Redacting a stream costs more than creating it, and most streams have nothing to hide.
fn is_free_of_secrets(stream: &StreamMetadata) -> bool {
    let StreamMetadata { config, partitioning, schema, properties, materialization, .. } = stream;
    let maps = [&config.properties, &partitioning.config, &schema.properties, properties];
    materialization.is_none() && maps.iter().all(|map| map.secret_keys().next().is_none())
}
