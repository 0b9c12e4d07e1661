//! What openraft is instantiated with, and the bytes that those types take.

use std::{collections::BTreeMap, fmt, path::Path};

use bytes::Bytes;
use openraft::type_config::alias;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use streambook::{Error, Place, Result};

use crate::{NodeId, storage::StateMachine};

openraft::declare_raft_types!(
    /// An entry's data is a run of source entries, and its response says whether the run fitted.
    pub(crate) Types: D = Blob, R = bool, NodeId = Seat, Node = Post
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// A term, and who leads in it.
pub(crate) type Reign = alias::CommittedLeaderIdOf<Types>;
pub(crate) type Membership = openraft::Membership<Seat, Post>;
/// How far the state machine has got, and the membership there.
pub(crate) type Applied = alias::SnapshotMetaOf<Types>;
/// For each member, the last committed entry that it is known to have synced. A committed entry is
/// never removed, so a member whose log ends before this has lost what it acknowledged.
pub(crate) type Acknowledged = BTreeMap<Seat, LogId>;

/// One life of a member, which is what Raft takes for a node.
///
/// A member that lost its disk has forgotten its votes and what it acknowledged, so it must not
/// count as the node that it was. It draws a new incarnation, and enters as any newcomer does.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Seat {
    pub(crate) node: NodeId,
    pub(crate) incarnation: u64,
}

impl Seat {
    /// Keeps the place of a member that has not been met yet.
    pub(crate) fn reserved_for(node: NodeId) -> Self {
        Self { node, incarnation: 0 }
    }

    pub(crate) fn is_reserved(self) -> bool {
        self.incarnation == 0
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{:x}", self.node, self.incarnation)
    }
}

/// What the membership records of a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Post {
    pub(crate) address: String,
    /// Whether it was among the first peers, rather than added later.
    pub(crate) is_founding: bool,
}

/// Bytes that are cheap to clone and to encode. They may hold secrets, and are never shown.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Blob(pub(crate) Bytes);

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

/// Roughly the memory that an entry takes.
pub(crate) fn weight(entry: &Entry) -> usize {
    256 + run_of(entry).map_or(0, <[u8]>::len)
}

pub(crate) fn run_of(entry: &Entry) -> Option<&[u8]> {
    match &entry.payload {
        openraft::EntryPayload::Normal(run) => Some(&run.0),
        _ => None,
    }
}

/// Starts each stored record. The rest is openraft's serde form, which golden bytes pin.
const RECORD_VERSION: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, vec![RECORD_VERSION])
        .map_err(|cause| Error::io("encode a Raft record", cause))
}

/// Reads a record of the database at `path`.
pub(crate) fn decode<T: de::DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    let place = || Place::File(path.to_owned());
    match bytes.split_first() {
        Some((&RECORD_VERSION, record)) => postcard::from_bytes(record).map_err(|cause| {
            Error::damaged(place(), format_args!("a Raft record does not decode: {cause}"))
        }),
        Some((&version, _)) if version > RECORD_VERSION => {
            let cause = format!("a Raft record has the version {version}");
            Err(Error::NewerFormat { place: place(), cause })
        }
        _ => Err(Error::damaged(place(), "a Raft record has no version")),
    }
}

const ADVICE: &str = "to replace this member, move its directory aside and start it on an empty \
                      one, which needs a majority of the other members";

/// Adds to a report of damage how a member recovers from it.
pub(crate) fn with_advice(error: Error) -> Error {
    match error {
        Error::Damaged { place, cause, .. } => Error::damaged(place, format!("{cause}; {ADVICE}")),
        other => other,
    }
}

/// What a halted member answers to reads. It is not `damaged`, since another member can answer, and
/// since a server hides the cause of damage from its clients.
pub(crate) fn halted_by(cause: &str) -> Error {
    Error::Unavailable(format!("{cause}; {ADVICE}"))
}

/// Runs work that waits for the disk, or takes long, away from the tasks that keep time.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::io("finish a task", cause))?
}
