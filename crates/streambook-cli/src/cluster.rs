//! `cluster`: who the members are, and whether they agree.

use clap::Subcommand;
use streambook::Position;
use streambook_operations::{AddMember, GetCluster, HandOver, RemoveMember, VerifyCluster};
use streambook_raft::{ClusterStatus, ClusterVerification, MemberStatus, NodeId, Peer, Role};

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::Output,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the leader, and how far each member has got
    Status {
        /// Exit with 1 if there is no leader or no quorum, or if a member is missing, has a problem
        /// or is still joining
        #[arg(long)]
        check: bool,
    },
    /// Add a member, which gets its vote once it runs on an empty directory and has caught up
    Add {
        /// Its number, and where the others reach it
        #[arg(value_name = "N=ADDR")]
        peer: Peer,
    },
    /// Remove a member
    Remove {
        /// Its number
        #[arg(value_name = "N")]
        node_id: NodeId,
    },
    /// Have the leader hand over, and wait until its successor takes writes
    HandOver {
        /// The successor [default: the other voter with the most entries]
        #[arg(long, value_name = "N")]
        to: Option<NodeId>,
    },
    /// Verify every member, and compare their chain hashes and digests at one index
    Verify {
        /// Also check that every member's log holds this INDEX:HASH (repeatable)
        #[arg(long = "anchor", value_name = "ANCHOR")]
        anchors: Vec<Position>,
    },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_past("cluster")?;
        let client = context.read()?;
        let out = context.out;
        let is_check = matches!(self, Self::Status { check: true });
        let status = match self {
            Self::Status { .. } => client.run(GetCluster {}),
            Self::HandOver { to } => client.run(HandOver { to }),
            Self::Add { peer } => client
                .run(AddMember { node_id: peer.node_id(), address: peer.address().to_owned() }),
            Self::Remove { node_id } => client.run(RemoveMember { node_id: node_id.to_string() }),
            Self::Verify { anchors } => {
                let anchors = anchors.iter().map(ToString::to_string).collect();
                let report = client.run(VerifyCluster { anchors })?;
                if out.is_json() { out.json(&report) } else { print_verification(out, &report) }?;
                return Ok(Exit::of_verdict(report.verdict));
            }
        }?;
        if out.is_json() { out.json(&status) } else { print_status(out, &status) }?;
        let faults = if is_check { faults(&status) } else { Vec::new() };
        for fault in &faults {
            out.note(format!("check failed: {fault}"));
        }
        Ok(if faults.is_empty() { Exit::Done } else { Exit::Refused })
    }
}

/// Returns each reason for which `--check` fails.
fn faults(status: &ClusterStatus) -> Vec<String> {
    let mut faults = Vec::new();
    if status.leader.is_none() {
        faults.push(format!("member {} knows of no leader", status.node_id));
    }
    if !status.has_quorum {
        faults.push("there is no quorum".to_owned());
    }
    for MemberStatus { node_id, address, role, problem, .. } in &status.members {
        if let Some(problem) = problem {
            faults.push(format!("member {node_id} at {address} is missing ({problem})"));
        } else if *role == Role::Joining {
            faults.push(format!("member {node_id} at {address} is still joining"));
        }
    }
    faults
}

fn print_status(out: &Output, status: &ClusterStatus) -> Result<()> {
    let leader = status.leader.map_or("none".to_owned(), |it| format!("member {it}"));
    out.say(format!("Store   {}", status.store_id))?;
    out.say(format!("Asked   member {}", status.node_id))?;
    out.say(format!("Leader  {leader}, in term {}", status.term))?;
    out.say(format!("Quorum  {}", if status.has_quorum { "yes" } else { "no" }))?;
    out.say("")?;
    let cells = |it: &&MemberStatus| {
        let head = it.head.map_or_else(String::new, |head| head.index.to_string());
        let problem = it.problem.clone().unwrap_or_default();
        [it.node_id.to_string(), it.address.clone(), it.role.to_string(), head, problem]
    };
    let headings = ["MEMBER", "ADDRESS", "ROLE", "HEAD", "PROBLEM"];
    out.list(status.members.iter().map(Ok), headings, cells).map(drop)
}

fn print_verification(out: &Output, report: &ClusterVerification) -> Result<()> {
    out.say(format!("Verdict    {}", report.verdict))?;
    out.say(format!("Head       {}", report.head))?;
    for member in &report.members {
        out.say(format!("Member {:<3} {}", member.node_id, member.verdict))?;
    }
    for what in &report.not_checked {
        out.say(format!("Unchecked  {what}"))?;
    }
    for finding in &report.findings {
        let place = finding.index.map_or(String::new(), |index| format!(" at index {index}"));
        out.say(format!(
            "{} on member {}{place}: {}",
            finding.code, finding.node_id, finding.message
        ))?;
    }
    out.digests(&report.digests)
}
