//! How a store is served.

use std::time::Duration;

use derive_setters::Setters;
use streambook::{
    Error, Result,
    internal::{check_duration, check_limit},
    limits,
};
use streambook_operations::{limits::Limits, token_file::TokenFile};
use tokio_util::sync::CancellationToken;

/// Settings for [`router`](crate::router) and [`Server`](crate::Server).
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct Options {
    /// Who may call, beside the tokens in the store's log. Without any, whoever is on this machine
    /// may do anything, and nobody else.
    pub tokens: Option<TokenFile>,
    /// Refuses every request without a token, even while there is none. A `Server` may then bind any
    /// address without a token in its file, as a member whose tokens are in the log must.
    pub token_required: bool,
    /// The bounds on requests.
    pub limits: Limits,
    /// Cancel it to stop: watches end, `/readyz` fails, and a [`Server`](crate::Server) drains.
    pub shutdown: CancellationToken,
    /// Connections that a `Server` keeps open at once: 1,024 by default. Further ones get 429.
    pub connections_max: usize,
    /// How long a `Server` waits for a handshake, or for the whole head of a connection's first or
    /// next request: 30 s by default.
    pub idle_timeout: Duration,
    /// How long a `Server` waits for a client to take any more of a response: 30 s by default.
    pub write_timeout: Duration,
    /// How long a stopping `Server` lets requests finish: 10 s by default.
    pub drain_timeout: Duration,
    /// The cluster that the store is a member of, for `/v1/cluster`, `/readyz` and `/metrics`.
    #[cfg(feature = "cluster")]
    pub cluster: Option<streambook_raft::Cluster>,
    /// Makes a `Server` speak HTTPS.
    #[cfg(feature = "tls")]
    pub tls: Option<crate::tls::Tls>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tokens: None,
            token_required: false,
            limits: Limits::default(),
            shutdown: CancellationToken::new(),
            connections_max: 1024,
            idle_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(10),
            #[cfg(feature = "cluster")]
            cluster: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl Options {
    pub(crate) fn validate(&self) -> Result<()> {
        const CONNECTIONS_MAX: usize = 1_000_000;
        if self.connections_max == 0 || self.idle_timeout.is_zero() || self.write_timeout.is_zero()
        {
            return Err(Error::invalid("the connection limit and the timeouts must be above 0"));
        }
        check_limit("connections", self.connections_max, CONNECTIONS_MAX)?;
        for timeout in [self.idle_timeout, self.write_timeout, self.drain_timeout] {
            check_duration("a timeout", timeout, limits::WAIT_MAX)?;
        }
        Ok(())
    }
}
