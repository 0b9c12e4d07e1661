//! Protects a server without tokens from other machines, and from web pages.
//!
//! Such a server trusts any request from its own machine. A browser on that machine sends requests
//! for every page that it shows, so the peer's address alone is not enough.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{ConnectInfo, Request},
    http::{HeaderValue, header, uri::Authority},
};
use streambook_operations::problem::{Code, Problem, Result};

/// Refuses a request that cannot be trusted without a token.
///
/// `is_public` marks a route that reveals nothing about the store, so another site may link to it.
pub(super) fn check(request: &Request, is_public: bool) -> Result<()> {
    let forbidden = |detail| Err(Problem::new(Code::Forbidden, detail));
    let Some(ConnectInfo(peer)) = request.extensions().get::<ConnectInfo<SocketAddr>>() else {
        return forbidden(
            "the server cannot tell where this request is from: give the router tokens, or serve \
             it with into_make_service_with_connect_info::<SocketAddr>()",
        );
    };
    if !is_loopback(peer.ip()) {
        return forbidden("without tokens, the server answers only its own machine");
    }
    let header = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let target = request.uri().authority().map(|it| it.as_str().as_bytes());
    // A page whose own name was pointed at 127.0.0.1 is "same-origin", but still sends that name.
    let Some(host) = target.or(header(header::HOST.as_str())).filter(|host| is_local(host)) else {
        return forbidden("without tokens, the Host must be localhost or a loopback address");
    };
    let is_same_origin = |origin: &[u8]| {
        let origin = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        origin.is_some_and(|origin| origin.eq_ignore_ascii_case(host))
    };
    let is_cross_origin = header(header::ORIGIN.as_str()).is_some_and(|it| !is_same_origin(it))
        || header("sec-fetch-site").is_some_and(|site| site != b"same-origin" && site != b"none");
    let is_link = is_public && header("sec-fetch-mode") == Some(b"navigate");
    if is_cross_origin && !is_link {
        return forbidden("without tokens, a page of another origin may not call");
    }
    Ok(())
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn is_local(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback)
    })
}
