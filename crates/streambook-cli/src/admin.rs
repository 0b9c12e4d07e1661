//! `init`, `status`, `data reset`, `rebuild` and `upgrade`: the store as a whole.

use clap::Args;
use serde_json::json;
use streambook::{
    ConsumerStatus, DiskUsage, OffloadStatus, OpenMode, ProjectionName, ProjectionStatus, Scope,
    Subject,
};
use streambook_operations::{self as operations, GetStatus};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::{Output, human},
    write::WriteFlags,
};

pub fn init(context: &Context<'_>) -> Outcome {
    let store = context.open(OpenMode::Create)?;
    let dir = context.dir()?.display().to_string();
    store.initialize(&context.globals.tenant)?;
    let made = json!({"dir": dir, "store_id": store.id(), "head": store.head()?});
    context.out.report(&made, format!("Made an empty store in {dir}."))
}

#[derive(Debug, Args)]
pub struct Status {
    /// Also hash every row of each projection
    #[arg(long)]
    digests: bool,
}

impl Status {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        let status = context.read()?.run(GetStatus { all_tenants: true, digests: self.digests })?;
        if out.is_json() {
            return out.json(&status).map(|()| Exit::Done);
        }
        out.say(format!("Store  {}", status.store_id))?;
        out.say(format!("Head   {}", status.head))?;
        out.say(format!("Format {}", status.format))?;
        let DiskUsage { log, derived, data, raft, snapshots, tree, .. } = status.disk;
        out.say(format!(
            "Bytes  log {log}, derived {derived}, data {data}, raft {raft}, snapshots {snapshots}, \
             tree {tree}"
        ))?;
        if status.refuses_inline_secrets {
            out.say("Inline secrets are refused")?;
        }
        if let Some(offload) = &status.offload {
            print_offload(out, offload)?;
        }
        if let Some(signing) = &status.signing {
            let lag = lag_of(signing.lag, signing.lag_ms);
            out.say(format!("Signed through {}, lag {lag}", signing.through))?;
            signing.error.iter().try_for_each(|it| out.say(format!("Signing is failing: {it}")))?;
        }
        if let Some(cause) = &status.writes_stopped
            && status.writes_stopped != status.data_stopped
        {
            out.say(format!("Writes are stopped: {cause}"))?;
        }
        if let Some(cause) = &status.data_stopped {
            out.say(format!("Appends to the partition logs are stopped: {cause}"))?;
        }
        if let Some(cause) = &status.data_outage {
            out.say(format!("The partition logs are out of reach: {cause}"))?;
        }
        if let Some(damage) = &status.data_damage {
            out.say(format!("The partition logs have met damage: {damage}"))?;
        }
        for fork in &status.forks {
            out.say(format!("History forked at index {} ({})", fork.index, fork.cause))?;
        }
        if let Some(fork) = status.pending_fork {
            let index = fork.index;
            let cause = fork.cause;
            out.say(format!(
                "This is a copy, whose first write logs a fork of history at index {index} ({cause})"
            ))?;
        }
        if status.clock_skew_ms > 0 {
            let skew = human::duration(status.clock_skew_ms);
            out.say(format!("Clock skew: the last commit time is {skew} ahead of the clock"))?;
        }
        out.say("")?;
        print_projections(out, &status.projections)?;
        if !status.consumers.is_empty() {
            out.say("")?;
            print_consumers(out, &status.consumers)?;
        }
        Ok(Exit::Done)
    }
}

fn print_offload(out: &Output, offload: &OffloadStatus) -> Result<()> {
    let OffloadStatus { url, through, trimmed, .. } = offload;
    let lag = lag_of(offload.lag, offload.lag_ms);
    out.say(format!("Bucket {url}: through {through}, lag {lag}, trimmed through {trimmed}"))?;
    offload.error.iter().try_for_each(|cause| out.say(format!("Offloading is failing: {cause}")))
}

