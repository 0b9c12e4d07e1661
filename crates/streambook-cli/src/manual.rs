//! `completions` and `man`, both made from the definitions that parse the command line.

use std::{fs, path::PathBuf};

use clap::{Args, Command};
use clap_complete::Shell;
use serde_json::json;
use streambook::Error;

use crate::{
    failure::{Exit, Failure, Outcome, Result},
    output::Output,
};

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell that is to read it
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut root: Command, out: &Output) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "streambook", &mut script);
        print(out, &script)
    }
}

#[derive(Debug, Args)]
pub struct Man {
    /// The page of this command, such as `stream create`
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// Write the page of every command into this directory instead
    #[arg(long, value_name = "DIR", conflicts_with = "words")]
    into: Option<PathBuf>,
}

impl Man {
    pub fn run(self, root: Command, out: &Output) -> Outcome {
        if let Some(dir) = self.into {
            fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(root, &dir))
                .map_err(|cause| Error::io(format!("write pages in {}", dir.display()), cause))?;
            let done = format!("Wrote the manual pages in {}.", dir.display());
            return out.report(&json!({"dir": dir.to_string_lossy()}), done);
        }
        let mut page = Vec::new();
        let rendered = clap_mangen::Man::new(find_command(root, &self.words)?).render(&mut page);
        rendered.map_err(|cause| Error::io("make the page", cause))?;
        print(out, &page)
    }
}

fn find_command(root: Command, words: &[String]) -> Result<Command> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let found = words.iter().try_fold(&root, |parent, word| parent.find_subcommand(word));
    let unknown = || Failure::usage(format!("there is no command `{}`", words.join(" ")));
    found.cloned().ok_or_else(unknown)
}

fn print(out: &Output, text: &[u8]) -> Outcome {
    if out.is_json() {
        out.json(&json!({"text": String::from_utf8_lossy(text)}))?;
    } else {
        out.bytes(text)?;
    }
    Ok(Exit::Done)
}
