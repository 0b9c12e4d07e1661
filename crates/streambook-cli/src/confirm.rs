//! Asks the person at a terminal before a write that does harm.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

use clap::Args;
use streambook::Error;

use crate::{
    failure::Result,
    output::{Output, printable},
};

#[derive(Debug, Default, Args)]
pub struct Confirm {
    /// Go ahead without asking, even on a terminal
    #[arg(long, short = 'y')]
    pub yes: bool,
}

impl Confirm {
    /// Returns whether somebody is there to be asked, and has not answered in advance.
    pub fn can_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal()
    }
}

/// Shows some lines, the last of which is a question, and fails unless the answer is yes.
pub fn ask(out: &Output, lines: &[String]) -> Result<()> {
    let text = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n") + " [y/N] ";
    out.write_error(&text);
    if !io::stderr().is_terminal() {
        // The person must see the question too. A terminal is open for writing as well as reading.
        let terminal = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let _ = terminal.and_then(|mut terminal| terminal.write_all(text.as_bytes()));
    }
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(|cause| Error::io_from("read the answer", cause))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::invalid("the answer was not yes, so nothing was written").into()),
    }
}
