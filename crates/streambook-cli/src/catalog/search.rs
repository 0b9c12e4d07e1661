//! The `search` command.

use clap::Args;
use streambook::Match;

use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
};

#[derive(Debug, Args)]
pub struct Search {
    /// Part of a name, in any case
    text: String,
    /// The most matches of each kind, up to 1000 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Search {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let search = streambook_operations::Search { text: self.text, limit: self.limit };
        let matches = context.read()?.run(search)?;
        let out = context.out;
        out.list(matches.items.iter().map(Ok), ["KIND", "NAME", "STATE", "LOGICAL NAME"], |it| {
            let state = match it {
                Match::Stream { state, .. } => Some(state.to_string()),
                Match::Feed { presence, .. } => presence.map(|it| it.to_string()),
                _ => None,
            };
            let logical_name = human::optional(it.logical_name());
            [it.kind().to_string(), it.name(), human::optional(state), logical_name]
        })?;
        if matches.items.is_empty() {
            out.say("Nothing matches.")?;
        }
        if !matches.more.is_empty() {
            let kinds = human::joined(matches.more.iter().map(|kind| format!("{kind}s")));
            out.warn(format!("more {kinds} match: give more of the name, or a higher --limit"));
        }
        Ok(Exit::Done)
    }
}
