//! The server's own log, on standard error.

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Debug, Args)]
pub struct LogFlags {
    /// The least that is logged: error, warn, info, or debug, which adds each request
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "STREAMBOOK_LOG")]
    log_level: Level,
    /// How to log [default: text on a terminal, otherwise json]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Json,
    Text,
}

impl LogFlags {
    pub fn install(&self) {
        let default = if io::stderr().is_terminal() { Format::Text } else { Format::Json };
        // Otherwise a failure to write to standard error would be reported there too, which panics.
        let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let lines = match self.log_format.unwrap_or(default) {
            Format::Json => lines.json().flatten_event(true).boxed(),
            Format::Text => lines.boxed(),
        };
        // Other crates do not know what is secret here, and trace whole messages.
        let filter = Targets::new().with_target("streambook", self.log_level);
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}
