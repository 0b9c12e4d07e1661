//! Chooses among the addresses of one store, and decides when a request may go to the next.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use streambook::{Error, ErrorCode, StoreId};
use streambook_operations::problem::{Code, Problem, Result, invalid_argument};
use tokio::time::{Instant, timeout_at};

use crate::{
    connect::Address,
    probe::Probe,
    transport::{Failed, Transport},
};

/// Once an address is ready, the later ones have this long to say which store they serve.
const COMPARISON_WAIT: Duration = Duration::from_millis(250);

/// What a request does if it runs twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing.
    Read,
    /// It writes, but only once.
    Idempotent,
    /// It may write twice.
    Write,
}

/// The servers of one store. If there is only one, it is never probed, and its errors pass unchanged.
#[derive(Debug)]
pub(crate) struct Servers {
    transports: Vec<Arc<Transport>>,
    /// The store that they all must serve, and the position of the first that did. It is known if
    /// there are several.
    store: Option<(StoreId, usize)>,
    /// The position of the one to try first.
    current: AtomicUsize,
}

impl Servers {
    pub(crate) fn one(transport: Transport) -> Self {
        Self { transports: vec![Arc::new(transport)], store: None, current: AtomicUsize::new(0) }
    }

    /// Connects to a list of URLs. It fails if all are away, or if two serve different stores.
    pub(crate) fn connect(urls: &str, token: Option<&str>) -> Result<Self> {
        let addresses = match <[Address; 1]>::try_from(Address::parse_urls(urls)?) {
            Ok([only]) => return Ok(Self::one(Transport::url(only, token)?)),
            Err(several) => several,
        };
        let transports = Transport::several(addresses, token)?;
        let probes = transports[0].block_on(probe_all(&transports));
        let mut servers = Self { transports, store: None, current: AtomicUsize::new(0) };
        let mut first_ready = None;
        let mut away = Vec::new();
        for (position, probe) in probes {
            match probe {
                Probe::Serving { store_id, is_ready } => {
                    servers.store.get_or_insert((store_id, position));
                    servers.require_same_store(position, store_id)?;
                    first_ready = first_ready.or(is_ready.then_some(position));
                }
                Probe::NoStore(it) | Probe::Refused(it) | Probe::Silent(it) => away.push(it),
            }
        }
        let (_, first_serving) = servers.store.ok_or_else(|| all_away(&away))?;
        servers.current = first_ready.unwrap_or(first_serving).into();
        Ok(servers)
    }

    pub(crate) fn count(&self) -> usize {
        self.transports.len()
    }

    /// Runs `attempt` on one server after another, until one that is not away has answered.
    ///
    /// Each is probed first, because a write that was sent to a paused server cannot be taken back.
    /// Those that are not ready come last, as they may still answer a status or a local read.
    pub(crate) fn run<T>(
        &self,
        effect: Effect,
        mut attempt: impl FnMut(&Arc<Transport>) -> Result<T, Failed>,
    ) -> Result<T> {
        if let [only] = &self.transports[..] {
            return Ok(attempt(only)?);
        }
        let first = self.current.load(Relaxed);
        let mut unprobed = (first..self.count()).chain(0..first);
        let mut not_ready = Vec::new();
        let mut away = Vec::new();
        let mut may_have_written = false;
        let problem = loop {
            let position = match self.next_server(&mut unprobed, &mut not_ready, &mut away) {
                Ok(position) => position,
                Err(problem) => break problem,
            };
            let transport = &self.transports[position];
            let Failed { mut problem, was_sent } = match attempt(transport) {
                Ok(answer) => {
                    self.current.store(position, Relaxed);
                    return Ok(answer);
                }
                Err(failed) => failed,
            };
            if !is_away(&problem) {
                self.current.store(position, Relaxed);
                // An `apply` that stopped at another server says there how much it had written.
                for earlier in away.iter().filter(|it| it.code != Code::Unreachable) {
                    problem.detail += &format!("; before that, {earlier}");
                }
                // Only the store's own refusal shows that an earlier attempt has not written.
                // `lagging` does not, because it comes before the idempotency key is looked up.
                if let Code::Store(code) = problem.code
                    && code.is_refusal()
                    && code != ErrorCode::Lagging
                {
                    return Err(problem);
                }
                break problem;
            }
            self.leave(transport);
            if problem.code != Code::Unreachable {
                problem.detail = format!("{transport} answered: {}", problem.detail);
            }
            may_have_written |= effect != Effect::Read && was_sent && may_have_run(&problem);
            if may_have_written && effect == Effect::Write {
                break problem;
            }
            away.push(problem);
        };
        Err(if may_have_written { outcome_unknown(&problem) } else { problem })
    }

