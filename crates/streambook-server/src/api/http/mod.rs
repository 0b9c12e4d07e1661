//! Operations as HTTP: one handler, which every route shares.

mod body;
mod conditions;
mod dialogue;
mod endpoint;
mod flow;
mod request;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::header,
    response::{IntoResponse, Response},
    routing::{self, MethodFilter, MethodRouter},
};
use parking_lot::Mutex;
use streambook::{Error, Store, internal::check_duration};
use tokio::{sync::Semaphore, task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

use self::request::Arguments;
pub(crate) use self::{
    endpoint::{Describe, Endpoint, Reply, Work},
    request::{ACTOR, IDEMPOTENCY_KEY, LAST_EVENT_ID},
};
use super::{
    Limits, Result, memory, operations,
    pool::{Permit, Pool, semaphore},
    route::Verb,
    session::{Origin, Session, Source},
    threads::Workload,
};
use crate::{Caller, Code, Problem};

pub(crate) const JSON: &str = "application/json";
pub(crate) const JSON_LINES: &str = "application/x-ndjson";
pub(crate) const EVENTS: &str = "text/event-stream";
pub(crate) const BYTES: &str = "application/octet-stream";
/// The header that describes an archive.
pub(crate) const EXPORTED: &str = "streambook-exported";
/// Makes nginx pass on a streamed answer as it comes. By default it waits for its buffer to fill.
const UNBUFFERED: (&str, &str) = ("x-accel-buffering", "no");
const WAIT_MS_DEFAULT: u64 = 1000;
const PAST_KEPT_FOR: Duration = Duration::from_secs(30);

/// What the requests to one router share.
struct Server {
    store: Store,
    source: Arc<Source>,
    shutdown: CancellationToken,
    watchers: Pool,
    dialogues: Pool,
    body_bytes: Arc<Semaphore>,
    /// The timer of the last [`PastReaper`].
    reaping: Mutex<Option<JoinHandle<()>>>,
}

pub(crate) fn router(store: Store, options: &crate::Options) -> Router {
    let (limits, shutdown) = (options.limits.clone(), options.shutdown.clone());
    let server = Arc::new(Server {
        watchers: Pool::new("watches and waiting reads", limits.watchers_max),
        dialogues: Pool::new("batches and running consumers", limits.dialogues_max),
        body_bytes: semaphore(limits.bodies_bytes_max),
        source: Source::new(Origin::Store(store.clone()), limits),
        reaping: Mutex::default(),
        store,
        shutdown,
    });
    #[cfg(feature = "cluster")]
    server.source.cluster.get_or_init(|| options.cluster.clone());
    let document = || async { ([(header::CONTENT_TYPE, JSON)], super::document()) };
    let unknown = || async {
        Problem::new(Code::NoSuchRoute, "there is no such route; /openapi.json lists them all")
    };
    let router = Router::new().route("/openapi.json", routing::get(document));
    let add = |router: Router, endpoint: Endpoint| {
        router.route(&endpoint.route.path(), method_router(Arc::clone(&server), endpoint))
    };
    let router = operations::all().into_iter().fold(router, add);
    let wrong_method =
        || async { Problem::new(Code::MethodNotAllowed, "this path does not take that method") };
    router.method_not_allowed_fallback(wrong_method).route("/v1/{*rest}", routing::any(unknown))
}

fn method_router(server: Arc<Server>, endpoint: Endpoint) -> MethodRouter {
    let method = match endpoint.route.verb {
        Verb::Get => MethodFilter::GET,
        Verb::Post => MethodFilter::POST,
        Verb::Put => MethodFilter::PUT,
        Verb::Patch => MethodFilter::PATCH,
        Verb::Delete => MethodFilter::DELETE,
    };
    routing::on(method, move |request: Request| async move {
        let Some(caller) = request.extensions().get::<Caller>().cloned() else {
            return Problem::new(Code::Unauthorized, "nothing vouches for this request")
                .into_response();
        };
        let answer = server.answer(endpoint, caller.clone(), request).await;
        let mut response = answer.unwrap_or_else(|it| it.shown_to(&caller).into_response());
        let never = header::HeaderValue::from_static("no-store");
        response.headers_mut().insert(header::CACHE_CONTROL, never);
        response
    })
}

impl Server {
    fn limits(&self) -> &Limits {
        &self.source.limits
    }

    async fn answer(
        &self,
        endpoint: Endpoint,
        caller: Caller,
        request: Request,
    ) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let (session, mut arguments) =
            request::read(&self.source, &endpoint, caller, &mut head).await?;
        self.catch_up(&session).await?;
        let _looking_back = session.moment()?.map(|_| PastReaper(self));
        match endpoint.work {
            Work::Answer(run) => self.answer_once(run, session, arguments, body).await,
            Work::Flow(open) => flow::respond(self, open, session, arguments).await,
            Work::Dialogue(begin) => {
                dialogue::respond(self, begin(&mut arguments)?, session, body).await
            }
        }
    }

    async fn answer_once(
        &self,
        run: fn(&mut Arguments, &Session) -> Result<Response>,
        mut session: Session,
        mut arguments: Arguments,
        body: Body,
    ) -> Result<Response> {
        let mut room = None;
        if let Some(bytes) = &mut arguments.body {
            (*bytes, room) = body::gather(self, &session.memory, body).await?;
        }
        let (body_cost, mut deadline) = (session.memory.bytes(), None);
        loop {
            let turn = self.turn(arguments.workload(), &session).await?;
            let outcome;
            // The work goes on even if the client leaves, and so it is what holds the memory.
            (outcome, arguments, session, room) = blocking(move || {
                let _turn = turn;
                Ok((run(&mut arguments, &session), arguments, session, room))
            })
            .await?;
            // Work that is refused memory has changed nothing. It waits here, without a thread.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + memory::WAIT_MAX);
            let may_retry = outcome.as_ref().is_err_and(|it| it.code == Code::TooManyRequests);
            if !may_retry
                || arguments.is_spent
                || !session.memory.prepare_retry(body_cost, deadline).await
            {
                return outcome;
            }
        }
    }

    /// Waits for the right to use a blocking thread.
    async fn turn(&self, workload: Workload, session: &Session) -> Result<Permit> {
        let workload = if session.moment()?.is_some() { Workload::Maintenance } else { workload };
        self.source.threads.turn(workload, &session.caller.scope).await
    }

    /// Waits for the required index, without a thread of the runtime.
    async fn catch_up(&self, session: &Session) -> Result<()> {
        let most = self.limits().wait_max;
        let default = Duration::from_millis(WAIT_MS_DEFAULT).min(most);
        let wait = session.common.wait_ms.map_or(default, Duration::from_millis);
        check_duration("a wait", wait, most)?;
        let Some(index) = session.common.min_index else { return Ok(()) };
        if self.store.head()?.index >= index {
            return Ok(());
        }
        let _place = self.watchers.try_take_one(&session.caller.scope)?;
        let waited = self.shutdown.run_until_cancelled(self.store.caught_up(index, wait)).await;
        Ok(waited.ok_or_else(stopping)??)
    }
}

/// Lets go of the past a while after the last request that looked at it.
struct PastReaper<'a>(&'a Server);

impl Drop for PastReaper<'_> {
    fn drop(&mut self) {
        let source = Arc::downgrade(&self.0.source);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let timer = runtime.spawn(async move {
            tokio::time::sleep(PAST_KEPT_FOR).await;
            let forget = move || source.upgrade().map(|it| it.forget_past(PAST_KEPT_FOR));
            tokio::task::spawn_blocking(forget);
        });
        if let Some(earlier) = self.0.reaping.lock().replace(timer) {
            earlier.abort();
        }
    }
}

fn stopping() -> Problem {
    Error::Closed("the server".into()).into()
}

/// Runs work that may read the disk or wait.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| {
        if cause.is_cancelled() {
            return stopping();
        }
        tracing::error!(%cause, "a request panicked");
        Problem::new(Code::Internal, "the server failed; its log has the cause")
    })?
}
