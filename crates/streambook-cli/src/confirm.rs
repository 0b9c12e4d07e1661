//! Asks the person at a terminal before a write that does harm.

use std::io::{self, IsTerminal};

use clap::Args;
use streambook::Error;

use crate::{failure::Result, output::Output};

#[derive(Debug, Default, Args)]
pub struct Confirm {
    /// Go ahead without asking, even on a terminal
    #[arg(long, short = 'y')]
    pub yes: bool,
}

impl Confirm {
    /// Returns whether somebody is there to be asked, and has not answered in advance.
    pub fn can_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }
}

/// Asks a question on the terminal, and fails unless the answer is yes.
pub fn ask(out: &Output, question: &str) -> Result<()> {
    out.prompt(format_args!("{question} [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(|cause| Error::io_from("read the answer", cause))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::invalid("the answer was not yes, so nothing was written").into()),
    }
}
