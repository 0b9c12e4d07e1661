//! Without tokens, only this machine's own programs and the server's own page get in.

use std::net::SocketAddr;

use axum::{Router, body::Body, extract::ConnectInfo, http::Request};
use streambook::Store;
use streambook_server::{Grant, Options, router};
use tower::ServiceExt;

use crate::support::*;

const CREATE: &str = "POST /v1/tenants/default/namespaces";

#[test]
fn another_origin_can_neither_read_nor_write() {
    let server = TestServer::new();
    let foreign: [&[_]; 9] = [
        &[("origin", "https://elsewhere.example")],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate")],
        // This name was pointed at this machine after its page had loaded.
        &[("host", "rebound.example"), ("origin", "http://rebound.example")],
        &[("host", "localhost.rebound.example")],
        &[("host", "127.0.0.1.rebound.example")],
    ];
    let lines =
        [CREATE, "GET /metrics", "GET /v1/tenants", "OPTIONS /v1/tenants", "GET /v1/log/head"];
    for (headers, line) in foreign.into_iter().flat_map(|it| lines.map(|line| (it, line))) {
        let response = server.open(line, headers, r#"{"name":"x"}"#);
        assert_eq!(response.status(), 403, "{line} {headers:?}");
        assert!(!response.headers().contains_key("access-control-allow-origin"));
    }
    assert_eq!(server.store.head().unwrap().index.get(), 0);
}

#[test]
fn its_own_page_and_plain_clients_can() {
    let server = TestServer::new();
    let own = format!("http://{}", server.address);
    let allowed: [&[_]; 5] = [
        &[],
        &[("origin", own.as_str()), ("sec-fetch-site", "same-origin")],
        &[("host", "LOCALHOST:9"), ("origin", "http://localhost:9")],
        &[("host", "[::1]:9")],
        &[("sec-fetch-site", "none")],
    ];
    for (at, headers) in allowed.into_iter().enumerate() {
        let answer = server.ask(CREATE, headers, &format!(r#"{{"name":"n{at}"}}"#));
        assert_eq!(answer.status, 200, "{headers:?}: {answer:?}");
    }
    let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate")];
    assert_eq!(server.ask("GET /", &link, "").status, 200);
    assert_eq!(server.ask("GET /", &[("host", "rebound.example")], "").status, 403);

    // A browser does not add a token by itself, so with one the server may have any name.
    let token = format!("Bearer {}", server.token("ops", None, Grant::Read));
    let headers = [("host", "catalog.example"), ("authorization", &token)];
    assert_eq!(server.ask("GET /v1/tenants", &headers, "").status, 200);
}

#[test]
fn a_mounted_router_without_tokens_answers_only_this_machine() {
    let catalog = router(Store::temporary().unwrap(), &Options::default());
    let node = Router::new().nest("/catalog", catalog);
    let runtime = runtime();
    let status = |path: &str, peer: Option<&str>| {
        let mut request =
            Request::get(path).header("host", "localhost").body(Body::empty()).unwrap();
        if let Some(peer) = peer {
            request.extensions_mut().insert(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        }
        runtime.block_on(node.clone().oneshot(request)).unwrap().status()
    };
    let peers = [None, Some("192.0.2.1:1"), Some("127.0.0.1:1"), Some("[::ffff:127.0.0.1]:1")];
    assert_eq!(
        peers.map(|peer| status(&format!("/catalog{PRESENCE}"), peer)),
        [403, 403, 200, 200]
    );
    assert_eq!(status("/the-nodes-own", None), 404);
}
