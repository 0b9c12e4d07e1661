//! What a member keeps for Raft: its own log under `raft/`, and the store as the state machine.

mod check;
mod disk;
mod log;
mod machine;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::{
    check::check_raft_dir,
    log::RaftLog,
    machine::{Snapshot, StateMachine, applied_by},
};
