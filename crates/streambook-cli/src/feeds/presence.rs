//! The `presence` command.

use std::cmp::Reverse;

use clap::Args;
use streambook::{FeedFilter, Observation, Presence, PresenceRow, internal::whole_ms};
use streambook_client::Client;
use streambook_operations::{ListPresence, ListUndeclared, SummarisePresence};

use super::{
    identity::Identity,
    observe::{self, warn_of_feeds_ahead},
};
use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::{Format, Output, human},
    parse,
};

pub(super) const IDENTITY: [&str; 4] = ["exchange", "market_type", "symbol", "datatype"];
const DECLARED: [&str; 8] = [
    "kind",
    "expected_cadence_ms",
    "is_active",
    "binding_id",
    "deleted",
    "updated_at",
    "stale_after_ms",
    "stream",
];
const OBSERVED: [&str; 5] =
    ["first_seen_ms", "last_seen_ms", "row_count", "measured_cadence_ms", "observed_at"];
const VERDICT: [&str; 5] =
    ["age_ms", "presence", "observation_age_ms", "observation_stale", "ahead"];
/// These come last, because a script may read the others by position.
const ON_CALL: [&str; 4] = ["calendar", "open", "silenced", "observer"];

#[derive(Debug, Args)]
pub struct Query {
    #[command(flatten)]
    identity: Identity,
    /// Only this verdict: present, stale or absent
    #[arg(long, value_name = "VERDICT", value_parser = parse::word::<Presence>)]
    presence: Option<Presence>,
    /// List the feeds that were observed but never declared instead
    #[arg(long, conflicts_with_all = ["presence", "check"])]
    undeclared: bool,
    /// Exit with 1 if a row is stale, absent, ahead of the clock or no longer observed, and is not silenced, or if
    /// no feed is declared. The table shows only those rows
    #[arg(long)]
    check: bool,
    /// Print CSV instead of a table
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

impl Query {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        let is_csv = self.format.is_csv(out)?;
        let client = context.read()?;
        let feeds = FeedFilter::from(self.identity);
        if self.undeclared {
            return undeclared(out, &client, feeds, is_csv);
        }
        let observation_stale_after_ms = context.globals.observation_stale_after.map(whole_ms);
        let any_verdict = ListPresence { feeds, observation_stale_after_ms, ..Default::default() };
        let wanted = ListPresence { presence: self.presence, ..any_verdict.clone() };
        let mut rows = client.list(wanted).collect::<Result<Vec<_>, _>>()?;
        let is_unmatched =
            rows.is_empty() && client.list(any_verdict).next().transpose()?.is_none();
        let undeclared = client.run(SummarisePresence::default())?.counts.undeclared;
        // The store is closed before printing, so that a waiting pager does not lock out `observe`.
        drop(client);

        warn_of_feeds_ahead(
            out,
            rows.iter().filter(|row| row.ahead).map(|row| &row.declaration.key),
        );
        if is_csv {
            out.csv(&[&IDENTITY[..], &DECLARED, &OBSERVED, &VERDICT, &ON_CALL].concat(), &rows)?;
        } else {
            if !out.is_json() {
                rows.sort_by_key(|row| {
                    Reverse((row.presence, row.ahead, row.observation_stale, silence(row)))
                });
            }
            let summary = summary(&rows, undeclared);
            if self.check && !out.is_json() {
                rows.retain(PresenceRow::needs_attention);
            }
            print(out, &rows)?;
            out.say(summary)?;
        }
        if self.check && is_unmatched {
            out.note("check failed: no declared feed matches");
        }
        let has_fault = is_unmatched || rows.iter().any(PresenceRow::needs_attention);
        Ok(if self.check && has_fault { Exit::Refused } else { Exit::Done })
    }
}

fn undeclared(out: &Output, client: &Client, feeds: FeedFilter, is_csv: bool) -> Outcome {
    let rows =
        client.list(ListUndeclared { feeds, contains: None }).collect::<Result<Vec<_>, _>>()?;
    if is_csv {
        out.csv(&[&IDENTITY[..], &OBSERVED].concat(), &rows)?;
    } else {
        let feeds = human::counted(observe::print(out, &rows)?, "feed");
        out.say(format!("{feeds} observed but not declared."))?;
    }
    Ok(Exit::Done)
}

/// Returns how long the feed had been silent when it was observed.
fn silence(row: &PresenceRow) -> Option<u64> {
    row.observation.as_ref().and_then(Observation::age_ms)
}

fn print(out: &Output, rows: &[PresenceRow]) -> Result<u64> {
    let headings =
        ["PRESENCE", "FEED", "SILENT", "ALLOWED", "EXPECTED", "MEASURED", "ROWS", "OBSERVED"];
    out.list(rows.iter().map(Ok), headings, |row| {
        let declared = &row.declaration;
        let observed = row.observation.as_ref();
        let expected = Some(declared.expected_cadence_ms).filter(|ms| *ms > 0);
        let measured = observed.filter(|it| it.row_count > 1).map(|it| it.measured_cadence_ms);
        let frozen = if row.observation_stale { " (too long)" } else { "" };
        let observed_ago = |ms: u64| format!("{} ago{frozen}", human::duration(ms / 1000 * 1000));
        // A time that is ahead of the clock makes a dead feed look present.
        let verdict = if row.ahead { "ahead" } else { row.presence.into() };
        let note = match (row.silenced, row.open) {
            (true, _) => " (silenced)",
            (false, false) => " (closed)",
            (false, true) => "",
        };
        [
            format!("{verdict}{note}"),
            declared.key.to_string(),
            human::optional(silence(row).map(human::duration)),
            human::duration(declared.stale_after_ms),
            human::optional(expected.map(|ms| human::duration(ms.into()))),
            human::optional(measured.map(|ms| human::duration(ms.into()))),
            human::optional(observed.map(|it| it.row_count)),
            row.observation_age_ms.map_or_else(|| "never".to_owned(), observed_ago),
        ]
    })
}

fn summary(rows: &[PresenceRow], undeclared: u64) -> String {
    let count = |verdict| rows.iter().filter(|row| row.presence == verdict).count();
    let verdicts = [Presence::Absent, Presence::Stale, Presence::Present];
    let counts = human::joined(verdicts.map(|verdict| format!("{} {verdict}", count(verdict))));
    let mut text = format!("{}: {counts}", human::counted(rows.len() as u64, "feed"));
    let mut mention = |what: &str, is_so: fn(&PresenceRow) -> bool| {
        if let count @ 1.. = rows.iter().filter(|row| is_so(row)).count() {
            text += &format!("; {count} {what}");
        }
    };
    mention("not observed lately", |row| row.observation_stale);
    mention("ahead of the clock", |row| row.ahead);
    mention("closed", |row| !row.open);
    mention("silenced", |row| row.silenced);
    if undeclared > 0 {
        text += &format!("; {undeclared} more observed but not declared (see --undeclared)");
    }
    text + "."
}
