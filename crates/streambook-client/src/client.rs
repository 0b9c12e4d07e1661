//! Runs each shape of operation, either in this process or on a server.

use std::{iter, path::Path, sync::Arc, thread, time::Duration};

use futures_util::StreamExt;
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
    route::Kind,
    session::{CommonParameters, Session},
};

use crate::{bidi_stream, download, request::RequestBuilder, response, transport::Transport};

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
    Remote(Arc<Transport>),
}

impl Client {
    /// Returns a client that runs operations on the calling thread, with no runtime and no JSON.
    pub fn direct(source: Source) -> Self {
        Self::new(Target::Direct(Arc::new(Backend::new(source, Limits::default()))))
    }

    /// Connects to the process that holds the store in `dir`, if one is serving it.
    pub fn socket(dir: &Path) -> Option<Self> {
        Some(Self::new(Target::Remote(Arc::new(Transport::socket(dir)?))))
    }

    /// Connects to a server. It fails with `invalid_argument` or `unreachable`.
    pub fn url(url: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self::new(Target::Remote(Arc::new(Transport::url(url, token)?))))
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

    /// Returns a clone whose common parameters `change` has edited.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut CommonParameters)) -> Self {
        let mut client = self.clone();
        change(&mut client.common);
        client
    }

    /// Runs an operation that has one answer.
    pub fn run<O: Operation>(&self, operation: O) -> Result<O::Output> {
        let transport = match &self.target {
            Target::Direct(backend) => return operation.run(&self.session(backend)),
            Target::Remote(transport) => transport,
        };
        let mut retries_left = if O::ROUTE.kind == Kind::Write { WRITE_RETRIES_MAX } else { 0 };
        loop {
            match transport.fetch(self.request().for_operation(&operation)?, self.answer_bytes_max)
            {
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
        let transport = match &self.target {
            Target::Direct(backend) => return operation.open(&self.session(backend)),
            Target::Remote(transport) => transport,
        };
        let body = transport.send(self.request().for_stream(&operation)?)?.into_body();
        let items = if S::IS_LIVE {
            response::events(transport, body)
        } else {
            response::lines(transport, body)
        };
        Ok(items.map(|item| response::parse(item?.as_bytes())).boxed())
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
            Target::Remote(transport) => {
                let request = self.request().for_stream(&operation)?;
                bidi_stream::exchange(transport, request, input, output)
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
            Target::Remote(transport) => {
                bidi_stream::consume(transport, self.request().for_stream(&consume)?, stop, handler)
            }
        }
    }

    /// Writes an archive to a new file on this machine.
    pub fn export(&self, export: ExportLog, file: &Path) -> Result<Exported> {
        match &self.target {
            Target::Direct(backend) => export.write(&self.session(backend), file),
            Target::Remote(transport) => {
                download::archive(transport, self.request().for_stream(&export)?, file)
            }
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

    fn request(&self) -> RequestBuilder<'_> {
        RequestBuilder { tenant: &self.tenant, actor: &self.actor, common: &self.common }
    }
}
