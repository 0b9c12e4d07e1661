//! Replicates a Streambook store over three or five machines, with openraft.
//!
//! A [`Member`] gives an ordinary [`Store`](streambook::Store). It runs on threads of its own, so
//! its host needs no async runtime.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use streambook::Options;
//! use streambook_raft::{Config, Member, NodeId, Secret};
//!
//! let peers = ["1=a.internal:7421", "2=b.internal:7421", "3=c.internal:7421"];
//! let peers = peers.iter().map(|peer| peer.parse()).collect::<Result<Vec<_>, _>>()?;
//! let secret = Secret::new(std::env::var("STREAMBOOK_CLUSTER_SECRET")?)?;
//! let config = Config::new(NodeId::new(1), peers, secret)?;
//!
//! let member = Member::start("catalog", Options::default(), config)?;
//! let cluster = member.joined(Duration::from_secs(60))?;
//! cluster.store().catalog().create_namespace("web").run()?;
//! member.close()?;
//! # Ok::<(), streambook::BoxError>(())
//! ```

mod blocking;
mod budget;
mod clocks;
mod cluster;
mod config;
mod error;
mod formation;
pub mod internal;
mod listener;
mod member;
mod network;
mod node;
mod status;
mod storage;
mod types;
mod verify;

pub use self::{
    cluster::Cluster,
    config::{Config, MEMBERS_MAX, NodeId, Peer, Secret},
    member::Member,
    status::{ClusterStatus, MemberStatus, Role},
    verify::{ClusterFinding, ClusterVerification, MemberVerification},
};
