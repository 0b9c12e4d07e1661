//! The flags that say how `observe` reads files.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Args;
use streambook_observe::{
    ColumnMapping, DateOrder, Delimiter, Header, ObserveOptions, PathPattern, RowsPath, TimeFormat,
    TimeUnit, TimeZone,
};
use streambook_text::{When, parse_when};

use super::{identity::Identity, progress};

#[derive(Debug, Args)]
pub struct ReadFlags {
    /// Where an identity field or `time` is: a column name, a position from 1, or a JSON path.
    /// time=A+B joins a date and a time of day
    #[arg(long = "column", value_name = "FIELD=SOURCE")]
    columns: Vec<ColumnMapping>,
    /// Take identity from the end of each path, such as '{exchange}/{datatype}/{symbol}-*.csv'
    #[arg(long, value_name = "PATTERN")]
    path_pattern: Option<PathPattern>,
    /// Where the list of rows lies in each JSON document, such as result.list
    #[arg(long, value_name = "PATH")]
    rows: Option<RowsPath>,
    /// How times are spelled, as for strftime, such as '%d.%m.%Y %Hh%M' [default: recognised]
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<TimeFormat>,
    /// s, ms, us, ns, mixed or excel [default: recognised]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The zone of times that give none [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// How to read 01/02/2024: dmy or mdy [default: recognised]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Whether delimited files have a header: yes or no [default: recognised]
    #[arg(long)]
    header: Option<Header>,
    /// What separates fields [default: recognised]
    #[arg(long)]
    delimiter: Option<Delimiter>,
    /// Leave out rows without a readable time or identity, with a warning
    #[arg(long)]
    skip_bad_rows: bool,
    /// The time of the observations [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_when)]
    at: Option<When>,
    /// Remember here what was read, and read only what changed or was appended
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Record the feeds that a bad file does not touch, and exit with 2
    #[arg(long)]
    keep_going: bool,
    /// How many threads read [default: one for each core, up to 16]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl ReadFlags {
    pub fn into_options(self, identity: Identity) -> ObserveOptions {
        let mut options = ObserveOptions::default().with_progress(progress::bar());
        [options.exchange, options.market_type, options.symbol, options.datatype] =
            identity.into_fields();
        options.columns = self.columns;
        options.path_pattern = self.path_pattern;
        options.rows = self.rows;
        options.time_format = self.time_format;
        options.time_unit = self.time_unit;
        options.time_zone = self.time_zone;
        options.date_order = self.date_order;
        options.header = self.header;
        options.delimiter = self.delimiter;
        options.skip_bad_rows = self.skip_bad_rows;
        options.observed_at = self.at.and_then(When::fixed);
        options.cache = self.cache;
        options.keep_going = self.keep_going;
        options.threads = self.threads;
        options
    }
}