    /// Makes later requests start at the server after `transport`.
    pub(crate) fn leave(&self, transport: &Arc<Transport>) {
        if let Some(position) = self.transports.iter().position(|it| Arc::ptr_eq(it, transport)) {
            self.current.store((position + 1) % self.count(), Relaxed);
        }
    }

    /// Returns the next server that is ready, or else one that has a store.
    fn next_server(
        &self,
        unprobed: &mut impl Iterator<Item = usize>,
        not_ready: &mut Vec<usize>,
        away: &mut Vec<Problem>,
    ) -> Result<usize> {
        for position in unprobed {
            let transport = &self.transports[position];
            match transport.block_on(transport.probe()) {
                Probe::Serving { store_id, is_ready } => {
                    self.require_same_store(position, store_id)?;
                    if is_ready {
                        return Ok(position);
                    }
                    not_ready.push(position);
                }
                Probe::NoStore(it) | Probe::Refused(it) | Probe::Silent(it) => away.push(it),
            }
        }
        if not_ready.is_empty() { Err(all_away(away)) } else { Ok(not_ready.remove(0)) }
    }

    fn require_same_store(&self, position: usize, found: StoreId) -> Result<()> {
        match self.store {
            Some((expected, first)) if expected != found => Err(invalid_argument(format!(
                "the addresses serve different stores: {} served {expected}, but {} serves {found}",
                self.transports[first], self.transports[position]
            ))),
            _ => Ok(()),
        }
    }
}

/// Probes all servers at once. It leaves out those that are slow and come after a ready one.
async fn probe_all(transports: &[Arc<Transport>]) -> Vec<(usize, Probe)> {
    let start = |transport: Arc<Transport>| tokio::spawn(async move { transport.probe().await });
    let tasks: Vec<_> = transports.iter().cloned().map(start).collect();
    let mut probes = Vec::new();
    let mut deadline = None;
    for (position, task) in tasks.into_iter().enumerate() {
        let finished = match deadline {
            Some(deadline) => timeout_at(deadline, task).await.ok(),
            None => Some(task.await),
        };
        if let Some(Ok(probe)) = finished {
            if matches!(probe, Probe::Serving { is_ready: true, .. }) {
                deadline.get_or_insert(Instant::now() + COMPARISON_WAIT);
            }
            probes.push((position, probe));
        }
    }
    probes
}

/// Whether the fault lies with one server, so that another may succeed.
pub(crate) fn is_away(problem: &Problem) -> bool {
    may_have_run(problem)
        || matches!(problem.code, Code::Store(ErrorCode::Unavailable | ErrorCode::WritesStopped))
}

fn may_have_run(problem: &Problem) -> bool {
    matches!(
        problem.code,
        Code::Unreachable | Code::Store(ErrorCode::Closed | ErrorCode::OutcomeUnknown)
    )
}

/// Returns the problem of a write that was sent, and not answered.
pub(crate) fn outcome_unknown(cause: &Problem) -> Problem {
    // A conversion of the error would hide its cause, as a server must.
    let error = Error::OutcomeUnknown(cause.detail.clone());
    Problem::new(error.code(), error.to_string())
}

/// The code is that of the first server that answered, and otherwise `unreachable`.
fn all_away(causes: &[Problem]) -> Problem {
    let code = causes.iter().map(|it| it.code).find(|&it| it != Code::Unreachable);
    let causes: Vec<_> = causes.iter().map(|it| it.detail.as_str()).collect();
    let detail = format!("every address is away: {}", causes.join("; "));
    Problem::new(code.unwrap_or(Code::Unreachable), detail)
}
