//! `log keygen` and `log sign`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use streambook::{
    internal::require_outside,
    proof::{SignedHead, Signer, SigningKey, TreeHead},
};
use streambook_operations::KeepSignedHead;

use super::{
    files,
    remote::{ClientProver, to_failure},
};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
};

#[derive(Debug, Args)]
pub struct Keygen {
    /// The signing key to write, which must not exist. Keep it outside the store
    file: PathBuf,
    /// Whose key it is, such as example.com/catalog
    #[arg(long)]
    name: String,
}

impl Keygen {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let key = SigningKey::generate(&self.name).map_err(Failure::input)?;
        files::create::<SigningKey>(&self.file, &(key.to_secret_text() + "\n"))?;
        context.out.json(&json!({"verifier_key": key.verifier_key()}))?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
pub struct Sign {
    /// The signed head to write. It replaces only an earlier one
    file: PathBuf,
    /// The signing key, as `log keygen` wrote it
    #[arg(long, value_name = "KEYFILE")]
    key: PathBuf,
    /// Where the signer remembers its last heads, outside the store [default: KEYFILE.state]
    #[arg(long, value_name = "DIR")]
    signer_state: Option<PathBuf>,
}

impl Sign {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let signer = open_signer(context, &self.key, self.signer_state)?;
        // A restored store logs its fork when it is opened for writing, and so gets its own origin.
        let log = ClientProver(context.write()?);
        let signed_head = signer.sign(&log).map_err(to_failure)?;
        files::replace::<SignedHead>(&self.file, &signed_head.to_string())?;
        let TreeHead { origin, size, root, .. } = log.0.run(KeepSignedHead { signed_head })?;
        let verifier_key = signer.verifier_key();
        context.out.report(
            &json!({"origin": origin, "size": size, "root": root, "verifier_key": verifier_key}),
            format!("Signed the log through index {size}, in {}.", self.file.display()),
        )
    }
}

/// Reads a signing key, and checks the directory of its signer.
pub fn open_signer(
    context: &Context<'_>,
    key_file: &Path,
    state_dir: Option<PathBuf>,
) -> Result<Signer> {
    let key = files::read(key_file)?;
    let beside_key = || match key_file.is_file() {
        true => Ok(key_file.with_added_extension("state")),
        false => Err(Failure::usage("the key is not in a file, so give --signer-state DIR")),
    };
    let signer = Signer::new(key, state_dir.map_or_else(beside_key, Ok)?);
    let root = context.globals.dir.as_deref().filter(|_| context.globals.url.is_none());
    signer.check_state_dir(root).map_err(|error| {
        let advice =
            "the signer remembers its last heads there, unless --signer-state DIR is given";
        Failure { message: format!("{error}; {advice}"), ..Failure::input(error) }
    })?;
    if root.is_some_and(|root| require_outside(root, key_file).is_err()) {
        context
            .out
            .warn("the signing key lies inside the store, so a copy of its files has it too");
    }
    Ok(signer)
}
