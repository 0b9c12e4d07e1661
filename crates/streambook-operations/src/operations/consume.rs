//! Runs a consumer whose handler is the client.
//!
//! The library's own loop takes the lease, retries and checkpoints. Only the handler is remote.

use std::{
    io::{self, BufRead, BufReader, Read},
    num::{NonZeroU32, NonZeroUsize},
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use crossbeam_channel::{Sender, bounded};
use streambook::{
    Attempt, ConsumerId, ConsumerRunner, Envelope, Error, FenceToken, Generation, Owner,
    StopSignal,
    internal::{ConsumerRunnerInternals, LazyBatch},
};

use super::{prelude::*, visibility::is_event_visible, watch::Topic};
use crate::{
    json,
    operation::{BidiStream, Describe, Input, LineSink, describe},
};

const REPLY_BYTES_MAX: u64 = 1024 * 1024;

/// Run a consumer, and handle its batches.
///
/// Each line of the response is a batch: `fence`, `generation` and `envelopes`. Answer it in the
/// chunked request with the line `"done"` once its work is durable, or with `{"receipt": TEXT}` to
/// also name what was published, or with `{"failed": TEXT}`. `"stop"` ends the run after the batch in
/// hand. Spaces keep a quiet request alive.
///
/// A batch of one entry also has an `attempt`, with its `number` and the `retry_after_ms` that follows
/// a failure. That is null if a failure stops the consumer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Consume {
    pub consumer: ConsumerId,
    #[serde(flatten)]
    pub topic: Topic,
    /// The name under which the lease is held. The same name takes over at once.
    pub owner: Option<Owner>,
    /// How long the lease lasts: 60,000 by default. The server renews it.
    pub lease_ms: Option<u64>,
    /// The most log entries in one batch: 256 by default.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub batch_size: Option<NonZeroUsize>,
    /// How often an entry is tried before the consumer stops: 5 by default.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub attempts: Option<NonZeroU32>,
    /// Wait for more, rather than end at the head.
    #[serde(default)]
    pub follow: bool,
    /// Start a new consumer at the head, rather than at the beginning. A checkpoint or a rebuild wins.
    // An older server refuses a field that it does not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_head: bool,
    /// Recorded with each checkpoint.
    #[serde(default)]
    pub software_version: String,
}

impl Routed for Consume {
    const ROUTE: Route = Route::action("consumers/{consumer}/run").with_workload(Workload::LogRead);
}

/// Whole entries for a handler to make durable.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsumerBatch {
    pub fence: FenceToken,
    pub generation: Generation,
    pub attempt: Option<Attempt>,
    pub envelopes: Vec<Envelope>,
}

/// The receipt, if any, of a batch whose work is durable, or why the batch failed.
pub type BatchOutcome = Result<Option<String>, String>;
/// Does the work of a batch.
pub type ConsumerHandler<'a> = dyn FnMut(ConsumerBatch) -> BatchOutcome + 'a;

/// A line from the client.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConsumerReply {
    Done,
    Receipt(String),
    Failed(String),
    Stop,
}

impl Consume {
    /// Runs the consumer with a handler in this process.
    pub fn run_with(
        self,
        session: &Session,
        stop: &StopSignal,
        handler: &mut ConsumerHandler<'_>,
    ) -> Result<()> {
        Ok(self.runner(session, stop)?.run_lazily(|batch| {
            Ok(handler(ConsumerBatch {
                fence: batch.fence,
                generation: batch.generation,
                attempt: batch.attempt,
                envelopes: visible_envelopes(batch, session).collect(),
            })?)
        })?)
    }

