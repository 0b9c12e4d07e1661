//! A storage node that serves Streambook under `/catalog`, beside its own routes.
//!
//! ```sh
//! ./x cargo run --package streambook-server --example mounted -- DIR 127.0.0.1:8080
//! ```

use std::{env, net::SocketAddr, path::Path};

use axum::{Router, routing::get};
use streambook::{BoxError, Store};
use streambook_server::{CancellationToken, LocalSocket, Options, TokenFile};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (dir, address) = env::args().nth(1).zip(env::args().nth(2)).ok_or("give DIR and ADDR")?;
    let listener = TcpListener::bind(address).await?;
    let shutdown = CancellationToken::new();
    let stop = shutdown.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stop.cancel()) });
    run(dir.as_ref(), listener, shutdown).await
}

async fn run(
    dir: &Path,
    listener: TcpListener,
    shutdown: CancellationToken,
) -> Result<(), BoxError> {
    let store = Store::open(dir)?;
    // `streambook --dir` now works from another terminal, although this process has the lock.
    let socket = LocalSocket::open(&store, dir)?;

    // The same shutdown ends the watches, which would otherwise keep axum from draining.
    let options =
        Options::default().with_tokens(TokenFile::in_store(dir)).with_shutdown(shutdown.clone());
    let node = Router::new()
        .route("/", get(async || "The node's own page\n"))
        .nest("/catalog", streambook_server::router(store.clone(), &options));

    // Until there is a token, the router needs each peer's address to know that it is local.
    axum::serve(listener, node.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(shutdown.cancelled_owned())
        .await?;
    drop(socket);
    Ok(store.close()?)
}

#[test]
fn the_page_and_the_api_work_under_the_prefix() -> Result<(), BoxError> {
    let dir = tempfile::tempdir()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let shutdown = CancellationToken::new();
    let path = dir.path().to_owned();
    let stop = shutdown.clone();
    let node = runtime.spawn(async move { run(&path, listener, stop).await });

    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let get = |path| agent.get(format!("http://{address}{path}")).call().map(|it| it.into_body());
    assert_eq!(get("/")?.read_to_string()?, "The node's own page\n");
    assert!(get("/catalog")?.read_to_string()?.contains(r#""./catalog/page/main.js""#));
    assert!(get("/catalog/page/main.js")?.read_to_string()?.contains("import"));
    let mut watch = get("/catalog/v1/tenants/default/watch")?;
    shutdown.cancel();
    assert!(watch.read_to_string()?.contains("event: problem"));
    runtime.block_on(node)?
}
