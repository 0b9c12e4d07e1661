//! The `consumer` and `diagnostics` commands.

use clap::{Args, Subcommand};
use streambook::{ConsumerId, Follower, LogIndex, PageToken, Severity};
use streambook_operations::{
    GetConsumer, LiftQuarantine, ListConsumers, ListDiagnostics, ListQuarantines, QuarantineEntry,
    RebuildConsumer, RemoveConsumer, ResumeConsumer,
};

use crate::{
    admin::print_consumers,
    context::Context,
    failure::{Exit, Outcome, Result},
    output::human,
    parse,
    write::{WriteFlags, describe_removal},
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the consumers, with their checkpoints and leases
    List,
    /// Show one
    Show { id: ConsumerId },
    /// Start it again from the beginning, in a new generation; needs --reason
    Rebuild(Change),
    /// Let it go on from its checkpoint after a restore, import or salvage; needs --reason
    Resume(Change),
    /// Forget it
    Remove(Change),
    /// Make it skip one entry; needs --reason
    Quarantine(Skip),
    /// Undo a quarantine
    Lift(Skip),
    /// List the entries that are skipped
    Quarantines,
}

#[derive(Debug, Args)]
pub struct Change {
    id: ConsumerId,
    #[command(flatten)]
    flags: WriteFlags,
}

#[derive(Debug, Args)]
pub struct Skip {
    id: String,
    /// The entry's log index
    index: LogIndex,
    /// ID names a custom projection instead of a consumer
    #[arg(long)]
    projection: bool,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Skip {
    fn follower(&self) -> Result<Follower> {
        Ok(match self.projection {
            true => Follower::Projection(self.id.parse()?),
            false => Follower::Consumer(self.id.parse()?),
        })
    }
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::List => {
                let all = context.read()?.list(ListConsumers {}).collect::<Result<Vec<_>, _>>()?;
                print_consumers(out, &all).map(|_| Exit::Done)
            }
            Self::Show { id } => out.record(&context.read()?.run(GetConsumer { consumer: id })?),
            Self::Rebuild(Change { id, flags }) => {
                context.globals.require_reason()?;
                let done = format!("{id} will start from the beginning");
                flags.run(context, RebuildConsumer { consumer: id }, |()| done)
            }
            Self::Resume(Change { id, flags }) => {
                context.globals.require_reason()?;
                let done = format!("{id} may go on from its checkpoint");
                flags.run(context, ResumeConsumer { consumer: id }, |()| done)
            }
            Self::Remove(Change { id, flags }) => {
                let done = describe_removal("Removed", format!("consumer {id}"));
                flags.run(context, RemoveConsumer { consumer: id }, done)
            }
            Self::Quarantine(skip) => {
                context.globals.require_reason()?;
                let follower = skip.follower()?;
                let index = skip.index;
                let done = format!("The {follower} will skip index {index}");
                skip.flags
                    .run(context, QuarantineEntry { skipper: follower.into(), index }, |()| done)
            }
            Self::Lift(skip) => {
                let follower = skip.follower()?;
                let index = skip.index;
                let done = describe_removal(
                    "Lifted",
                    format!("quarantine of index {index} for the {follower}"),
                );
                skip.flags.run(context, LiftQuarantine { skipper: follower.into(), index }, done)
            }
            Self::Quarantines => {
                let headings = ["FOLLOWER", "INDEX", "SINCE", "BY", "REASON"];
                out.list(context.read()?.list(ListQuarantines {}), headings, |it| {
                    let follower = it.follower.to_string();
                    let index = it.index.to_string();
                    [
                        follower,
                        index,
                        human::time(it.at),
                        it.actor.to_string(),
                        out.free_text(&it.reason),
                    ]
                })?;
                Ok(Exit::Done)
            }
        }
    }
}

#[derive(Debug, Args)]
pub struct Diagnostics {
    /// Only those of this consumer
    #[arg(long, value_name = "ID")]
    consumer: Option<ConsumerId>,
    /// Only this severity: warning or error
    #[arg(long, value_parser = parse::word::<Severity>)]
    severity: Option<Severity>,
    /// Look at this many, and print the next page's token on standard error
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go on where an earlier page ended
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<PageToken>,
}

impl Diagnostics {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let token = self.page_token.map(|token| token.to_string());
        let mut client = context.read()?;
        client.common.limit = self.limit;
        client.common.page_token = token;
        let wanted = ListDiagnostics { consumer: self.consumer, severity: self.severity };
        let (items, next) = match self.limit {
            Some(_) => client.run(wanted).map(|page| (page.items, page.next_page_token))?,
            None => (client.list(wanted).collect::<Result<_, _>>()?, None),
        };
        let headings = ["AT", "SEVERITY", "FOLLOWER", "INDEX", "MESSAGE"];
        context.out.list(items.into_iter().map(Ok), headings, |it| {
            let severity = it.severity.to_string();
            let follower = it.follower.to_string();
            [
                human::time(it.at),
                severity,
                follower,
                it.index.to_string(),
                context.out.free_text(&it.message),
            ]
        })?;
        if let Some(token) = next {
            context.out.note(format!("next page: --page-token {token}"));
        }
        Ok(Exit::Done)
    }
}
