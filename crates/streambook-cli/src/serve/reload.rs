//! What `serve` does on SIGHUP.

use std::{io, thread};

use signal_hook::{consts::SIGHUP, iterator::Signals};
use streambook_server::Tls;

/// Reads the certificate again at each SIGHUP. That replaces the signal's default of exiting.
pub fn reload_on_hangup(tls: Option<Tls>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP])?;
    let reload = move || {
        for _ in &mut signals {
            match tls.as_ref().map(Tls::reload) {
                Some(Ok(())) => tracing::info!("reloaded the certificate"),
                Some(Err(error)) => {
                    tracing::error!(%error, "could not reload the certificate; the old one stays");
                }
                None => tracing::info!("ignored SIGHUP, as there is no certificate to reload"),
            }
        }
    };
    thread::Builder::new().name("streambook-reload".into()).spawn(reload).map(drop)
}
