//! HTTPS, through rustls.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;
use streambook::{Error, Result};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{ClientHello, ResolvesServerCert},
        sign::CertifiedKey,
    },
};

/// A certificate chain and its private key. Clones share them.
#[derive(Clone)]
pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    certificate: Arc<Certificate>,
}

/// The two files, and what they held when they were last read without error.
struct Certificate {
    chain: PathBuf,
    key: PathBuf,
    current: RwLock<Arc<CertifiedKey>>,
}

impl Tls {
    /// Reads a chain, the server's own certificate first, and its key.
    ///
    /// # Errors
    /// A file is unreadable or is not PEM, or the key is not that of the certificate.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let chain = chain.as_ref().to_owned();
        let key = key.as_ref().to_owned();
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = ring::default_provider();
        let current = RwLock::new(read_certificate(&chain, &key, &provider)?);
        let certificate = Arc::new(Certificate { chain, key, current });
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::io_from("set up TLS", cause))?
            .with_no_client_auth()
            .with_cert_resolver(certificate.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }

    /// Reads the same files again. New connections get the new certificate, and open ones go on.
    ///
    /// # Errors
    /// As [`from_pem_files`](Self::from_pem_files). The old certificate then stays in use.
    pub fn reload(&self) -> Result<()> {
        let Self { acceptor, certificate } = self;
        let provider = acceptor.config().crypto_provider();
        let renewed = read_certificate(&certificate.chain, &certificate.key, provider)?;
        *certificate.current.write() = renewed;
        Ok(())
    }
}

fn read_certificate(
    chain: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<Arc<CertifiedKey>> {
    let read = |path: &Path| {
        std::fs::read(path)
            .map_err(|it| Error::io_from(format_args!("read {}", path.display()), it))
    };
    // The parser's message could quote a line of the key.
    let lacks = |path: &Path, what| Error::invalid(format!("{} holds no {what}", path.display()));
    let certificates = (CertificateDer::pem_slice_iter(&read(chain)?).collect::<Result<_, _>>())
        .ok()
        .filter(|it: &Vec<_>| !it.is_empty())
        .ok_or_else(|| lacks(chain, "certificate in PEM form"))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| lacks(key, "unencrypted private key in PEM form"))?;
    let certified = CertifiedKey::from_der(certificates, private, provider)
        .map_err(|it| Error::invalid(format!("the certificate and key cannot be used: {it}")))?;
    Ok(Arc::new(certified))
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
