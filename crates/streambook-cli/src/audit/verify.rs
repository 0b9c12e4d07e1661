//! `verify` and `replay`.

use std::path::{Path, PathBuf};

use clap::Args;
use streambook::{
    LogIndex, Position,
    audit::{AbandonedEntries, Audit, Finding, FindingCode, Moment, Verdict, Verification},
    internal::replace_file,
};
use streambook_operations::{self as operations, Verified};

use super::copies::note_caveats;
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result, with_recovery_hint},
    output::Output,
    parse,
    proof::{check, files},
};

const ANCHOR_FILE_BYTES_MAX: usize = 4096;

#[derive(Debug, Args)]
pub struct Verify {
    /// Also check that the log holds this INDEX:HASH, as `log head` once printed it (repeatable)
    #[arg(long = "anchor", value_name = "ANCHOR")]
    anchors: Vec<Position>,
    /// Also read every payload under data/, and name each stretch that is damaged
    #[arg(long, conflicts_with = "cluster")]
    payloads: bool,
    /// Go on from the anchor in this file, if it exists, and keep the head there after an `ok`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cluster", "payloads"])]
    resume: Option<PathBuf>,
    /// Verify every member of this store's cluster, and compare them at one index
    #[arg(long)]
    cluster: bool,
    /// Also check that the log still holds the history of this head, as `log sign` wrote it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cluster", "resume"])]
    signed_head: Option<PathBuf>,
    /// Check only this proof, with no store, and print what it proves
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["anchors", "payloads", "resume", "cluster", "signed_head"])]
    proof: Option<PathBuf>,
    /// The earlier head, for a proof that `log prove --since` wrote
    #[arg(long, value_name = "OLD_HEAD", requires = "proof")]
    #[arg(conflicts_with_all = ["anchors", "payloads", "resume", "cluster", "signed_head"])]
    since: Option<PathBuf>,
    /// The key that must have signed the head or the proof, as `log keygen` printed it
    #[arg(long, value_name = "KEY")]
    verifier_key: Option<String>,
}

impl Verify {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_past("verify")?;
        let out = context.out;
        let key = || files::verifier_key(self.verifier_key.as_deref());
        match (&self.proof, &self.since) {
            (Some(proof), None) => return check::check_entry(out, proof, &key()?),
            (Some(proof), Some(old)) => return check::check_consistency(out, proof, old, &key()?),
            (None, _) if self.verifier_key.is_some() && self.signed_head.is_none() => {
                return Err(Failure::usage("--verifier-key needs --signed-head or --proof"));
            }
            (None, _) => {}
        }
        if self.cluster {
            return crate::cluster::Command::Verify { anchors: self.anchors }.run(context);
        }
        let anchors = self.anchors.iter().map(ToString::to_string).collect();
        let signed_head = self.signed_head.as_deref().map(files::read).transpose()?;
        let verifier_key = signed_head.is_some().then(key).transpose()?;
        let resume_from =
            self.resume.as_deref().filter(|it| it.exists()).map(read_anchor).transpose()?;
        let Verified { mut report, not_checked_because } =
            context.log_with(|audit| note_pending_fork(out, audit))?.run(operations::Verify {
                anchors,
                payloads: self.payloads,
                resume_from,
                signed_head,
                verifier_key,
            })?;
        for (unchecked, why) in report.not_checked.iter_mut().zip(not_checked_because) {
            unchecked.why = why;
        }
        if out.is_json() { out.json(&report) } else { print_verification(out, &report) }?;
        if let (Some(file), Some(head), Verdict::Ok) = (&self.resume, report.head, report.verdict) {
            replace_file(file, format!("{head}\n").as_bytes())?;
        }
        Ok(Exit::of_verdict(report.verdict))
    }
}

fn read_anchor(file: &Path) -> Result<String> {
    let anchor = parse::text_file(file, ANCHOR_FILE_BYTES_MAX)?.parse().ok();
    anchor.as_ref().map(Position::to_string).ok_or_else(|| {
        let file = file.display();
        Failure::usage(format!(
            "{file} does not hold one INDEX:HASH; remove it to verify everything"
        ))
    })
}

