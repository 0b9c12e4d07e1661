//! `serve` as one member of a cluster.

use std::{
    env,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use clap::Args;
use streambook::{Error, Reads, StoreId, limits::WAIT_MAX};
use streambook_raft::{
    Cluster, Config, Member, NodeId, Peer, Secret,
    internal::{ConfigInternals, MemberInternals},
};
use streambook_server::{
    Server,
    internal::{StartupRouter, serve_with_peers},
    router,
};
use streambook_text::parse_duration;
use tokio::runtime::Runtime;

use super::socket;
use crate::{
    failure::{Failure, Result},
    systemd,
};

const SECRET_VARIABLE: &str = "STREAMBOOK_CLUSTER_SECRET";
/// While a member waits for its peers, it checks this often whether it has been told to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
#[command(next_help_heading = "As a member of a cluster")]
pub struct MemberFlags {
    /// This member's number; STREAMBOOK_CLUSTER_SECRET holds what all members share
    #[arg(long, value_name = "N", requires = "peers")]
    node_id: Option<NodeId>,
    /// All members, this one too. An address may be that of --listen, or a port of its own
    #[arg(long, value_name = "N=ADDR,...", value_delimiter = ',', requires = "node_id")]
    peers: Vec<Peer>,
    /// Answer reads from what this member has, which may be behind, without asking a majority
    #[arg(long, requires = "node_id")]
    local_reads: bool,
    /// How long a call waits for a leader, and then for a majority [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "node_id")]
    cluster_timeout: Option<Duration>,
    /// How long a silent leader is trusted; give all members the same [default: 900ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "node_id")]
    election_timeout: Option<Duration>,
}

/// A member behind a server's port.
pub struct ServedMember {
    member: Member,
    dir: PathBuf,
    /// A new member has no store yet.
    pub store_id: Option<StoreId>,
}

impl MemberFlags {
    pub fn is_given(&self) -> bool {
        self.node_id.is_some()
    }

    pub fn reads(&self) -> Reads {
        if self.local_reads { Reads::Local } else { Reads::Linearizable }
    }

    /// Returns the member's checked settings, if the flags ask for a member.
    pub fn config(self) -> Result<Option<Config>> {
        let Some(node_id) = self.node_id else { return Ok(None) };
        let missing = || Failure::usage(format!("set {SECRET_VARIABLE} to the cluster's secret"));
        let secret =
            env::var_os(SECRET_VARIABLE).filter(|it| !it.is_empty()).ok_or_else(missing)?;
        if secret.len() < Secret::ADVISED_BYTES_MIN {
            tracing::warn!("{SECRET_VARIABLE} is short enough to be guessed from recorded traffic");
        }
        let secret = Secret::new(secret.as_encoded_bytes())?;
        let mut config = Config::new(node_id, self.peers, secret).map_err(Failure::input)?;
        config.timeout = self.cluster_timeout.unwrap_or(config.timeout);
        config.election_timeout = self.election_timeout.unwrap_or(config.election_timeout);
        config.validate()?;
        Ok(Some(config.with_listens(false)))
    }
}

impl ServedMember {
    /// Starts the member. A new one does not wait for its peers here, since they may need the
    /// server's port to reach it.
    pub fn start(
        dir: &Path,
        options: streambook::Options,
        config: Config,
        server: &Server,
    ) -> Result<Self> {
        let address = config.address().to_owned();
        let member = Member::start(dir, options, config)?;
        // Behind a proxy or NAT the address cannot be bound, and peers arrive at the server's port.
        if !is_served_by(&address, server.address())
            && let Err(error) = member.peer_listener().listen(&address)
        {
            tracing::warn!(%error, "the other members must reach this one at {}", server.address());
        }
        let cluster = (!member.is_newcomer()).then(|| member.joined(WAIT_MAX)).transpose()?;
        let store_id = cluster.map(|it| it.store().id());
        Ok(Self { member, dir: dir.to_owned(), store_id })
    }

    /// Serves until the server has drained, and then leaves the cluster.
    pub fn run(self, server: Server, runtime: &Runtime, on_joined: impl FnOnce()) -> Result<()> {
        let options = server.options().clone();
        let url = server.url();
        let startup = StartupRouter::default();
        let joined = Arc::<OnceLock<Cluster>>::default();
        let peers = self.member.peer_listener();
        let before_drain = hand_over_if_leading(Arc::clone(&joined), options.drain_timeout);
        let served = runtime.spawn(serve_with_peers(server, startup.router(), peers, before_drain));
        let cluster = self.await_cluster(|| served.is_finished());
        let socket = match &cluster {
            Ok(Some(cluster)) => {
                on_joined();
                joined.get_or_init(|| cluster.clone());
                let node = cluster.node_id();
                let store = cluster.store();
                tracing::info!(%node, store_id = %store.id(), "this is a member of a cluster");
                let options = options.with_cluster(cluster.clone());
                let socket = socket::open(store, &self.dir, &options);
                startup.switch_to(router(store.clone(), &options));
                systemd::ready(&format!("Serving {url} as member {node}"));
                socket
            }
            _ => {
                options.shutdown.cancel();
                None
            }
        };
        let served = runtime.block_on(served).map_err(|cause| Error::io("serve", cause));
        drop(socket);
        let closed = self.member.close();
        Ok(cluster.and(served?).and(closed)?)
    }

    fn await_cluster(&self, has_stopped: impl Fn() -> bool) -> streambook::Result<Option<Cluster>> {
        let mut last_awaited = None;
        while !has_stopped() {
            match self.member.joined(POLL_INTERVAL) {
                // The other members may be started only once this one's start has returned.
                Err(Error::TimedOut(awaited)) if last_awaited.as_ref() != Some(&awaited) => {
                    systemd::ready(&format!("Waiting for {awaited}"));
                    last_awaited = Some(awaited);
                }
                Err(Error::TimedOut(_)) => {}
                joined => return joined.map(Some),
            }
        }
        Ok(None)
    }
}

/// Hands over the lead, so that the other members' clients do not notice this one stop.
async fn hand_over_if_leading(joined: Arc<OnceLock<Cluster>>, wait_max: Duration) {
    let Some(cluster) = joined.get().cloned() else { return };
    if cluster.leader() != Some(cluster.node_id()) || cluster.reachability().len() == 1 {
        return;
    }
    let handing_over = tokio::task::spawn_blocking(move || cluster.hand_over(None));
    // If all members stop at once, no successor may ever take over.
    match tokio::time::timeout(wait_max, handing_over).await {
        Ok(Ok(Ok(_))) => {}
        Ok(Ok(Err(cause))) => tracing::warn!(%cause, "could not hand over the lead"),
        _ => tracing::warn!("the lead was not handed over in time"),
    }
}

fn is_served_by(address: &str, server: SocketAddr) -> bool {
    let is_server =
        |it: SocketAddr| it == server || it.port() == server.port() && server.ip().is_unspecified();
    address.to_socket_addrs().is_ok_and(|mut found| found.any(is_server))
}
