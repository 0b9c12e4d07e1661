//! How members talk: one request at a time on each of a few authenticated, encrypted connections.
//!
//! This module has the protocol and the client side. The server side is `crate::listener`.

mod channel;
mod client;
mod commit_notices;
mod message;
mod raft_rpc;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    channel::{Channel, IDLE_TIMEOUT, MAGIC},
    client::PeerClient,
    commit_notices::CommitNotices,
    message::{CallError, MemberIdentity, MembershipChange, Phase, Request, Response, Successor},
    raft_rpc::Network,
};
