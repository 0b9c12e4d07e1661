//! `diff` and `stream history`.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use streambook::{
    FieldChange, StreamIdentifier,
    audit::{Change, Moment},
};
use streambook_operations::{self as operations, ListHistory};

use crate::{
    context::Context,
    failure::{Exit, Outcome, with_recovery_hint},
    output::{effects::describe_move, human},
    parse,
};

#[derive(Debug, Args)]
pub struct Diff {
    /// The earlier index or RFC 3339 time; 0 is before the first entry
    #[arg(value_parser = moment)]
    from: Moment,
    /// The later index or time [default: the head]
    #[arg(value_parser = moment)]
    to: Option<Moment>,
}

/// A bare number is an index, although other flags take one for epoch milliseconds.
fn moment(text: &str) -> streambook::Result<Moment> {
    text.parse().map(Moment::Index).or_else(|_| parse::time(text).map(Moment::Time))
}

impl Diff {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        let (from, from_time) = parse::index_or_time(Some(self.from));
        let log = context.log_through(self.to)?;
        context.check_time(&log, from_time);
        let diff = log.iterate(operations::Diff { from, from_time });
        let count =
            out.list(diff.map_err(with_recovery_hint)?, ["CHANGE", "RECORD", "FIELDS"], |it| {
                [it.change.to_string(), it.object.clone(), changed_fields(context, it)]
            })?;
        if count == 0 {
            out.say("No record differs.")?;
        }
        Ok(Exit::Done)
    }
}

/// Describes each field that differs, with both of its values.
fn changed_fields(context: &Context<'_>, change: &Change) -> String {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return String::new() };
    let (before, after) = (json!(before), json!(after));
    let fields = match context.globals.show_secrets {
        true => FieldChange::with_secrets_between(&before, &after),
        false => FieldChange::between(&before, &after),
    };
    // A server has redacted both records already.
    if fields.iter().all(|it| it.from == it.to) {
        return "only redacted values".to_owned();
    }
    human::joined(fields)
}

#[derive(Debug, Args)]
pub struct History {
    /// NAMESPACE/NAME, where NAME may also be a logical name
    id: StreamIdentifier,
    /// Also show the changes of namespace policy, default and table catalog that affected it
    #[arg(long)]
    inherited: bool,
}

impl History {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self { id, inherited } = self;
        let out = context.out;
        let events = context.checked_log()?.list(ListHistory { id, inherited });
        let headings = ["INDEX", "TIME", "STREAM", "EVENT", "ACTOR", "REASON", "CHANGES"];
        out.list(events, headings, |it| {
            let table = it.table.iter().map(|table| format!("table: {}", describe_move(table)));
            let fields = it.changes.iter().map(ToString::to_string);
            [
                it.index.to_string(),
                human::time(it.time),
                human::optional(it.id.as_ref()),
                it.kind.to_string(),
                it.actor.to_string(),
                human::optional(it.reason.as_deref().map(|reason| out.free_text(reason))),
                Vec::from_iter(table.chain(fields)).join("; "),
            ]
        })?;
        if !inherited && !out.is_json() && io::stderr().is_terminal() {
            out.note("Its table also depends on the policies above it: --inherited shows those.");
        }
        Ok(Exit::Done)
    }
}