fn print_projections(out: &Output, projections: &[ProjectionStatus]) -> Result<u64> {
    let headings =
        ["PROJECTION", "STATE", "VERSION", "GENERATION", "APPLIED", "LAG", "LAST MOVED", "NOTES"];
    out.list(projections.iter().map(Ok), headings, |it| {
        let notes = [
            it.stopped.clone(),
            (!it.skipped.is_empty()).then(|| format!("skips {}", human::joined(&it.skipped))),
            it.digest.map(|digest| format!("digest {digest}")),
        ];
        [
            it.name.to_string(),
            it.state.to_string(),
            it.version.to_string(),
            it.generation.to_string(),
            it.lag.applied.to_string(),
            lag_of(it.lag.entries, it.lag.age_ms),
            human::optional(it.last_applied_at.map(human::time)),
            human::joined(notes.into_iter().flatten()),
        ]
    })
}

pub fn print_consumers(out: &Output, consumers: &[ConsumerStatus]) -> Result<u64> {
    let headings = [
        "CONSUMER",
        "TENANT",
        "STATE",
        "FOLLOWS",
        "GENERATION",
        "APPLIED",
        "LAG",
        "SAVED",
        "NOTES",
    ];
    out.list(consumers.iter().map(Ok), headings, |it| {
        let consumer = &it.consumer;
        let lease = it.consumer.lease.as_ref();
        let notes = [
            lease.map(|it| {
                format!("{} has fence {} until {}", it.owner, it.fence, human::time(it.expires_at))
            }),
            lease.and_then(|it| it.taken_from.as_ref()).map(|it| format!("taken over from {it}")),
            (consumer.checkpoint.as_ref().and_then(|it| it.receipt.as_deref()))
                .map(|receipt| format!("receipt {}", out.free_text(receipt))),
            it.diagnostic
                .as_ref()
                .map(|it| format!("at index {}: {}", it.index, out.free_text(&it.message))),
        ];
        [
            consumer.id.to_string(),
            it.tenant.to_string(),
            it.state.to_string(),
            human::optional(consumer.subject.as_ref().map(subject)),
            consumer.generation.to_string(),
            it.lag.applied.to_string(),
            lag_of(it.lag.entries, it.lag.age_ms),
            human::optional(consumer.checkpoint.as_ref().map(|it| human::time(it.at))),
            human::joined(notes.into_iter().flatten()),
        ]
    })
}

fn subject(Subject { family, scope, .. }: &Subject) -> String {
    match scope {
        Scope::Namespace(name) => format!("{family} in {name}"),
        Scope::Prefix(prefix) => format!("{family} under {prefix}"),
        _ => family.to_string(),
    }
}

fn lag_of(entries: u64, age_ms: u64) -> String {
    match entries {
        0 => "0".to_owned(),
        entries => format!("{entries} ({})", human::duration(age_ms)),
    }
}

#[derive(Debug, Args)]
pub struct Rebuild {
    /// Only this projection
    projection: Option<ProjectionName>,
}

impl Rebuild {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let client = context.write()?;
        context.out.progress.follow(&client);
        let rebuilt = client.run(operations::Rebuild { projection: self.projection })?;
        let headings = ["PROJECTION", "GENERATION", "THROUGH", "DIGEST"];
        context.out.list(rebuilt.into_iter().map(Ok), headings, |it| {
            let name = it.projection.to_string();
            let digest = it.digest.to_string();
            [name, it.generation.to_string(), it.through.to_string(), digest]
        })?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
pub struct Upgrade {
    #[command(flatten)]
    flags: WriteFlags,
}

impl Upgrade {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self { flags } = self;
        let upgraded = flags.commit(context, &flags.open(context)?, operations::Upgrade {})?.result;
        let text = match upgraded.raised {
            true => format!("Raised the store to format {}", upgraded.format),
            false => format!("The store already has format {}", upgraded.format),
        };
        context.out.report(&upgraded, flags.summary_line(text))
    }
}
