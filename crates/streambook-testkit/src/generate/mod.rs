//! Random requests and logs, for proptest and for fuzzers.
//!
//! Everything here is a function of a *tape* of bytes, so one generator serves both: proptest draws
//! and shrinks tapes, and a fuzzer mutates them. Any bytes are a tape, and smaller bytes give simpler
//! values. Names come from small pools that are made to collide: `a`, `ab`, `a/b` and `a\0`.

mod commands;
mod dice;
mod events;
mod policies;
mod values;

use proptest::{
    collection::vec,
    prelude::{Strategy, any},
};
use streambook_model::{Entry, Fencing, Request, Staging, UnixMs};

use self::{
    commands::Author,
    dice::{Dice, TURN_BYTES},
};
use crate::{LogBuilder, Model};

/// Requests to send in order to an empty catalog. Some are meant to be refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Script {
    /// What the catalog's streams wait for.
    pub staging: Staging,
    /// The requests.
    pub turns: Vec<Turn>,
}

/// A request, and what the clock says when it is sent. The clock jumps, also backwards.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Turn {
    /// The clock.
    pub now: UnixMs,
    /// The request.
    pub request: Request,
}

impl Script {
    /// Every kind of command, with staged lifecycles, forks and the rest of a store's own upkeep.
    pub fn from_tape(tape: &[u8]) -> Self {
        use Fencing::{ByStorage, ByTombstone, Unsupported};
        let mut dice = Dice::turns(tape).next().unwrap_or_default();
        let fencing = dice.pick(&[ByTombstone, ByStorage, ByTombstone, ByStorage, Unsupported]);
        Self::write(Staging { provisions: dice.flip(), fencing }, true, tape)
    }

    /// Only what a caller can send to a store, whose lifecycles take one step.
    pub fn of_callers(tape: &[u8]) -> Self {
        Self::write(Staging::default(), false, tape)
    }

    /// The log that these requests leave.
    pub fn log(&self) -> Vec<Entry> {
        let mut log = LogBuilder::staged(self.staging);
        for turn in &self.turns {
            // A refusal is as much a part of a script as an entry.
            log.at(turn.now).request(turn.request.clone()).ok();
        }
        log.into_entries()
    }

    /// A model follows along, so that most commands name live streams, versions and fence tokens.
    fn write(staging: Staging, has_upkeep: bool, tape: &[u8]) -> Self {
        let (mut model, mut turns) = (Model::new(staging), Vec::<Turn>::new());
        for mut dice in Dice::turns(tape).skip(1) {
            let now = values::later(&mut dice, turns.last().map_or(LogBuilder::START, |it| it.now));
            let request = Author::request(dice, &model, &turns, now, has_upkeep);
            model.predict(&request, now).ok();
            turns.push(Turn { now, request });
        }
        Self { staging, turns }
    }
}

/// A gapless log of arbitrary events, most of which no command would produce there.
pub fn arbitrary_log(tape: &[u8]) -> Vec<Entry> {
    let mut log = Vec::<Entry>::new();
    for dice in Dice::turns(tape) {
        log.push(events::entry(dice, log.last()));
    }
    log
}

/// Tapes for up to `turns` requests or entries.
pub fn tapes(turns: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(vec(any::<u8>(), TURN_BYTES), 0..=turns.saturating_add(1))
        .prop_map(|turns| dice::join(&turns))
}

/// Scripts of up to `turns` requests, as [`Script::from_tape`] makes them.
#[doc(hidden)]
pub fn scripts(turns: usize) -> impl Strategy<Value = Script> {
    tapes(turns).prop_map(|tape| Script::from_tape(&tape))
}

/// Logs that commands produce, of up to `entries` entries.
pub fn logs(entries: usize) -> impl Strategy<Value = Vec<Entry>> {
    scripts(entries).prop_map(|script| script.log())
}

/// Logs of up to `entries` entries, as [`arbitrary_log`] makes them.
pub fn arbitrary_logs(entries: usize) -> impl Strategy<Value = Vec<Entry>> {
    tapes(entries).prop_map(move |tape| arbitrary_log(&tape).into_iter().take(entries).collect())
}
