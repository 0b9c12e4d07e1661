//! One connection between two members, under the Noise protocol with a pre-shared key.
//!
//! The handshake proves that both know the secret without sending it, and yields fresh keys. So a
//! recorded message is of no use on any other connection, in this cluster or another.

use std::{
    io::{self, ErrorKind},
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use snow::{
    Builder, HandshakeState, TransportState,
    resolvers::{DefaultResolver, FallbackResolver, RingResolver},
};
use streambook::{internal::check_limit, limits::ENTRY_BYTES_MAX};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::{
    budget::{Budget, Reservation},
    config::Secret,
};

/// A connection starts with these bytes, followed by the version of the protocol. No HTTP request
/// and no TLS handshake has this first byte.
pub(crate) const MAGIC: [u8; 7] = *b"\xf5sbraft";
/// The version of the protocol. Members talk only if they have the same.
const VERSION: u8 = 2;
const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const TAG_BYTES: usize = 16;
/// The most content in one frame, which is one Noise message. A longer message takes several
/// frames.
const FRAME_BYTES_MAX: usize = u16::MAX as usize - TAG_BYTES;
const MESSAGE_BYTES_MAX: usize = 4 * ENTRY_BYTES_MAX;
/// A sender that falls silent in the middle of a message must not keep its reservation.
const FRAME_TIMEOUT: Duration = Duration::from_secs(10);
/// The listener closes a connection that brings no request for this long.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

pub(crate) struct Channel {
    stream: BufReader<TcpStream>,
    keys: TransportState,
}

impl Channel {
    pub(super) async fn connect(address: &str, secret: &Secret) -> io::Result<Self> {
        if let Some(channel) = Self::initiate(address, secret, VERSION).await? {
            return Ok(channel);
        }
        // An older member hangs up without a reason, so only its own handshake can identify it.
        for older in 1..VERSION {
            if Self::initiate(address, secret, older).await?.is_some() {
                return Err(version_mismatch(older));
            }
        }
        Err(io::Error::other("it is no member of a cluster, or has another secret"))
    }

    /// Does the handshake of one version of the protocol. Returns `None` if the other end refuses
    /// it.
    async fn initiate(address: &str, secret: &Secret, version: u8) -> io::Result<Option<Self>> {
        let mut stream = buffered(TcpStream::connect(address).await?)?;
        let greeting = [&MAGIC[..], &[version]].concat();
        let mut handshake = builder(secret, &greeting)?.build_initiator().map_err(invalid_data)?;
        // A member that opens with an older version adds its own, so that it is not taken for old.
        let own_version: &[u8] = if version == VERSION { &[] } else { &[VERSION] };
        let opening = handshake_frame(&mut handshake, own_version)?;
        stream.write_all(&[&greeting[..], &opening].concat()).await?;
        let Ok(reply) = read_frame(&mut stream).await else { return Ok(None) };
        if handshake.read_message(&reply, &mut [0; TAG_BYTES]).is_err() {
            return Ok(None);
        }
        Ok(Some(Self { stream, keys: handshake.into_transport_mode().map_err(invalid_data)? }))
    }

    /// Answers a handshake. The opening could be a replay, so only the first message that is
    /// received afterwards proves that the caller has the secret.
    pub(crate) async fn accept(stream: TcpStream, secret: &Secret) -> io::Result<Self> {
        let mut stream = buffered(stream)?;
        let mut greeting = [0; MAGIC.len() + 1];
        stream.read_exact(&mut greeting).await?;
        let [magic @ .., version] = greeting;
        if magic != MAGIC {
            return Err(io::Error::other("it speaks another protocol"));
        }
        let mut handshake = builder(secret, &greeting)?.build_responder().map_err(invalid_data)?;
        let opening = read_frame(&mut stream).await?;
        let refused = |_| io::Error::other("it has another secret");
        let mut payload = [0; TAG_BYTES];
        let length = handshake.read_message(&opening, &mut payload).map_err(refused)?;
        if version != VERSION {
            return Err(match payload[..length].first().copied().unwrap_or(version) {
                VERSION => {
                    io::Error::other("its last handshake was cut off, and it will try again")
                }
                theirs => version_mismatch(theirs),
            });
        }
        stream.write_all(&handshake_frame(&mut handshake, &[])?).await?;
        Ok(Self { stream, keys: handshake.into_transport_mode().map_err(invalid_data)? })
    }

    /// Sends a message: its length, as 4 big-endian bytes, and then its content.
    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut plain = postcard::to_extend(message, vec![0; 4]).map_err(invalid_data)?;
        let length = u32::try_from(within_limit(plain.len() - 4)?).map_err(invalid_data)?;
        plain[..4].copy_from_slice(&length.to_be_bytes());
        for chunk in plain.chunks(FRAME_BYTES_MAX) {
            let frame = frame(chunk.len() + TAG_BYTES, |out| self.keys.write_message(chunk, out))?;
            self.stream.write_all(&frame).await?;
        }
        Ok(())
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (start, length) = self.receive_start().await?;
        self.receive_rest(start, length).await
    }

    /// Reads a long message only once `budget` has room for it. A short one, such as a heartbeat or
    /// a vote, never waits.
    pub(crate) async fn receive_within<T: DeserializeOwned>(
        &mut self,
        budget: &Budget,
    ) -> io::Result<(T, Option<Reservation>)> {
        let (start, length) = self.receive_start().await?;
        let reservation =
            if start.len() < length { Some(budget.reserve(length).await?) } else { None };
        Ok((self.receive_rest(start, length).await?, reservation))
    }

    /// Receives a message's first frame. Returns the content in it, and the length of the whole
    /// content.
    async fn receive_start(&mut self) -> io::Result<(Vec<u8>, usize)> {
        let plain = self.receive_frame().await?;
        let (length, start) = plain.split_first_chunk().ok_or_else(|| invalid_data("no length"))?;
        Ok((start.to_vec(), within_limit(u32::from_be_bytes(*length) as usize)?))
    }

    async fn receive_rest<T: DeserializeOwned>(
        &mut self,
        mut content: Vec<u8>,
        length: usize,
    ) -> io::Result<T> {
        content.reserve_exact(length.saturating_sub(content.len()));
        while content.len() < length {
            content.extend(timeout(FRAME_TIMEOUT, self.receive_frame()).await??);
        }
        postcard::from_bytes(&content).map_err(invalid_data)
    }

    async fn receive_frame(&mut self) -> io::Result<Vec<u8>> {
        let frame = read_frame(&mut self.stream).await?;
        let mut plain = vec![0; frame.len()];
        let length = self.keys.read_message(&frame, &mut plain).map_err(invalid_data)?;
        plain.truncate(length);
        Ok(plain)
    }

    /// Whether an idle connection has not been closed from the other end.
    pub(super) fn is_open(&self) -> bool {
        self.stream.get_ref().try_read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    }
}

