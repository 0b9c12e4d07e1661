//! The `watch` command.

use std::{num::NonZeroU32, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use streambook::{ConsumerId, Family, LogIndex, Owner, StopSignal, internal::whole_ms};
use streambook_client::Client;
use streambook_operations::{
    self as operations, BatchOutcome, Consume, ConsumerBatch, Topic, WatchItem,
};
use streambook_text::parse_duration;

use super::{exec, print::print, reconnect, retries};
use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    parse,
};

#[derive(Debug, Args)]
pub struct Watch {
    /// namespaces, streams, tombstones, policies, declarations, observations, presence,
    /// generations, kv or all
    #[arg(default_value = "all", value_parser = parse::word::<Family>)]
    family: Family,
    /// Only this namespace and its streams
    #[arg(long, conflicts_with = "prefix")]
    namespace: Option<String>,
    /// Only the streams, namespaces and keys whose name starts with this
    #[arg(long)]
    prefix: Option<String>,
    /// Resume after this cursor
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["after_index", "consumer"])]
    after: Option<String>,
    /// Start after this log index
    #[arg(long, value_name = "N", conflicts_with = "consumer")]
    after_index: Option<LogIndex>,
    /// Start at the head instead of the beginning; a consumer's checkpoint wins over this
    #[arg(long, conflicts_with_all = ["after", "after_index"])]
    from_head: bool,
    /// Wait for more, until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Resume at this consumer's checkpoint, and move it past what is delivered
    #[arg(long, value_name = "ID")]
    consumer: Option<ConsumerId>,
    #[command(flatten)]
    consumer_flags: ConsumerFlags,
}

#[derive(Debug, Args)]
#[group(requires = "consumer")]
struct ConsumerFlags {
    /// Give each batch to this shell command on standard input; status 0 means that it is durable
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Kill the command's process group after this long, and count that as a failure [default: no limit]
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = parse::period)]
    exec_timeout: Option<Duration>,
    /// After each batch, record what this file holds as the checkpoint's receipt
    #[arg(long, value_name = "FILE", requires = "exec")]
    receipt_file: Option<PathBuf>,
    /// The name under which the lease is held; the same name takes over at once [default: user@host, with the process id if another process holds the store]
    #[arg(long, value_name = "NAME")]
    owner: Option<Owner>,
    /// How long the lease lasts [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// The most log entries in one batch [default: 256]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// How often an entry is tried before the consumer stops, or `unlimited`; the pause doubles from 100ms to 30s [default: 5]
    #[arg(long, value_name = "N", value_parser = retries::parse_attempts)]
    attempts: Option<NonZeroU32>,
}

impl Watch {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self {
            family,
            namespace,
            prefix,
            after,
            after_index,
            from_head,
            follow,
            consumer,
            consumer_flags,
        } = self;
        let topic = Topic { family: Some(family), namespace, prefix };
        let out = context.out;
        // A listing that is cut short must not exit as if it were whole.
        let is_resumable = follow || consumer.is_some();
        let stop = if is_resumable { reconnect::stop_on_signals() } else { StopSignal::new() };
        if let Some(id) = consumer {
            return Consumer { context, id, topic, consumer_flags, from_head, follow, stop }.run();
        }
        let mut watch =
            operations::Watch { topic, after, after_index, from_head, follow: Some(follow) };
        let mut attempt = |client: &Client| {
            reconnect::print_all(out, &stop, client.stream(watch.clone())?, |ready| {
                if let Some(last) = ready.last() {
                    watch.after = Some(last.cursor().to_string());
                    watch.after_index = None;
                    watch.from_head = false;
                }
                ready.iter().try_for_each(|step| match step {
                    WatchItem::Envelope(envelope) => print(out, std::slice::from_ref(envelope)),
                    WatchItem::Progress(mark) if out.is_json() => out.json(mark),
                    WatchItem::Progress(_) => Ok(()),
                })
            })
        };
        if follow {
            reconnect::follow(context, &stop, attempt)
        } else {
            attempt(&context.read()?).map(|()| Exit::Done)
        }
    }
}

struct Consumer<'a> {
    context: &'a Context<'a>,
    id: ConsumerId,
    topic: Topic,
    consumer_flags: ConsumerFlags,
    from_head: bool,
    follow: bool,
    stop: StopSignal,
}

impl Consumer<'_> {
    fn run(&self) -> Outcome {
        let context = self.context;
        let mut owner = self.consumer_flags.owner.clone();
        context.globals.viewpoint.refuse_any()?;
        let mut attempt = |client: &Client| {
            if owner.is_none() {
                owner = Some(default_owner(client)?);
            }
            self.consume(client, owner.clone())
        };
        match (self.follow, &self.consumer_flags.exec) {
            (true, _) => reconnect::follow(context, &self.stop, attempt),
            // The user's command may use the store too, so this process must serve it.
            (false, Some(_)) => reconnect::run_to_end(context, &self.stop, attempt),
            (false, None) => attempt(&context.write()?).map(|()| Exit::Done),
        }
    }

    fn consume(&self, client: &Client, owner: Option<Owner>) -> Result<()> {
        let ConsumerFlags { exec, lease, batch_size, attempts, .. } = &self.consumer_flags;
        let consume = Consume {
            consumer: self.id.clone(),
            topic: self.topic.clone(),
            owner,
            lease_ms: lease.map(whole_ms),
            batch_size: *batch_size,
            attempts: *attempts,
            follow: self.follow,
            from_head: self.from_head,
            software_version: concat!("streambook ", env!("CARGO_PKG_VERSION")).to_owned(),
        };
        let mut print_outcome = None;
        let outcome = client.consume(consume, &self.stop, &mut |batch| match exec {
            Some(script) => self.execute(script, &batch),
            None => self.print(&batch, &mut print_outcome).map(|()| None),
        });
        print_outcome.unwrap_or(Ok(())).and(outcome.map_err(Into::into))
    }

    /// Gives a batch to the user's command. If that fails, it says why, and what happens next.
    fn execute(&self, script: &str, batch: &ConsumerBatch) -> BatchOutcome {
        let ConsumerFlags { exec_timeout, receipt_file, attempts, .. } = &self.consumer_flags;
        let out = self.context.out;
        let outcome = exec::run(out, script, *exec_timeout, &self.id, batch)
            .and_then(|()| receipt_file.as_deref().map_or(Ok(None), exec::read_receipt))
            .map_err(|it| it.to_string());
        if let Err(cause) = &outcome {
            out.warn(retries::describe_failure(batch, cause, *attempts, self.stop.is_stopped()));
        }
        outcome
    }

    /// Prints a batch. If standard output has closed, it stops the consumer and fails the batch, so
    /// that the batch is neither checkpointed nor blamed on an entry.
    fn print(
        &self,
        batch: &ConsumerBatch,
        print_outcome: &mut Option<Result<()>>,
    ) -> Result<(), String> {
        let out = self.context.out;
        let printed = print(out, &batch.envelopes).and_then(|()| out.flush());
        if !out.is_closed() {
            return Ok(());
        }
        print_outcome.get_or_insert(printed);
        self.stop.stop();
        Err("standard output is closed".into())
    }
}

/// Having the store's lock shows that no earlier run is alive, so a restart need not wait for its
/// lease. Without it, a second run must not take the lease from the first.
fn default_owner(client: &Client) -> streambook::Result<Owner> {
    match client.is_direct() {
        true => Owner::new(&client.actor),
        false => Owner::new(format!("{}:{}", client.actor, std::process::id())),
    }
}
