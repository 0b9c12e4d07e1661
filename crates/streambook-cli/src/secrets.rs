//! The `secrets` command.

use clap::Subcommand;
use streambook_operations::SetInlineSecrets;

use crate::{context::Context, failure::Outcome, write::WriteFlags};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Refuse, in every tenant, the writes that would put a new secret in the log
    ///
    /// References such as env:NAME and file:/PATH are accepted. Records keep the secrets that they
    /// hold already, which `export` shows as redacted.
    RefuseInline(WriteFlags),
    /// Accept inline secrets with a warning, as a new store does
    AllowInline(WriteFlags),
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (refused, verb, flags) = match self {
            Self::RefuseInline(flags) => (true, "refuses", flags),
            Self::AllowInline(flags) => (false, "allows", flags),
        };
        flags.run(context, SetInlineSecrets { refused }, |&changed| {
            format!("The store {} {verb} inline secrets", if changed { "now" } else { "already" })
        })
    }
}
