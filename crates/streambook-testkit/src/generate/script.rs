//! Sequences of requests, for Streambook's own tests of its commands.

use proptest::prelude::Strategy;
use streambook_model::{
    Entry, Request, UnixMs,
    internal::{Fencing, Staging},
};

use super::{commands::Author, dice::Dice, tapes, values};
use crate::{
    builder::{LogBuilder, LogBuilderInternals},
    model::Model,
};

/// Requests to send in order to an empty catalog. Some are meant to be refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Script {
    /// What the catalog's streams wait for.
    pub staging: Staging,
    /// The requests.
    pub turns: Vec<Turn>,
}

/// A request, and what the clock says when it is sent. The clock jumps, also backwards.
#[derive(Clone, Debug, PartialEq, Eq)]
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

/// Scripts of up to `turns` requests, as [`Script::from_tape`] makes them.
pub fn scripts(turns: usize) -> impl Strategy<Value = Script> {
    tapes(turns).prop_map(|tape| Script::from_tape(&tape))
}
