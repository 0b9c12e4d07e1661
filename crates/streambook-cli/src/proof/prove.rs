//! `log prove`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use streambook::{
    LogIndex,
    proof::{ConsistencyProof, EntryProof, SignedHead},
};
use streambook_operations::{Proof, ProveConsistency, ProveEntry};

use super::files;
use crate::{
    context::Context,
    failure::{Failure, Outcome},
};

#[derive(Debug, Args)]
#[command(allow_missing_positional = true)]
pub struct Prove {
    /// The entry to prove. One that holds a secret needs --show-secrets
    index: Option<LogIndex>,
    /// The proof to write. It replaces only an earlier one
    file: PathBuf,
    /// Instead of an entry, prove that the head extends this earlier one
    #[arg(long, value_name = "OLD_HEAD")]
    since: Option<PathBuf>,
    /// The head that the proof leads to, as `log sign` wrote it
    #[arg(long, value_name = "HEAD")]
    signed_head: PathBuf,
}

impl Prove {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_past("log prove")?;
        let signed_head: SignedHead = files::read(&self.signed_head)?;
        let size = signed_head.unverified().size;
        let (claim, hashes) = match (self.index, self.since) {
            (Some(index), None) => {
                let Proof { proof, hashes } =
                    context.checked_log()?.run(ProveEntry { index, signed_head })?;
                files::replace::<EntryProof>(&self.file, &proof)?;
                (format!("has entry {index}"), hashes)
            }
            (None, Some(since)) => {
                let since: SignedHead = files::read(&since)?;
                let claim = format!("extends the one through {}", since.unverified().size);
                let Proof { proof, hashes } =
                    context.checked_log()?.run(ProveConsistency { since, signed_head })?;
                files::replace::<ConsistencyProof>(&self.file, &proof)?;
                (claim, hashes)
            }
            _ => return Err(Failure::usage("give either INDEX FILE, or --since OLD_HEAD FILE")),
        };
        context.out.report(
            &json!({"size": size, "hashes": hashes}),
            format!(
                "{} proves that the history through index {size} {claim}.",
                self.file.display()
            ),
        )
    }
}
