//! One port for both HTTP clients and a cluster's members, told apart by their first byte.

use std::{io, mem, net::SocketAddr, time::Duration};

use axum::Router;
use streambook::Result;
use streambook_raft::internal::PeerListener;
use tokio::{
    net::TcpStream,
    sync::Mutex,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    connections::{self, Listener, descriptors_for_connections},
    server::{Port, Server},
};

/// A member sends at once. A connection that is silent for this long is left to HTTP's limits.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(2);
/// The most connections whose first byte is awaited at once.
const UNCLASSIFIED_MAX: usize = 512;
/// A client that has just found this member ready has this long to send its request.
const DRAIN_DELAY_MIN: Duration = Duration::from_millis(250);

type Accepted = (TcpStream, Option<SocketAddr>);

/// Like [`Server::run`], but passes the connections of a cluster's other members to `peers`. Those
/// do not count toward the limit on connections.
///
/// At the shutdown, `/readyz` fails at once, but the port stays open until `before_drain` has ended,
/// since the other members may need it for that.
///
/// # Errors
/// The port could not be registered with the runtime.
pub async fn serve_with_peers(
    server: Server,
    router: Router,
    peers: PeerListener,
    before_drain: impl Future<Output = ()>,
) -> Result<()> {
    let (port, mut options) = server.into_parts()?;
    let drain = CancellationToken::new();
    let shutdown = mem::replace(&mut options.shutdown, drain.clone());
    let start_drain = async {
        shutdown.cancelled().await;
        tokio::join!(before_drain, sleep(DRAIN_DELAY_MIN));
        drain.cancel();
    };
    let unclassified_max = UNCLASSIFIED_MAX.min(descriptors_for_connections() / 8);
    let port = SharedPort { port, peers, unclassified_max, unclassified: Mutex::default() };
    tokio::join!(connections::serve(port, router, options), start_drain);
    Ok(())
}

struct SharedPort {
    port: Port,
    peers: PeerListener,
    unclassified_max: usize,
    unclassified: Mutex<JoinSet<Option<Accepted>>>,
}

impl Listener for SharedPort {
    type Stream = TcpStream;

    async fn accept(&self) -> io::Result<Accepted> {
        let mut unclassified = self.unclassified.lock().await;
        loop {
            tokio::select! {
                Some(classified) = unclassified.join_next() => {
                    if let Ok(Some(client)) = classified {
                        return Ok(client);
                    }
                }
                accepted = self.port.accept(), if unclassified.len() < self.unclassified_max => {
                    unclassified.spawn(classify(accepted?, self.peers.clone()));
                }
            }
        }
    }
}

/// Passes a member's connection to `peers`, and returns any other.
async fn classify((stream, address): Accepted, peers: PeerListener) -> Option<Accepted> {
    let mut first = [0];
    let peeked = timeout(FIRST_BYTE_TIMEOUT, stream.peek(&mut first)).await;
    if !matches!(peeked, Ok(Ok(1))) || first != [PeerListener::FIRST_BYTE] {
        return Some((stream, address));
    }
    peers.admit(stream.into_std().ok()?);
    None
}