fn note_pending_fork(out: &Output, audit: &Audit) -> Result<()> {
    // If the log does not open, the verification reports that.
    if let Ok(Some(fork)) = audit.pending_fork() {
        let cause = fork.cause;
        let index = fork.index;
        out.note(format!(
            "note: this is a copy, whose first write logs a fork ({cause}) at index {index}"
        ));
    }
    Ok(())
}

fn print_verification(out: &Output, report: &Verification) -> Result<()> {
    out.say(format!("Verdict    {}", report.verdict))?;
    if let Some(head) = report.head {
        let ends_the_chain = |it: &Finding| {
            matches!(it.code, FindingCode::BrokenChain | FindingCode::Unreadable)
                && it.index == Some(head.index.next())
        };
        let label = if report.findings.iter().any(ends_the_chain) { "Last good" } else { "Head" };
        out.say(format!("{label:<10} {head}"))?;
        out.say(format!("Witnessed  through {}", report.witnessed_through))?;
        out.say(match report.anchored_through {
            Some(index) => format!("Anchored   through {index}"),
            None if report.verdict != Verdict::Ok => "Anchored   no".to_owned(),
            None => {
                "Anchored   no: only --anchor or --signed-head can show that the log was not rewritten".to_owned()
            }
        })?;
    }
    if let Some(index) = report.tree_through {
        out.say(format!("Tree       sound through {index}"))?;
    }
    if let Some(index) = report.resumed_after {
        out.say(format!("Resumed    after index {index}"))?;
    }
    if let Some(entries) = report.payloads_read {
        out.say(format!("Payloads   {entries} read and sound"))?;
    }
    for fork in &report.forks {
        out.say(format!("Forked     at index {} ({})", fork.index, fork.cause))?;
    }
    for AbandonedEntries { from, through, url, .. } in &report.abandoned {
        out.say(format!("Abandoned  entries {from} to {through}, which --archive '{url}' reads"))?;
    }
    for unchecked in &report.not_checked {
        out.say(format!("Unchecked  {}: {}", unchecked.what, unchecked.why))?;
    }
    print_findings(out, "", &report.findings)?;
    if report.findings_omitted > 0 {
        out.say(format!("{} more findings of these kinds are left out.", report.findings_omitted))?;
    }
    print_findings(out, "warning: ", &report.warnings)?;
    out.digests(&report.digests)
}

fn print_findings(out: &Output, label: &str, findings: &[Finding]) -> Result<()> {
    for same_repair in findings.chunk_by(|a, b| a.repair == b.repair) {
        out.say("")?;
        for finding in same_repair {
            let place = finding.index.map_or(String::new(), |index| format!(" at index {index}"));
            out.say(format!("{label}{}{place}: {}", finding.code, finding.message))?;
        }
        out.say(format!("Repair: {}.", same_repair[0].repair))?;
    }
    Ok(())
}

#[derive(Debug, Args)]
pub struct Replay {
    /// Stop after this entry
    #[arg(long, value_name = "INDEX")]
    to: Option<LogIndex>,
    /// Keep the result as a new store in this missing or empty directory, without payloads
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

impl Replay {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        let to = self.to.map(Moment::Index);
        let original = self.into.as_ref().map(|_| context.log_on_disk()).transpose()?;
        let log = match original {
            Some(_) => context.on_this_machine()?.log_through(to),
            None => context.log_through(to),
        };
        let replayed = log?.run(operations::Replay {}).map_err(with_recovery_hint)?;
        if let Some((original, dir)) = original.zip(self.into.as_ref()) {
            let copied = original.import(dir, replayed.index)?;
            out.say(format!("Made a store in {}.", dir.display()))?;
            note_caveats(out, &copied);
        }
        out.report(&replayed, format!("Replayed through {}:{}", replayed.index, replayed.hash))?;
        if !out.is_json() {
            out.digests(&replayed.digests)?;
        }
        Ok(Exit::Done)
    }
}
