//! The argument of a command that takes only a stream.

use clap::Args;
use streambook::StreamIdentifier;

#[derive(Debug, Args)]
pub struct StreamName {
    #[arg(value_name = "NAMESPACE/NAME")]
    pub id: StreamIdentifier,
}
