//! Many operations, pipelined.
//!
//! One thread parses lines and submits them. Another waits for each result in turn and prints it.

mod fields;
mod input;
mod line;
mod printer;
mod query;
mod record_sizes;
mod spool;
mod submitter;

use std::{sync::atomic::AtomicBool, thread, time::Duration};

use crossbeam_channel::bounded;
use serde::Deserializer;
use serde_json::{Value, value::RawValue};
use streambook::{Error, Reply, data::limits::PAYLOAD_BYTES_MAX, internal::check_limit, limits};
use streambook_observe::internal::LineReader;

use self::{
    input::MeteredInput,
    line::{Line, Write},
    printer::Printer,
    record_sizes::RecordSizes,
    submitter::Submitter,
};
use super::prelude::*;
use crate::{
    Problem,
    api::{
        cost::BODY_COPIES,
        route::{Dialogue, Input, Lines, Verb},
    },
};

/// Room for the largest payload in Base64.
const LINE_BYTES_MAX: usize = 2 * PAYLOAD_BYTES_MAX;
/// The stream records in the answer to an atomic write. They repeat for each command on a stream.
const REPLIES_BYTES_MAX: usize = 2 * limits::ENTRY_BYTES_MAX;
/// How long a batch waits for memory before it ends. It waits longer than a single request, since
/// its client cannot simply send it again.
const MEMORY_WAIT_MAX: Duration = Duration::from_secs(30);
/// Lines are handed to the printer in chunks.
const CHUNK_LINES_MAX: usize = 256;
const CHUNK_BYTES_MAX: usize = 256 * 1024;
const CHUNKS_MAX: usize = 32;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::dialogue::<Batch>(), Endpoint::operation::<CommitAtomically>()]
}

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

impl Dialogue for Batch {
    fn hold(self, session: &Session, input: Input, output: &mut dyn Lines) -> Result<()> {
        let (catalog, is_unheard) = (session.catalog()?, &AtomicBool::new(false));
        let printer = Printer { session, output, is_unheard, warnings: self.warnings.then_some(0) };
        let (chunks, to_print) = bounded(CHUNKS_MAX);
        thread::scope(|scope| {
            let printing = thread::Builder::new().name("streambook-batch".to_owned());
            let printing = printing.spawn_scoped(scope, move || printer.print_all(&to_print));
            printing.map_err(|cause| Error::io("start a thread", cause))?;
            let submitter = Submitter::new(&catalog, session, is_unheard, chunks);
            let (input, refusal) = MeteredInput::new(input, session.memory.clone());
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
    #[schema(value_type = Vec<Object>)]
    #[serde(deserialize_with = "few_enough")]
    pub operations: Vec<Box<RawValue>>,
}

/// Keeps one more than an entry can hold, which is enough to refuse the rest unbuilt.
fn few_enough<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Box<RawValue>>, D::Error> {
    let all = Vec::<&RawValue>::deserialize(from)?;
    Ok(all.into_iter().take(limits::ATOMIC_COMMANDS_MAX + 1).map(ToOwned::to_owned).collect())
}

/// For each operation: null, a boolean, a stream's record or a tally.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Vec<Value>)]
pub struct Replies(pub ReplyList);

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ReplyList {
    /// As the server has them. As `Value`s, the log ids of large streams would take far more memory.
    #[serde(skip_deserializing)]
    Made(Vec<Reply>),
    /// As a client gets them.
    Received(Vec<Value>),
}

impl Routed for CommitAtomically {
    const ROUTE: Route = Route::write(Verb::Post, "atomic").running_as(Workload::Lifecycle);
}

impl Operation for CommitAtomically {
    type Output = Written<Replies>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        check_limit("commands in an entry", self.operations.len(), limits::ATOMIC_COMMANDS_MAX)?;
        let step = |(at, operation): (usize, &RawValue)| {
            let cause = match Line::parse(operation.get()) {
                Ok(Line::Write(Write { step, idempotency_key: None })) => return Ok(step),
                Ok(Line::Write(_)) => {
                    "the Idempotency-Key header covers the whole entry".to_owned()
                }
                Ok(_) => "only a write to the catalog can be part of an entry".to_owned(),
                Err(error) => error.to_string(),
            };
            Err(Problem::invalid(cause).at_step(at))
        };
        let steps: Vec<_> =
            self.operations.iter().map(Box::as_ref).enumerate().map(step).collect::<Result<_>>()?;
        drop(self);
        let (catalog, mut sizes) = (session.catalog()?, RecordSizes::default());
        let records = steps.iter().filter_map(|step| sizes.of_reply(&catalog, &step.command));
        let reply_bytes = records.map(|size| size.bytes()).sum();
        check_limit("bytes of stream records in an answer", reply_bytes, REPLIES_BYTES_MAX)?;
        session.memory.try_add(BODY_COPIES * reply_bytes)?;
        let Written { result, index, warnings } = session.commit(catalog.atomically(steps))?;
        Ok(Written { result: Replies(ReplyList::Made(result)), index, warnings })
    }
}
