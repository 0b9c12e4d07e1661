//! Runs each shape of operation, either in this process or on a server.

use std::{iter, path::Path, sync::Arc, thread, time::Duration};

use streambook::{Actor, StopSignal, TenantName, audit::Exported, limits::PAGE_ITEMS_MAX};
use streambook_operations::{
    Consume, ConsumerHandler, ExportLog,
    backend::{Backend, Source},
    caller::Caller,
    limits::Limits,
    memory::Account,
    operation::{BidiStream, Input, ItemStream, LineSink, Operation, ServerStream},
    page::Page,
    problem::{Code, Result},
    route::{Kind, Route},
    session::{CommonParameters, Session},
};

use crate::{
    bidi_stream, download,
    failover::{Effect, Servers, outcome_unknown},
    request::RequestBuilder,
    response, server_stream,
    transport::Transport,
};

/// The first page is small and later ones are large, so both short and long listings are cheap.
const FIRST_PAGE_ITEMS: usize = 1000;
/// A server that answers `too_many_requests` has written nothing, so a write is safe to retry.
const WRITE_RETRIES_MAX: usize = 10;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Runs operations on one store. Clones share the store or the connection.
#[derive(Clone, Debug)]
pub struct Client {
    target: Target,
    /// The tenant whose catalog the operations use.
    pub tenant: TenantName,
    /// Who is recorded with a write, unless a token's name overrides it.
    pub actor: Actor,
    /// The common parameters of each operation.
    pub common: CommonParameters,
    /// A longer answer to [`run`](Self::run) is refused, for a caller that does not trust the server.
    pub answer_bytes_max: usize,
}

#[derive(Clone, Debug)]
enum Target {
    Direct(Arc<Backend>),
    Remote(Arc<Servers>),
}

impl Client {
    /// Returns a client that runs operations on the calling thread, with no runtime and no JSON.
    pub fn direct(source: Source) -> Self {
        Self::new(Target::Direct(Arc::new(Backend::new(source, Limits::default()))))
    }

    /// Connects to the process that holds the store in `dir`, if one is serving it.
    pub fn socket(dir: &Path) -> Option<Self> {
        Some(Self::new(Target::Remote(Arc::new(Servers::one(Transport::socket(dir)?)))))
    }

