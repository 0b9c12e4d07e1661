//! The `amend` command.

use std::time::Duration;

use clap::Args;
use streambook::{
    Amendment, BindingId, CalendarName, FeedKind, StreamIdentifier, internal::whole_ms,
};
use streambook_operations as operations;
use streambook_text::parse_duration;

use super::{
    declare::{cadence_ms, commit},
    identity::Identity,
};
use crate::{
    context::Context,
    failure::{Failure, Outcome},
    parse,
    write::WriteFlags,
};

#[derive(Debug, Args)]
pub struct Amend {
    #[command(flatten)]
    identity: Identity,
    /// Change every declaration, if no identity flag is given
    #[arg(long, conflicts_with = "Identity")]
    all: bool,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    flags: WriteFlags,
}

#[derive(Debug, Args)]
#[group(required = true)]
struct Fields {
    /// How long a feed may be silent before it is stale
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stale_after: Option<Duration>,
    /// Count its silence only while this calendar is open
    #[arg(long, value_name = "NAME")]
    calendar: Option<CalendarName>,
    /// Count its silence at all times
    #[arg(long, conflicts_with = "calendar")]
    no_calendar: bool,
    /// state or event
    #[arg(long, value_parser = parse::word::<FeedKind>)]
    kind: Option<FeedKind>,
    /// The grid step of a state feed, such as 1m
    #[arg(long, value_name = "DURATION", value_parser = cadence_ms)]
    cadence: Option<u32>,
    /// Put the feed into the presence view
    #[arg(long)]
    active: bool,
    /// Keep the feed out of the presence view
    #[arg(long, conflicts_with = "active")]
    inactive: bool,
    /// The deployment that owns it
    #[arg(long, value_name = "ID")]
    binding_id: Option<BindingId>,
    /// A catalog stream whose partitions are observed for it
    #[arg(long, value_name = "NAMESPACE/NAME")]
    stream: Option<StreamIdentifier>,
    /// Observe no catalog stream for it
    #[arg(long, conflicts_with = "stream")]
    no_stream: bool,
}

impl Amend {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let Self { identity, all, fields, flags } = self;
        if identity == Identity::default() && !all {
            return Err(Failure::usage("say which feeds, with the identity flags or with --all"));
        }
        let mut set = Amendment::default();
        set.stale_after_ms = fields.stale_after.map(whole_ms);
        set.calendar = if fields.no_calendar { Some(None) } else { fields.calendar.map(Some) };
        set.kind = fields.kind;
        set.expected_cadence_ms = fields.cadence;
        set.is_active = (fields.active || fields.inactive).then_some(fields.active);
        set.binding_id = fields.binding_id;
        set.stream = if fields.no_stream { Some(None) } else { fields.stream.map(Some) };
        let amend = operations::Amend { feeds: identity.into(), set };
        commit(context, &flags.open(context)?, &flags, amend, &[])
    }
}