fn version_mismatch(version: u8) -> io::Error {
    let cause = format!(
        "it speaks version {version} of the cluster protocol, and this member speaks version \
         {VERSION}; stop every member, then start them all with the same release"
    );
    io::Error::new(ErrorKind::Unsupported, cause)
}

fn builder<'a>(secret: &'a Secret, greeting: &'a [u8]) -> io::Result<Builder<'a>> {
    let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
    let builder =
        Builder::with_resolver(PATTERN.parse().map_err(invalid_data)?, Box::new(resolver));
    builder.prologue(greeting).and_then(|it| it.psk(0, &secret.0)).map_err(invalid_data)
}

fn buffered(stream: TcpStream) -> io::Result<BufReader<TcpStream>> {
    stream.set_nodelay(true)?;
    Ok(BufReader::with_capacity(32 * 1024, stream))
}

fn handshake_frame(handshake: &mut HandshakeState, payload: &[u8]) -> io::Result<Vec<u8>> {
    frame(128, |out| handshake.write_message(payload, out))
}

/// Builds a frame: the Noise message that `write` makes, of up to `capacity` bytes, after its
/// length as 2 big-endian bytes.
fn frame(
    capacity: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 2 + capacity];
    let length = write(&mut frame[2..]).map_err(invalid_data)?;
    frame[..2].copy_from_slice(&u16::try_from(length).map_err(invalid_data)?.to_be_bytes());
    frame.truncate(2 + length);
    Ok(frame)
}

async fn read_frame(stream: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

fn within_limit(length: usize) -> io::Result<usize> {
    check_limit("bytes in a message", length, MESSAGE_BYTES_MAX).map_err(invalid_data)?;
    Ok(length)
}

fn invalid_data(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}
