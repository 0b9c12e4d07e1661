//! The `calendar` command.

use clap::Subcommand;
use streambook::CalendarName;
use streambook_operations::{AddClosures, GetCalendar, ListCalendars, RemoveCalendar, SetCalendar};

use crate::{
    context::Context,
    failure::{Exit, Outcome},
    write::{WriteFlags, describe_removal},
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a calendar, or replace the whole of one
    Set {
        name: CalendarName,
        /// The zone of the hours and dates, such as America/New_York
        #[arg(long)]
        zone: String,
        /// Such as 'Mo-Fr 09:30-16:00', 'Su-Th 18:00-17:00' or 'Su 17:00-Fr 17:00'; repeat it for more
        #[arg(long, required = true)]
        hours: Vec<String>,
        /// A holiday (2024-11-28, or 2024-12-24..2024-12-26), an early close ('2024-11-29 13:00') or
        /// a break ('2024-11-28 13:00-18:00'); repeat it for more
        #[arg(long, value_name = "DATE", value_delimiter = ',')]
        closed: Vec<String>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Add holidays or early closes to a calendar
    Close {
        name: CalendarName,
        /// As for `set --closed`
        #[arg(value_name = "DATE", required = true, value_delimiter = ',')]
        closed: Vec<String>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Show a calendar
    Show { name: CalendarName },
    /// List the calendars
    List,
    /// Remove a calendar that no feed uses
    Remove {
        name: CalendarName,
        #[command(flatten)]
        flags: WriteFlags,
    },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Set { name, zone, hours, closed, flags } => {
                let done = format!("Set the calendar {name}");
                flags.run(context, SetCalendar { name, zone, hours, closed }, |()| done)
            }
            Self::Close { name, closed, flags } => {
                let done = format!("Changed the calendar {name}");
                flags.run(context, AddClosures { name, closed }, |()| done)
            }
            Self::Show { name } => out.record(&context.read()?.run(GetCalendar { name })?),
            Self::List => {
                let headings = ["CALENDAR", "ZONE", "HOURS", "CLOSURES"];
                out.list(context.read()?.list(ListCalendars {}), headings, |it| {
                    let closures = it.closed.len().to_string();
                    [it.name.to_string(), it.zone.clone(), it.hours.join("; "), closures]
                })?;
                Ok(Exit::Done)
            }
            Self::Remove { name, flags } => {
                let done = describe_removal("Removed", format!("calendar {name}"));
                flags.run(context, RemoveCalendar { name }, done)
            }
        }
    }
}
