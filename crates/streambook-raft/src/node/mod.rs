//! A running member: its Raft instance, its store, and the tasks around them.
//!
//! `state` defines [`Node`], and every other file adds one job to it. `start` builds a node and
//! spawns its tasks.

mod calls;
mod divergence;
mod hand_over;
mod handlers;
mod leadership;
mod maintenance;
mod membership;
mod probe;
mod reads;
mod start;
mod state;
mod upgrade;
mod verify;
mod writes;

pub(crate) use self::state::Node;
