//! `diff` and `stream history`.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::Value;
use streambook::{
    StreamIdentifier,
    audit::{Change, Moment},
};
use streambook_operations::{self as operations, ListHistory};

use crate::{
    context::Context,
    failure::{Exit, Outcome, with_recovery_hint},
    output::{Output, human},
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
        let diff = context.log_through(self.to)?.iterate(operations::Diff { from, from_time });
        let count =
            out.list(diff.map_err(with_recovery_hint)?, ["CHANGE", "RECORD", "FIELDS"], |it| {
                [it.change.to_string(), it.object.clone(), changed_fields(out, it)]
            })?;
        if count == 0 {
            out.say("No record differs.")?;
        }
        Ok(Exit::Done)
    }
}

/// Describes each field that differs, with both of its values.
fn changed_fields(out: &Output, change: &Change) -> String {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return String::new() };
    let (Ok(before), Ok(after)) = (out.to_redacted_value(before), out.to_redacted_value(after))
    else {
        return String::new();
    };
    let mut fields = Vec::new();
    compare("", &before, &after, &mut fields);
    if before == after { "only redacted values".to_owned() } else { human::joined(fields) }
}

fn compare(path: &str, before: &Value, after: &Value, fields: &mut Vec<String>) {
    if let (Value::Object(old), Value::Object(new)) = (before, after) {
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            compare(&path, &before[key], &after[key], fields);
        }
    } else if before != after {
        fields.push(format!("{path}: {before} -> {after}"));
    }
}

#[derive(Debug, Args)]
pub struct History {
    /// NAMESPACE/NAME, where NAME may also be a logical name
    id: StreamIdentifier,
}

impl History {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let events = context.checked_log()?.list(ListHistory { id: self.id });
        let headings = ["INDEX", "TIME", "STREAM", "EVENT", "ACTOR", "REASON"];
        context.out.list(events, headings, |it| {
            [
                it.index.to_string(),
                human::time(it.time),
                human::optional(it.id.as_ref()),
                it.kind.to_string(),
                it.actor.to_string(),
                human::optional(it.reason.as_deref().map(|reason| context.out.free_text(reason))),
            ]
        })?;
        Ok(Exit::Done)
    }
}
