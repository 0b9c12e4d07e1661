//! `serve` and `token`: the store over HTTP, and who may call it.

mod allocator;
mod config_file;
pub mod handover;
mod logs;
mod member;
mod node;
mod reload;
pub mod settings;
mod socket;
pub mod token;
mod token_store;

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use serde_json::json;
use streambook::Error;
use streambook_client::Client;
use streambook_server::{
    CancellationToken, Options, Server, Tls, TokenFile, api::MemoryBudget,
    internal::options_for_address,
};
use streambook_text::parse_duration;

use self::{
    logs::LogFlags, node::NodeFlags, settings::Settings, token::TokenFlags,
    token_store::logged_tokens,
};
use crate::{
    context::{Context, is_store},
    failure::{Exit, Failure, Outcome, Result},
};

/// How long work whose client has gone, such as a verification, may hold up the exit.
const ABANDON_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
#[command(mut_args = settings::with_variable)]
pub struct Serve {
    /// Read settings from this TOML file, whose keys are the names of these flags. A flag overrides
    /// its variable, which overrides the file
    #[arg(long, value_name = "FILE", env = "STREAMBOOK_CONFIG")]
    config: Option<PathBuf>,
    /// Only check the settings and the files that they name, and show where each comes from
    #[arg(long)]
    check_config: bool,
    #[arg(skip)]
    pub settings: Settings,
    /// Where to listen. Port 0 takes a free one, and only a loopback address does without tokens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420", env = "STREAMBOOK_LISTEN")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    tokens: TokenFlags,
    /// Speak HTTPS with this certificate chain, in PEM form. SIGHUP reads it and its key again
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Answer further connections with 429 [default: 1024]
    #[arg(long, value_name = "N")]
    max_connections: Option<usize>,
    /// Close a connection that brings no whole request head for this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// Close a connection whose client reads nothing for this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    write_timeout: Option<Duration>,
    /// How long requests may take to finish after SIGTERM [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,
    /// The memory that requests in hand share. Past it, large ones get 429 [default: 96]
    #[arg(long, value_name = "MIB")]
    request_memory_mib: Option<u32>,
    #[command(flatten)]
    logs: LogFlags,
    #[command(flatten)]
    node: NodeFlags,
}

impl Serve {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let check_config = self.check_config;
        self.check_and_serve(context).map_err(|failure| match check_config {
            true => Failure { exit: Exit::Usage, ..failure },
            false => failure,
        })
    }

    fn check_and_serve(self, context: &Context<'_>) -> Outcome {
        if context.globals.viewpoint.is_given() {
            return Err(Failure::usage("serve takes neither --at-index nor --at-time"));
        }
        allocator::configure();
        self.logs.install();
        let options = options_for_address(self.listen, self.options(context)?)?;
        let node = self.node.check(context)?;
        if self.check_config {
            return self.settings.print(context.out);
        }
        // The port is bound before the store is opened, so that a refusal creates no store.
        let server = Server::bind(self.listen, options)?;
        // Otherwise clients could use up the descriptors that the store needs for its files.
        if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(%cause, "could not raise the limit on open files");
        }
        let runtime =
            tokio::runtime::Runtime::new().map_err(|it| Error::io("start threads", it))?;
        let entered = runtime.enter();
        stop_on_signals(server.options().shutdown.clone());

        let reload = reload::reload_on_hangup(server.options().tls.clone());
        reload.map_err(|cause| Error::io("handle signals", cause))?;

        let node = node.open(&server, self.tokens.named())?;
        let url = server.url();
        let store_id = node.store_id();
        tracing::info!(url, store_id = store_id.map(tracing::field::display), "listening");
        let listening = json!({
            "url": url,
            "address": server.address(),
            "store_id": store_id,
            "created": node.is_new,
        });
        context.out.report(&listening, format!("Listening on {url}"))?;
        context.out.flush()?;
        node.run(server, &runtime)?;

        drop(entered);
        runtime.shutdown_timeout(ABANDON_AFTER);
        tracing::info!("stopped");
        Ok(Exit::Done)
    }

    fn options(&self, context: &Context<'_>) -> Result<Options> {
        let file = self.tokens.for_server(context)?;
        let token_required = self.relies_on_logged_tokens(context, &file)?;
        let mut options = Options::default().with_tokens(file).with_token_required(token_required);
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            options.tls = Some(Tls::from_pem_files(chain, key).map_err(Failure::input)?);
        }
        options.connections_max = self.max_connections.unwrap_or(options.connections_max);
        options.idle_timeout = self.idle_timeout.unwrap_or(options.idle_timeout);
        options.write_timeout = self.write_timeout.unwrap_or(options.write_timeout);
        options.drain_timeout = self.drain_timeout.unwrap_or(options.drain_timeout);
        if let Some(mib) = self.request_memory_mib {
            options.limits.memory = MemoryBudget::new((mib as usize).saturating_mul(1024 * 1024));
        }
        Ok(options)
    }

    /// Returns whether the server may listen beyond loopback although its file has no token.
    fn relies_on_logged_tokens(&self, context: &Context<'_>, file: &TokenFile) -> Result<bool> {
        if self.listen.ip().to_canonical().is_loopback() || !file.list()?.is_empty() {
            return Ok(false);
        }
        // A member learns of its cluster's tokens only once it listens.
        if self.node.member.is_given() {
            context.out.note(
                "Only the cluster's tokens are accepted. While it has none, every request is \
                 refused: make one with `streambook --dir DIR token create`.",
            );
            return Ok(true);
        }
        let dir = context.dir()?;
        if !is_store(dir) {
            return Ok(false);
        }
        if self.check_config && Client::socket(dir).is_none() {
            context.out.note(
                "The store is not opened, so any tokens in its log are not counted. Only a store \
                 that was restored from a cluster has some.",
            );
            return Ok(false);
        }
        Ok(!logged_tokens(&context.on_this_machine()?).items.is_empty())
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|cause| format!("{cause}; write HOST:PORT"))?;
    // Of the two addresses of `localhost`, more clients try the IPv4 one.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".to_owned())
}

/// The first SIGTERM or SIGINT starts a drain. A second exits, losing nothing acknowledged.
fn stop_on_signals(shutdown: CancellationToken) {
    crate::signals::stop_gracefully(move |signal| {
        tracing::info!(signal, "stopping");
        shutdown.cancel();
    });
}
