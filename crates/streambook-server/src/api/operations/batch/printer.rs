//! Waits for each line's result, in order, and prints it.

use std::{
    convert::Infallible,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crossbeam_channel::{Receiver, Sender};
use futures_lite::future::{block_on, poll_once};
use serde_json::json;
use streambook::{
    Committed, Pending, Reply, StreamMetadata,
    data::{Call, StreamPosition},
};

use super::spool::Spool;
use crate::{
    Problem,
    api::{Result, json, route::Lines, session::Session},
};

/// Past this many, a batch's warnings are only counted.
const WARNINGS_MAX: u64 = 100;

/// Consecutive lines, by number. Handing them over together saves a wake-up for each.
#[derive(Default)]
pub struct Chunk {
    pub answers: Vec<(u64, Result<Answer>)>,
    /// What they have added to the session's account.
    pub cost: usize,
    /// Dropped once all of them are settled.
    pub settled: Option<Sender<Infallible>>,
}

pub enum Answer {
    Writing(Pending<Reply>),
    Appending(Call<StreamPosition>),
    /// A result in JSON, ready to print.
    Ready(String),
    Listed(Spool),
}

impl Answer {
    /// How much it holds that is ready to print.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Ready(text) => text.len(),
            Self::Listed(spool) => spool.bytes,
            Self::Writing(_) | Self::Appending(_) => 0,
        }
    }
}

pub struct Printer<'a> {
    pub session: &'a Session,
    pub output: &'a mut dyn Lines,
    pub is_unheard: &'a AtomicBool,
    /// How many there have been, if they are wanted.
    pub warnings: Option<u64>,
}

impl Printer<'_> {
    /// Even once printing has failed it takes every chunk, since the submitter may wait on one.
    pub fn print_all(mut self, chunks: &Receiver<Chunk>) {
        for Chunk { answers, cost, settled } in chunks {
            for (number, answer) in answers {
                let line = answer.and_then(|it| self.settle(number, it)).unwrap_or_else(|error| {
                    let Problem { code, detail, .. } = error.shown_to(&self.session.caller);
                    format!(
                        r#"{{"ok":false,"error":{}}}"#,
                        json!({"code": code, "message": detail})
                    )
                });
                self.put(|output| output.line(&line));
            }
            self.session.memory.remove(cost);
            drop(settled);
            if chunks.is_empty() {
                self.put(|output| output.flush());
            }
        }
        if let Some(more @ 1..) = self.warnings.map(|count| count.saturating_sub(WARNINGS_MAX)) {
            self.warn(&format!("{more} more warnings are not shown"));
        }
    }

    /// The line to print or the rest of it, once the answer is durable.
    fn settle(&mut self, number: u64, answer: Answer) -> Result<String> {
        let result = match answer {
            Answer::Ready(result) => result,
            Answer::Listed(spool) => return self.list(spool),
            Answer::Appending(call) => json::plain(&self.wait(call)?),
            Answer::Writing(pending) => {
                let Committed { value, index, warnings, .. } = self.wait(pending)?;
                for warning in warnings {
                    self.warnings = self.warnings.map(|count| count + 1);
                    if self.warnings.is_some_and(|count| count <= WARNINGS_MAX) {
                        self.warn(&format!("line {number}: {warning}"));
                    }
                }
                let result = self.reply(&value);
                return Ok(format!(r#"{{"ok":true,"result":{result},"index":{index}}}"#));
            }
        };
        Ok(format!(r#"{{"ok":true,"result":{result}}}"#))
    }

    fn list(&mut self, spool: Spool) -> Result<String> {
        self.put(|output| output.part(r#"{"ok":true,"result":["#));
        for (at, item) in spool.items().enumerate() {
            // The error gets a line of its own, after one that no reader can take for whole.
            let item = item.inspect_err(|_| self.put(|output| output.line("")))?;
            self.put(|output| output.part(if at > 0 { "," } else { "" }).and(output.part(&item)));
        }
        Ok("]}".to_owned())
    }

    fn reply(&self, reply: &Reply) -> String {
        match reply {
            Reply::Tally(tally) => (tally.applied > 0).to_string(),
            Reply::Stream(stream) if is_free_of_secrets(stream) => json::plain(stream),
            _ => json::print(reply, self.session.common.show_secrets),
        }
    }

    /// Never sleeps on output that the reader has not been given.
    fn wait<T>(&mut self, mut future: impl Future<Output = T> + Unpin) -> T {
        block_on(poll_once(&mut future)).unwrap_or_else(|| {
            self.put(|output| output.flush());
            block_on(future)
        })
    }

    fn warn(&mut self, text: &str) {
        self.put(|output| output.line(&json!({"warning": text}).to_string()));
    }

    fn put(&mut self, write: impl FnOnce(&mut dyn Lines) -> io::Result<()>) {
        if write(self.output).is_err() {
            self.is_unheard.store(true, Relaxed);
        }
    }
}

/// Redacting costs more than creating a stream does, and most have nothing to hide.
fn is_free_of_secrets(stream: &StreamMetadata) -> bool {
    let StreamMetadata { config, partitioning, schema, properties, materialization, .. } = stream;
    let maps = [&config.properties, &partitioning.config, &schema.properties, properties];
    materialization.is_none() && maps.iter().all(|map| map.secret_keys().next().is_none())
}
