//! The `uptime` command.

use clap::Args;
use streambook::{Clock, SystemClock, Uptime, internal::whole_ms};
use streambook_operations::ListUptime;
use streambook_text::{When, parse_when};

use super::{identity::Identity, presence::IDENTITY};
use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::{Format, Output, human},
};

const TOTALS: [&str; 5] = ["uptime", "up_ms", "down_ms", "unobserved_ms", "closed_ms"];

#[derive(Debug, Args)]
pub struct Query {
    #[command(flatten)]
    identity: Identity,
    /// The start of the window
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    since: When,
    /// The end of the window
    #[arg(long, value_name = "TIME", value_parser = parse_when, default_value = "now")]
    until: When,
    /// Print a line for each outage, instead of one for each feed. JSON always has both
    #[arg(long)]
    outages: bool,
    /// Print CSV instead of a table
    #[arg(long, value_enum, default_value_t = Format::Table, conflicts_with = "outages")]
    format: Format,
}

impl Query {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        let is_csv = self.format.is_csv(out)?;
        let now = SystemClock.now();
        let client = context.read()?;
        let rows = client.list(ListUptime {
            feeds: self.identity.into(),
            since: self.since.fixed().unwrap_or(now),
            until: self.until.fixed().unwrap_or(now),
            observation_stale_after_ms: context.globals.observation_stale_after.map(whole_ms),
        });
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        // The store is closed before printing, so that a waiting pager does not lock out `observe`.
        drop(client);
        if rows.is_empty() {
            out.warn("no declared feed matches");
        }
        if is_csv {
            out.csv(&[&IDENTITY[..], &TOTALS].concat(), &rows)?;
        } else if self.outages && !out.is_json() {
            print_outages(out, &rows)?;
        } else {
            print_feeds(out, &rows)?;
        }
        Ok(Exit::Done)
    }
}

fn print_feeds(out: &Output, rows: &[Uptime]) -> Result<u64> {
    let headings = ["FEED", "UPTIME", "OUTAGES", "UP", "DOWN", "UNOBSERVED", "CLOSED"];
    out.list(rows.iter().map(Ok), headings, |row| {
        // Rounding down keeps a feed that had an outage from showing 100%.
        let percent = row.uptime.map(|it| format!("{:.3}%", (it * 1e5).floor() / 1e3));
        let outages = row.outages.len() as u64 + row.outages_omitted;
        let [up, down, unobserved, closed] =
            [row.up_ms, row.down_ms, row.unobserved_ms, row.closed_ms].map(human::duration);
        let (feed, percent) = (row.key.to_string(), human::optional(percent));
        [feed, percent, outages.to_string(), up, down, unobserved, closed]
    })
}

fn print_outages(out: &Output, rows: &[Uptime]) -> Result<u64> {
    for row in rows.iter().filter(|row| row.outages_omitted > 0) {
        out.warn(format!("{} earlier outages of {} are not listed", row.outages_omitted, row.key));
    }
    let outages = rows.iter().flat_map(|row| row.outages.iter().map(|it| Ok((&row.key, *it))));
    out.list(outages, ["FEED", "FROM", "TO", "DOWN"], |(key, outage)| {
        let length = human::duration(outage.to.since(outage.from));
        [key.to_string(), human::time(outage.from), human::time(outage.to), length]
    })
}
