//! `watch`

use std::{num::NonZeroU32, num::NonZeroUsize, time::Duration};

use clap::Args;
use serde::Serialize;
use streambook::{
    Batch, BoxError, Catalog, ConsumerId, ConsumerRunner, ConsumerState, Cursor, Delivery,
    Envelope, Event, Family, LogIndex, Owner, Scope, Start, StopSignal, Subject,
};
use streambook_observe::parse_duration;

use super::{exec, rounds};
use crate::{
    context::Context,
    failure::{Outcome, Result},
    output::{Output, human},
    parse,
};

#[derive(Debug, Args)]
pub struct Watch {
    /// namespaces, streams, tombstones, policies, declarations, observations, presence,
    /// generations or all
    #[arg(default_value = "all", value_parser = parse::word::<Family>)]
    family: Family,
    /// Only this namespace and its streams
    #[arg(long, conflicts_with = "prefix")]
    namespace: Option<String>,
    /// Only the streams and namespaces whose name starts with this
    #[arg(long)]
    prefix: Option<String>,
    /// Resume after this cursor
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["after_index", "consumer"])]
    after: Option<String>,
    /// Start after this log index
    #[arg(long, value_name = "N", conflicts_with = "consumer")]
    after_index: Option<LogIndex>,
    /// Wait for more, until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Resume at this consumer's checkpoint, and move it past what is delivered
    #[arg(long, value_name = "ID")]
    consumer: Option<ConsumerId>,
    #[command(flatten)]
    running: Running,
}

#[derive(Debug, Args)]
#[group(requires = "consumer")]
struct Running {
    /// Give each batch to this shell command on standard input; status 0 means that it is durable
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// The name under which the lease is held; the same name takes over at once [default: user@host]
    #[arg(long, value_name = "NAME")]
    owner: Option<Owner>,
    /// How long the lease lasts [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// The most log entries in one batch [default: 256]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// How often an entry is tried before the consumer stops [default: 5]
    #[arg(long, value_name = "N")]
    attempts: Option<NonZeroU32>,
}

/// Says that nothing else matches up to here.
#[derive(Serialize)]
struct ProgressMark<'a> {
    index: LogIndex,
    cursor: &'a Cursor,
    kind: &'static str,
    object: Option<()>,
}

impl Watch {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let scope = self.namespace.map(Scope::Namespace).or(self.prefix.map(Scope::Prefix));
        let subject = Subject::new(self.family, scope.unwrap_or_default());
        // A listing that is cut short must not exit as if it were whole.
        let is_resumable = self.follow || self.consumer.is_some();
        let stop = if is_resumable { rounds::stop_on_signals()? } else { StopSignal::new() };
        if let Some(id) = self.consumer {
            let consumer = Consumer { context, id, subject, running: self.running, stop };
            return consumer.run(self.follow);
        }
        let mut start = match (self.after, self.after_index) {
            (Some(cursor), _) => Start::After(cursor.parse()?),
            (_, Some(index)) => Start::AfterIndex(index),
            _ => Start::Beginning,
        };
        let out = context.out;
        rounds::run(context, self.follow, &stop, |catalog| {
            let mut watch = catalog.watch(subject.clone(), start.clone())?.until_head()?;
            for delivery in watch.by_ref().take_while(|_| !stop.is_stopped() && !out.is_closed()) {
                match delivery? {
                    Delivery::Progress(cursor) if out.is_json() => {
                        let (index, cursor) = (cursor.index(), &cursor);
                        out.json(&ProgressMark { index, cursor, kind: "progress", object: None })?;
                    }
                    delivery => print(out, delivery.envelopes())?,
                }
            }
            start = Start::After(watch.cursor().clone());
            Ok(())
        })
    }
}

fn print(out: &Output, envelopes: &[Envelope]) -> Result<()> {
    for envelope in envelopes {
        let Envelope { index, kind, object, actor, emitted_at, event, .. } = envelope;
        let change = match event {
            Event::PresenceChanged { from, to, .. } => {
                format!("  {} -> {}", human::optional(*from), human::optional(*to))
            }
            _ => String::new(),
        };
        let (time, kind) = (human::time(*emitted_at), kind.to_string());
        out.report(
            envelope,
            format_args!("{index:>6}  {time}  {kind:<28}{object}{change}  by {actor}"),
        )?;
    }
    Ok(())
}

struct Consumer<'a> {
    context: &'a Context<'a>,
    id: ConsumerId,
    subject: Subject,
    running: Running,
    stop: StopSignal,
}

impl Consumer<'_> {
    fn run(&self, follow: bool) -> Outcome {
        let mut has_run = false;
        rounds::run(self.context, follow, &self.stop, |catalog| {
            // Taking the lease is a write, which would wake this and every other follower again.
            if has_run && self.is_idle(&catalog)? {
                return Ok(());
            }
            drop(catalog);
            self.catch_up()?;
            has_run = true;
            Ok(())
        })
    }

    fn is_idle(&self, catalog: &Catalog) -> Result<bool> {
        let status = catalog.consumer_status()?.into_iter().find(|it| it.consumer.id == self.id);
        Ok(status.is_some_and(|it| it.lag.entries == 0 && it.state != ConsumerState::Held))
    }

    fn catch_up(&self) -> Result<()> {
        let (out, mut unprinted) = (self.context.out, None);
        let outcome = self.runner(&self.context.write()?)?.run(|batch| match &self.running.exec {
            Some(script) => exec::run(out, script, &self.id, batch),
            None => self.print(batch, &mut unprinted),
        });
        unprinted.unwrap_or(Ok(())).and(outcome.map_err(Into::into))
    }

    /// What did not reach the reader is not checkpointed, and it is no fault of the entry.
    fn print(&self, batch: &Batch<'_>, ended: &mut Option<Result<()>>) -> Result<(), BoxError> {
        let out = self.context.out;
        let printed = print(out, batch.envelopes()).and_then(|()| out.flush());
        if !out.is_closed() {
            return Ok(());
        }
        ended.get_or_insert(printed);
        self.stop.stop();
        Err("standard output is closed".into())
    }

    fn runner(&self, catalog: &Catalog) -> Result<ConsumerRunner> {
        let Running { owner, lease, batch_size, attempts, .. } = &self.running;
        // The store's lock shows that no earlier run is alive, so a restart need not wait for it.
        let owner = owner.clone().map_or(Owner::new(self.context.actor()?), Ok)?;
        let runner = catalog
            .consumer(self.id.clone(), self.subject.clone())
            .with_owner(owner)
            .with_follow(false)
            .with_stop(self.stop.clone())
            .with_software_version(concat!("streambook ", env!("CARGO_PKG_VERSION")));
        let runner = lease.iter().fold(runner, |it, lease| it.with_lease(*lease));
        let runner = batch_size.iter().fold(runner, |it, n| it.with_batch_entries_max(n.get()));
        Ok(attempts.iter().fold(runner, |it, n| it.with_attempts_max(n.get())))
    }
}
