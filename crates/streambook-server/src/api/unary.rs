//! Serves a request with one answer: on the runtime if it need not block, and otherwise on a thread.

use std::{
    panic::AssertUnwindSafe,
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{body::Body, response::Response};
use futures_util::{FutureExt, future::BoxFuture};
use streambook_operations::{
    memory,
    pool::Permit,
    problem::{Code, Result},
    session::Session,
};
use tokio::{runtime::Handle, sync::OwnedSemaphorePermit, time::Instant};

use super::{
    request::Arguments,
    request_body,
    state::{ApiState, panicked, run_blocking},
};

type Run = fn(&mut Arguments, &Session) -> Result<Response>;
type RunAsync = for<'a> fn(&'a mut Arguments, &'a Session) -> BoxFuture<'a, Result<Response>>;

/// The functions that parse one operation's arguments, do its work and build its response.
#[derive(Clone, Copy)]
pub(super) struct UnaryWork {
    pub(super) run: Run,
    /// If there is such a form, it is tried first.
    pub(super) run_async: Option<RunAsync>,
}

/// What the work of a request holds. The work goes on even if the client leaves, so it must own this.
struct Job {
    session: Session,
    arguments: Arguments,
    _body_permit: Option<OwnedSemaphorePermit>,
}

pub(super) async fn respond(
    state: &ApiState,
    work: UnaryWork,
    session: Session,
    mut arguments: Arguments,
    body: Body,
) -> Result<Response> {
    let mut body_permit = None;
    if let Some(bytes) = &mut arguments.body {
        (*bytes, body_permit) = request_body::read_json(state, &session.memory, body).await?;
    }
    let body_cost = session.memory.bytes();
    let mut job = Job { session, arguments, _body_permit: body_permit };

    if let Some(run_async) = work.run_async
        && job.suits_runtime()
    {
        let mut slot = None;
        if job.arguments.workload().is_read() {
            job.session.pass_read_barrier().await?;
        } else {
            slot = Some(state.acquire_slot(job.arguments.workload(), &job.session).await?);
        }
        match Uncancellable(Some(job.try_on_runtime(run_async, slot).boxed())).await {
            Attempt::Answered(outcome) => return outcome,
            Attempt::NeedsThread(unfinished) => job = *unfinished,
        }
        job.session.memory.lower_to(body_cost);
    }
    Box::pin(job.run_on_thread(state, work.run, body_cost)).await
}

enum Attempt {
    Answered(Result<Response>),
    /// The work must block, or must wait for memory. It has changed nothing.
    NeedsThread(Box<Job>),
}

impl Job {
    /// A large body is slow to parse, and a conditional write may read the stream.
    fn suits_runtime(&self) -> bool {
        let arguments = &self.arguments;
        arguments.body.as_ref().is_none_or(|it| it.len() <= request_body::SMALL_BYTES)
            && (arguments.workload().is_read() || arguments.conditions.is_empty())
    }

    async fn try_on_runtime(mut self, run: RunAsync, _slot: Option<Permit>) -> Attempt {
        let work = AssertUnwindSafe(run(&mut self.arguments, &self.session)).catch_unwind();
        let (outcome, asked_to_block) = self.session.blocking.forbidden_in(work).await;
        match outcome.unwrap_or_else(|panic| Err(panicked(&*panic))) {
            Err(problem) if asked_to_block || problem.code == Code::TooManyRequests => {
                Attempt::NeedsThread(Box::new(self))
            }
            outcome => Attempt::Answered(outcome),
        }
    }

    async fn run_on_thread(self, state: &ApiState, run: Run, body_cost: usize) -> Result<Response> {
        let mut job = self;
        let mut deadline = None;
        loop {
            let slot = state.acquire_slot(job.arguments.workload(), &job.session).await?;
            let outcome;
            (outcome, job) = run_blocking(move || {
                let _slot = slot;
                Ok((run(&mut job.arguments, &job.session), job))
            })
            .await?;
            let was_refused = outcome.as_ref().is_err_and(|it| it.code == Code::TooManyRequests);
            if !was_refused || job.arguments.is_body_dropped {
                return outcome;
            }
            // Work that is refused memory has changed nothing. It waits here, without a thread.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + memory::WAIT_MAX);
            if !job.session.memory.prepare_retry(body_cost, deadline).await {
                return outcome;
            }
        }
    }
}

/// Finishes its future as a task if it is dropped early. A client that gives up and retries would
/// otherwise get a new slot for each write that it leaves in the queue.
struct Uncancellable(Option<BoxFuture<'static, Attempt>>);

impl Future for Uncancellable {
    type Output = Attempt;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Attempt> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let attempt = ready!(future.poll_unpin(context));
        self.0 = None;
        Poll::Ready(attempt)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        if let Some(future) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(future);
        }
    }
}
