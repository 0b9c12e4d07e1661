//! A member's settings: its number, its peers, the cluster's secret and the timeouts.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use derive_setters::Setters;
use openraft::SnapshotPolicy;
use serde::{Deserialize, Serialize};
use streambook::{
    Error, Result,
    internal::{check_duration, check_limit, whole_ms},
};

/// The most members that a cluster can have.
pub const MEMBERS_MAX: usize = 9;
const ADDRESS_BYTES_MAX: usize = 300;
const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(100);
const TIMEOUT_MAX: Duration = Duration::from_mins(10);
/// Raft's entries are purged this often. As many again are kept for a member that lags a little.
const ENTRIES_BETWEEN_PURGES: u64 = 1024;

/// A member's number, which is unique in its cluster.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub struct NodeId(u64);

impl NodeId {
    /// Wraps a plain number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The plain number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for NodeId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid(format!("the node id {text:?} is not a whole number"));
        text.trim().parse().map(Self).map_err(invalid)
    }
}

/// A member and where it is reached. Its text form is `ID=HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub(crate) node_id: NodeId,
    pub(crate) address: String,
}

impl Peer {
    /// A member at `HOST:PORT`. The host is looked up for each new connection. A URL's `http://` or
    /// `https://` is dropped, since members have a protocol of their own.
    ///
    /// # Errors
    /// The address has another form.
    pub fn new(node_id: NodeId, address: &str) -> Result<Self> {
        check_limit("bytes in an address", address.len(), ADDRESS_BYTES_MAX)?;
        let bare = ["http://", "https://"].iter().find_map(|it| address.strip_prefix(it));
        let bare = bare.map_or(address, |it| it.trim_end_matches('/'));
        let is_host = |host: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte);
            !host.is_empty() && host.bytes().all(is_plain)
        };
        match bare.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(1..))) if is_host(host) => {
                Ok(Self { node_id, address: bare.to_owned() })
            }
            _ => Err(Error::invalid(format!("the address {address:?} is not HOST:PORT"))),
        }
    }

    /// The member's number.
    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// The member's `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.node_id, self.address)
    }
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::invalid(format!("the peer {text:?} is not ID=HOST:PORT"));
        let (node_id, address) = text.split_once('=').ok_or_else(invalid)?;
        Self::new(node_id.parse()?, address.trim())
    }
}

/// The secret with which the members of a cluster authenticate each other. It is never sent, stored
/// or shown.
#[derive(Clone)]
pub struct Secret(pub(crate) [u8; 32]);

impl Secret {
    /// A shorter secret could be guessed by whoever records a connection.
    pub const ADVISED_BYTES_MIN: usize = 16;

    /// Derives the cluster's key from `text`.
    ///
    /// # Errors
    /// `text` is empty.
    pub fn new(text: impl AsRef<[u8]>) -> Result<Self> {
        if text.as_ref().is_empty() {
            return Err(Error::invalid("the cluster's secret is empty"));
        }
        Ok(Self(blake3::derive_key("streambook cluster secret 1", text.as_ref())))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(streambook::secrets::REDACTED)
    }
}

/// Settings for [`Member::start`](crate::Member::start).
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Config {
    /// How long a call waits for a leader, and then for a majority: 5 s each by default.
    pub timeout: Duration,
    /// How long a silent leader is trusted: 900 ms by default. An election follows within as long
    /// again. Give all members the same.
    pub election_timeout: Duration,
    /// Roughly how much of Raft's own log is kept once it is applied: 64 MiB by default, in 2,048
    /// groups of writes at most. A member that is further behind is sent the source log instead.
    pub raft_log_bytes: usize,
    /// Whether the member listens at its own address among the peers. Otherwise it has only the
    /// connections that Streambook's server passes to it.
    pub(crate) listens: bool,
    #[setters(skip)]
    pub(crate) node_id: NodeId,
    #[setters(skip)]
    pub(crate) peers: BTreeMap<NodeId, String>,
    #[setters(skip)]
    pub(crate) secret: Secret,
}

impl Config {
    /// The settings of the member `node_id`, which is one of `peers`.
    ///
    /// # Errors
    /// `node_id` is not among the peers, two peers share a number or an address, or there are more
    /// than [`MEMBERS_MAX`].
    pub fn new(
        node_id: NodeId,
        peers: impl IntoIterator<Item = Peer>,
        secret: Secret,
    ) -> Result<Self> {
        let mut addresses = BTreeMap::new();
        for Peer { node_id, address } in peers {
            if addresses.values().any(|it| *it == address) {
                return Err(Error::invalid(format!("two peers have the address {address}")));
            }
            if addresses.insert(node_id, address).is_some() {
                return Err(Error::invalid(format!("two peers have the node id {node_id}")));
            }
            check_limit("members", addresses.len(), MEMBERS_MAX)?;
        }
        if !addresses.contains_key(&node_id) {
            return Err(Error::invalid(format!("the peers do not include this node, {node_id}")));
        }
        Ok(Self {
            timeout: Duration::from_secs(5),
            election_timeout: Duration::from_millis(900),
            raft_log_bytes: 64 * 1024 * 1024,
            listens: true,
            node_id,
            peers: addresses,
            secret,
        })
    }

    /// This member's own address among the peers.
    pub fn address(&self) -> &str {
        &self.peers[&self.node_id]
    }

    /// Validates these settings, and derives openraft's from them.
    pub(crate) fn for_raft(&self) -> Result<openraft::Config> {
        check_duration("a timeout", self.timeout.max(self.election_timeout), TIMEOUT_MAX)?;
        if self.timeout.min(self.election_timeout) < ELECTION_TIMEOUT_MIN {
            return Err(Error::invalid("a cluster's timeouts must be 100 ms at least"));
        }
        let lease_ms = whole_ms(self.election_timeout);
        let config = openraft::Config {
            cluster_name: "streambook".to_owned(),
            // This is also how long the response to a heartbeat may take, so it leaves room for a
            // busy peer.
            heartbeat_interval: lease_ms / 4,
            election_timeout_min: lease_ms * 2 / 3,
            election_timeout_max: lease_ms,
            enable_pre_vote: Some(true),
            // A leader that restarts may have lost what it had applied, so it must win a new
            // election.
            enable_leader_restore: Some(false),
            // A leader that can send but not receive would otherwise hold off elections for ever.
            quorum_loss_probe_interval: Some(lease_ms * 3),
            // A member that has lost entries stops itself, and must not make the leader panic first.
            allow_log_reversion: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_PURGES),
            max_in_snapshot_log_to_keep: ENTRIES_BETWEEN_PURGES,
            backoff: Some("50ms 100ms ...400ms".to_owned()),
            ..openraft::Config::default()
        };
        config.validate().map_err(|cause| Error::invalid(cause.to_string()))
    }
}

/// The methods of [`Config`] that only Streambook's own crates may call.
pub trait ConfigInternals {
    /// Refuses the settings that [`Member::start`](crate::Member::start) would.
    fn validate(&self) -> Result<()>;
}

impl ConfigInternals for Config {
    fn validate(&self) -> Result<()> {
        self.for_raft().map(drop)
    }
}
