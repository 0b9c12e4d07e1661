//! The one handler that serves every operation.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
    routing::{self, MethodFilter, MethodRouter},
};
use streambook::Store;
use streambook_operations::{
    caller::{Caller, CallerInternals},
    problem::{Code, Problem, Result},
    route::Method,
    wire::JSON,
};

use super::{
    bidi_stream,
    endpoint::{Endpoint, Work},
    endpoints,
    freshness::PassedBarrier,
    openapi, request, server_stream,
    state::ApiState,
    unary,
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
    // A stream or a write may read again long after the request arrived.
    let is_single_read = endpoint.route.is_read() && matches!(endpoint.work, Work::Unary(_));
    if is_single_read && head.extensions.get::<PassedBarrier>().is_some() {
        session.note_read_barrier();
    }
    state.wait_for_min_index(&session).await?;
    let _past_store_guard = session.moment()?.map(|_| state.use_past_store());
    // The rarer futures are boxed, so that the common one stays small and is cheap to move.
    match endpoint.work {
        Work::Unary(work) => unary::respond(state, work, session, arguments, body).await,
        Work::ServerStream(work) => {
            Box::pin(server_stream::respond(state, work, session, arguments)).await
        }
        Work::BidiStream(parse) => {
            Box::pin(bidi_stream::respond(state, parse(&mut arguments)?, session, body)).await
        }
    }
}
