//! One direction of the network between two members, which a test can break.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
};

use parking_lot::{Condvar, Mutex};

const RECORDED_BYTES_MAX: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Open,
    /// Bytes are silently held up, and arrive late once the link is open again.
    Stalled,
    /// Calls arrive, but their answers are held up.
    RepliesStalled,
    /// Connections are closed.
    Closed,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    link: Mutex<Link>,
    changed: Condvar,
    target: Mutex<Option<String>>,
    /// What the caller sent on each connection.
    recorded: Mutex<Vec<Vec<u8>>>,
}

impl Proxy {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::default();
        let address = listener.local_addr().unwrap();
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || accept(&listener, &weak));
        Self { address, shared }
    }

    /// Sets the address to forward to. With `None` it forwards nothing, since another process may
    /// have taken a dead member's port.
    pub fn forward_to(&self, target: Option<&str>) {
        *self.shared.target.lock() = target.map(str::to_owned);
    }

    pub fn set(&self, link: Link) {
        *self.shared.link.lock() = link;
        self.shared.changed.notify_all();
    }

    pub fn recorded(&self) -> Vec<Vec<u8>> {
        self.shared.recorded.lock().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Link::Closed);
        self.shared = Arc::default();
        drop(TcpStream::connect(self.address));
    }
}

fn accept(listener: &TcpListener, shared: &Weak<Shared>) {
    while let (Ok((caller, _)), Some(shared)) = (listener.accept(), shared.upgrade()) {
        let target = shared.target.lock().clone();
        let Some(callee) = target.and_then(|it| TcpStream::connect(it).ok()) else { continue };
        let mut recorded = shared.recorded.lock();
        let calls = (&caller, &callee, Some(recorded.len()));
        recorded.push(Vec::new());
        for (from, to, record) in [calls, (&callee, &caller, None)] {
            let from = from.try_clone().unwrap();
            let to = to.try_clone().unwrap();
            let shared = Arc::clone(&shared);
            thread::spawn(move || shared.forward(from, to, record));
        }
    }
}

impl Shared {
    /// Copies bytes in one direction. For the caller's direction, `record` is the index of its
    /// recording.
    fn forward(&self, mut from: TcpStream, mut to: TcpStream, record: Option<usize>) {
        let mut buffer = vec![0; 64 * 1024];
        let _ = to.set_nodelay(true);
        loop {
            let bytes = from.read(&mut buffer).map_or(&[][..], |length| &buffer[..length]);
            let is_held = |it: &mut Link| {
                *it == Link::Stalled || *it == Link::RepliesStalled && record.is_none()
            };
            let mut link = self.link.lock();
            self.changed.wait_while(&mut link, is_held);
            let is_closed = *link == Link::Closed;
            drop(link);
            if let Some(at) = record {
                let recorded = &mut self.recorded.lock()[at];
                recorded.extend(bytes.iter().take(RECORDED_BYTES_MAX - recorded.len()));
            }
            if is_closed || bytes.is_empty() || to.write_all(bytes).is_err() {
                let _ = from.shutdown(Shutdown::Both);
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}
