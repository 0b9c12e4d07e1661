//! The one handler that serves every operation.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
    routing::{self, MethodFilter, MethodRouter},
};
use streambook::Store;
use streambook_operations::{
    caller::{Caller, CallerInternals},
    memory,
    problem::{Code, Problem, Result},
    route::Method,
    session::Session,
    wire::JSON,
};
use tokio::time::Instant;

use super::{
    bidi_stream,
    endpoint::{Endpoint, RunUnary, Work},
    endpoints, openapi,
    request::{self, Arguments},
    request_body, server_stream,
    state::{ApiState, run_blocking},
};
use crate::options::Options;

/// Like [`routes`](crate::api::routes), with the limits, the shutdown and the cluster of `options`.
pub fn router(store: Store, options: &Options) -> Router {
    let state = Arc::new(ApiState::new(store, options));
    let document = async || ([(header::CONTENT_TYPE, JSON)], openapi::document());
    let mut router = Router::new().route("/openapi.json", routing::get(document));
    for endpoint in endpoints::all() {
        router = router.route(&endpoint.route.path(), method_router(Arc::clone(&state), endpoint));
    }
    let wrong_method =
        async || Problem::new(Code::MethodNotAllowed, "this path does not take that method");
    let unknown = async || {
        Problem::new(Code::NoSuchRoute, "there is no such route; /openapi.json lists them all")
    };
    router.method_not_allowed_fallback(wrong_method).route("/v1/{*rest}", routing::any(unknown))
}

fn method_router(state: Arc<ApiState>, endpoint: Endpoint) -> MethodRouter {
    let method = match endpoint.route.method {
        Method::Get => MethodFilter::GET,
        Method::Post => MethodFilter::POST,
        Method::Put => MethodFilter::PUT,
        Method::Patch => MethodFilter::PATCH,
        Method::Delete => MethodFilter::DELETE,
    };
    routing::on(method, move |request: Request| async move {
        let Some(caller) = request.extensions().get::<Caller>().cloned() else {
            return Problem::new(Code::Unauthorized, "nothing vouches for this request")
                .into_response();
        };
        let mut response = match respond(&state, endpoint, caller.clone(), request).await {
            Ok(response) => response,
            Err(problem) => caller.redact(problem).into_response(),
        };
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    })
}

async fn respond(
    state: &ApiState,
    endpoint: Endpoint,
    caller: Caller,
    request: Request,
) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let has_json_body = endpoint.has_json_body();
    let (session, mut arguments) =
        request::parse_head(&state.backend, &endpoint.route, has_json_body, caller, &mut head)
            .await?;
    state.wait_for_min_index(&session).await?;
    let _past_store_guard = session.moment()?.map(|_| state.use_past_store());
    match endpoint.work {
        Work::Unary(run) => respond_unary(state, run, session, arguments, body).await,
        Work::ServerStream { open, framing } => {
            server_stream::respond(state, open, framing, session, arguments).await
        }
        Work::BidiStream(parse) => {
            bidi_stream::respond(state, parse(&mut arguments)?, session, body).await
        }
    }
}

async fn respond_unary(
    state: &ApiState,
    run: RunUnary,
    mut session: Session,
    mut arguments: Arguments,
    body: Body,
) -> Result<Response> {
    let mut body_permit = None;
    if let Some(bytes) = &mut arguments.body {
        (*bytes, body_permit) = request_body::read_json(state, &session.memory, body).await?;
    }
    let body_cost = session.memory.bytes();
    let mut deadline = None;
    loop {
        let thread_permit = state.acquire_thread(arguments.workload(), &session).await?;
        let outcome;
        // The work goes on even if the client leaves, so the work must own the memory and permits.
        (outcome, arguments, session, body_permit) = run_blocking(move || {
            let _thread_permit = thread_permit;
            Ok((run(&mut arguments, &session), arguments, session, body_permit))
        })
        .await?;
        let was_refused = outcome.as_ref().is_err_and(|it| it.code == Code::TooManyRequests);
        if !was_refused || arguments.is_body_dropped {
            return outcome;
        }
        // Work that is refused memory has changed nothing. It waits here, without a thread.
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + memory::WAIT_MAX);
        if !session.memory.prepare_retry(body_cost, deadline).await {
            return outcome;
        }
    }
}
