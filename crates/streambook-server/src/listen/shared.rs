//! One port for both HTTP and a cluster's members, told apart by the first byte that they send.

use std::{io, net::SocketAddr, time::Duration};

use streambook_raft::internal::PeerListener;
use tokio::{net::TcpStream, sync::Mutex, task::JoinSet, time::timeout};

use super::{
    connections::{Listener, files_for_connections},
    server::Port,
};

/// A member speaks at once. Whoever stays silent for this long is left to HTTP and its limits.
const FIRST_BYTE_WITHIN: Duration = Duration::from_secs(2);
const UNSORTED_MAX: usize = 512;

type Accepted = (TcpStream, Option<SocketAddr>);

pub(super) struct SharedPort {
    port: Port,
    door: PeerListener,
    unsorted_max: usize,
    unsorted: Mutex<JoinSet<Option<Accepted>>>,
}

impl SharedPort {
    pub(super) fn new(port: Port, door: PeerListener) -> Self {
        let unsorted_max = UNSORTED_MAX.min(files_for_connections() / 8);
        Self { port, door, unsorted_max, unsorted: Mutex::default() }
    }
}

impl Listener for SharedPort {
    type Stream = TcpStream;

    async fn accept(&self) -> io::Result<Accepted> {
        let mut unsorted = self.unsorted.lock().await;
        loop {
            tokio::select! {
                Some(sorted) = unsorted.join_next() => {
                    if let Ok(Some(client)) = sorted {
                        return Ok(client);
                    }
                }
                accepted = self.port.accept(), if unsorted.len() < self.unsorted_max => {
                    unsorted.spawn(sort(accepted?, self.door.clone()));
                }
            }
        }
    }
}

/// Gives the connection back unless it is a member's.
async fn sort((stream, peer): Accepted, door: PeerListener) -> Option<Accepted> {
    let mut first = [0];
    let peeked = timeout(FIRST_BYTE_WITHIN, stream.peek(&mut first)).await;
    if !matches!(peeked, Ok(Ok(1))) || first != [PeerListener::FIRST_BYTE] {
        return Some((stream, peer));
    }
    door.admit(stream.into_std().ok()?);
    None
}
