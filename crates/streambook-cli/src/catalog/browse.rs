//! `ls` and `get`: the records, by their paths.

use clap::Args;
use streambook::secrets;
use streambook_operations::{GetRecord, ListPaths};

use crate::{
    context::Context,
    failure::{Exit, Outcome},
};

#[derive(Debug, Args)]
pub struct Ls {
    #[arg(default_value = "/")]
    path: String,
    /// List every record beneath it
    #[arg(long, short = 'R')]
    recursive: bool,
}

impl Ls {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let found =
            context.read()?.iterate(ListPaths { path: self.path, recursive: self.recursive })?;
        context.out.list(found, ["PATH", "KIND"], |it| [it.path.clone(), it.kind.clone()])?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
pub struct Get {
    /// As `ls` and `watch` print it
    path: String,
}

impl Get {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let missing = format!("There is no record at {}.", secrets::redact("", &self.path));
        context.out.record_or(context.read()?.find(GetRecord { path: self.path })?, missing)
    }
}
