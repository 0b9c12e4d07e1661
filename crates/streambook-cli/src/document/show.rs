//! Describes a plan for people.

use std::iter;

use serde_json::Value;
use streambook::{
    FieldChange,
    document::{Change, ChangeAction, PlanSummary},
};

use crate::output::{
    effects::{self, Tense},
    human::counted,
};

pub fn lines(plan: &PlanSummary) -> impl Iterator<Item = String> {
    plan.changes.iter().flat_map(change).chain(totals(plan))
}

fn change(Change { action, kind, name, fields, .. }: &Change) -> impl Iterator<Item = String> {
    let sign = match action {
        ChangeAction::Create => '+',
        ChangeAction::Remove => '-',
        _ => '~',
    };
    let name = name.as_ref().map_or(String::new(), |name| format!(" {name}"));
    let heading = format!("{sign} {}{name}", kind.to_string().replace('_', " "));
    iter::once(heading).chain(fields.iter().map(field))
}

fn field(FieldChange { field, from, to, .. }: &FieldChange) -> String {
    match (from, to) {
        (Value::Null, _) => format!("    + {field} = {to}"),
        (_, Value::Null) => format!("    - {field} = {from}"),
        _ => format!("    ~ {field} = {from} -> {to}"),
    }
}

fn totals(plan: &PlanSummary) -> Vec<String> {
    let PlanSummary { revision, entries, unlisted, .. } = *plan;
    let mut lines = Vec::new();
    if plan.changes.is_empty() {
        lines.push(format!("No changes at revision {revision}."));
    } else {
        let actions = [ChangeAction::Create, ChangeAction::Update, ChangeAction::Remove];
        let [create, update, remove] = actions.map(|action| plan.count(action));
        let split = if entries > 1 { format!(", in {entries} entries") } else { String::new() };
        lines.push(String::new());
        lines.push(format!(
            "Plan for revision {revision}: {create} to create, {update} to update, \
             {remove} to remove{split}."
        ));
        lines.extend(effects::describe(&plan.effects, Tense::Would));
    }
    if unlisted > 0 {
        let objects = counted(unlisted, "object");
        lines.push(format!("The file lacks {objects}, which --prune would remove."));
    }
    lines
}
