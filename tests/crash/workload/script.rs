//! Each writer's endless run of operations, which the parent and the child derive from one seed.
//!
//! A writer has a namespace to itself, so what it must hold does not depend on the other writers.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use streambook::{FeedKey, Properties, StreamIdentifier};

use super::EntryCounter;

/// An operation without its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Create,
    Update,
    Grow,
    Drop,
    Purge,
    Replace,
    Declare,
    Append,
    Rebuild,
}

/// A script goes through these in a new order each time, so that every kind soon comes up.
const KIND_MIX: [Kind; 16] = {
    use Kind::*;
    [
        Create, Create, Create, Update, Update, Grow, Drop, Purge, Replace, Declare, Declare,
        Append, Append, Append, Append, Rebuild,
    ]
};

/// An operation with its arguments. Streams and feeds are identified by their number within the
/// writer's namespace.
#[derive(Clone, Debug)]
pub enum Action {
    Create {
        stream: usize,
        partitions: u32,
    },
    Update {
        stream: usize,
        revision: u64,
        properties: Properties,
    },
    Grow {
        stream: usize,
        partitions: u32,
    },
    Drop {
        stream: usize,
        purge: bool,
    },
    /// Purges one stream and creates another, in one atomic entry.
    Replace {
        old: usize,
        new: usize,
    },
    Declare {
        feed: u8,
        cadence_ms: u32,
        stream: usize,
    },
    Append {
        stream: usize,
        partition: u32,
        offset: u64,
        records: u32,
        payload: Vec<u8>,
    },
    Rebuild {
        only: Option<&'static str>,
    },
}

#[derive(Clone, Debug)]
pub struct Op {
    pub writer: usize,
    pub number: usize,
    pub kind: Kind,
    pub action: Action,
}

impl Op {
    /// Returns its idempotency key, which is also the reason in its entry.
    pub fn label(&self) -> String {
        format!("{:?}-{}-of-writer-{}", self.kind, self.number, self.writer)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Active,
    Dropped,
    Purged,
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub status: Status,
    pub revision: Option<u64>,
    pub properties: Properties,
    /// The record count and the payload of each entry of each partition.
    pub partitions: Vec<Vec<(u32, Vec<u8>)>>,
}

/// What one writer's operations add up to.
#[derive(Clone, Debug, Default)]
pub struct ExpectedState {
    pub streams: Vec<Stream>,
    /// The declared cadence of each feed.
    pub feeds: BTreeMap<u8, u32>,
}

impl ExpectedState {
    pub const FEEDS: u8 = 4;

    pub fn namespace(writer: usize) -> String {
        format!("writer-{writer}")
    }

    pub fn stream_id(writer: usize, stream: usize) -> StreamIdentifier {
        StreamIdentifier::new(Self::namespace(writer), format!("stream-{stream}"))
    }

    pub fn feed_key(writer: usize, feed: u8) -> FeedKey {
        FeedKey::new(Self::namespace(writer), "spot", format!("feed-{feed}"), "trades")
    }

    pub fn apply(&mut self, action: &Action) {
        match action.clone() {
            Action::Create { partitions, .. } => self.create(partitions),
            Action::Update { stream, revision, properties } => {
                self.streams[stream].revision = Some(revision);
                self.streams[stream].properties = properties;
            }
            Action::Grow { stream, partitions } => {
                self.streams[stream].partitions.resize(partitions as usize, Vec::new());
            }
            Action::Drop { stream, purge } => {
                self.streams[stream].status = if purge { Status::Purged } else { Status::Dropped };
            }
            Action::Replace { old, .. } => {
                self.streams[old].status = Status::Purged;
                self.create(1);
            }
            Action::Declare { feed, cadence_ms, .. } => drop(self.feeds.insert(feed, cadence_ms)),
            Action::Append { stream, partition, records, payload, .. } => {
                self.streams[stream].partitions[partition as usize].push((records, payload));
            }
            Action::Rebuild { .. } => {}
        }
    }

    fn create(&mut self, partitions: u32) {
        let partitions = vec![Vec::new(); partitions as usize];
        self.streams.push(Stream { partitions, ..Stream::default() });
    }
}

/// The operations of one writer. None of them is refused if all before it took effect.
pub struct Script {
    writer: usize,
    generated: usize,
    rng: Rng,
    upcoming: Vec<Kind>,
    expected: ExpectedState,
}

impl Script {
    pub fn new(seed: u64, writer: usize) -> Self {
        let rng = Rng::with_seed(seed ^ ((writer as u64 + 1) << 56));
        Self { writer, generated: 0, rng, upcoming: Vec::new(), expected: ExpectedState::default() }
    }

    /// Generates an action of this kind, unless there is no stream that it could act on.
    fn generate(&mut self, kind: Kind) -> Option<Action> {
        let rng = &mut self.rng;
        let streams = &self.expected.streams;
        let new = streams.len();
        if kind == Kind::Create {
            return Some(Action::Create { stream: new, partitions: rng.u32(2..=3) });
        }
        let is_eligible = |&at: &usize| {
            streams[at].status == Status::Active
                || (streams[at].status == Status::Dropped && kind == Kind::Purge)
        };
        let stream = rng.choice((0..new).filter(is_eligible).collect::<Vec<_>>())?;
        let partitions = streams[stream].partitions.len() as u32;
        Some(match kind {
            Kind::Create => return None,
            Kind::Update => {
                let text = (0..rng.usize(1..600)).map(|_| rng.alphanumeric()).collect::<String>();
                let properties = Properties::from([("note", text)]);
                Action::Update { stream, revision: self.generated as u64, properties }
            }
            Kind::Grow => Action::Grow { stream, partitions: partitions + 2 },
            Kind::Drop | Kind::Purge => Action::Drop { stream, purge: kind == Kind::Purge },
            Kind::Replace => Action::Replace { old: stream, new },
            Kind::Declare => {
                let feed = rng.u8(..ExpectedState::FEEDS);
                Action::Declare { feed, cadence_ms: self.generated as u32, stream }
            }
            Kind::Append => {
                let partition = rng.u32(..partitions);
                let entries = &streams[stream].partitions[partition as usize];
                let offset = entries.iter().map(|(records, _)| u64::from(*records)).sum();
                // Now and then a payload spans two blocks of the write-ahead log.
                let mut payload =
                    vec![0; if rng.u8(..12) == 0 { 40_000 } else { rng.usize(1..300) }];
                rng.fill(&mut payload);
                Action::Append { stream, partition, offset, records: rng.u32(1..5), payload }
            }
            // Two rebuilds of one projection would refuse each other.
            Kind::Rebuild if self.writer > 0 => return None,
            Kind::Rebuild => {
                let names =
                    ["catalog", "tombstones", "materialization", "presence", EntryCounter::NAME];
                Action::Rebuild { only: names.get(rng.usize(..=names.len())).copied() }
            }
        })
    }
}

impl Iterator for Script {
    type Item = Op;

    fn next(&mut self) -> Option<Op> {
        loop {
            if self.upcoming.is_empty() {
                self.upcoming = KIND_MIX.to_vec();
                self.rng.shuffle(&mut self.upcoming);
            }
            let kind = self.upcoming.pop()?;
            if let Some(action) = self.generate(kind) {
                self.expected.apply(&action);
                self.generated += 1;
                return Some(Op { writer: self.writer, number: self.generated - 1, kind, action });
            }
        }
    }
}
