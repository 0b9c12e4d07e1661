//! Describes the effects of a write for people.

use streambook::{Effect, Effects, Table, TableChange};

use super::human;

/// Whether effects are yet to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Would,
    Did,
}

/// Returns a line for each effect that some stream has, each followed by its examples.
pub fn describe(effects: &Effects, tense: Tense) -> Vec<String> {
    let Effects { moved, gained, lost, failing, shared, .. } = *effects;
    let mut lines = Vec::new();
    for (effect, count, would, did) in [
        (Effect::Moved, moved, "would move to another table", "moved to another table"),
        (Effect::Gained, gained, "would gain a table", "gained a table"),
        (Effect::Lost, lost, "would lose a table", "lost a table"),
        (Effect::Failing, failing, "would fail to resolve", "failed to resolve"),
        (Effect::Shared, shared, "would share a table", "came to share a table"),
    ] {
        let examples = Vec::from_iter(effects.examples.iter().filter(|it| it.effect == effect));
        if count > 0 {
            let streams = human::counted(count, "stream");
            let verb = if tense == Tense::Would { would } else { did };
            let end = if count > examples.len() as u64 { ", such as:" } else { ":" };
            lines.push(format!("{streams} {verb}{end}"));
        }
        for example in examples {
            let table = match effect {
                Effect::Gained | Effect::Shared => table_or_none(example.table.to.as_ref()),
                _ => describe_move(&example.table),
            };
            lines.push(format!("  {}: {table}", example.stream));
        }
    }
    lines
}

pub fn describe_move(change: &TableChange) -> String {
    let [from, to] = [&change.from, &change.to].map(|table| table_or_none(table.as_ref()));
    match &change.unresolved {
        Some(cause) => format!("{from} -> {to} ({cause})"),
        None => format!("{from} -> {to}"),
    }
}

fn table_or_none(table: Option<&Table>) -> String {
    table.map_or("none".to_owned(), Table::to_string)
}
