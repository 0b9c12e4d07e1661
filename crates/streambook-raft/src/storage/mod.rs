//! What a member keeps for Raft: its own log under `raft/`, and the store as the state machine.

mod disk;
mod log;
mod machine;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    log::RaftLog,
    machine::{Snapshot, StateMachine},
};
