//! The one handler that serves every operation.

use std::{panic::AssertUnwindSafe, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
    routing::{self, MethodFilter, MethodRouter},
};
use futures_util::FutureExt;
use streambook::Store;
use streambook_operations::{
    caller::{Caller, CallerInternals},
    memory,
    problem::{Code, Problem, Result},
    route::Method,
    session::Session,
    wire::JSON,
};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    bidi_stream,
    endpoint::{AwaitUnary, Endpoint, RunUnary, Work},
    endpoints, openapi,
    request::{self, Arguments},
    request_body, server_stream,
    state::{ApiState, panicked, run_blocking},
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
        let mut response = match respond(&state, &endpoint, caller.clone(), request).await {
            Ok(response) => response,
            Err(problem) => caller.redact(problem).into_response(),
        };
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    })
}

async fn respond(
    state: &ApiState,
    endpoint: &Endpoint,
    caller: Caller,
    request: Request,
) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let has_json_body = endpoint.has_json_body();
    let (mut session, mut arguments) =
        request::parse_head(&state.backend, &endpoint.route, has_json_body, caller, &mut head)
            .await?;
    state.wait_for_min_index(&session).await?;
    let _past_store_guard = session.moment()?.map(|_| state.use_past_store());
    // The rarer futures are boxed, so that the common ones stay small and are cheap to move.
    match endpoint.work {
        Work::Unary(run) => {
            let permit = read_body(state, &session, &mut arguments, body).await?;
            Box::pin(run_on_thread(state, run, session, arguments, permit)).await
        }
        Work::AsyncUnary(attempt, run) => {
            let permit = read_body(state, &session, &mut arguments, body).await?;
            if endpoint.route.is_read() {
                session.pass_read_barrier().await?;
            }
            match try_on_runtime(state, attempt, &session, &mut arguments).await {
                Some(outcome) => outcome,
                None => Box::pin(run_on_thread(state, run, session, arguments, permit)).await,
            }
        }
        Work::ServerStream(work) => {
            Box::pin(server_stream::respond(state, work, session, arguments)).await
        }
        Work::BidiStream(parse) => {
            Box::pin(bidi_stream::respond(state, parse(&mut arguments)?, session, body)).await
        }
    }
}

/// Reads the body into `arguments`, if they come as JSON. Returns its share of `bodies_bytes_max`.
async fn read_body(
    state: &ApiState,
    session: &Session,
    arguments: &mut Arguments,
    body: Body,
) -> Result<Option<OwnedSemaphorePermit>> {
    let Some(bytes) = &mut arguments.body else { return Ok(None) };
    let permit;
    (*bytes, permit) = request_body::read_json(state, &session.memory, body).await?;
    Ok(permit)
}

/// Returns `None` if the work needs a thread or must wait for memory. It has then changed nothing.
async fn try_on_runtime(
    state: &ApiState,
    attempt: AwaitUnary,
    session: &Session,
    arguments: &mut Arguments,
) -> Option<Result<Response>> {
    let is_read = arguments.workload().is_read();
    let is_large = arguments.body.as_ref().is_some_and(|it| it.len() > request_body::SMALL_BYTES);
    // A conditional write may read the stream, and may take several attempts.
    if is_large || !(is_read || arguments.conditions.is_empty()) {
        return None;
    }
    let mut _write_permit = None;
    if !is_read {
        match state.acquire_thread(arguments.workload(), session).await {
            Ok(permit) => _write_permit = Some(permit),
            Err(refusal) => return Some(Err(refusal)),
        }
    }
    let work = AssertUnwindSafe(attempt(arguments, session)).catch_unwind();
    match session.blocking.forbidden_in(work).await {
        (Err(_panic), _) => Some(Err(panicked())),
        (Ok(Err(_)), true) => None,
        (Ok(Err(problem)), _) if problem.code == Code::TooManyRequests => None,
        (Ok(outcome), _) => Some(outcome),
    }
}

async fn run_on_thread(
    state: &ApiState,
    run: RunUnary,
    mut session: Session,
    mut arguments: Arguments,
    mut body_permit: Option<OwnedSemaphorePermit>,
) -> Result<Response> {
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
