//! How members talk: one call at a time on each of a few authenticated, encrypted connections.

mod channel;
mod dialer;
mod door;
mod message;
mod replication;

pub use self::door::PeerListener;
pub(crate) use self::{
    dialer::{Dialer, Fault, Target},
    message::{Answer, Call, Identity, Phase},
    replication::Network,
};
