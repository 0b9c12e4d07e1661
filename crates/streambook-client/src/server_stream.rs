//! A stream of answers, which goes on at another server if its own is lost.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use streambook_operations::{
    operation::{ItemStream, ServerStream},
    problem::{Problem, Result},
};

use crate::{
    Client,
    failover::{Effect, Servers, is_away},
    response,
    transport::Transport,
};

/// A stream that lasted this long has worked, so its end is a new fault.
const LASTING_MIN: Duration = Duration::from_secs(1);

/// Opens a stream on the first server that is not away.
pub(crate) fn open<S: ServerStream>(
    client: &Client,
    servers: &Arc<Servers>,
    operation: S,
) -> Result<ItemStream<S::Item>> {
    let (transport, items) = open_once(client, servers, &operation)?;
    if servers.count() == 1 {
        return Ok(items);
    }
    let resumable = Resumable {
        client: client.clone(),
        servers: Arc::clone(servers),
        can_reopen: !operation.starts_at_end(),
        operation,
        transport,
        items,
        losses: Losses::new(),
    };
    Ok(stream::try_unfold(resumable, Resumable::next).boxed())
}

fn open_once<S: ServerStream>(
    client: &Client,
    servers: &Servers,
    operation: &S,
) -> Result<(Arc<Transport>, ItemStream<S::Item>)> {
    servers.run(Effect::Read, |transport| {
        let body = transport.send(client.request().for_stream(operation)?)?.into_body();
        let items = if S::IS_LIVE {
            transport.while_ready(response::events(transport, body))
        } else {
            response::lines(transport, body)
        };
        Ok((Arc::clone(transport), items.map(|item| response::parse(item?.as_bytes())).boxed()))
    })
}

struct Resumable<S: ServerStream> {
    /// Its `last_event_id` is that of the last item.
    client: Client,
    servers: Arc<Servers>,
    operation: S,
    /// Whether a new request would go on without a gap and without a repeat.
    can_reopen: bool,
    transport: Arc<Transport>,
    items: ItemStream<S::Item>,
    losses: Losses,
}

impl<S: ServerStream> Resumable<S> {
    async fn next(mut self) -> Result<Option<(S::Item, Self)>> {
        loop {
            let transport = Arc::clone(&self.transport);
            match self.items.next().await {
                None => return Ok(None),
                Some(Ok(item)) => {
                    self.client.common.last_event_id = S::event_id(&item);
                    self.can_reopen = self.client.common.last_event_id.is_some();
                    return Ok(Some((item, self)));
                }
                Some(Err(problem)) if !self.can_reopen => return Err(problem),
                Some(Err(problem)) => self.losses.record(&self.servers, &transport, problem)?,
            }
            self = transport.run_blocking(move || self.reopen()).await?;
        }
    }

    fn reopen(mut self) -> Result<Self> {
        (self.transport, self.items) = open_once(&self.client, &self.servers, &self.operation)?;
        self.losses.opened_at = Instant::now();
        Ok(self)
    }
}

/// Counts how often in a row a stream broke right after it was opened.
pub(crate) struct Losses {
    pub(crate) opened_at: Instant,
    count: usize,
}

impl Losses {
    pub(crate) fn new() -> Self {
        Self { opened_at: Instant::now(), count: 0 }
    }

    /// Moves on from a server whose stream broke, or returns `problem` if no other would do better.
    pub(crate) fn record(
        &mut self,
        servers: &Servers,
        transport: &Arc<Transport>,
        problem: Problem,
    ) -> Result<()> {
        self.count = if self.opened_at.elapsed() < LASTING_MIN { self.count + 1 } else { 1 };
        if !is_away(&problem) || self.count >= servers.count() {
            return Err(problem);
        }
        servers.leave(transport);
        Ok(())
    }
}
