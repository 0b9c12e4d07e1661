//! Sequences of requests, for Streambook's own tests of its commands.

use proptest::prelude::Strategy;
use streambook_model::{
    Entry, Request, UnixMs,
    internal::{Fencing, StorageRequirements},
};

use super::{choices::Choices, commands::RequestGenerator, tapes, values};
use crate::{
    builder::{LogBuilder, LogBuilderInternals},
    model::Model,
};

/// Requests to send in order to an empty catalog. Some are meant to be refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Script {
    /// What the catalog's streams wait for.
    pub requirements: StorageRequirements,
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
    /// Returns a script with every kind of command, including staged lifecycles, forks and a
    /// store's other upkeep.
    pub fn from_tape(tape: &[u8]) -> Self {
        use Fencing::{ByStorage, ByTombstone, Unsupported};
        let mut choices = Choices::turns(tape).next().unwrap_or_default();
        let fencing = choices.pick(&[ByTombstone, ByStorage, ByTombstone, ByStorage, Unsupported]);
        Self::generate(StorageRequirements { provisions: choices.flip(), fencing }, true, tape)
    }

    /// Returns a script of only the commands that a caller can send, for a store whose lifecycles
    /// take one step.
    pub fn caller_commands_only(tape: &[u8]) -> Self {
        Self::generate(StorageRequirements::default(), false, tape)
    }

    /// The log that these requests leave.
    pub fn log(&self) -> Vec<Entry> {
        let mut log = LogBuilder::with_requirements(self.requirements);
        for turn in &self.turns {
            // Scripts include requests that are meant to be refused.
            log.at(turn.now).request(turn.request.clone()).ok();
        }
        log.into_entries()
    }

    /// Generates the requests. A model runs each one, so that most later commands name live
    /// streams, versions and fence tokens.
    fn generate(requirements: StorageRequirements, has_upkeep: bool, tape: &[u8]) -> Self {
        let mut model = Model::new(requirements);
        let mut turns = Vec::<Turn>::new();
        for mut choices in Choices::turns(tape).skip(1) {
            let now =
                values::later(&mut choices, turns.last().map_or(LogBuilder::START, |it| it.now));
            let request = RequestGenerator::request(choices, &model, &turns, now, has_upkeep);
            model.predict(&request, now).ok();
            turns.push(Turn { now, request });
        }
        Self { requirements, turns }
    }
}

/// Scripts of up to `turns` requests, as [`Script::from_tape`] makes them.
pub fn scripts(turns: usize) -> impl Strategy<Value = Script> {
    tapes(turns).prop_map(|tape| Script::from_tape(&tape))
}
