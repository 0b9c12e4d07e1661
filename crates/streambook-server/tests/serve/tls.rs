//! HTTPS, with a certificate made for the test.

use std::{fs, io::Write, time::Duration};

use streambook::Result;
use streambook_server::{Options, Tls};
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{support::*, tls_client};

/// A certificate for `localhost`, and the settings that pair it with its own key or another.
fn certified(has_own_key: bool) -> (CertificateDer<'static>, Result<Tls>) {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let dir = tempfile::tempdir().unwrap();
    let [chain, key] = ["chain.pem", "key.pem"].map(|name| dir.path().join(name));
    fs::write(&chain, own.cert.pem()).unwrap();
    fs::write(&key, if has_own_key { &own } else { &other }.signing_key.serialize_pem()).unwrap();
    (own.cert.der().clone(), Tls::from_pem_files(chain, key))
}

#[test]
fn a_client_that_trusts_the_certificate_is_served_and_plain_text_is_not() {
    let (certificate, tls) = certified(true);
    let options = Options::default().with_idle_timeout(Duration::from_secs(3));
    let server = TestServer::with(options.with_tls(tls.unwrap()));
    let silent = server.send("");
    let plain = server.send(&head("GET /healthz", ""));

    let mut stream = tls_client::connect(server.address, "localhost", certificate);
    stream.write_all(head("GET /v1/tenants", "Connection: close\r\n").as_bytes()).unwrap();
    assert_has(&rest(stream), r#""name":"default""#);

    assert!(!rest(plain).contains("HTTP"));
    assert_eq!(rest(silent), "");
}

#[test]
fn another_certificates_key_is_refused() {
    assert_has(&certified(false).1.unwrap_err().to_string(), "cannot be used");
}
