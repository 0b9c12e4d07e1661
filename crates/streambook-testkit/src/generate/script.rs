//! Sequences of requests, for Streambook's own tests of its commands.

use proptest::prelude::Strategy;
use streambook_model::{
    Command, Entry, Format, Request, TenantName, UnixMs,
    internal::{Fencing, StorageRequirements},
};

use super::{Vocabulary, choices::Choices, commands::RequestGenerator, tapes, values};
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
    /// The format that the store is made with.
    pub format: Format,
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
        Self::with_model(tape, &Vocabulary::new()).0
    }

    /// Returns a script, and the model as the script leaves it.
    pub(crate) fn with_model(tape: &[u8], vocabulary: &Vocabulary) -> (Self, Model) {
        use Fencing::{ByStorage, ByTombstone, Unsupported};
        let mut choices = Choices::turns(tape, vocabulary).next().unwrap_or_default();
        let fencing = choices.pick(&[ByTombstone, ByStorage, ByTombstone, ByStorage, Unsupported]);
        let requirements = StorageRequirements { provisions: choices.flip(), fencing };
        let format = if choices.one_in(5) { Format::V1 } else { Format::LATEST };
        Self::generate(requirements, format, true, Choices::turns(tape, vocabulary))
    }

    /// Returns a script of only the commands that a caller can send, for a store whose lifecycles
    /// take one step.
    pub fn caller_commands_only(tape: &[u8]) -> Self {
        let vocabulary = Vocabulary::new();
        let turns = Choices::turns(tape, &vocabulary);
        Self::generate(StorageRequirements::default(), Format::LATEST, false, turns).0
    }

    /// The log that these requests leave.
    pub fn log(&self) -> Vec<Entry> {
        let mut log = LogBuilder::with_settings(self.requirements, self.format);
        for turn in &self.turns {
            // Scripts include requests that are meant to be refused.
            log.at(turn.now).request(turn.request.clone()).ok();
        }
        log.into_entries()
    }

    /// Returns the scripts that are simpler by one change: without a request, without a step or the
    /// idempotency key of one, or with every request in the default tenant.
    pub(crate) fn simplifications(&self) -> impl Iterator<Item = Self> {
        let changed = |change: &dyn Fn(&mut Vec<Turn>)| {
            let mut script = self.clone();
            change(&mut script.turns);
            script
        };
        let turns = (0..self.turns.len()).rev();
        let steps = turns.clone().flat_map(|turn| {
            (0..self.turns[turn].request.steps.len()).map(move |step| (turn, step))
        });
        let keyed =
            turns.clone().filter(|&turn| self.turns[turn].request.idempotency_key.is_some());
        let in_default_tenant = changed(&|turns| {
            for Turn { request, .. } in turns {
                request.tenant = TenantName::default();
                request.steps.retain(|step| step.command != Command::CreateTenant);
            }
        });
        (turns.map(move |turn| changed(&|turns| drop(turns.remove(turn)))))
            .chain(steps.map(move |(turn, step)| {
                changed(&|turns| drop(turns[turn].request.steps.remove(step)))
            }))
            .chain(
                keyed.map(move |turn| changed(&|turns| turns[turn].request.idempotency_key = None)),
            )
            .chain((in_default_tenant != *self).then_some(in_default_tenant))
    }

    /// Generates the requests. A model runs each one, so that most later commands name live
    /// streams, versions and fence tokens.
    fn generate<'a>(
        requirements: StorageRequirements,
        format: Format,
        has_upkeep: bool,
        tape: impl Iterator<Item = Choices<'a>>,
    ) -> (Self, Model) {
        let mut model = Model::new(requirements, format);
        let mut turns = Vec::<Turn>::new();
        for mut choices in tape.skip(1) {
            let now =
                values::later(&mut choices, turns.last().map_or(LogBuilder::START, |it| it.now));
            let request = RequestGenerator::request(choices, &model, &turns, now, has_upkeep);
            model.predict(&request, now).ok();
            turns.push(Turn { now, request });
        }
        (Self { requirements, format, turns }, model)
    }
}

/// Scripts of up to `turns` requests, as [`Script::from_tape`] makes them.
pub fn scripts(turns: usize) -> impl Strategy<Value = Script> {
    tapes(turns).prop_map(|tape| Script::from_tape(&tape))
}
