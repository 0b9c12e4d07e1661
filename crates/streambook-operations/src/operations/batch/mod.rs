//! Runs many operations from lines of JSON, either pipelined or as one entry.
//!
//! `table` says which operation each line stands for. In a pipelined batch the `submitter` parses
//! and starts the lines, and the `printer` waits for each result on another thread and prints it.

mod fields;
mod input;
mod limits;
mod line;
mod options;
mod printer;
mod query;
mod record_sizes;
mod rows;
#[allow(dead_code, reason = "these types only have schemas")]
mod schema;
mod spool;
mod submitter;
mod table;

use std::{sync::atomic::AtomicBool, thread};

use crossbeam_channel::bounded;
use futures_lite::future::block_on;
use serde::Deserializer;
use serde_json::{Value, value::RawValue};
use streambook::{
    Error, Reply, Step,
    internal::check_limit,
    limits::{ATOMIC_COMMANDS_MAX, ENTRY_BYTES_MAX},
};
use streambook_text::LineReader;

use self::{
    input::MeteredInput,
    limits::{CHUNKS_MAX, LINE_BYTES_MAX},
    line::{Line, Write},
    printer::Printer,
    record_sizes::RecordSizes,
    schema::{AtomicLine, BatchAnswer, BatchLine},
    submitter::Submitter,
};
use super::prelude::*;
use crate::{
    cost::BODY_COPIES,
    operation::{BidiStream, Describe, Input, LineSink, describe},
};

/// The most bytes of stream records in the answer to an atomic write. Each command repeats its own.
const REPLIES_BYTES_MAX: usize = 2 * ENTRY_BYTES_MAX;

/// Run operations from JSON Lines, in order and pipelined.
///
/// Each line is answered with one line once it is durable. A refused line does not stop the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// Also send a line `{"warning": TEXT}` for each of the first hundred warnings.
    pub warnings: bool,
}

impl Routed for Batch {
    const ROUTE: Route = Route::action("batch");
}

impl BidiStream for Batch {
    const INPUT_LINE: Describe = describe::<BatchLine>;
    const OUTPUT_LINE: Describe = describe::<BatchAnswer>;

    fn run(self, session: &Session, input: Input, output: &mut dyn LineSink) -> Result<()> {
        let catalog = session.catalog()?;
        let is_output_closed = &AtomicBool::new(false);
        let printer = Printer::new(session, output, is_output_closed, self.warnings);
        let (chunk_sender, chunks) = bounded(CHUNKS_MAX);
        thread::scope(|scope| {
            thread::Builder::new()
                .name("streambook-batch".to_owned())
                .spawn_scoped(scope, move || printer.print_all(&chunks))
                .map_err(|cause| Error::io_from("start a thread", cause))?;
            let submitter = Submitter::new(&catalog, session, is_output_closed, chunk_sender);
            let input = MeteredInput::new(input, session.memory.clone());
            let refusal = input.refusal();
            let lines = LineReader::new(input).with_line_bytes_max(LINE_BYTES_MAX);
            submitter.submit_all(lines).map_err(|problem| refusal.get().cloned().unwrap_or(problem))
        })
    }
}

/// Commit several writes as one entry. Each sees those before it, and one refusal refuses them all.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitAtomically {
    /// Each as a line of a batch.
    #[schema(value_type = Vec<AtomicLine>)]
    #[serde(deserialize_with = "truncate_past_limit")]
    pub operations: Vec<Box<RawValue>>,
}

/// Keeps one operation more than an entry can hold. That is enough to refuse the request, and the
/// rest is never copied.
fn truncate_past_limit<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Box<RawValue>>, D::Error> {
    let all = Vec::<&RawValue>::deserialize(from)?;
    Ok(all.into_iter().take(ATOMIC_COMMANDS_MAX + 1).map(ToOwned::to_owned).collect())
}

/// For each operation: null, a boolean, a stream's record, a tally, a key's version or a lease.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Vec<Value>)]
pub struct Replies(pub ReplyList);

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ReplyList {
    /// The server keeps them typed. As `Value`s, a large stream's log ids take far more memory.
    #[serde(skip_deserializing)]
    Typed(Vec<Reply>),
    /// A client receives them as plain JSON.
    Json(Vec<Value>),
}

impl Routed for CommitAtomically {
    const ROUTE: Route = Route::write(Method::Post, "atomic").with_workload(Workload::Lifecycle);
}

impl Operation for CommitAtomically {
    type Output = Written<Replies>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        check_limit("commands in an entry", self.operations.len(), ATOMIC_COMMANDS_MAX)?;
        let mut steps = Vec::with_capacity(self.operations.len());
        for (position, line) in self.operations.into_iter().enumerate() {
            steps.push(parse_step(line.get()).map_err(|problem| problem.at_step(position))?);
        }
        let catalog = session.catalog()?;
        let mut sizes = RecordSizes::default();
        let mut reply_bytes = 0;
        for step in &steps {
            reply_bytes += sizes.of_reply(&catalog, &step.command).map_or(0, |size| size.bytes());
        }
        check_limit("bytes of stream records in an answer", reply_bytes, REPLIES_BYTES_MAX)?;
        session.memory.try_add(BODY_COPIES * reply_bytes)?;
        let written = block_on(session.commit(catalog.atomically(steps)))?;
        Ok(written.map(|replies| Replies(ReplyList::Typed(replies))))
    }
}

fn parse_step(line: &str) -> Result<Step> {
    match table::parse(line) {
        Ok(Line::Write(Write { step, idempotency_key: None })) => Ok(step),
        Ok(Line::Write(_)) => {
            Err(invalid_argument("the Idempotency-Key header covers the whole entry"))
        }
        Ok(_) => Err(invalid_argument("only a write to the catalog can be part of an entry")),
        Err(error) => Err(invalid_argument(error.to_string())),
    }
}
