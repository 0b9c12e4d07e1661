//! The blocking client of the `streambook` command. It may change in any release.
//!
//! It runs the API's operations in this process, through a store's socket, or over TCP, and its
//! caller cannot tell which.

mod request;
mod streaming;
mod transport;

use std::{iter, path::Path, sync::Arc, thread, time::Duration};

use futures_util::StreamExt;
use streambook::{Actor, StopSignal, TenantName, audit::Exported, limits::PAGE_ITEMS_MAX};

use self::transport::Transport;
use crate::{
    Caller, Code,
    api::{
        Limits, Result,
        memory::Account,
        operations::{
            Common, Consume, Dialogue, ExportLog, Flow, Handler, Input, Items, Lines, Operation,
            Origin, Page,
        },
        route::Kind,
        session::{Session, Source},
    },
};

/// Later pages are larger, so that a glance is cheap and so is a long listing.
const FIRST_PAGE_ITEMS: usize = 1000;
/// A busy server has written nothing, so a write is sent this many more times, after a pause.
const WRITE_RETRIES_MAX: usize = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Clones share the store or the connection.
#[derive(Clone, Debug)]
pub struct Client {
    link: Link,
    pub tenant: TenantName,
    pub actor: Actor,
    pub common: Common,
}

#[derive(Clone, Debug)]
enum Link {
    Direct(Arc<Source>),
    Remote(Arc<Transport>),
}

impl Client {
    /// Runs operations on the caller's own thread, with no runtime and no JSON.
    pub fn direct(origin: Origin) -> Self {
        Self::new(Link::Direct(Source::new(origin, Limits::default())))
    }

    /// Reaches the process that holds the store in `dir`, if one is serving it.
    pub fn socket(dir: &Path) -> Option<Self> {
        Transport::socket(dir).map(|it| Self::new(Link::Remote(Arc::new(it))))
    }

    /// Connects to a server. It fails with `invalid_argument` or `unreachable`.
    pub fn url(url: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self::new(Link::Remote(Arc::new(Transport::url(url, token)?))))
    }

    fn new(link: Link) -> Self {
        Self {
            link,
            tenant: TenantName::default(),
            actor: Actor::default(),
            common: Common::default(),
        }
    }

    /// Whether the operations run in this process.
    pub fn is_direct(&self) -> bool {
        matches!(self.link, Link::Direct(_))
    }

    /// The same client with other parameters.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut Common)) -> Self {
        let mut client = self.clone();
        change(&mut client.common);
        client
    }

    pub fn run<O: Operation>(&self, operation: O) -> Result<O::Output> {
        match &self.link {
            Link::Direct(source) => operation.run(&self.session(source)),
            Link::Remote(transport) => {
                let mut retries = if O::ROUTE.kind == Kind::Write { WRITE_RETRIES_MAX } else { 0 };
                loop {
                    match transport.fetch(request::of(self, &operation, true)?) {
                        Err(it) if it.code == Code::TooManyRequests && retries > 0 => retries -= 1,
                        answer => return request::parse(&answer?),
                    }
                    thread::sleep(RETRY_AFTER);
                }
            }
        }
    }

    /// A record, or `None` for `not_found`.
    pub fn find<O: Operation>(&self, operation: O) -> Result<Option<O::Output>> {
        match self.run(operation) {
            Err(problem) if problem.code == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The items of every page, which are fetched as they are needed.
    pub fn list<T, O>(&self, operation: O) -> impl Iterator<Item = Result<T>> + use<T, O>
    where
        O: Operation<Output = Page<T>> + Clone,
    {
        let mut next = Some(self.with(|it| it.limit = Some(FIRST_PAGE_ITEMS)));
        let pages = iter::from_fn(move || {
            let client = next.take()?;
            Some(client.run(operation.clone()).map(|page| {
                next = page.next_page_token.map(|token| {
                    client
                        .with(|it| (it.limit, it.page_token) = (Some(PAGE_ITEMS_MAX), Some(token)))
                });
                page.items
            }))
        });
        pages.flat_map(|page| {
            let (items, problem) = page.map_or_else(|it| (Vec::new(), Some(it)), |it| (it, None));
            items.into_iter().map(Ok).chain(problem.map(Err))
        })
    }

    /// The answers as a stream, which needs no runtime.
    pub fn open<F: Flow>(&self, flow: F) -> Result<Items<F::Item>> {
        match &self.link {
            Link::Direct(source) => flow.open(&self.session(source)),
            Link::Remote(transport) => {
                let lines =
                    streaming::lines(transport, request::of(self, &flow, false)?, F::IS_LIVE)?;
                Ok(lines.map(|line| request::parse(line?.as_bytes())).boxed())
            }
        }
    }

    /// The same, as an iterator that blocks.
    pub fn each<F: Flow>(&self, flow: F) -> Result<impl Iterator<Item = Result<F::Item>> + use<F>> {
        self.open(flow).map(futures_lite::stream::block_on)
    }

    pub fn talk<D: Dialogue>(
        &self,
        dialogue: D,
        input: Input,
        output: &mut dyn Lines,
    ) -> Result<()> {
        match &self.link {
            Link::Direct(source) => dialogue.hold(&self.session(source), input, output),
            Link::Remote(transport) => {
                streaming::talk(transport, request::of(self, &dialogue, false)?, input, output)
            }
        }
    }

    /// Runs a consumer until it is done or stopped.
    pub fn consume(
        &self,
        consume: Consume,
        stop: &StopSignal,
        handler: &mut Handler<'_>,
    ) -> Result<()> {
        match &self.link {
            Link::Direct(source) => consume.run(&self.session(source), stop, handler),
            Link::Remote(transport) => {
                streaming::consume(transport, request::of(self, &consume, false)?, stop, handler)
            }
        }
    }

    /// Writes an archive to a new file on this machine.
    pub fn export(&self, export: ExportLog, file: &Path) -> Result<Exported> {
        match &self.link {
            Link::Direct(source) => export.write(&self.session(source), file),
            Link::Remote(transport) => {
                streaming::download(transport, request::of(self, &export, false)?, file)
            }
        }
    }

    fn session(&self, source: &Arc<Source>) -> Session {
        let (caller, tenant) = (Caller::local(self.actor.clone()), self.tenant.clone());
        let (common, memory) = (self.common.clone(), Account::default());
        Session { source: Arc::clone(source), caller, tenant, common, memory, pinned_version: None }
    }
}