    fn runner(self, session: &Session, stop: &StopSignal) -> Result<ConsumerRunner> {
        let read_permits = Arc::clone(session.backend.slots.pool(Workload::LogRead));
        let catalog = session.metered_catalog(Some(read_permits))?;
        let mut runner = catalog
            .consumer(&self.consumer, self.topic.into_subject()?)
            .with_follow(self.follow)
            .with_from_head(self.from_head)
            .with_stop(stop.clone())
            .with_software_version(self.software_version);
        if let Some(owner) = self.owner {
            runner = runner.with_owner(owner);
        }
        if let Some(lease_ms) = self.lease_ms {
            runner = runner.with_lease(Duration::from_millis(lease_ms));
        }
        if let Some(batch_size) = self.batch_size {
            runner = runner.with_batch_entries_max(batch_size.get());
        }
        if let Some(attempts) = self.attempts {
            runner = runner.with_attempts_max(attempts.get());
        }
        Ok(runner)
    }
}

fn visible_envelopes(batch: LazyBatch<'_>, session: &Session) -> impl Iterator<Item = Envelope> {
    batch.filter(|it| is_event_visible(&it.event, session.caller.is_operator()))
}

/// Writes the line of a [`ConsumerBatch`] one envelope at a time. The whole line can be far larger
/// than its entries, because each envelope repeats its entry's reason.
fn send_batch(
    batch: LazyBatch<'_>,
    session: &Session,
    output: &mut dyn LineSink,
) -> io::Result<()> {
    let fence = json::plain(&batch.fence);
    let generation = json::plain(&batch.generation);
    let attempt = json::plain(&batch.attempt);
    output.write_part(&format!(
        r#"{{"fence":{fence},"generation":{generation},"attempt":{attempt},"envelopes":["#
    ))?;
    for (position, envelope) in visible_envelopes(batch, session).enumerate() {
        if position > 0 {
            output.write_part(",")?;
        }
        output.write_part(&json::print(&envelope, session.common.show_secrets))?;
    }
    output.write_line("]}")?;
    output.flush()
}

impl BidiStream for Consume {
    const INPUT_LINE: Describe = describe::<ConsumerReply>;
    const OUTPUT_LINE: Describe = describe::<ConsumerBatch>;

    fn run(self, session: &Session, input: Input, output: &mut dyn LineSink) -> Result<()> {
        let stop = StopSignal::new();
        let (sender, outcomes) = bounded(1);
        let input_failure = Arc::new(OnceLock::new());
        let read = {
            let stop = stop.clone();
            let input_failure = Arc::clone(&input_failure);
            move || {
                if let Err(problem) = read_replies(input, &sender, &stop) {
                    input_failure.get_or_init(|| problem);
                }
                stop.stop();
            }
        };
        // The thread is not joined, because its input ends only after this function has returned.
        let spawned = thread::Builder::new().name("streambook-replies".to_owned()).spawn(read);
        spawned.map_err(|cause| Error::io_from("start a thread", cause))?;
        self.runner(session, &stop)?.run_lazily(|batch| {
            // The batch's memory is free once it is sent, so the client may take any time over it.
            if send_batch(batch, session, output).is_ok()
                && let Ok(outcome) = outcomes.recv()
            {
                return Ok(outcome?);
            }
            stop.stop();
            Err("the client left without an answer".into())
        })?;
        match input_failure.get() {
            Some(problem) => Err(problem.clone()),
            None => Ok(()),
        }
    }
}

/// Passes on the outcome of each batch, until the input ends.
fn read_replies(input: Input, outcomes: &Sender<BatchOutcome>, stop: &StopSignal) -> Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = String::new();
        let read = (&mut input).take(REPLY_BYTES_MAX).read_line(&mut line);
        if read.map_err(|cause| invalid_argument(format!("the request broke off: {cause}")))? == 0 {
            return Ok(());
        }
        if line.trim().is_empty() {
            continue;
        }
        let outcome = match json::parse("the answer", &line)? {
            ConsumerReply::Done => Ok(None),
            ConsumerReply::Receipt(receipt) => Ok(Some(receipt)),
            ConsumerReply::Failed(cause) => Err(cause),
            ConsumerReply::Stop => {
                stop.stop();
                continue;
            }
        };
        // A send that blocked would keep this thread from noticing that the client has left.
        match outcomes.try_send(outcome) {
            Ok(()) => {}
            Err(error) if error.is_full() => {
                return Err(invalid_argument("there are more answers than batches"));
            }
            Err(_) => return Ok(()),
        }
    }
}
