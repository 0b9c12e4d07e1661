//! The calling end of connections.

use std::{collections::HashMap, fmt, io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use streambook::{Store, internal::replication::ClusterIdentity};
use tokio::time::{Instant, timeout_at};

use super::{Answer, Call, Identity, Phase, channel::Channel, door::IDLE_MAX};
use crate::{NodeId, Secret, clocks::Clocks, types::Seat};

const IDLE_CONNECTIONS_PER_PEER_MAX: usize = 8;
/// A connection that cannot be made in this time is better tried afresh.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Whom a call is for.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) node: NodeId,
    /// If set, no other life of that member will do.
    pub(crate) incarnation: Option<u64>,
    pub(crate) address: String,
}

/// Why a call has no answer.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) cause: String,
    /// False only if the call certainly had no effect.
    pub(crate) may_have_run: bool,
}

struct Connection {
    channel: Channel,
    seat: Seat,
    used_at: Instant,
}

/// Calls the other members of one cluster.
pub(crate) struct Dialer {
    pub(crate) clocks: Clocks,
    own: Identity,
    charter: ClusterIdentity,
    secret: Secret,
    idle: Mutex<HashMap<String, Vec<Connection>>>,
}

impl Dialer {
    pub(crate) fn new(
        seat: Seat,
        charter: ClusterIdentity,
        secret: Secret,
        store: Store,
    ) -> Arc<Self> {
        let phase = Phase::Member { charter, incarnation: seat.incarnation };
        let own = Identity::new(seat.node, phase);
        let clocks = Clocks::new(seat.node, store);
        Arc::new(Self { clocks, own, charter, secret, idle: Mutex::default() })
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.own
    }

    pub(crate) fn charter(&self) -> ClusterIdentity {
        self.charter
    }

    /// Asks who is at an address, which needs no cluster.
    pub(crate) async fn identify(address: &str, secret: &Secret) -> io::Result<Identity> {
        open(address, secret).await.map(|(_, identity)| identity)
    }

    /// Gives the answer, and who gave it.
    ///
    /// The exchange goes on if the caller gives up, so that its connection is kept. Otherwise a peer
    /// that is too slow for a heartbeat would be burdened with a handshake for each.
    pub(crate) async fn call(
        self: &Arc<Self>,
        target: Target,
        call: Call,
        deadline: Instant,
    ) -> Result<(Answer, Seat), Fault> {
        let (dialer, node) = (Arc::clone(self), target.node);
        let exchange = tokio::spawn(async move { dialer.exchange(target, call, deadline).await });
        let outcome = exchange.await.unwrap_or_else(|cause| Err(Fault::unknown(cause)));
        outcome.map_err(|it| Fault { cause: format!("member {node}: {}", it.cause), ..it })
    }

    async fn exchange(
        &self,
        target: Target,
        call: Call,
        deadline: Instant,
    ) -> Result<(Answer, Seat), Fault> {
        let connecting = timeout_at(deadline, self.connection(&target.address)).await;
        let mut connection = connecting.map_err(|_| Fault::unsent(SILENT))??;
        let seat = connection.seat;
        let answer = if seat.node != target.node {
            Answer::Declined(format!("member {} is at its address", seat.node))
        } else if target.incarnation.is_some_and(|it| it != seat.incarnation) {
            Answer::Declined("it has been wiped".to_owned())
        } else {
            let exchange = async {
                // A message that was not sent whole is never acted on.
                connection.channel.send(&call).await.map_err(Fault::unsent)?;
                drop(call);
                connection.channel.receive().await.map_err(|_| Fault::unknown("it hung up"))
            };
            let answered = timeout_at(deadline, exchange).await;
            let (answer, clock) = answered.map_err(|_| Fault::unknown(SILENT))??;
            self.clocks.note(seat.node, clock);
            answer
        };
        self.keep(target.address, connection);
        Ok((answer.into_result()?, seat))
    }

    async fn connection(&self, address: &str) -> Result<Connection, Fault> {
        let kept = self.idle.lock().get_mut(address).and_then(|idle| {
            idle.retain(|it| it.used_at.elapsed() < IDLE_MAX / 2 && it.channel.is_open());
            idle.pop()
        });
        if let Some(connection) = kept {
            return Ok(connection);
        }
        let (mut channel, identity) = open(address, &self.secret).await.map_err(Fault::unsent)?;
        let seat = identity.seat_in(self.charter).map_err(Fault::unsent)?;
        channel.send(&self.own).await.map_err(Fault::unsent)?;
        Ok(Connection { channel, seat, used_at: Instant::now() })
    }

    fn keep(&self, address: String, connection: Connection) {
        let mut idle = self.idle.lock();
        let idle = idle.entry(address).or_default();
        if idle.len() < IDLE_CONNECTIONS_PER_PEER_MAX {
            idle.push(Connection { used_at: Instant::now(), ..connection });
        }
    }
}

const SILENT: &str = "it did not answer in time";

async fn open(address: &str, secret: &Secret) -> io::Result<(Channel, Identity)> {
    let opening = async {
        let mut channel = Channel::connect(address, secret).await?;
        channel.receive().await.map(|identity| (channel, identity))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, opening).await.map_err(|_| io::Error::other(SILENT))?
}

impl Answer {
    pub(crate) fn into_result(self) -> Result<Self, Fault> {
        match self {
            Self::Declined(cause) => Err(Fault::unsent(cause)),
            Self::Failed(cause) => Err(Fault::unknown(cause)),
            answer => Ok(answer),
        }
    }
}

impl Fault {
    pub(crate) fn unsent(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_have_run: false }
    }

    pub(crate) fn unknown(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_have_run: true }
    }

    pub(crate) fn misfit() -> Self {
        Self::unknown("a member's answer does not fit the call")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<Fault> for streambook::Error {
    fn from(Fault { cause, may_have_run }: Fault) -> Self {
        if may_have_run { Self::OutcomeUnknown(cause) } else { Self::Unavailable(cause) }
    }
}
