//! HTTPS, through rustls.

use std::{fmt, path::Path, sync::Arc};

use streambook::{Error, Result};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// A certificate chain and its private key.
#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Reads a chain, the server's own certificate first, and its key.
    ///
    /// # Errors
    /// A file is unreadable or is not PEM, or the key is not that of the certificate.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let read = |path: &Path| {
            std::fs::read(path).map_err(|it| Error::io(format_args!("read {}", path.display()), it))
        };
        // The parser's own words could quote a line of the key.
        let lacks =
            |path: &Path, what| Error::invalid(format!("{} holds no {what}", path.display()));
        let certificates = (CertificateDer::pem_slice_iter(&read(chain)?)
            .collect::<Result<_, _>>())
        .ok()
        .filter(|it: &Vec<_>| !it.is_empty())
        .ok_or_else(|| lacks(chain, "certificate in PEM form"))?;
        let private = PrivateKeyDer::from_pem_slice(&read(key)?)
            .map_err(|_| lacks(key, "unencrypted private key in PEM form"))?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let mut config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(certificates, private))
            .map_err(|it| {
                Error::invalid(format!("the certificate and key cannot be used: {it}"))
            })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
