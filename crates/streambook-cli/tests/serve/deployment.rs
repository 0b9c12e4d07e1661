//! The configuration files of the manual and of `deploy/`, with real members on loopback.

use std::io::{Read, Write};

use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    config::write_certificate,
    members::{self, Process},
    proxy::Proxy,
    support::{Run, Sandbox, assert_has},
    tls_client,
    wait::eventually,
};

const PAGE: &str = include_str!("../../../../docs/operate/deployment.md");
const EXAMPLE: &str = include_str!("../../../../deploy/streambook.toml");

/// Replaces what a file says about other machines and about absolute paths.
fn localize(config: &str, sandbox: &Sandbox, peers: &[Proxy]) -> String {
    let bucket = sandbox.path("bucket").display().to_string();
    let mut config = config
        .replace("/var/lib/streambook/", "")
        .replace("0.0.0.0:7420", "127.0.0.1:0")
        .replace("s3://BUCKET", &format!("file://{bucket}"));
    for (node, proxy) in (1..).zip(peers) {
        config = config.replace(&format!("node-{node}.example:7420"), &proxy.address.to_string());
    }
    config
}

/// Returns the whole answer to a request for `/metrics` over TLS.
fn scrape(sandbox: &Sandbox, url: &str, token: &str) -> String {
    let certificate = CertificateDer::from_pem_file(sandbox.path("1/cert.pem")).unwrap();
    let address = url.strip_prefix("https://").unwrap();
    let mut stream = tls_client::connect(address, "127.0.0.1", certificate);
    let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nConnection: close");
    write!(stream, "GET /metrics HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn three_members_start_from_the_manuals_file_and_are_scraped() {
    let sandbox = Sandbox::empty();
    let proxies = [(); 3].map(|()| Proxy::new());
    let config = PAGE.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    write_certificate(&sandbox, "1");
    std::fs::create_dir(sandbox.path("bucket")).unwrap();
    let mut running = Vec::new();
    for (node, proxy) in (1..).zip(&proxies) {
        sandbox.write(&format!("{node}/streambook.toml"), localize(config, &sandbox, &proxies));
        for file in ["cert.pem", "key.pem"] {
            sandbox.write(&format!("{node}/{file}"), sandbox.read(&format!("1/{file}")));
        }
        sandbox.ok(&format!("init --dir {node}/store"));
        let mut serve = sandbox
            .command(&format!("serve --json --config {node}/streambook.toml {}", members::CALM));
        serve.env_remove("STREAMBOOK_DIR").env("STREAMBOOK_NODE_ID", node.to_string());
        serve.env("STREAMBOOK_CLUSTER_SECRET", members::SECRET).env("STREAMBOOK_LOG", "warn");
        let member = Process::spawn(serve).unwrap();
        proxy.forward_to(member.url.strip_prefix("https://"));
        running.push(member);
    }
    eventually(|| {
        let status = sandbox.run("--dir 1/store cluster status --check");
        if status.status == Some(0) { Ok(()) } else { Err(status) }
    });
    let token = sandbox.ok("--dir 1/store token create prometheus --operator").stdout;
    sandbox.ok("--dir 1/store stream create web/clicks");
    sandbox.ok("--dir 1/store stream append web/clicks 'home page'");

    for member in &running {
        eventually(|| {
            let metrics = scrape(&sandbox, &member.url, token.trim());
            let lines = ["cluster_has_leader 1", "offload_lag_entries 0", "data_outage 0"];
            let has = |line| metrics.contains(&format!("\nstreambook_{line}"));
            if lines.into_iter().all(has) { Ok(()) } else { Err(metrics) }
        });
        assert_has(&scrape(&sandbox, &member.url, "wrong"), "HTTP/1.1 401");
    }
    assert_has(&sandbox.ok("--dir 3/store stream read web/clicks").stdout, "home page");
    assert_has(&sandbox.ok("log dump --archive bucket/catalog").stdout, "clicks");
}

#[test]
fn the_example_passes_a_check_with_and_without_its_optional_lines() {
    let sandbox = Sandbox::with_store();
    write_certificate(&sandbox, ".");
    sandbox.ok("log keygen signing.key --name example.com/catalog");
    let example = localize(EXAMPLE, &sandbox, &[]);
    let settings = example.lines().filter(|line| !line.starts_with("# "));
    let everything = Vec::from_iter(settings.map(|line| line.trim_start_matches('#'))).join("\n");
    for (config, is_member) in [(example, false), (everything, true)] {
        sandbox.write("streambook.toml", config);
        let mut check = sandbox.command("serve --config streambook.toml --check-config");
        let output = check.env("STREAMBOOK_CLUSTER_SECRET", members::SECRET).output().unwrap();
        assert_eq!(Run::from(output).exits(0).stdout.contains("3=node-3.example"), is_member);
    }
}
