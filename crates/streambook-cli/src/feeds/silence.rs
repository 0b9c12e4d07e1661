//! The `silence` command.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use streambook::{Clock, FeedFilter, SilenceId, SystemClock};
use streambook_operations::{AddSilence, EndSilence, ListPresence, ListSilences};
use streambook_text::{When, parse_duration, parse_when};

use super::identity::Identity;
use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
    write::{WriteFlags, describe_removal},
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Silence the feeds that the identity flags let through; needs --reason
    Add(Add),
    /// List the silences that are in force or yet to start
    List,
    /// End a silence early
    End {
        id: SilenceId,
        #[command(flatten)]
        flags: WriteFlags,
    },
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("end").required(true).args(["until", "length"])))]
pub struct Add {
    #[command(flatten)]
    identity: Identity,
    /// Its start [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    from: Option<When>,
    /// Its end
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    until: Option<When>,
    /// Its length, such as 2h, instead of an end
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Add(add) => add.run(context),
            Self::List => {
                let headings = ["SILENCE", "FEEDS", "FROM", "UNTIL", "REASON"];
                out.list(context.read()?.list(ListSilences {}), headings, |it| {
                    let [from, until] = [it.from, it.until].map(human::time);
                    [
                        it.id.to_string(),
                        it.feeds.to_string(),
                        from,
                        until,
                        out.free_text(&it.reason),
                    ]
                })?;
                Ok(Exit::Done)
            }
            Self::End { id, flags } => {
                let done = describe_removal("Ended", format!("silence {id}"));
                flags.run(context, EndSilence { id }, done)
            }
        }
    }
}

impl Add {
    fn run(self, context: &Context<'_>) -> Outcome {
        let Self { identity, from, until, length, flags } = self;
        context.globals.require_reason()?;
        let feeds = FeedFilter::from(identity);
        let from = from.and_then(When::fixed);
        let now = SystemClock.now();
        let until = match length {
            Some(length) => from.unwrap_or(now).plus(length),
            None => until.and_then(When::fixed).unwrap_or(now),
        };
        let client = flags.open(context)?;
        let mut matching = client.list(ListPresence { feeds: feeds.clone(), ..Default::default() });
        let is_unmatched = matching.next().transpose()?.is_none();
        let written = flags.commit(context, &client, AddSilence { feeds, from, until })?;
        if is_unmatched {
            context.out.warn(format!("no declared feed matches {}", written.result.feeds));
        }
        if until <= now {
            context.out.warn("the silence is already over");
        }
        flags.report(context, written, |it| {
            format!("Added silence {} for {}, until {}", it.id, it.feeds, human::time(it.until))
        })
    }
}