    /// Connects to a server, or to several of one store if `url` has commas between their URLs. It
    /// fails with `invalid_argument` or `unreachable`.
    ///
    /// With several, a request goes to the next when one is away, and later ones start there. A write
    /// that was sent and not answered goes on only if it has an idempotency key, and otherwise fails
    /// with `outcome_unknown`. Listings, watches and consumers with an owner go on where they were.
    pub fn url(url: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self::new(Target::Remote(Arc::new(Servers::connect(url, token)?))))
    }

    fn new(target: Target) -> Self {
        Self {
            target,
            tenant: TenantName::default(),
            actor: Actor::default(),
            common: CommonParameters::default(),
            answer_bytes_max: usize::MAX,
        }
    }

    /// Returns whether the operations run in this process.
    pub fn is_direct(&self) -> bool {
        matches!(self.target, Target::Direct(_))
    }

    /// Returns whether there are several servers to choose from.
    pub fn fails_over(&self) -> bool {
        matches!(&self.target, Target::Remote(servers) if servers.count() > 1)
    }

    /// Returns a clone whose common parameters `change` has edited.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut CommonParameters)) -> Self {
        let mut client = self.clone();
        change(&mut client.common);
        client
    }

    /// Runs an operation that has one answer.
    pub fn run<O: Operation>(&self, operation: O) -> Result<O::Output> {
        let servers = match &self.target {
            Target::Direct(backend) => return operation.run(&self.session(backend)),
            Target::Remote(servers) => servers,
        };
        let mut retries_left = if O::ROUTE.kind == Kind::Write { WRITE_RETRIES_MAX } else { 0 };
        loop {
            let body = servers.run(self.effect_of(&O::ROUTE), |transport| {
                transport.fetch(self.request().for_operation(&operation)?, self.answer_bytes_max)
            });
            match body {
                Err(problem) if problem.code == Code::TooManyRequests && retries_left > 0 => {
                    retries_left -= 1;
                    thread::sleep(RETRY_DELAY);
                }
                body => return response::parse(&body?),
            }
        }
    }

    /// Like [`run`](Self::run), but returns `None` for `not_found`.
    pub fn find<O: Operation>(&self, operation: O) -> Result<Option<O::Output>> {
        match self.run(operation) {
            Err(problem) if problem.code == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// Returns the items of every page. It fetches each page when it is needed.
    pub fn list<T, O>(&self, operation: O) -> impl Iterator<Item = Result<T>> + use<T, O>
    where
        O: Operation<Output: Into<Page<T>>>,
    {
        let mut client = self.with(|common| common.limit = Some(FIRST_PAGE_ITEMS));
        let mut items = Vec::new().into_iter();
        let mut has_more_pages = true;
        iter::from_fn(move || {
            while items.len() == 0 && has_more_pages {
                let page = match client.run(operation.clone()) {
                    Ok(page) => page.into(),
                    Err(problem) => {
                        has_more_pages = false;
                        return Some(Err(problem));
                    }
                };
                items = page.items.into_iter();
                has_more_pages = page.next_page_token.is_some();
                client.common.limit = Some(PAGE_ITEMS_MAX);
                client.common.page_token = page.next_page_token;
            }
            items.next().map(Ok)
        })
    }

    /// Opens a stream of answers. Polling it needs no runtime.
    pub fn stream<S: ServerStream>(&self, operation: S) -> Result<ItemStream<S::Item>> {
        match &self.target {
            Target::Direct(backend) => operation.open(&self.session(backend)),
            Target::Remote(servers) => server_stream::open(self, servers, operation),
        }
    }

    /// Like [`stream`](Self::stream), as an iterator that blocks.
    pub fn iterate<S: ServerStream>(
        &self,
        operation: S,
    ) -> Result<impl Iterator<Item = Result<S::Item>> + use<S>> {
        self.stream(operation).map(futures_lite::stream::block_on)
    }

    /// Sends the lines of `input` to an operation, and writes its answers to `output` meanwhile.
    pub fn exchange<B: BidiStream>(
        &self,
        operation: B,
        input: Input,
        output: &mut dyn LineSink,
    ) -> Result<()> {
        match &self.target {
            Target::Direct(backend) => operation.run(&self.session(backend), input, output),
            Target::Remote(servers) => {
                let request = self.request().for_stream(&operation)?;
                // The input can be read only once, so this stays with the first server that is there.
                let transport = servers.run(Effect::Read, |it| Ok(Arc::clone(it)))?;
                match bidi_stream::exchange(&transport, request, input, output) {
                    Err(lost) if lost.code == Code::Unreachable && self.fails_over() => {
                        Err(outcome_unknown(&lost))
                    }
                    outcome => outcome,
                }
            }
        }
    }

    /// Runs a consumer until it is done or stopped.
    pub fn consume(
        &self,
        consume: Consume,
        stop: &StopSignal,
        handler: &mut ConsumerHandler<'_>,
    ) -> Result<()> {
        match &self.target {
            Target::Direct(backend) => consume.run_with(&self.session(backend), stop, handler),
            Target::Remote(servers) => bidi_stream::consume(self, servers, &consume, stop, handler),
        }
    }

    /// Writes an archive to a new file on this machine.
    pub fn export(&self, export: ExportLog, file: &Path) -> Result<Exported> {
        match &self.target {
            Target::Direct(backend) => export.write(&self.session(backend), file),
            Target::Remote(servers) => servers.run(Effect::Read, |transport| {
                Ok(download::archive(transport, self.request().for_stream(&export)?, file)?)
            }),
        }
    }

    fn effect_of(&self, route: &Route) -> Effect {
        let is_entry = route.kind == Kind::Write;
        if route.changes_nothing() || is_entry && self.common.dry_run {
            Effect::Read
        } else if route.is_idempotent || is_entry && self.common.idempotency_key.is_some() {
            Effect::Idempotent
        } else {
            Effect::Write
        }
    }

    fn session(&self, backend: &Arc<Backend>) -> Session {
        Session::new(
            Arc::clone(backend),
            Caller::local(self.actor.clone()),
            self.tenant.clone(),
            self.common.clone(),
            Account::unlimited(),
        )
    }

    pub(crate) fn request(&self) -> RequestBuilder<'_> {
        RequestBuilder { tenant: &self.tenant, actor: &self.actor, common: &self.common }
    }
}
