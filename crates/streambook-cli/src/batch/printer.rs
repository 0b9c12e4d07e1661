//! Waits for each line's result, in order, and prints it.

use std::convert::Infallible;

use crossbeam_channel::{Receiver, Sender};
use futures_lite::future::{block_on, poll_once};
use streambook::{
    Committed, Pending, Reply, StreamMetadata,
    data::{Call, StreamPosition},
};

use crate::{
    failure::{Exit, Failure, Outcome, Result},
    output::Output,
};

/// Past this many, a batch's warnings are only counted.
const WARNINGS_MAX: u64 = 100;

/// Consecutive lines, by number. Handing them over together saves a wake-up for each.
#[derive(Default)]
pub struct Chunk {
    pub answers: Vec<(u64, streambook::Result<Answer>)>,
    /// Dropped once all of them are settled.
    pub settled: Option<Sender<Infallible>>,
}

pub enum Answer {
    Writing(Pending<Reply>),
    Appending(Call<StreamPosition>),
    /// A result in JSON, ready to print.
    Ready(String),
}

pub fn print(out: &Output, chunks: &Receiver<Chunk>) -> Outcome {
    let mut printer = Printer { out, warnings: 0 };
    let mut exit = Ok(Exit::Done);
    // Even once printing has failed it takes every chunk, since the submitter may wait on one.
    for chunk in chunks {
        exit = exit.and_then(|exit| Ok(exit.max(printer.print(chunk)?)));
        if chunks.is_empty() {
            exit = exit.and_then(|exit| out.flush().map(|()| exit));
        }
    }
    if printer.warnings > WARNINGS_MAX {
        out.warn(format!("{} more warnings are not shown", printer.warnings - WARNINGS_MAX));
    }
    exit
}

struct Printer<'a> {
    out: &'a Output,
    warnings: u64,
}

impl Printer<'_> {
    fn print(&mut self, Chunk { answers, settled }: Chunk) -> Outcome {
        let mut exit = Exit::Done;
        for (number, answer) in answers {
            match answer.map_err(Failure::from).and_then(|it| self.settle(number, it)) {
                Ok(line) => self.out.line(&line)?,
                Err(failure) => {
                    exit = exit.max(failure.exit);
                    self.out.json(&failure)?;
                }
            }
        }
        drop(settled);
        Ok(exit)
    }

    /// The line to print, once the answer is durable.
    fn settle(&mut self, number: u64, answer: Answer) -> Result<String> {
        let result = match answer {
            Answer::Ready(result) => result,
            Answer::Appending(call) => self.out.to_plain_json(&self.wait(call)?)?,
            Answer::Writing(pending) => {
                let Committed { value, index, warnings, .. } = self.wait(pending)?;
                for warning in warnings {
                    self.warnings += 1;
                    if self.warnings <= WARNINGS_MAX {
                        self.out.warn(format!("line {number}: {warning}"));
                    }
                }
                let result = self.reply(&value)?;
                return Ok(format!(r#"{{"ok":true,"result":{result},"index":{index}}}"#));
            }
        };
        Ok(format!(r#"{{"ok":true,"result":{result}}}"#))
    }

    fn reply(&self, reply: &Reply) -> Result<String> {
        match reply {
            Reply::Tally(tally) => Ok((tally.applied > 0).to_string()),
            Reply::Stream(stream) if is_free_of_secrets(stream) => self.out.to_plain_json(stream),
            _ => self.out.to_json(reply),
        }
    }

    /// Never sleeps on output that the reader has not been given.
    fn wait<T>(&self, mut future: impl Future<Output = T> + Unpin) -> T {
        block_on(poll_once(&mut future)).unwrap_or_else(|| {
            // A fault shows again at the next flush.
            let _ = self.out.flush();
            block_on(future)
        })
    }
}

/// Redacting costs more than creating a stream does, and most have nothing to hide.
fn is_free_of_secrets(stream: &StreamMetadata) -> bool {
    let StreamMetadata { config, partitioning, schema, properties, materialization, .. } = stream;
    let maps = [&config.properties, &partitioning.config, &schema.properties, properties];
    materialization.is_none() && maps.iter().all(|map| map.secret_keys().next().is_none())
}
