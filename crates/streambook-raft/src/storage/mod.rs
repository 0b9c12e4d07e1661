//! What a member keeps for Raft: its own log under `raft/`, and the store as the state machine.

mod check;
mod codec;
mod db;
mod log;
mod machine;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::{
    check::check_raft_dir,
    codec::encode,
    log::RaftLog,
    machine::{Snapshot, StateMachine, decode_applied_state},
};
