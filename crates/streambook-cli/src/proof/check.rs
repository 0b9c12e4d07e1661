//! `verify --proof`, which needs no store.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use streambook::{
    Error,
    audit::Verdict,
    proof::{ConsistencyProof, EntryProof, ProvenEntry, SignedHead, TreeHead, VerifierKey},
};

use super::files;
use crate::{
    failure::{Exit, Failure, Outcome, Result},
    output::Output,
    parse,
};

/// The JSON form of a proof that holds.
#[derive(Serialize)]
struct ProofReport<T> {
    verdict: Verdict,
    #[serde(flatten)]
    proven: T,
}

pub fn check_entry(out: &Output, file: &Path, key: &VerifierKey) -> Outcome {
    let text = parse::text_file(file, EntryProof::BYTES_MAX)?;
    let proof: EntryProof = files::parse_text(file, &text).map_err(|failure| {
        let advice =
            "this proves that a head extends an earlier one: give that, with --since OLD_HEAD";
        if text.parse::<ConsistencyProof>().is_ok() { Failure::usage(advice) } else { failure }
    })?;
    let proven = match proof.verify(key) {
        Ok(proven) => proven,
        Err(error) => return report_failure(out, error),
    };
    if out.is_json() {
        return out.record(&ProofReport { verdict: Verdict::Ok, proven });
    }
    let ProvenEntry { head, entry, .. } = proven;
    print_head(out, &head, key)?;
    out.say("")?;
    out.record(&entry)
}

pub fn check_consistency(out: &Output, file: &Path, since: &Path, key: &VerifierKey) -> Outcome {
    let (proof, since): (ConsistencyProof, SignedHead) = (files::read(file)?, files::read(since)?);
    let head = match proof.verify(&since, key) {
        Ok(head) => head,
        Err(error) => return report_failure(out, error),
    };
    print_head(out, head, key)?;
    let since = since.unverified();
    let report =
        ProofReport { verdict: Verdict::Ok, proven: json!({"head": head, "since": since}) };
    out.report(&report, format!("Extends  the history through index {}", since.size))
}

fn print_head(out: &Output, head: &TreeHead, key: &VerifierKey) -> Result<()> {
    out.say(format!("Verdict  {}", Verdict::Ok))?;
    out.say(format!("Origin   {}", head.origin))?;
    out.say(format!("Signed   through index {}, by {}", head.size, key.name()))
}

fn report_failure(out: &Output, error: Error) -> Outcome {
    let Error::ProofFailed(message) = error else { return Err(error.into()) };
    let verdict = Verdict::Mismatch;
    out.say(format!("Verdict  {verdict}"))?;
    out.report(&json!({"verdict": verdict, "message": message}), format!("Cause    {message}"))?;
    Ok(Exit::of_verdict(verdict))
}
