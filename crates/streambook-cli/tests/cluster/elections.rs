//! Candidates who compete for a key under a lease, and whether one order of their calls explains
//! what they were told.

use std::{collections::BTreeMap, thread, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use porcupine_rs::{Model, Operation};
use serde_json::{Value, json};
use streambook::{Envelope, Event, FenceToken, LeaseEnd};

use crate::{
    clients::Clients,
    history::{Outcome, require_linearizable},
};

const TTL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Call {
    election: String,
    began: Duration,
    ended: Duration,
    request: Request,
    outcome: Outcome,
}

/// Each value is one that no other write has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Request {
    Acquire { value: u64, told: Option<FenceToken> },
    KeepAlive(FenceToken),
    GuardedWrite { fence: FenceToken, value: u64 },
    Revoke(FenceToken),
}

pub struct Candidates<'a> {
    clients: &'a Clients<'a>,
    pub calls: Mutex<Vec<Call>>,
}

impl<'a> Candidates<'a> {
    pub fn new(clients: &'a Clients<'a>) -> Self {
        Self { clients, calls: Mutex::default() }
    }

    /// Stands once. A winner acts for a while, and then resigns or falls silent. Either way it tries
    /// its fence once more.
    pub fn stand(&self, node: u64, election: &str, rng: &mut Rng) {
        let send = |request| self.send(node, election, request);
        let write = |fence| Request::GuardedWrite { fence, value: self.clients.fresh_value() };
        let acquire = Request::Acquire { value: self.clients.fresh_value(), told: None };
        let Request::Acquire { told: Some(fence), .. } = send(acquire) else {
            return thread::sleep(TTL / 10);
        };
        for _ in 0..rng.usize(..8) {
            thread::sleep(TTL.mul_f64(rng.f64() / 2.0));
            send(if rng.bool() { Request::KeepAlive(fence) } else { write(fence) });
        }
        if rng.bool() {
            send(Request::Revoke(fence));
        } else {
            thread::sleep(TTL.mul_f64(1.0 + rng.f64()));
        }
        send(write(fence));
    }

    /// Returns the request, with the fence that an acquisition was told.
    fn send(&self, node: u64, election: &str, mut request: Request) -> Request {
        let content = |value| json!([0, value]).to_string();
        let operations = match request {
            Request::Acquire { value, .. } => vec![json!({
                "op": "kv_acquire", "key": election, "value": content(value), "ttl_ms": TTL.as_millis(),
            })],
            Request::KeepAlive(fence) => vec![json!({"op": "kv_keep_alive", "fence": fence})],
            Request::GuardedWrite { fence, value } => vec![
                json!({"op": "kv_check_lease", "fence": fence}),
                json!({"op": "kv_put", "key": "guarded", "value": content(value)}),
            ],
            Request::Revoke(fence) => vec![json!({"op": "kv_revoke_lease", "fence": fence})],
        };
        let began = self.clients.now();
        let (outcome, results) = self.clients.atomic(node, &operations);
        if let Request::Acquire { told, .. } = &mut request {
            *told = results.pointer("/0/fence").and_then(Value::as_u64).map(FenceToken::new);
        }
        let ended = self.clients.now();
        self.calls.lock().push(Call {
            election: election.to_owned(),
            began,
            ended,
            request,
            outcome,
        });
        request
    }
}

#[derive(Clone, Copy, Debug)]
enum Seen {
    Won(FenceToken),
    Lost,
    Used { fence: FenceToken, is_accepted: bool },
    Ended(FenceToken),
}

#[derive(Clone)]
struct Election;

impl Model for Election {
    /// The last fence that won, and whether it still holds the key.
    type State = (FenceToken, bool);
    type Op = Seen;
    type Metadata = ();

    fn init() -> Self::State {
        Self::State::default()
    }

    fn step(&state: &Self::State, seen: &Seen) -> (bool, Self::State) {
        let (last, is_held) = state;
        match *seen {
            Seen::Won(fence) => (!is_held && fence > last, (fence, true)),
            Seen::Lost => (is_held, state),
            Seen::Used { fence, is_accepted } => (is_accepted == (state == (fence, true)), state),
            Seen::Ended(fence) => (state == (fence, true), (fence, false)),
        }
    }
}

/// What a history held, which shows that the check had something to judge.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub won: usize,
    pub lost: usize,
    pub lapsed: usize,
    pub fenced_off: usize,
}

