//! What the parent and a child tell each other.

use std::io::Write;

use serde::{Deserialize, Serialize};
use streambook::ErrorCode;

use super::{ChildPlan, Plan, RoundDir};
use crate::{Outcome, workload::Kind};

/// This prefix tells reports from what the test runner prints.
const PREFIX: &str = "report: ";

/// What a child is to do. It is passed as JSON, in the variable [`ChildConfig::VARIABLE`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ChildConfig {
    pub dir: RoundDir,
    pub plan: Plan,
    pub child_plan: ChildPlan,
    /// The first operation of each writer that was never acknowledged.
    pub resume_at: Vec<usize>,
}

impl ChildConfig {
    pub const VARIABLE: &str = "STREAMBOOK_CRASH_CHILD";
}

/// One line from a child. A pipe keeps what was written to it, however its writer dies.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Entered(Phase),
    Armed,
    /// The writer's next operation succeeded.
    Acknowledged {
        writer: usize,
        index: Option<u64>,
    },
    /// A watch delivered this cursor.
    Seen(String),
    /// Reads reflected this position.
    Read(String),
    /// The copy is complete.
    Copied,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Opening,
    Working,
    Closing,
}

/// An error that a child was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// What failed, unless it was the open or the close.
    pub kind: Option<Kind>,
    pub code: ErrorCode,
    pub message: String,
    /// How an immediate retry failed, if there was one and it did.
    pub retry: Option<ErrorCode>,
}

impl Report {
    pub fn send(&self) -> Outcome {
        let line = format!("{PREFIX}{}\n", serde_json::to_string(self)?);
        Ok(std::io::stdout().write_all(line.as_bytes())?)
    }

    pub fn parse(line: &str) -> Outcome<Option<Self>> {
        Ok(line.split_once(PREFIX).map(|(_, json)| serde_json::from_str(json)).transpose()?)
    }
}
