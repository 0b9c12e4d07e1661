//! `log keygen` and `log sign`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use streambook::{
    Error, ErrorCode,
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
        // This makes the signer's directory, so that the first signing does not warn of a new one.
        Signer::new(key.clone(), state_beside(&self.file)?).prepare_state_dir(None)?;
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
        let signer = read_signer(context, &self.key, self.signer_state)?;
        make_state_dir(&signer)?;
        // A restored store logs its fork when it is opened for writing, and so gets its own origin.
        let client = context.write()?;
        let signed_head = signer.sign(&ClientProver::new(client.clone())).map_err(to_failure)?;
        files::replace::<SignedHead>(&self.file, &signed_head.to_string())?;
        let TreeHead { origin, size, root, .. } = signed_head.unverified().clone();
        if let Err(problem) = client.run(KeepSignedHead { signed_head }) {
            let file = self.file.display();
            let message = format!("{file} is written, but the store has not kept it: {problem}");
            if problem.code != ErrorCode::Unsupported {
                return Err(Failure { message, ..problem.into() });
            }
            context.out.warn(message);
        }
        let verifier_key = signer.verifier_key();
        context.out.report(
            &json!({"origin": origin, "size": size, "root": root, "verifier_key": verifier_key}),
            format!("Signed the log through index {size}, in {}.", self.file.display()),
        )
    }
}

/// Reads a signing key, and checks where its signer's directory is. It writes nothing.
pub fn read_signer(
    context: &Context<'_>,
    key_file: &Path,
    state_dir: Option<PathBuf>,
) -> Result<Signer> {
    let key = files::read(key_file)?;
    let state_dir = state_dir.map_or_else(|| state_beside(key_file), Ok)?;
    let root = context.globals.dir.as_deref().filter(|_| context.globals.url.is_none());
    if let Some(root) = root {
        require_outside(root, &state_dir).map_err(unusable_state_dir)?;
    }
    if !state_dir.exists() {
        context.out.warn(format!(
            "{} is new, so this signer knows of no earlier head. If the key has signed before, stop, \
             and name its directory with --signer-state",
            state_dir.display()
        ));
    }
    if root.is_some_and(|root| require_outside(root, key_file).is_err()) {
        context
            .out
            .warn("the signing key lies inside the store, so a copy of its files has it too");
    }
    Ok(Signer::new(key, state_dir))
}

/// Makes the directory of a signer if it is missing, and refuses one that cannot be written.
pub fn make_state_dir(signer: &Signer) -> Result<()> {
    signer.prepare_state_dir(None).map_err(unusable_state_dir)
}

fn unusable_state_dir(error: Error) -> Failure {
    let advice = "the signer remembers its last heads there, unless --signer-state DIR is given";
    Failure { message: format!("{error}; {advice}"), ..Failure::input(error) }
}

/// Returns a signer's default directory, which is the same for every symbolic link to its key.
fn state_beside(key_file: &Path) -> Result<PathBuf> {
    let file = key_file.canonicalize().ok().filter(|it| it.is_file());
    let not_a_file = || Failure::usage("the key is not in a file, so give --signer-state DIR");
    Ok(file.ok_or_else(not_a_file)?.with_added_extension("state"))
}