/// Checks `calls`, given the final log. The log says only which calls took effect, and not when.
pub fn check(calls: &[Call], log: &[Envelope]) -> Result<Tally, String> {
    let mut lease_by_value = BTreeMap::new();
    let mut ends = BTreeMap::new();
    for envelope in log {
        if let Event::KvPut { record, .. } = &envelope.event {
            lease_by_value.insert(record.json::<(u64, u64)>().unwrap().1, record.lease);
        } else if let Event::KvLeaseEnded { fence, cause } = envelope.event {
            ends.insert(fence, cause);
        }
    }

    let mut tally = Tally::default();
    let mut holders = BTreeMap::new();
    let mut elections = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        let Some(seen) = seen_in(call, &lease_by_value)? else { continue };
        let operations = elections.entry(&call.election).or_default();
        let ended = (call.outcome != Outcome::Unknown).then_some(call.ended);
        operations.push(operation(seen, call.began, ended));
        match seen {
            Seen::Won(fence) => {
                if let Some(other) = holders.insert(fence, call) {
                    return Err(format!("two hold the fence {fence}: {other:?} and {call:?}"));
                }
                operations.extend(end_of(fence, call, ends.get(&fence).copied(), calls)?);
                tally.won += 1;
                tally.lapsed += usize::from(ends.get(&fence) == Some(&LeaseEnd::Lapsed));
            }
            Seen::Lost => tally.lost += 1,
            Seen::Used { is_accepted, .. } => tally.fenced_off += usize::from(!is_accepted),
            Seen::Ended(_) => {}
        }
    }
    for (name, operations) in elections {
        require_linearizable(name, &operations)?;
    }
    Ok(tally)
}

fn seen_in(
    call: &Call,
    lease_by_value: &BTreeMap<u64, Option<FenceToken>>,
) -> Result<Option<Seen>, String> {
    let logged = match call.request {
        Request::Acquire { value, .. } | Request::GuardedWrite { value, .. } => {
            Some(lease_by_value.get(&value))
        }
        Request::KeepAlive(_) | Request::Revoke(_) => None,
    };
    let is_accepted = match (call.outcome, logged) {
        (Outcome::Written(_), Some(None)) => {
            return Err(format!("an acknowledged write is lost: {call:?}"));
        }
        (Outcome::Conflict | Outcome::Unavailable, Some(Some(_))) => {
            return Err(format!("a write that failed is in the log: {call:?}"));
        }
        (Outcome::Written(_), _) | (Outcome::Unknown, Some(Some(_))) => true,
        (Outcome::Conflict, _) => false,
        (Outcome::Unavailable | Outcome::Unknown, _) => return Ok(None),
    };
    Ok(match call.request {
        Request::Acquire { told, .. } => {
            Some(told.or(logged.flatten().copied().flatten()).map_or(Seen::Lost, Seen::Won))
        }
        Request::KeepAlive(fence) | Request::GuardedWrite { fence, .. } => {
            Some(Seen::Used { fence, is_accepted })
        }
        Request::Revoke(_) => None,
    })
}

/// Returns when the lease that `acquire` won may have ended. It may lapse only a whole term after
/// the last call that renewed it was sent.
fn end_of(
    fence: FenceToken,
    acquire: &Call,
    cause: Option<LeaseEnd>,
    calls: &[Call],
) -> Result<Option<Operation<Election>>, String> {
    let is_accepted = |call: &&Call| matches!(call.outcome, Outcome::Written(_));
    let last = |request| calls.iter().rev().filter(move |call| call.request == request);
    let revoke = last(Request::Revoke(fence)).next();
    let began = match cause {
        Some(LeaseEnd::Lapsed) => {
            last(Request::KeepAlive(fence)).find(is_accepted).unwrap_or(acquire).began + TTL
        }
        Some(_) => revoke.ok_or(format!("nobody revoked the lease {fence}"))?.began,
        None if revoke.filter(is_accepted).is_none() => return Ok(None),
        None => return Err(format!("an acknowledged write is lost: {revoke:?}")),
    };
    let ended = revoke.filter(is_accepted).map(|call| call.ended);
    if ended.is_some_and(|ended| ended < began) {
        return Err(format!("the lease {fence} lapsed early"));
    }
    Ok(Some(operation(Seen::Ended(fence), began, ended)))
}

/// Without an end, it took effect at any time after it began.
fn operation(op: Seen, began: Duration, ended: Option<Duration>) -> Operation<Election> {
    let call_time = began.as_nanos() as i64;
    let return_time = ended.map_or(i64::MAX, |ended| ended.as_nanos() as i64);
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

/// Checks that `check` rejects a sound history once its answers are changed.
pub fn assert_lies_are_rejected(calls: &[Call], log: &[Envelope]) {
    let is_refused_write = |call: &Call| {
        matches!(call.request, Request::GuardedWrite { .. }) && call.outcome == Outcome::Conflict
    };
    let mut lies = calls.to_vec();
    for call in lies.iter_mut().filter(|call| is_refused_write(call)) {
        let Request::GuardedWrite { fence, .. } = call.request else { continue };
        call.request = Request::KeepAlive(fence);
        call.outcome = Outcome::Written(0);
    }
    assert!(check(&lies, log).is_err(), "leases that had ended were kept alive");

    let mut lies = calls.to_vec();
    for call in &mut lies {
        if let Request::Acquire { told: Some(fence), .. } = &mut call.request {
            *fence = FenceToken::new(1);
        }
    }
    assert!(check(&lies, log).unwrap_err().starts_with("two hold the fence 1"));
}
