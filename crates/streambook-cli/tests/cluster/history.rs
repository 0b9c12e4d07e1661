//! What clients saw, and whether one order of it all explains that.
//!
//! Each stream or key is a register: a value that is changed only at an expected version.

use std::{collections::BTreeMap, time::Duration};

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

/// A register's version, which counts from 1, and its value.
pub type Content = (u64, u64);

#[derive(Clone, Debug)]
pub struct Call {
    pub register: String,
    pub began: Duration,
    pub ended: Duration,
    pub seen: Seen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Read(Content),
    /// A write of a value that no other write has.
    Write {
        expected: u64,
        value: u64,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Acknowledged, at this log index.
    Written(u64),
    Conflict,
    /// The server answered that nothing was written.
    Unavailable,
    Unknown,
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Content;
    type Op = Seen;
    type Metadata = ();

    fn init() -> Content {
        (1, 0)
    }

    fn step(&state: &Content, seen: &Seen) -> (bool, Content) {
        match *seen {
            Seen::Read(content) => (content == state, state),
            Seen::Write { expected, outcome: Outcome::Conflict, .. } => {
                (expected != state.0, state)
            }
            Seen::Write { expected, value, .. } => (expected == state.0, (state.0 + 1, value)),
        }
    }
}

/// Checks `calls`, given the index at which the final log holds each value.
pub fn check(calls: &[Call], logged: &BTreeMap<u64, u64>) -> Result<(), String> {
    let mut registers = BTreeMap::<_, Vec<Operation<Register>>>::new();
    for call in calls {
        let mut return_time = call.ended.as_nanos() as i64;
        if let Seen::Write { value, outcome, .. } = call.seen {
            match (outcome, logged.get(&value)) {
                (Outcome::Written(index), found) if found != Some(&index) => {
                    return Err(format!("an acknowledged write is lost: {call:?}"));
                }
                (Outcome::Conflict | Outcome::Unavailable, Some(_)) => {
                    return Err(format!("a write that failed is in the log: {call:?}"));
                }
                (Outcome::Unavailable | Outcome::Unknown, None) => continue,
                // It took effect, but at any time after it began.
                (Outcome::Unknown, Some(_)) => return_time = i64::MAX,
                _ => {}
            }
        }
        let call_time = call.began.as_nanos() as i64;
        let op = call.seen;
        let operation = Operation { client_id: None, call_time, return_time, op, metadata: None };
        registers.entry(&call.register).or_default().push(operation);
    }
    registers.iter().try_for_each(|(name, operations)| require_linearizable(name, operations))
}

pub fn require_linearizable<M: Model>(
    name: &str,
    operations: &[Operation<M>],
) -> Result<(), String> {
    match check_operations_timeout(operations, Duration::from_mins(10)) {
        CheckResult::Ok => Ok(()),
        CheckResult::Illegal => Err(format!("the calls on {name} are not linearizable")),
        CheckResult::Unknown => Err(format!("the calls on {name} could not be checked")),
    }
}
