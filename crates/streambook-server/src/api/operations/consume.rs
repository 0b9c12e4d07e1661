//! Running a consumer whose handler is the client.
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
    ConsumerId, ConsumerRunner, Envelope, Error, FenceToken, Generation, Owner, StopSignal,
    internal::{ConsumerRunnerInternals, LazyBatch},
};

use super::audit::is_shown;
use super::{Topic, prelude::*};
use crate::{
    Problem,
    api::{
        json,
        route::{Dialogue, Input, Lines},
    },
};

const VERDICT_BYTES_MAX: u64 = 1024 * 1024;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::dialogue::<Consume>()]
}

/// Run a consumer, and handle its batches.
///
/// Each line of the response is a batch: `fence`, `generation` and `envelopes`. Answer it in the
/// chunked request with the line `"done"` once its work is durable, or with `{"failed": TEXT}`.
/// `"stop"` ends the run after the batch in hand. Spaces keep a quiet request alive.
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
    /// Recorded with each checkpoint.
    #[serde(default)]
    pub software_version: String,
}

impl Routed for Consume {
    const ROUTE: Route = Route::action("consumers/{consumer}/run").running_as(Workload::LogRead);
}

/// Whole entries for a handler to make durable.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handed {
    pub fence: FenceToken,
    pub generation: Generation,
    pub envelopes: Vec<Envelope>,
}

/// Says that a batch is durable, or why it is not.
pub type Handler<'a> = dyn FnMut(Handed) -> Result<(), String> + 'a;

/// A line from the client.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Done,
    Failed(String),
    Stop,
}

impl Consume {
    pub(crate) fn run(
        self,
        session: &Session,
        stop: &StopSignal,
        handler: &mut Handler<'_>,
    ) -> Result<()> {
        Ok(self.runner(session, stop)?.run_lazily(|batch| {
            let (fence, generation) = (batch.fence, batch.generation);
            Ok(handler(Handed { fence, generation, envelopes: shown(batch, session).collect() })?)
        })?)
    }

    fn runner(self, session: &Session, stop: &StopSignal) -> Result<ConsumerRunner> {
        let turns = Arc::clone(session.source.threads.of(Workload::LogRead));
        let catalog = session.metered_catalog(Some(turns))?;
        let runner = (catalog.consumer(&self.consumer, self.topic.into_subject()?))
            .with_follow(self.follow)
            .with_stop(stop.clone())
            .with_software_version(self.software_version);
        let runner = self.owner.into_iter().fold(runner, |it, owner| it.with_owner(owner));
        let runner =
            self.lease_ms.iter().fold(runner, |it, ms| it.with_lease(Duration::from_millis(*ms)));
        let runner =
            self.batch_size.iter().fold(runner, |it, n| it.with_batch_entries_max(n.get()));
        Ok(self.attempts.iter().fold(runner, |it, n| it.with_attempts_max(n.get())))
    }
}

fn shown(batch: LazyBatch<'_>, session: &Session) -> impl Iterator<Item = Envelope> {
    batch.filter(|it| is_shown(&it.event, session.caller.is_operator()))
}

/// Sends the line of a [`Handed`] one envelope at a time, since each repeats its entry's reason.
fn send(batch: LazyBatch<'_>, session: &Session, output: &mut dyn Lines) -> io::Result<()> {
    let (fence, generation) = (json::plain(&batch.fence), json::plain(&batch.generation));
    output.part(&format!(r#"{{"fence":{fence},"generation":{generation},"envelopes":["#))?;
    for (at, envelope) in shown(batch, session).enumerate() {
        output.part(if at == 0 { "" } else { "," })?;
        output.part(&json::print(&envelope, session.common.show_secrets))?;
    }
    output.line("]}")?;
    output.flush()
}

impl Dialogue for Consume {
    fn hold(self, session: &Session, input: Input, output: &mut dyn Lines) -> Result<()> {
        let (stop, (sender, verdicts)) = (StopSignal::new(), bounded(1));
        let fault = Arc::new(OnceLock::new());
        let (raised, found) = (stop.clone(), Arc::clone(&fault));
        // It is not joined: the input ends only once this has returned.
        let listener =
            thread::Builder::new().name("streambook-verdicts".to_owned()).spawn(move || {
                if let Err(problem) = listen(input, &sender, &raised) {
                    found.get_or_init(|| problem);
                }
                raised.stop();
            });
        listener.map_err(|cause| Error::io("start a thread", cause))?;
        self.runner(session, &stop)?.run_lazily(|batch| {
            // The batch's memory is free once it is sent, so the client may take any time over it.
            let sent = send(batch, session, output);
            Ok(sent.ok().and_then(|()| verdicts.recv().ok()).unwrap_or_else(|| {
                stop.stop();
                Err("the client left without an answer".to_owned())
            })?)
        })?;
        fault.get().cloned().map_or(Ok(()), Err)
    }
}

fn listen(input: Input, verdicts: &Sender<Result<(), String>>, stop: &StopSignal) -> Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = String::new();
        let read = (&mut input).take(VERDICT_BYTES_MAX).read_line(&mut line);
        if read.map_err(|cause| Problem::invalid(format!("the request broke off: {cause}")))? == 0 {
            return Ok(());
        }
        if line.trim().is_empty() {
            continue;
        }
        let verdict = match json::parse("the answer", &line)? {
            Verdict::Done => Ok(()),
            Verdict::Failed(cause) => Err(cause),
            Verdict::Stop => {
                stop.stop();
                continue;
            }
        };
        // Waiting for room would hide that the client has left.
        match verdicts.try_send(verdict) {
            Ok(()) => {}
            Err(fault) if fault.is_full() => {
                return Err(Problem::invalid("there are more answers than batches"));
            }
            Err(_) => return Ok(()),
        }
    }
}
